"""The public name of `rarebayes.closed_forms.losses`."""

from rarebayes.closed_forms.losses import *  # noqa: F403
from rarebayes.closed_forms.losses import __all__ as __all__
