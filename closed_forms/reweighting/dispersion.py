"""Whether counts vary more than their family allows."""

from dataclasses import dataclass

import numpy as np

from rarebayes.closed_forms.approximation.mode import find_mode
from rarebayes.closed_forms.checks import Array
from rarebayes.closed_forms.reweighting.families import Counts, Family

_EXCESSIVE = 1.2
_SIGNIFICANT = 2.6


@dataclass(frozen=True)
class Dispersion:
    """Pearson's chi-square over its degrees of freedom, and the z of a test that it exceeds 1.

    Both are NaN where the data cannot show it.
    """

    ratio: float
    z: float

    @property
    def is_excessive(self) -> bool:
        return self.ratio > _EXCESSIVE and self.z > _SIGNIFICANT


def dispersion(family: Family, counts: Counts, start: Array) -> Dispersion:
    """Measure dispersion at the best-fitting coefficients, so that no prior can inflate it."""
    freedom = int(np.count_nonzero(counts.trials)) - counts.matrix.shape[1]
    is_binary = family.link == "expit" and counts.trials.max() <= 1
    if freedom < 1 or is_binary or not counts.events.any():
        return Dispersion(np.nan, np.nan)
    # A slight ridge keeps the coefficient of a level with no events finite.
    ridge = 1e-9 * np.abs(np.diag(family.derivatives(start)[2]))

    def derivatives(x: Array) -> tuple[float, Array, Array]:
        value, gradient, hessian = family.derivatives(x)
        pull = ridge * (x - start)
        return value - pull @ (x - start) / 2, gradient - pull, hessian - np.diag(ridge)

    mean, variance = family.moments(find_mode(derivatives, start).point, counts)
    held = variance > 1e-7 * variance.mean()
    mean, variance = mean[held], variance[held]
    squares = (counts.events[held] - mean) ** 2
    freedom = max(freedom - int(np.count_nonzero(counts.trials[~held])), 1)
    pearson = float((squares / variance).sum())
    # Pearson's statistic is noisy for rare counts; Dean and Lawless's score test is not.
    kurtosis = 1 / variance + 6 * np.maximum(variance - mean, 0) / mean**2
    scores = [(pearson - freedom) / np.sqrt((2 + kurtosis).sum())]
    if family.link == "exp" and not family.extra:
        scores.append((squares - counts.events[held]).sum() / np.sqrt(2 * variance @ variance))
    return Dispersion(pearson / freedom, float(max(scores)))
