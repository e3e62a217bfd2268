"""The public name of `rarebayes.closed_forms.priors`."""

from rarebayes.closed_forms.priors import *  # noqa: F403
from rarebayes.closed_forms.priors import __all__ as __all__
