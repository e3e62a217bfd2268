"""Regression for a hidden trait."""

from rarebayes.models.survey.regression.analysis import regression

__all__ = ["regression"]
