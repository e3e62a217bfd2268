"""The joint posterior of prevalence and sensitivity level under the paper's design."""

import dataclasses
from functools import partial
from typing import Any

import numpy as np

from rarebayes.closed_forms.checks import AccuracyError, Array
from rarebayes.closed_forms.numerics import blocks, expand_ranges, finite_max, safe_log
from rarebayes.closed_forms.quadrature import adaptive, trapezoid
from rarebayes.closed_forms.quadrature.panels import HALF_RULE, WEIGHTS, points_between
from rarebayes.closed_forms.quadrature.tabulated import ProportionPosterior, Table
from rarebayes.closed_forms.survey.kernel import Kernel, PriorShape, Terms, shares
from rarebayes.closed_forms.survey.proportion import require_integrable

_PREVALENCE_AXIS = 1
_PROBLEMS_AT_ONCE, _PANELS_AT_ONCE = 4096, 64
_MIDDLE = len(WEIGHTS) // 2
_MIXTURE_TOLERANCE = 1e-5


class OptionalLikelihood:
    """The likelihood of each stratum's prevalence, with its sensitivity level integrated out."""

    def __init__(self, terms: Terms, sensitivity_prior: PriorShape) -> None:
        require_integrable(sensitivity_prior.power, "sensitivity_prior")
        self.terms, self.sensitivity_prior = terms, sensitivity_prior

    def _sensitivity_kernel(self, owner: Array, logit_prevalence: Array) -> Kernel:
        terms = self.terms.take(owner).given(_PREVALENCE_AXIS, logit_prevalence)
        return Kernel(terms, self.sensitivity_prior.take(owner))

    def __call__(self, owner: Array, t: Array) -> Array:
        is_panel = t.shape[1] == len(WEIGHTS) and self.terms.common_length
        values = self._on_shared_points(owner, t) if is_panel else np.full(t.shape, np.nan)
        rows, columns = np.nonzero(np.isnan(values))
        for block in blocks(len(rows), _PROBLEMS_AT_ONCE):
            at = rows[block], columns[block]
            kernel, peaks = self._sensitivity_kernel(owner[at[0]], t[at]).centred()
            values[at] = kernel.log_anchor + trapezoid.log_integrals(kernel.log_ratio, peaks)
        return values

    def _on_shared_points(self, owner: Array, t: Array) -> Array:
        """Integrate for a whole panel on the points that suit its middle; NaN where they fail."""
        kernel, peaks = self._sensitivity_kernel(owner, t[:, _MIDDLE]).centred()
        values = np.full(t.shape, np.nan)
        for rule in trapezoid.RULES:
            going = np.flatnonzero(np.isnan(values).any(axis=1))
            for rows in (going[block] for block in blocks(len(going), _PANELS_AT_ONCE)):
                u = rule.points(peaks.take(rows))
                with np.errstate(all="ignore"):
                    logs = self._change_from_middle(owner[rows], t[rows], u)
                    logs += kernel.log_value(rows, u)[:, None]
                    found = rule.log_integral(logs, peaks.scale[rows, None])
                values[rows] = np.where(np.isnan(found), values[rows], found)
        return values

    def _change_from_middle(self, owner: Array, t: Array, u: Array) -> Array:
        """Return the log likelihood less that at the middle t, as (row, prevalence, level)."""
        terms, change = self.terms, np.zeros((*t.shape, u.shape[1]))
        prevalence, level = shares(t), shares(u)
        for rank in range(terms.common_length):
            index = terms.starts[owner] + rank
            if np.any(terms.ends[index, 0] != terms.ends[index, 1]):
                chance = prevalence @ terms.ends[index] @ level.swapaxes(1, 2)
                change += terms.count[index, None, None] * np.log(chance / chance[:, [_MIDDLE]])
        return change

    def _times_prior(self, prior: Kernel, owner: Array, t: Array) -> Array:
        return self(owner, t) + prior.log_ratio(owner, t)

    def prevalence_posterior(self, prior: PriorShape, rows: Array) -> ProportionPosterior:
        """Return the marginal posteriors of prevalence under independent priors."""
        impossible_at_zero = ~self.terms.ends[:, 0].any(axis=1)
        require_integrable(prior.power + self.terms.total(self.terms.count * impossible_at_zero))
        log_density = partial(self._times_prior, Kernel.of_prior(prior))
        peaks = adaptive.locate(log_density, self.terms.size)
        integrals = adaptive.integrate(log_density, peaks, adaptive.TOLERANCE + self.terms.rounding)
        return ProportionPosterior(integrals, rows, log_density)

    def sensitivity_posterior(
        self, prevalence: ProportionPosterior, prior: PriorShape | None = None
    ) -> ProportionPosterior:
        """Return the marginal posteriors of the sensitivity level, given those of prevalence.

        Where the two are tightly tied, prevalence's own `prior` lets it be integrated out instead.
        """
        tolerance = adaptive.TOLERANCE + self.terms.rounding
        for pieces in (1, 4, 16) if prior is None else (1, 4):
            mixture = _Mixture(self, prevalence.table, pieces)
            if mixture.has_gaps:
                continue
            peaks = adaptive.locate(mixture.log_density, self.terms.size)
            integrals = adaptive.integrate(mixture.log_density, peaks, tolerance)
            error = mixture.error(integrals)
            if error.max() < _MIXTURE_TOLERANCE:
                error += np.max(prevalence.error)
                return ProportionPosterior(integrals, prevalence.rows, mixture.log_density, error)
        if prior is not None:
            swapped = dataclasses.replace(self.terms, ends=self.terms.ends.swapaxes(1, 2))
            likelihood = OptionalLikelihood(swapped, prior)
            return likelihood.prevalence_posterior(self.sensitivity_prior, prevalence.rows)
        raise AccuracyError(
            "Prevalence and the design's second proportion are too tightly tied for quadrature to "
            "separate them. Pass pooling='none', or use fit.sample() for the second."
        )

    def draw_sensitivity(
        self, owner: Array, logit_prevalence: Array, rng: np.random.Generator
    ) -> Array:
        """Draw the logit of the sensitivity level, given each draw of prevalence."""
        owners = np.broadcast_to(owner, logit_prevalence.shape).ravel()
        points, draws = logit_prevalence.ravel(), np.empty(logit_prevalence.size)
        for block in blocks(len(points), _PROBLEMS_AT_ONCE):
            kernel, peaks = self._sensitivity_kernel(owners[block], points[block]).centred()
            table = Table(adaptive.integrate(kernel.log_ratio, peaks, tolerance=1e-6))
            draws[block] = table.ppf(np.arange(kernel.terms.size), rng.random(kernel.terms.size))
        return draws.reshape(logit_prevalence.shape)


class _Mixture:
    """The sensitivity level's conditional posteriors, averaged over points of prevalence."""

    def __init__(self, likelihood: OptionalLikelihood, prevalence: Table, pieces: int) -> None:
        panels = prevalence.panels.select(kept := prevalence.mass.sum(axis=1) > 1e-14)
        edges = np.linspace(panels.left, panels.right, pieces + 1, axis=1)
        left, right = edges[:, :-1].ravel(), edges[:, 1:].ravel()
        self._owner = np.repeat(prevalence.owner[kept], pieces)
        self._points = points_between(left, right)
        owners = np.broadcast_to(self._owner[:, None], self._points.shape)
        mass = prevalence.pdf(owners, self._points) * WEIGHTS * (right - left)[:, None] / 2
        self._log_weight = safe_log(mass) - likelihood(self._owner, self._points)
        self._lengths = np.bincount(self._owner)
        kernel = likelihood._sensitivity_kernel(owners.ravel(), self._points.ravel())
        self._kernel, peaks = kernel.centred()
        centre, scale = (values.reshape(mass.shape) for values in (peaks.centre, peaks.scale))
        steps = np.abs(np.diff(centre)) / np.maximum(scale[:, 1:], scale[:, :-1])
        # Parts that do not overlap make a comb, which is slow to integrate and would fail anyway.
        self.has_gaps = bool(np.any(steps[mass[:, 1:] > _MIXTURE_TOLERANCE] > 3))

    def log_density(self, owner: Array, t: Array, reweight: Any = 1.0) -> Array:
        values, width = np.empty(t.shape), self._points.shape[1]
        starts = (np.cumsum(self._lengths) - self._lengths) * width
        weights = np.broadcast_to(reweight, self._points.shape).ravel()
        for block in blocks(len(owner), _PROBLEMS_AT_ONCE / (width * self._lengths.max())):
            lengths = self._lengths[owner[block]] * width
            parts, firsts = expand_ranges(starts[owner[block]], lengths), lengths.cumsum() - lengths
            terms = self._kernel.log_value(parts, np.repeat(t[block], lengths, axis=0))
            terms += self._log_weight.ravel()[parts, None]
            peak = finite_max(np.maximum.reduceat(terms, firsts)[..., None])
            scaled = np.exp(terms - np.repeat(peak, lengths, axis=0)) * weights[parts, None]
            values[block] = peak + safe_log(np.add.reduceat(scaled, firsts))
        return values

    def error(self, integrals: adaptive.Integrals) -> Array:
        """Return the distance between the densities from all points and from half of them."""
        table = Table(integrals)
        rough = self.log_density(integrals.owner, integrals.panels.points, HALF_RULE / WEIGHTS)
        gap = np.abs(np.exp(rough - integrals.log_total[integrals.owner, None]) - table.density)
        by_panel = gap @ WEIGHTS * integrals.panels.half_width
        return np.bincount(integrals.owner, by_panel)
