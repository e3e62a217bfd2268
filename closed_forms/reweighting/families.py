"""Log likelihoods of generalised linear models, for many values of the coefficients at once."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from rarebayes.closed_forms.approximation.importance import sum_over_rows
from rarebayes.closed_forms.checks import Array
from rarebayes.closed_forms.numerics import blocks

_ROWS_AT_ONCE = 4096
# From this shape on, Stirling's series is exact to rounding, and log-gammas would cancel.
_LARGE_SHAPE = 100.0


@dataclass(frozen=True)
class Counts:
    """Rows of a model: `trials` is 1 except for binomial counts."""

    matrix: Array
    offset: Array
    events: Array
    trials: Array

    def first(self, rows: int) -> "Counts":
        return Counts(*(values[:rows] for values in vars(self).values()))

    def merged(self, by_offset: bool) -> tuple["Counts", Array]:
        """Add up rows with the same predictors. Return them, and where each old row went."""
        mixing = np.random.default_rng(0).uniform(1, 2, self.matrix.shape[1] + 1)
        keys = self.matrix @ mixing[1:] + by_offset * mixing[0] * self.offset
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        same = [*self.matrix.T, *[self.offset] * by_offset]
        if 2 * len(first) > len(keys) or not all(np.array_equal(c[first][group], c) for c in same):
            return self, np.arange(len(keys))
        events, trials = np.bincount(group, self.events), np.bincount(group, self.trials)
        return Counts(self.matrix[first], self.offset[first], events, trials), group


class Family(ABC):
    """Σ events × η − cumulant(η), with η = matrix @ coefficients + offset."""

    link = "exp"
    is_concave = True
    extra = 0

    def __init__(self, counts: Counts) -> None:
        self.counts, self.rows = counts, len(counts.events)
        self.size = counts.matrix.shape[1] + self.extra
        self._pull = np.append(counts.events @ counts.matrix, np.zeros(self.extra))

    @abstractmethod
    def _tile(self, rows: slice, columns: Array) -> Array:
        """Return the cumulants of some rows, added up for each column of unknowns."""

    @abstractmethod
    def moments(self, x: Array, counts: Counts) -> tuple[Array, Array]:
        """Return the mean and the variance of each row's events."""

    @abstractmethod
    def _first_guess(self) -> tuple[Array, Array]:
        """Return a rough linear predictor for each row, and its precision."""

    def values(self, points: Array) -> Array:
        return points @ self._pull - sum_over_rows(self._tile, self.rows, points)

    def gradient(self, x: Array) -> tuple[float, Array]:
        return self._through_rows(x)[:2]

    def derivatives(self, x: Array) -> tuple[float, Array, Array]:
        value, gradient, bend = self._through_rows(x)
        return value, gradient, -self._gram(bend)

    @abstractmethod
    def _through_rows(self, x: Array) -> tuple[float, Array, Array]:
        """Return the value, the gradient and each row's curvature."""

    def _gram(self, weights: Array) -> Array:
        matrix = self.counts.matrix
        parts = blocks(self.rows, _ROWS_AT_ONCE)
        return sum((matrix[rows].T * weights[rows] @ matrix[rows] for rows in parts), np.zeros(()))

    @cached_property
    def start(self) -> Array:
        """Weighted least squares: it lies near the mode however the predictors are scaled."""
        linear, weights = self._first_guess()
        gram = self._gram(weights)
        scale = (np.diag(gram) + 1e-300) ** -0.5
        side = scale * (weights * (linear - self.counts.offset) @ self.counts.matrix)
        found = scale * np.linalg.lstsq(gram * scale * scale[:, None], side, rcond=1e-13)[0]
        return np.append(found, np.zeros(self.extra))


class Poisson(Family):
    def __init__(self, counts: Counts) -> None:
        merged, group = counts.merged(by_offset=False)
        self._exposure = np.bincount(group, np.exp(counts.offset))
        super().__init__(
            Counts(merged.matrix, np.log(self._exposure), merged.events, merged.trials)
        )

    def _tile(self, rows: slice, columns: Array) -> Array:
        linear = self.counts.matrix[rows] @ columns
        # NumPy's exp is many times slower where it underflows.
        if linear.min() < -700:
            np.maximum(linear, -700, out=linear)
        return self._exposure[rows] @ np.exp(linear, out=linear)

    def moments(self, x: Array, counts: Counts) -> tuple[Array, Array]:
        mean = np.exp(counts.matrix @ x + counts.offset)
        return mean, mean

    def _through_rows(self, x: Array) -> tuple[float, Array, Array]:
        mean, _ = self.moments(x, self.counts)
        return self._pull @ x - mean.sum(), (self.counts.events - mean) @ self.counts.matrix, mean

    def _first_guess(self) -> tuple[Array, Array]:
        return _guess_log_mean(self.counts.events, self._exposure)


class Binomial(Family):
    link = "expit"

    def __init__(self, counts: Counts) -> None:
        super().__init__(counts.merged(by_offset=True)[0])
        # The tiles hold the whole likelihood, so that nothing cancels when nearly all say yes.
        self._pull, self._failures = 0 * self._pull, self.counts.trials - self.counts.events

    def _tile(self, rows: slice, columns: Array) -> Array:
        counts = self.counts
        linear = counts.matrix[rows] @ columns + counts.offset[rows, None]
        above, total = np.maximum(linear, 0), counts.trials[rows] @ _log1p_tail(linear)
        return total + self._failures[rows] @ above + counts.events[rows] @ (above - linear)

    def moments(self, x: Array, counts: Counts) -> tuple[Array, Array]:
        linear = counts.matrix @ x + counts.offset
        mean = counts.trials * special.expit(linear)
        return mean, mean * special.expit(-linear)

    def _through_rows(self, x: Array) -> tuple[float, Array, Array]:
        counts = self.counts
        linear = counts.matrix @ x + counts.offset
        yes, no = special.expit(linear), special.expit(-linear)
        gradient = (counts.events * no - self._failures * yes) @ counts.matrix
        return -self._tile(slice(None), x[:, None])[0], gradient, counts.trials * yes * no

    def _first_guess(self) -> tuple[Array, Array]:
        events, trials = self.counts.events, self.counts.trials
        yes, no = (
            count + (count.sum() + 0.5) / (trials.sum() + 1) for count in (events, trials - events)
        )
        return np.log(yes / no), trials * yes * no / (yes + no) ** 2


class NegativeBinomial(Family):
    """Variance mean + mean²/alpha. The last unknown is log alpha; 1/√alpha is Exponential(1).

    That prior has its peak at the Poisson model, and is the same for every member of a set.
    """

    is_concave = False
    extra = 1

    def __init__(self, counts: Counts) -> None:
        self._distinct, self._repeats = np.unique(counts.events, return_counts=True)
        super().__init__(counts.merged(by_offset=True)[0])

    def _excess(self, rows: slice, columns: Array) -> Array:
        """Return log(mean / alpha)."""
        return (
            self.counts.matrix[rows] @ columns[:-1] + self.counts.offset[rows, None] - columns[-1]
        )

    def _tile(self, rows: slice, columns: Array) -> Array:
        logs, counts = _softplus(self._excess(rows, columns)), self.counts
        return counts.events[rows] @ logs + np.exp(columns[-1]) * (counts.trials[rows] @ logs)

    def _shape_part(self, log_shape: Array) -> Array:
        """Return the prior's log density plus Σ log[Γ(y + alpha) / (Γ(alpha) alpha^y)]."""
        total, y = -log_shape / 2 - np.exp(-log_shape / 2), self._distinct
        for block in blocks(len(log_shape), 1e5 / len(y)):
            shape = np.exp(log_shape[block, None])
            terms = (y + shape - 0.5) * np.log1p(y / shape) - y + _rest(y + shape) - _rest(shape)
            small = shape[:, 0] < _LARGE_SHAPE
            rising = special.gammaln(y + shape[small]) - special.gammaln(shape[small])
            terms[small] = rising - y * np.log(shape[small])
            total[block] += terms @ self._repeats
        return total

    def _shape_slope(self, log_shape: float) -> float:
        shape, y = np.exp(log_shape), self._distinct
        if shape < _LARGE_SHAPE:
            gap = special.digamma(y + shape) - special.digamma(shape)
        else:
            near, far = 1 / shape, 1 / (y + shape)
            gap = np.log1p(y * near) + (near - far) / 2 + (near**2 - far**2) / 12
        return (shape * gap - y) @ self._repeats + (np.exp(-log_shape / 2) - 1) / 2

    def values(self, points: Array) -> Array:
        return super().values(points) + self._shape_part(points[:, -1])

    def moments(self, x: Array, counts: Counts) -> tuple[Array, Array]:
        mean = np.exp(counts.matrix @ x[:-1] + counts.offset)
        return mean, mean * (1 + mean * np.exp(-x[-1]))

    def _through_rows(self, x: Array) -> tuple[float, Array, Array]:
        counts, excess = self.counts, self._excess(slice(None), x[:, None])[:, 0]
        shapes, share = counts.trials * np.exp(x[-1]), special.expit(excess)
        weights, logs = counts.events + shapes, _softplus(excess)
        value = self._pull @ x - weights @ logs + self._shape_part(x[-1:])[0]
        by_shape = weights @ share - shapes @ logs + self._shape_slope(x[-1])
        gradient = np.append((counts.events - weights * share) @ counts.matrix, by_shape)
        return value, gradient, weights * share * special.expit(-excess)

    def derivatives(self, x: Array) -> tuple[float, Array, Array]:
        value, gradient, inner = super().derivatives(x)
        hessian, step = np.pad(inner, (0, 1)), 1e-3 * np.eye(self.size)[-1]
        change = self.gradient(x + step)[1] - self.gradient(x - step)[1]
        hessian[-1] = hessian[:, -1] = change / (2 * step[-1])
        return value, gradient, hessian

    def _first_guess(self) -> tuple[Array, Array]:
        counts = self.counts
        linear, mean = _guess_log_mean(counts.events, counts.trials * np.exp(counts.offset))
        return linear - np.log(counts.trials), mean / (1 + mean / counts.trials)


FAMILIES: dict[str, type[Family]] = {
    "poisson": Poisson,
    "binomial": Binomial,
    "negative_binomial": NegativeBinomial,
}


def _guess_log_mean(events: Array, exposure: Array) -> tuple[Array, Array]:
    mean = events + np.minimum(exposure * (events.sum() + 0.5) / exposure.sum(), 0.5)
    return np.log(mean), mean


def _softplus(x: Array) -> Array:
    return np.maximum(x, 0) + _log1p_tail(x)


def _log1p_tail(x: Array) -> Array:
    return np.log1p(np.exp(-np.minimum(np.abs(x), 700)))


def _rest(x: Array) -> Array:
    """Return log Γ(x) less Stirling's formula, for large x."""
    return (1 / 12 - 1 / (360 * x * x)) / x
