"""The public name of `rarebayes.closed_forms.designs`."""

from rarebayes.closed_forms.designs import *  # noqa: F403
from rarebayes.closed_forms.designs import __all__ as __all__
