"""The changes to a table that define each predictor's marginal effect."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from rarebayes.models.survey.regression.survey import Survey

type Contrast = tuple[str, pd.DataFrame, pd.DataFrame, Any]

_STEP = 1e-6


def contrasts(survey: Survey) -> Iterator[Contrast]:
    """Yield a label, the changed table, the table it is compared with, and each row's step."""
    encoder = survey.frame.encoder
    table = survey.table[list(encoder.formula.predictors)]
    terms = " + ".join([encoder.formula.common, *(g.effects for g in encoder.formula.groups)])
    for name, values in table.items():
        quoted = re.escape(f"`{name}`")
        if not re.search(quoted, terms):
            continue
        is_factor = name in encoder.factors or re.search(rf"\bC\(\s*{quoted}\s*[,)]", terms)
        if is_factor or values.nunique() <= 2:
            first, *others = values.astype("category").cat.remove_unused_categories().cat.categories
            base = table.assign(**{name: first})
            for level in others:
                label = f"{name}: {_shown(level)} vs {_shown(first)}"
                yield label, table.assign(**{name: level}), base, 1.0
        elif re.search(
            rf"\([^()]*({quoted}[^()]*[<>=]=?\s*[\d.`-]|[<>]=?[^()]*{quoted})", _bare(terms)
        ):
            # A threshold has no slope.
            yield f"{name}: +1", table.assign(**{name: values + 1.0}), table, 1.0
        else:
            # Stepping inwards stays within the range of a spline or a logarithm.
            step = _STEP * values.std() * np.where(values < values.mean(), 1, -1)
            yield str(name), table.assign(**{name: values + step}), table, step


def _bare(terms: str) -> str:
    """Remove keyword arguments, whose = is not a comparison."""
    return re.sub(r"\b\w+\s*=(?!=)", "", terms)


def _shown(level: Any) -> str:
    return f"{level:g}" if isinstance(level, float) else str(level)
