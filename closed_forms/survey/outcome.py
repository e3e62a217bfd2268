"""The joint likelihood of a randomized answer and an outcome that depends on the hidden trait.

Each formula takes `math`, which is NumPy or `pytensor.tensor`, so that both methods share it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from rarebayes.closed_forms.approximation.importance import Progress, sum_over_rows
from rarebayes.closed_forms.approximation.mode import central_differences
from rarebayes.closed_forms.checks import Array
from rarebayes.closed_forms.designs import blend
from rarebayes.closed_forms.numerics import blocks

_ROWS_AT_ONCE = 2000
_STEP = 1e-4
_TINY = 1e-300


def binary(math: Any, y: Any, if_not: Any, if_trait: Any, eta: Any, *means: Any) -> Any:
    """A logistic outcome. `if_not` and `if_trait` are the chances of the answer given."""
    odds, sign = math.exp(eta), 1 - 2 * y
    without, having = (1 + math.exp(sign * mean) for mean in means)
    return math.log((if_not / without + if_trait * odds / having) / (1 + odds))


def any_errors(math: Any, y: Any, if_not: Any, if_trait: Any, eta: Any, *others: Any) -> Any:
    """The outcome's mean given the answer, with a normal working likelihood around it.

    A mixture of two normals would take any skew in the outcome for an effect of the trait.
    """
    without, having, log_sd = others
    odds = math.exp(eta)
    carriers = if_trait * odds
    answer = if_not + carriers
    error = (y - without - (having - without) * (carriers / answer)) * math.exp(-log_sd)
    return math.log(answer / (1 + odds)) - log_sd - error * error / 2


def normal_errors(math: Any, y: Any, if_not: Any, if_trait: Any, eta: Any, *others: Any) -> Any:
    """A normal outcome given the trait."""
    *means, log_sd = others
    without, having = (((y - mean) * math.exp(-log_sd)) ** 2 / 2 for mean in means)
    parts = math.log(if_not + _TINY) - without, math.log(if_trait + _TINY) + eta - having
    return math.logaddexp(*parts) - math.log1p(math.exp(eta)) - log_sd


@dataclass(frozen=True)
class OutcomeLikelihood:
    """`chances` of each row's answer are as (trait 0 or 1, unknown 0 or 1, row).

    Predictor i is `matrices[i]` times the parameters from `starts[i]`. They are the trait's logit,
    the outcome without and with the trait, any log sd, and the logit of any unknown.
    """

    formula: Callable[..., Any]
    outcome: Array
    chances: Array
    matrices: tuple[Array, ...]
    starts: tuple[int, ...]
    has_unknown: bool

    @property
    def size(self) -> int:
        return self.starts[-1] + self.matrices[-1].shape[1]

    @property
    def cost(self) -> float:
        """The work of one point, in terms of a plain regression's likelihood."""
        return 3.0 * len(self.outcome)

    @property
    def places(self) -> list[slice]:
        pairs = zip(self.starts, self.matrices, strict=True)
        return [slice(start, start + matrix.shape[1]) for start, matrix in pairs]

    def by_row(self, math: Any, outcome: Any, chances: Any, predictors: list[Any]) -> Any:
        given = chances[:, 0]
        if self.has_unknown:
            *predictors, logit = predictors
            share = 1 / (1 + math.exp(-logit))
            given = [blend(chances[trait, 0], chances[trait, 1], share) for trait in (0, 1)]
        return self.formula(math, outcome, given[0], given[1], *predictors)

    def predictors(self, columns: Array, rows: slice = slice(None)) -> list[Array]:
        pairs = zip(self.matrices, self.places, strict=True)
        return [matrix[rows] @ columns[place] for matrix, place in pairs]

    def values(self, points: Array, progress: Progress = iter) -> Array:
        def tile_total(rows: slice, columns: Array) -> Array:
            given = self.outcome[rows, None], self.chances[..., rows, None]
            return self.by_row(np, *given, self.predictors(columns, rows)).sum(axis=0)

        total = sum_over_rows(tile_total, len(self.outcome), points, progress)
        return np.where(np.isnan(total), -np.inf, total)

    def derivatives(self, point: Array) -> tuple[float, Array, Array]:
        total, gradient, hessian = 0.0, np.zeros(self.size), np.zeros((self.size, self.size))
        for rows in blocks(len(self.outcome), _ROWS_AT_ONCE):
            value, slopes, bends = self._row_derivatives(point, rows)
            total += value.sum()
            parts = [(m[rows], place) for m, place in zip(self.matrices, self.places, strict=True)]
            for i, (matrix, place) in enumerate(parts):
                gradient[place] += slopes[i] @ matrix
                for j, (other, there) in enumerate(parts):
                    hessian[place, there] += matrix.T * bends[i, j] @ other
        return total, gradient, hessian

    def _row_derivatives(self, point: Array, rows: slice) -> tuple[Array, Array, Array]:
        here = self.predictors(point, rows)

        def shifted(shifts: Array) -> Array:
            moved = [values + shift[:, None] for values, shift in zip(here, shifts.T, strict=True)]
            return self.by_row(np, self.outcome[rows], self.chances[..., rows], moved)

        return central_differences(shifted, len(here), _STEP)

    def answers_disagree(self, point: Array) -> float:
        """Return a z-score: do the answers point to the people whom the outcome marks as carriers?

        Under normal errors the outcome alone gives each person a chance of the trait. If its shape
        misleads, then the answers rise too little, or too much, with that chance.
        """
        eta, without, having, log_sd, *unknown = self.predictors(point)
        gain = ((self.outcome - without) ** 2 - (self.outcome - having) ** 2) / np.exp(2 * log_sd)
        marked = special.expit(eta + gain / 2)
        share = special.expit(unknown[0]) if unknown else 0.0
        if_not, if_trait = blend(self.chances[:, 0], self.chances[:, 1], share)
        given = np.clip(blend(if_not, if_trait, marked), 1e-12, 1 - 1e-12)
        pull = (marked - special.expit(eta)) * (if_trait - if_not)
        return float(pull @ (1 - given) / np.sqrt(pull**2 @ (given * (1 - given)) + _TINY))
