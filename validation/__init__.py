"""Checks of the models against independent answers."""

from rarebayes.validation.comparison import Comparison, compare
from rarebayes.validation.paper_checks import compare_paper_priors, planted_errors
from rarebayes.validation.paper_table import Table1, table1

__all__ = ["Comparison", "Table1", "compare", "compare_paper_priors", "planted_errors", "table1"]
