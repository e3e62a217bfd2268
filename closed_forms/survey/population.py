"""The population's prevalence from the size-weighted yes rate, with no model for the strata.

A weighted sum of pooled strata is biased when prevalence goes with stratum size or sits in a few
strata, and a sum of unpooled ones adds up the bias of their priors. The weighted yes rate is
linear in the population value whatever the strata do, so it gets a binomial likelihood of its own.
"""

from dataclasses import dataclass

import numpy as np

from rarebayes.closed_forms import priors
from rarebayes.closed_forms.checks import Array
from rarebayes.closed_forms.numerics import distinct_rows
from rarebayes.closed_forms.quadrature.tabulated import ProportionPosterior
from rarebayes.closed_forms.quadrature.trapezoid import log_integrals
from rarebayes.closed_forms.survey.cells import BinaryCells, Cells, OptionalCells
from rarebayes.closed_forms.survey.kernel import Kernel, PriorShape
from rarebayes.closed_forms.survey.proportion import UNIFORM, KernelPosterior
from rarebayes.closed_forms.survey.terms import Terms

_NEAR_ZERO = -60.0


@dataclass(frozen=True)
class EffectiveSample:
    """The simple random sample that says as much as the survey. Its counts need not be whole."""

    yes: float
    n: float
    if_not: float
    if_trait: float

    def posterior(self, prior: priors.Prior) -> ProportionPosterior:
        counts = np.array([self.yes]), np.array([self.n])
        terms = Terms.binomial(np.zeros(1, dtype=int), 1, *counts, self.if_not, self.if_trait)
        return KernelPosterior(terms, PriorShape.of(prior, ()), ())


def effective_sample(cells: Cells, shares: Array) -> EffectiveSample:
    """Collapse a survey, given each stratum's share of the population."""
    if isinstance(cells, OptionalCells):
        return _collapse_optional(cells, shares)
    assert isinstance(cells, BinaryCells)
    # Within a stratum all designs measure the same thing, so the sharper ones count for more.
    information = cells.n * (cells.if_trait - cells.if_not) ** 2
    weight = shares[cells.stratum] * information / cells.total(information)[cells.stratum]
    falls = cells.if_trait < cells.if_not
    yes_rate = np.where(falls, 1 - cells.yes / cells.n, cells.yes / cells.n)
    if_not = np.where(falls, 1 - cells.if_not, cells.if_not)
    return _collapse(weight / np.abs(cells.if_trait - cells.if_not), yes_rate, cells.n, if_not)


def _collapse(
    leverage: Array, yes_rate: Array, n: Array, if_not: Array, extra_variance: float = 0.0
) -> EffectiveSample:
    """Collapse the estimator Σ leverage × (yes_rate − if_not)."""
    total = leverage.sum()
    share = leverage / total
    variance_share = share**2 / n
    size = 1 / variance_share.sum()
    rate = float(np.clip(share @ yes_rate, 0, 1))

    def binomial_variance(mean: float) -> float:
        smoothed = (mean * size + 0.5) / (size + 1)
        return smoothed * (1 - smoothed) / size

    # Thinly sampled strata drive the variance, so theirs is the yes rate that bounds it.
    variance = max(binomial_variance(rate), binomial_variance(size * variance_share @ yes_rate))
    size *= binomial_variance(rate) / (variance + extra_variance / total**2)
    floor = share @ if_not
    return EffectiveSample(rate * size, size, max(floor, 0.0), min(floor + 1 / total, 1.0))


def _collapse_optional(cells: OptionalCells, shares: Array) -> EffectiveSample:
    """Collapse π = π_a + (φ − π_a)/d, where d = 1 − ω(1 − p_a) differs by stratum and is unknown.

    Plugging in an estimate of ω leaves a bias that does not average out over many small strata.
    Instead each person's answer is multiplied by an estimate of 1/d from the other people.
    """
    design, n, sensitive = cells.design, cells.n, cells.sensitive
    weight = shares[cells.stratum] * n / cells.total(n)[cells.stratum]
    step = np.ceil(np.sqrt(n) / 2)
    counts = np.clip(sensitive + np.array([-1 + 0 * n, 0 * n, -step, step]), 0, n - 1)
    inverse, relative_bias = _inverse_slope(cells, counts)
    per_yes = (inverse[3] - inverse[2]) / np.maximum(counts[3] - counts[2], 1)
    people = np.array([sensitive, n - sensitive])
    both = np.where(cells.linked, cells.both, cells.yes * sensitive / n)
    leverage = weight * people / n * inverse[:2]

    gap = cells.yes / n - design.pi_a
    first_rate = (sensitive + 0.5) / (n + 1)
    variance = np.sum((weight * gap * per_yes) ** 2 * n * first_rate * (1 - first_rate))
    departure = leverage.sum(axis=0) * gap
    bias = np.sum(np.abs(departure) * relative_bias / (1 - relative_bias))
    # Totals hide the covariance of a person's two answers; this is its size at worst.
    hidden = departure * design.p_b * (1 - design.p_a) / 4 * per_yes
    bias += abs(np.sum(hidden[~cells.linked]))

    held = people > 0
    yes = np.array([both, cells.yes - both])[held]
    if_not = (design.pi_a * (1 - 1 / inverse[:2]))[held]
    return _collapse(leverage[held], yes / people[held], people[held], if_not, variance + bias**2)


def _inverse_slope(cells: OptionalCells, sensitive: Array) -> tuple[Array, Array]:
    """Estimate 1/d from `sensitive` yeses among n − 1 people, and bound the relative bias.

    One person gives an unbiased estimate e of d, so Π(1 − u e) is unbiased for (1 − u d)^(n − 1).
    Integrating n times that over u from 0 to `reach` gives (1 − (1 − reach × d)^n)/d.
    """
    design = cells.design
    if_not, if_sensitive = design.first_question.yes_rates()
    drop = (1 - design.p_a) / design.p_b
    after_no, after_yes = 1 + drop * if_not, 1 - drop * (1 - if_not)
    # Up to this reach the product is positive and has a mean square below 1, even at ω = 1.
    mean_square = design.p_a**2 + drop**2 * if_sensitive * (1 - if_sensitive)
    reach = np.minimum(1 / after_no, 2 * design.p_a / mean_square)
    columns = [
        np.broadcast_to(values, sensitive.shape).ravel()
        for values in (sensitive, cells.n - 1 - sensitive, reach * after_yes, reach * after_no)
    ]
    chosen, rows = distinct_rows(*columns)
    table = np.column_stack(columns)[chosen]
    ends = np.stack([np.ones((len(table), 2)), np.maximum(1 - table[:, 2:], 0)], axis=-1)
    terms = Terms.by_owner(np.arange(len(table)), len(table), table[:, :2], ends)
    kernel = Kernel(terms, PriorShape.of(UNIFORM, terms.size), np.full(terms.size, _NEAR_ZERO))
    log_total = log_integrals(kernel.log_ratio, kernel.centred()[1], kernel.slowest_decay)
    # The cap is reached only by answers that contradict the design, and keeps the sums finite.
    log_integral = np.minimum(log_total + _NEAR_ZERO, 9)
    inverse = cells.n * reach * np.exp(log_integral)[rows].reshape(sensitive.shape)
    return inverse, (1 - reach * design.p_a) ** cells.n
