"""Planning a survey: simulation, power, sample size, allocation and privacy."""

from rarebayes.models.survey.planning.allocation import allocate
from rarebayes.models.survey.planning.plan import Plan, plan
from rarebayes.models.survey.planning.power import power, sample_size, standard_error
from rarebayes.models.survey.planning.privacy import Privacy, best_design, privacy
from rarebayes.models.survey.planning.simulation import simulate

__all__ = [
    "Plan",
    "Privacy",
    "allocate",
    "best_design",
    "plan",
    "power",
    "privacy",
    "sample_size",
    "simulate",
    "standard_error",
]
