"""Exact posteriors and the paper's closed forms, in NumPy and SciPy alone."""

from rarebayes.closed_forms.checks import AccuracyError
from rarebayes.closed_forms.imprecise.conjugate import conjugate, kl_divergence
from rarebayes.closed_forms.kclass.region import delta3_range, delta4_range, is_density
from rarebayes.closed_forms.posterior import Posterior
from rarebayes.closed_forms.rate import rate_posterior
from rarebayes.closed_forms.survey.classical import (
    classical_prevalence,
    classical_proportion,
    plug_in_prevalence,
)
from rarebayes.closed_forms.survey.proportion import proportion_posterior

__all__ = [
    "AccuracyError",
    "Posterior",
    "classical_prevalence",
    "classical_proportion",
    "conjugate",
    "delta3_range",
    "delta4_range",
    "is_density",
    "kl_divergence",
    "plug_in_prevalence",
    "proportion_posterior",
    "rate_posterior",
]
