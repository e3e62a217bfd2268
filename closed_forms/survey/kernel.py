"""The unnormalised posterior of a proportion x, on the logit scale.

Every randomized answer has a probability that is linear in x, so one product of powers of linear
functions serves all designs.
"""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from rarebayes.closed_forms import checks, priors
from rarebayes.closed_forms.checks import Array
from rarebayes.closed_forms.kclass.polynomial import evaluate, k_polynomial
from rarebayes.closed_forms.numerics import blocks, distinct_rows, expand_ranges, safe_log
from rarebayes.closed_forms.quadrature import adaptive

PROPORTION_PRIORS = (priors.Beta, priors.Gamma, priors.KClass)
_TERMS_AT_ONCE = 20_000


def shares(logit: Array) -> Array:
    """Return 1 − x and x on a last axis. The bound keeps either from underflowing."""
    return special.expit(np.clip(logit, -600, 600)[..., None] * [-1, 1])


@dataclass(frozen=True)
class Terms:
    """Likelihoods, each a product of probabilities raised to counts.

    Likelihood i has the next `lengths[i]` terms. `ends` has an axis of length 2 for each unknown
    proportion: the probability when that proportion is 0, and when it is 1.
    """

    lengths: Array
    count: Array
    ends: Array

    @classmethod
    def by_owner(cls, owner: Array, size: int, count: Array, ends: Array) -> "Terms":
        """Collect the terms of cells: `count` has a row of outcomes for each cell."""
        order = np.argsort(owner, kind="stable")
        lengths = np.bincount(owner, minlength=size) * count.shape[1]
        return cls(lengths, count[order].ravel(), ends[order].reshape(-1, *ends.shape[2:]))

    @classmethod
    def binomial(
        cls, owner: Array, size: int, yes: Array, n: Array, if_not: Any, if_trait: Any
    ) -> "Terms":
        rates = np.stack(np.broadcast_arrays(if_not, if_trait, yes)[:2], axis=-1)
        count = np.stack([yes, n - yes], axis=1)
        return cls.by_owner(owner, size, count, np.stack([rates, 1 - rates], axis=1))

    @property
    def size(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> Array:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def owner(self) -> Array:
        return np.repeat(np.arange(self.size), self.lengths)

    @cached_property
    def common_length(self) -> int:
        """The number of terms if every likelihood has the same number, and otherwise 0."""
        return int(self.lengths[0]) if np.ptp(self.lengths) == 0 else 0

    @property
    def rounding(self) -> float:
        """The rounding error of the largest log likelihood."""
        return 4 * float(np.finfo(float).eps * self.total(self.count).max())

    def total(self, values: Array) -> Array:
        return np.bincount(self.owner, values, self.size)

    def take(self, owners: Array) -> "Terms":
        index = expand_ranges(self.starts[owners], self.lengths[owners])
        return Terms(self.lengths[owners], self.count[index], self.ends[index])

    def given(self, axis: int, logit: Array) -> "Terms":
        """Fix the unknown on `axis` of `ends`, at one value for each likelihood."""
        rest, share = shares(logit)[self.owner].T[..., None]
        at_zero, at_one = np.moveaxis(self.ends, axis, 0)
        ends = at_zero * rest + at_one * share
        return Terms(self.lengths, self.count, ends)

    def distinct(self, *extra: Array) -> tuple[Array, Array]:
        """Return one owner of each distinct likelihood, and each owner's rank among those."""
        if not self.common_length:
            return np.arange(self.size), np.arange(self.size)
        table = np.column_stack(
            [self.count.reshape(self.size, -1), self.ends.reshape(self.size, -1), *extra]
        )
        varying = table[:, np.ptp(table, axis=0) > 0]
        return distinct_rows(table[:, 0], *varying.T)


@dataclass(frozen=True)
class PriorShape:
    """x^power (1 − x)^rest_power exp(−rate x) K(rate x), with the logit's Jacobian included."""

    power: Array
    rest_power: Array
    rate: Array
    delta3: Array
    delta4: Array

    @classmethod
    def of(cls, prior: Any, shape: Any, name: str = "prior") -> "PriorShape":
        checks.instance(name, prior, PROPORTION_PRIORS, "priors.Beta, Gamma or KClass")
        if isinstance(prior, priors.Beta):
            values = [prior.alpha, prior.beta, 0.0, 0.0, 0.0]
        else:
            deltas = (prior.parameters.get(delta, 0.0) for delta in ("delta3", "delta4"))
            values = [prior.alpha, 1.0, prior.beta, *deltas]
        return cls(*(np.broadcast_to(value, shape).ravel() for value in values))

    @classmethod
    def flat(cls, size: int) -> "PriorShape":
        """No prior at all: a kernel with this shape is the likelihood."""
        return cls(*np.zeros((5, size)))

    @property
    def columns(self) -> list[Array]:
        return list(vars(self).values())

    def take(self, owners: Array) -> "PriorShape":
        return PriorShape(*(column[owners] for column in self.columns))

    def without_k(self) -> "PriorShape":
        return dataclasses.replace(self, delta3=0 * self.delta3, delta4=0 * self.delta4)


class Kernel:
    """Likelihood times prior, as a log ratio to its value at an anchor.

    With a billion answers the log likelihood itself has only seven decimals left. Its change from
    an anchor near the peak keeps them all.
    """

    def __init__(self, terms: Terms, prior: PriorShape, anchor: Array | None = None) -> None:
        self.terms, self.prior = terms, prior
        self.anchor = np.zeros(terms.size) if anchor is None else anchor
        self._x, self._rest = special.expit(self.anchor), special.expit(-self.anchor)
        at_zero, at_one = terms.ends.T
        # A probability that vanishes at an end is a plain power, like the prior's.
        self.power = prior.power + terms.total(terms.count * (at_zero == 0))
        self._rest_power = prior.rest_power + terms.total(terms.count * (at_one == 0))
        self._anchored = at_zero * self._rest[terms.owner] + at_one * self._x[terms.owner]
        linear = (at_zero > 0) & (at_one > 0)
        self._slope = np.where(linear, at_one - at_zero, 0) / np.where(linear, self._anchored, 1)
        self._has_k = bool(prior.delta3.any() or prior.delta4.any())

    @classmethod
    def of_prior(cls, prior: PriorShape) -> "Kernel":
        """Return the kernel of a prior alone, anchored at its peak."""
        no_terms = Terms(np.zeros(len(prior.power), dtype=int), np.zeros(0), np.zeros((0, 2)))
        return cls(no_terms, prior).centred()[0]

    def centred(self) -> tuple["Kernel", adaptive.Peaks]:
        """Return the kernel anchored at its peaks, and those peaks."""
        # Without K the kernel is log-concave in x, so its one peak cannot be missed.
        unimodal = Kernel(self.terms, self.prior.without_k(), self.anchor) if self._has_k else self
        peaks = adaptive.locate(unimodal.log_ratio, self.terms.size)
        return Kernel(self.terms, self.prior, peaks.centre), peaks

    @cached_property
    def log_anchor(self) -> Array:
        """The log kernel at the anchor, leaving out K, which `log_ratio` holds whole."""
        likelihood = self.terms.total(special.xlogy(self.terms.count, self._anchored))
        powers = self.prior.power * special.log_expit(self.anchor)
        powers += self.prior.rest_power * special.log_expit(-self.anchor)
        return likelihood + powers - self.prior.rate * self._x

    def log_value(self, owner: Array, t: Array) -> Array:
        return self.log_ratio(owner, t) + self.log_anchor[owner, None]

    def log_ratio(self, owner: Array, t: Array) -> Array:
        x, rest, anchor = self._x[owner, None], self._rest[owner, None], self.anchor[owner, None]
        # Work from the side of 1/2 on which the anchor lies, where no difference is lost.
        is_low = anchor <= 0
        sign, near = np.where(is_low, 1.0, -1.0), np.minimum(x, rest)
        move = sign * (t - anchor)
        bounded = np.minimum(move, 600)
        growth = near * np.expm1(bounded)
        log_far_shrink = np.log1p(growth) + (move - bounded)
        change = growth / (1 + growth) * (sign * (1 - near))
        power, rest_power = self.power[owner, None], self._rest_power[owner, None]
        value = np.where(is_low, power, rest_power) * move - (power + rest_power) * log_far_shrink
        value += self._linear_terms(owner, change)
        rate = self.prior.rate[owner, None]
        if rate.any():
            value -= rate * change
        if self._has_k:
            prior = self.prior.take(owner[:, None])
            quartic = k_polynomial(prior.power, prior.delta3, prior.delta4)
            value += safe_log(evaluate(quartic, rate * (x + change) - prior.power))
        return value

    def _linear_terms(self, owner: Array, change: Array) -> Array:
        terms, total = self.terms, np.zeros(change.shape)

        def log_factors(index: Array, changes: Array) -> Array:
            relative = np.maximum(self._slope[index, None] * changes, -1 + 1e-16)
            return terms.count[index, None] * np.log1p(relative)

        if 0 < terms.common_length <= 8:
            for rank in range(terms.common_length):
                total += log_factors(terms.starts[owner] + rank, change)
            return total
        lengths = terms.lengths[owner]
        index = expand_ranges(terms.starts[owner], lengths)
        row = np.repeat(np.arange(len(owner)), lengths)
        for block in blocks(len(row), _TERMS_AT_ONCE):
            rows, firsts = np.unique(row[block], return_index=True)
            total[rows] += np.add.reduceat(log_factors(index[block], change[row[block]]), firsts)
        return total
