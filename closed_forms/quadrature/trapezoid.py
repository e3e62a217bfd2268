"""Quick integrals of smooth, unimodal densities, each with a check."""

import numpy as np

from rarebayes.closed_forms.checks import Array
from rarebayes.closed_forms.numerics import finite_max, safe_log
from rarebayes.closed_forms.quadrature.adaptive import (
    TOLERANCE,
    LogDensity,
    Peaks,
    evaluate,
    integrate,
)


class Rule:
    """The trapezoid rule about a peak.

    Beyond `bend` widths its points spread out like sinh, to follow tails that are only exponential.
    """

    def __init__(self, step: float, half: int, bend: float) -> None:
        rank = np.arange(-half, half + 1)
        self._offsets = bend * np.sinh(step * rank / bend)
        # The gap to the half rule can pass through 0 by accident; a slower wave has two phases.
        wave = 0.9 * np.pi * rank
        sums = [1 + 0 * rank, np.abs(rank) == half, (-1.0) ** rank, np.cos(wave), np.sin(wave)]
        self._weights = (step * np.cosh(step * rank / bend) * sums).T

    def points(self, peaks: Peaks) -> Array:
        return peaks.centre[:, None] + peaks.scale[:, None] * self._offsets

    def log_integral(self, log_values: Array, scale: Array) -> Array:
        """Integrate along the last axis. The result is NaN where the check fails."""
        peak = finite_max(log_values)
        sums = np.exp(log_values - peak[..., None]) @ self._weights
        total, ends, gap, *phases = np.moveaxis(sums, -1, 0)
        # Halving the step squares the error, so the gap to the half rule is its square root.
        error = np.maximum(gap**2, phases[0] ** 2 + phases[1] ** 2)
        passed = (error < TOLERANCE * total**2) & (ends < TOLERANCE * total)
        return np.where(passed, peak + safe_log(total * scale), np.nan)


RULES = (Rule(0.5, 16, 3.5), Rule(0.25, 40, 2.5))


def log_integrals(log_density: LogDensity, peaks: Peaks) -> Array:
    """Return the log of each density's integral, by the first method whose check passes."""
    result, going = np.empty(len(peaks.centre)), np.arange(len(peaks.centre))
    for rule in RULES:
        values = evaluate(log_density, going, rule.points(peaks.take(going)))
        result[going] = rule.log_integral(values, peaks.scale[going])
        going = going[np.isnan(result[going])]
    if len(going):
        # A whole panel's integral is a thousand times better than its interpolant.
        rest = integrate(
            lambda at, t: log_density(going[at], t), peaks.take(going), 100 * TOLERANCE
        )
        result[going] = rest.log_total
    return result
