"""The hidden trait as a predictor of an observed outcome."""

from rarebayes.models.survey.outcome.analysis import outcome_regression

__all__ = ["outcome_regression"]
