"""The hyperparameters of partial pooling, by quadrature.

Stratum h has logit prevalence t_h ~ Normal(level, spread). The prior of expit(level) is given, and
spread ~ HalfNormal(scale). Each stratum's likelihood is tabulated once; smoothing it gives its
marginal likelihood for any level and spread.
"""

from dataclasses import dataclass

import numpy as np

from rarebayes.closed_forms.checks import AccuracyError, Array
from rarebayes.closed_forms.numerics import blocks, finite_max, safe_log
from rarebayes.closed_forms.quadrature import adaptive
from rarebayes.closed_forms.quadrature.adaptive import Integrals, LogDensity, Peaks
from rarebayes.closed_forms.quadrature.log_cache import LogCache
from rarebayes.closed_forms.quadrature.panels import Panels, points_between
from rarebayes.closed_forms.quadrature.smoothing import Smoother
from rarebayes.closed_forms.survey.kernel import Kernel, PriorShape

MAX_TABLE = 2e8

# Beyond ±64 a proportion is 0 or 1 to 28 digits, so one panel a side covers the rest.
_FIRST_EDGES = np.array([-1e9, -64, -16, -8, -4, -2, 0, 2, 4, 16, 64, 1e9])
_SCAN_POINTS = 12
_NEGLIGIBLE_NATS = 20
_CHECK_OFFSETS = np.array([-4.0, 0.0, 4.0])


@dataclass(frozen=True)
class SpreadRule:
    """The trapezoid rule in u, where spread = unit × sinh(u).

    The integrand is even in the spread and negligible at any other end, so the rule converges
    geometrically; the map puts points near 0, where few strata make a funnel.
    """

    unit: float
    u: Array

    @property
    def spread(self) -> Array:
        return self.unit * np.sinh(self.u)

    @property
    def log_weight(self) -> Array:
        return np.log(np.cosh(self.u) * np.where(self.u == 0, 0.5, 1))

    def with_points(self, number: int) -> "SpreadRule":
        return SpreadRule(self.unit, np.linspace(self.u[0], self.u[-1], number))


class Hierarchy:
    """`log_likelihood` describes distinct strata, of which there are `copies` each."""

    def __init__(
        self,
        log_likelihood: LogDensity,
        copies: Array,
        prior: PriorShape,
        scale: float,
        rounding: float = 0.0,
    ) -> None:
        self.copies, self._log_likelihood, self._scale = copies, log_likelihood, scale
        self._prior, self._unimodal_prior = map(Kernel.of_prior, (prior, prior.without_k()))
        self.tolerance = adaptive.TOLERANCE + rounding
        self._cache = LogCache(self._compute_likelihoods, self.tolerance)
        self.likelihood = Smoother(self._tabulate_likelihoods())
        self.rule, self._scanned_peaks = self._find_spreads()
        self.tail_nats = _tail_nats(self._scanned_peaks)

    def _compute_likelihoods(self, _: Array, t: Array) -> Array:
        strata = len(self.copies)
        owner = np.repeat(np.arange(strata), len(t))
        values = adaptive.evaluate(self._log_likelihood, owner, np.tile(t, (strata, 1)))
        return values.reshape(strata, *t.shape)

    def _likelihoods_at(self, t: Array) -> Array:
        require_room(len(self.copies) * t.size)
        return np.maximum(self._cache(np.zeros(len(t)), t) - self._offset, -1e18)

    def _tabulate_likelihoods(self) -> Panels:
        def too_coarse(panels: Panels) -> Array:
            require_room(panels.log_values.size)
            peak = finite_max(panels.log_peak)[:, None]
            return np.any(panels.log_misfit > peak + np.log(self.tolerance), axis=0)

        left, right = _FIRST_EDGES[:-1], _FIRST_EDGES[1:]
        self._offset = np.zeros(1)
        first = Panels(left, right, self._likelihoods_at(points_between(left, right)))
        panels = adaptive.refine_shared(self._likelihoods_at, first, too_coarse)
        self._offset = finite_max(panels.log_peak)[:, None, None]
        return panels.with_values(panels.log_values - self._offset)

    def log_marginals(self, spread: Array, level: Array) -> Array:
        """Return each stratum's log marginal likelihood at a row of levels for each spread."""
        sd = np.repeat(spread, level.shape[1])[:, None]
        values = self.likelihood(level.ravel(), sd).reshape(-1, *level.shape)
        return np.maximum(values, -1e200, out=values)

    def log_joint(
        self, rule: SpreadRule, log_marginals: LogDensity, prior: Kernel | None = None
    ) -> LogDensity:
        """Return the log posterior of the level at each spread of a rule, times its weight."""
        log_weight = rule.log_weight - 0.5 * (rule.spread / self._scale) ** 2

        def log_density(owner: Array, level: Array) -> Array:
            values = (prior or self._prior).log_ratio(0 * owner, level) + log_weight[owner, None]
            for block in blocks(len(owner), 4e6 / (len(self.copies) * level.shape[1])):
                marginals = log_marginals(rule.spread[owner[block]], level[block])
                values[block] += np.tensordot(self.copies, marginals, 1)
            return values

        return log_density

    def _peaks(self, rule: SpreadRule) -> Peaks:
        log_joint = self.log_joint(rule, self.log_marginals, self._unimodal_prior)
        return adaptive.locate(log_joint, len(rule.u))

    def _find_spreads(self) -> tuple[SpreadRule, Peaks]:
        for _ in range(12):
            rule, peaks = self._scan()
            if not self._sharpen_likelihoods(rule, peaks):
                return rule, peaks
        raise AccuracyError(UNRESOLVED)

    def _scan(self) -> tuple[SpreadRule, Peaks]:
        """Zoom in until most points of a coarse rule carry some of the posterior."""
        unit = float(self._peaks(SpreadRule(1.0, np.zeros(1))).scale[0])
        ends = np.array([0, np.arcsinh(max(8 * self._scale, 60) / unit)])
        for _ in range(40):
            rule = SpreadRule(unit, ends).with_points(_SCAN_POINTS)
            peaks = self._peaks(rule)
            held = np.flatnonzero(_log_shares(peaks) > -_NEGLIGIBLE_NATS - _tail_nats(peaks))
            kept = slice(max(held[0] - 1, 0), held[-1] + 2)
            ends = rule.u[kept][[0, -1]]
            if held[-1] - held[0] >= _SCAN_POINTS // 2 - 1:
                return SpreadRule(unit, rule.u[kept]), peaks.take(kept)
        raise AccuracyError(UNRESOLVED)

    def _sharpen_likelihoods(self, rule: SpreadRule, peaks: Peaks) -> bool:
        """Refine the tails through which outlying strata are pulled in; say if any were."""
        shares = _log_shares(peaks)
        held = shares > -_NEGLIGIBLE_NATS
        level = (peaks.centre[held, None] + peaks.scale[held, None] * _CHECK_OFFSETS).ravel()
        sd = np.repeat(rule.spread[held], len(_CHECK_OFFSETS))[:, None]
        log_share = (shares[held, None] - _CHECK_OFFSETS**2 / 2).ravel()

        def too_coarse(panels: Panels) -> Array:
            smoother = Smoother(panels)
            allowed = smoother(level, sd) - log_share + np.log(100 * self.tolerance)
            split = np.zeros(len(panels.left), dtype=bool)
            for block in blocks(len(level), 4e6 / panels.log_peak.size):
                error = smoother.log_error(level[block], sd[block])
                split |= np.any(error > allowed[:, block, None], axis=(0, 1))
            return split

        before = self.likelihood.panels
        after = adaptive.refine_shared(self._likelihoods_at, before, too_coarse)
        if after is not before:
            self.likelihood = Smoother(after)
        return after is not before

    def integrate_levels(self, rule: SpreadRule, log_marginals: LogCache) -> Integrals:
        """Return the posterior of the level at each spread, as well as each one's share needs."""
        scanned = vars(self._scanned_peaks).values()
        peaks = Peaks(*(np.interp(rule.u, self.rule.u, values) for values in scanned))
        # The margin keeps rounding from putting the end of a first panel outside.
        reach = 1.01 * adaptive.NORMAL_EDGES[-1] * peaks.scale
        log_marginals.prepare(
            rule.spread, points_between(peaks.centre - reach, peaks.centre + reach)
        )
        tolerance = 30 * self.tolerance * np.exp(np.minimum(-_log_shares(peaks), 20))
        log_joint = self.log_joint(rule, log_marginals)
        return adaptive.integrate(
            log_joint, peaks, np.minimum(tolerance, 0.1), adaptive.NORMAL_EDGES
        )


UNRESOLVED = (
    "Quadrature could not resolve the pooled posterior to its tolerance, so no result is given. "
    "Pass a larger spread, or pooling='none'."
)


def require_room(entries: float) -> None:
    if entries > MAX_TABLE:
        raise ValueError(
            f"Partial pooling of these strata needs a table of {entries:.1e} numbers, and the "
            f"limit is {MAX_TABLE:.0e}. Merge strata, or pass pooling='none': strata that are "
            "very large gain nothing from pooling."
        )


def _log_shares(peaks: Peaks) -> Array:
    """Laplace's estimate of the mass at each spread, relative to the largest."""
    log_mass = peaks.log_height + safe_log(peaks.scale)
    return log_mass - log_mass.max()


def _tail_nats(peaks: Peaks) -> float:
    """Return how much deeper tails must be followed where the proportion x is near 0 or 1.

    A tail can add its whole probability to a variance that is only about x².
    """
    level = peaks.centre[_log_shares(peaks).argmax()]
    return float(np.clip(2 * abs(level) - 10, 0, 40))
