"""The trapezoid rule on a lattice that covers many posteriors of a few coefficients.

Every second node in each direction makes a coarser rule, in 2^size ways. How far those rules
disagree bounds the error, and the mass on the lattice's rim shows what lies beyond it.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy import special

from rarebayes.closed_forms.checks import Array
from rarebayes.closed_forms.numerics import solve_increasing
from rarebayes.closed_forms.reweighting.clouds import Cloud, Estimate
from rarebayes.closed_forms.reweighting.normal_priors import Contrast, NormalWeighting
from rarebayes.closed_forms.reweighting.statistics import Statistic, Target

_RIM_FACTOR = 3
_ENTRIES_KEPT = 10_000_000


@dataclass(frozen=True)
class Grid:
    """The nodes `centre + index @ basis.T`. Those on the `rim` should hold no mass."""

    centre: Array
    basis: Array
    index: Array
    rim: Array

    @property
    def nodes(self) -> Array:
        return self.centre + self.index @ self.basis.T


class Lattice(Cloud):
    """A cloud of quadrature nodes. `tolerance` is relative to a posterior's own spread."""

    weighting: NormalWeighting

    def __init__(self, grid: Grid, weighting: NormalWeighting, tolerance: float) -> None:
        super().__init__(weighting)
        self.grid, self.tolerance = grid, tolerance
        self.directions = np.array(list(product((0, 1), repeat=len(grid.basis))))[1:]
        # A wave's mean is the difference between coarse rules that it separates.
        self._waves = 1.0 - 2 * (self.directions @ grid.index.T & 1)
        self._margins: dict[Contrast, Margin] = {}

    @cached_property
    def _probes(self) -> Array:
        along = self.directions @ self.grid.index.T.astype(float)
        return np.concatenate([self._waves, self._waves * along, along, along**2, [self.grid.rim]])

    def misfits(self, weights: Array) -> tuple[Array, Array]:
        """Return each posterior's error in each of the `directions`, and its mass on the rim."""
        sums = weights @ self._probes.T
        wave, swept, mean, square = sums[:, :-1].reshape(len(sums), 4, -1).swapaxes(0, 1)
        # A wave's mean can vanish by its phase alone, but not together with its first moment.
        moment = (swept - mean * wave) / np.maximum(square - mean**2, 0.1) / np.pi
        return np.hypot(wave, moment), _RIM_FACTOR * sums[:, -1]

    def resolves(self, weights: Array) -> Array:
        waves, rim = self.misfits(weights)
        return waves.max(axis=1) + rim < self.tolerance

    def holds_tail(self, target: Target, weights: Array) -> Any:
        """Return whether the moments of an exponential, which live in a tail, are covered too."""
        if target.quantity.link != "exp":
            return True
        sizes = self.weighting.values(target.quantity)[0] ** (1 + (target.statistic.kind == "var"))
        on_rim = weights[..., self.grid.rim] @ sizes[self.grid.rim]
        return _RIM_FACTOR * on_rim <= self.tolerance * (weights @ sizes)

    def density(self, quantity: Any, point: Array, x: Array) -> Array:
        margin = self.margin(quantity)
        return np.maximum(margin.density(margin.masses(self.weights(point[None])), x), 0)

    def margin(self, contrast: Contrast) -> "Margin":
        if contrast not in self._margins:
            if sum(kept.entries for kept in self._margins.values()) > _ENTRIES_KEPT:
                self._margins = {}
            self._margins[contrast] = Margin(self.grid, contrast)
        return self._margins[contrast]

    def summary(self, target: Target, points: Array, weights: Array) -> Array:
        if target.statistic.is_moment:
            return super().summary(target, points, weights)
        margin = self.margin(target.quantity)
        return margin.value(target.statistic, margin.masses(weights))

    def terms(self, target: Target, point: Array, weights: Array) -> tuple[float, Array]:
        if target.statistic.is_moment:
            return super().terms(target, point, weights)
        value, influence = self.margin(target.quantity).influence(target.statistic, weights)
        return value, weights * (influence - weights @ influence)

    def estimate(self, target: Target, point: Array) -> Estimate:
        weights, statistic = self.weights(point[None]), target.statistic
        value, terms = self.terms(target, point, weights[0])
        passes = self.resolves(weights)[0]
        if statistic.is_moment:
            sizes = np.abs(terms)
            error = np.abs(self._waves @ terms).max() + _RIM_FACTOR * sizes[self.grid.rim].sum()
            passes &= error <= 50 * self.tolerance * sizes.sum() + 1e-15 * abs(value)
        else:
            margin = self.margin(target.quantity)
            error = margin.ripple(weights[0]) + _RIM_FACTOR * weights[0, self.grid.rim].sum()
            if statistic.kind == "quantile":
                passes &= error < 0.01 * statistic.tail
                error /= max(margin.density(margin.masses(weights), np.array([value]))[0], 1e-300)
        failure = "" if passes else "the quadrature rule does not resolve the posterior"
        return Estimate(point, value, error + 1e-15 * abs(value), "quadrature", failure)


class Margin:
    """A contrast's marginal distribution, as masses at evenly spaced places.

    A step does not suit the trapezoid rule. But the posterior has no frequency above the
    lattice's, so the step can be cut off there too, which makes it the smooth sine integral.
    """

    def __init__(self, grid: Grid, contrast: Contrast) -> None:
        strides = contrast.vector @ grid.basis
        self._step = np.abs(strides).max()
        self._origin = contrast.vector @ grid.centre + contrast.offset
        self._along = grid.index @ (strides / self._step)
        self._places, self._sharing = self._along, None
        if len(strides) > 1:
            self._places = np.arange(np.floor(self._along.min()) - 4, self._along.max() + 5)
            self._sharing = _sinc_table(self._along, self._places)

    @property
    def entries(self) -> int:
        return self._along.size if self._sharing is None else self._sharing.size

    def masses(self, weights: Array) -> Array:
        return weights if self._sharing is None else weights @ self._sharing

    def _below(self, place: Array) -> Array:
        return 0.5 + special.sici(np.pi * (place[..., None] - self._places))[0] / np.pi

    def _place(self, x: Array) -> Array:
        return (x - self._origin) / self._step

    def density(self, masses: Array, x: Array) -> Array:
        kernel = np.sinc(self._place(x)[..., None] - self._places)
        return (masses * kernel).sum(axis=-1) / self._step

    def ripple(self, weights: Array) -> float:
        """Bound the error of the CDF by what the posterior holds at the highest frequency."""
        return float(np.abs(weights @ np.exp(1j * np.pi * self._along))) / 2

    def _inside(self, statistic: Statistic) -> Array:
        above, below = self._below(self._place(np.array([statistic.above, statistic.at])))
        return below - above

    def value(self, statistic: Statistic, masses: Array) -> Array:
        if statistic.kind == "probability":
            return masses @ self._inside(statistic)

        def residual(which: Array, place: Array) -> tuple[Array, Array]:
            miss = (masses[which] * self._below(place)).sum(axis=1) - statistic.at
            return miss, self._step * self.density(masses[which], self._origin + self._step * place)

        order = np.argsort(self._places)
        start = self._places[order][(np.cumsum(masses[:, order], 1) >= statistic.at).argmax(axis=1)]
        return self._origin + self._step * solve_increasing(
            residual, start - 3, start + 3, start, 1e-9
        )

    def influence(self, statistic: Statistic, weights: Array) -> tuple[float, Array]:
        masses = self.masses(weights[None])
        value = self.value(statistic, masses)
        if statistic.kind == "probability":
            effect = self._inside(statistic)
        else:
            effect = -self._below(self._place(value))[0] / max(
                self.density(masses, value)[0], 1e-300
            )
        return float(value[0]), effect if self._sharing is None else self._sharing @ effect


def _sinc_table(along: Array, places: Array) -> Array:
    """Return sinc(along − place) for whole-numbered places, with one sine for each row."""
    nearest = np.round(along)
    fraction = along - nearest
    fraction[fraction == 0] = 1e-20
    table = nearest[:, None] - places
    table += fraction[:, None]
    np.divide(
        (np.sin(np.pi * fraction) / np.pi * (1 - 2 * (nearest % 2)))[:, None], table, out=table
    )
    table *= 1 - 2 * (places % 2)
    return table
