"""The public home of the designs, with known probabilities and with unknowns."""

from rarebayes.closed_forms import designs as _known
from rarebayes.closed_forms import unknown_designs as _unknown
from rarebayes.closed_forms.designs import *  # noqa: F403
from rarebayes.closed_forms.unknown_designs import *  # noqa: F403

__all__ = []
__all__ += _known.__all__
__all__ += _unknown.__all__
