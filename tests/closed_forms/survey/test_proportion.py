from functools import cache

import mpmath as mp
import numpy as np
import pytest
from exact_cases import PROPORTION_POSTERIOR
from hypothesis import given, settings
from hypothesis import strategies as st
from kclass_reference import k
from scipy import integrate, special, stats

from rarebayes import closed_forms, designs, losses, priors

FORCED = designs.ForcedResponse(yes=1 / 6, no=1 / 6)


def double_sum_moment(order, yes, n, p_b, pi_b, u, v):
    """Result 2 of the paper, with its sum over i starting at 0."""
    i, j = np.arange(yes + 1)[:, None], np.arange(n - yes + 1)
    f, k_h = (1 - p_b) * pi_b / p_b, (1 - p_b) * (1 - pi_b) / p_b
    ways = np.log(special.comb(yes, i)) + np.log(special.comb(n - yes, j))
    terms = ways + (yes - i) * np.log(f) + (n - yes - j) * np.log(k_h)
    top, bottom = (special.logsumexp(terms + special.betaln(i + u + r, j + v)) for r in (order, 0))
    return np.exp(top - bottom)


@pytest.mark.parametrize("case", PROPORTION_POSTERIOR)
def test_reference_moments(case):
    posterior = closed_forms.proportion_posterior(
        case["yes"],
        case["n"],
        design=designs.Custom(yes_if_not=case["no_trait"], yes_if_trait=case["trait"]),
        prior=priors.Beta(alpha=case["u"], beta=case["v"]),
    )
    found = {"mean": posterior.mean(), "var": posterior.var()}
    assert found == pytest.approx(case["expected"], rel=1e-8, abs=0)


@pytest.mark.parametrize(("yes", "n", "u", "v"), [(56, 1000, 1, 1), (40, 90, 2, 5), (0, 7, 0.5, 3)])
def test_the_papers_double_sum_agrees(yes, n, u, v):
    design = designs.UnrelatedQuestion(p=0.35, unrelated=0.25)
    prior = priors.Beta(alpha=u, beta=v)
    posterior = closed_forms.proportion_posterior(yes, n, design=design, prior=prior)
    mean, square = (double_sum_moment(order, yes, n, 0.35, 0.25, u, v) for order in (1, 2))
    assert [posterior.mean(), posterior.var()] == pytest.approx([mean, square - mean**2], rel=1e-8)
    classical = (yes / n - 0.65 * 0.25) / 0.35
    assert closed_forms.classical_proportion(yes, n, design=design) == pytest.approx(classical)
    rl1 = (classical - mean) ** 2 / (square - mean**2)
    assert losses.SquaredError().relative(posterior, classical) == pytest.approx(rl1, rel=1e-6)


def test_a_direct_question_gives_the_beta():
    yes, n, q = np.array([0, 3, 10]), 10, np.array([[1e-4], [0.5], [0.99]])
    posterior = closed_forms.proportion_posterior(yes, n, design=designs.Direct())
    beta = stats.beta(yes + 0.5, n - yes + 0.5)
    np.testing.assert_allclose(posterior.ppf(q), beta.ppf(q), rtol=1e-6)
    np.testing.assert_allclose(posterior.cdf(beta.ppf(q)), q + 0 * yes, atol=1e-9)
    np.testing.assert_allclose(posterior.logpdf(0.2), beta.logpdf(0.2), rtol=1e-9)
    draws = posterior.rvs((2000, 3), random_seed=1)
    assert stats.kstest(beta.cdf(draws).ravel(), "uniform").pvalue > 1e-5


@pytest.mark.parametrize("c", [-300, -1, 1e-6, 40])
def test_a_k_class_prior_is_cut_off_at_one(c):
    prior = priors.KClass(alpha=4, beta=6, delta3=1.05, delta4=8)
    posterior = closed_forms.proportion_posterior(9, 20, design=FORCED, prior=prior)

    def integral(function):
        def weighted(x):
            likelihood = stats.binom.pmf(9, 20, 1 / 6 + 2 / 3 * x)
            return function(x) * likelihood * x**3 * np.exp(-6 * x) * float(k(6 * x, 4, 1.05, 8))

        return integrate.quad(weighted, 0, 1, epsabs=0, epsrel=1e-11)[0]

    linex = -np.log1p(integral(lambda x: np.expm1(-c * x)) / integral(np.ones_like)) / c
    assert losses.Linex(c=c).estimate(posterior) == pytest.approx(linex, rel=1e-6)


def mpmath_moments(yes, n, if_not, if_trait, alpha, beta, edges):
    """Integrate on the logit scale. The edges only say where to look."""

    def log_kernel(t):
        x, rest = 1 / (1 + mp.exp(-t)), 1 / (1 + mp.exp(t))
        chances = if_not * rest + if_trait * x, (1 - if_not) * rest + (1 - if_trait) * x
        powers = zip((yes, n - yes, alpha, beta), (*chances, x, rest), strict=True)
        return sum(power * mp.log(base) for power, base in powers)

    @cache
    def weight_and_x(t):
        return mp.exp(log_kernel(t) - peak), 1 / (1 + mp.exp(-t))

    peak, points = max(map(log_kernel, map(mp.mpf, edges))), [-mp.inf, *edges, mp.inf]
    mass, first, second = (
        mp.quad(lambda t, r=r: weight_and_x(t)[0] * weight_and_x(t)[1] ** r, points, maxdegree=4)
        for r in range(3)
    )
    return float(first / mass), float(second / mass - (first / mass) ** 2)


@settings(derandomize=True, max_examples=20, deadline=None)
@given(
    n=st.sampled_from([0, 1, 50, 10**9]),
    share=st.sampled_from([0, 0.1, 0.5, 1]),
    rates=st.sampled_from([(0, 1), (0.3, 0.7), (0.5, 0.500001), (1, 0.2), (1e-9, 0.5)]),
    alpha=st.sampled_from([1e-3, 1, 1e6]),
    beta=st.sampled_from([1e-3, 1, 1e6]),
)
def test_hostile_numbers_match_mpmath(n, share, rates, alpha, beta):
    yes, design = round(n * share), designs.Custom(yes_if_not=rates[0], yes_if_trait=rates[1])
    prior = priors.Beta(alpha=alpha, beta=beta)
    posterior = closed_forms.proportion_posterior(yes, n, design=design, prior=prior)
    quantiles = special.logit(posterior.ppf([1e-8, 0.02, 0.5, 0.98, 1 - 1e-8]))
    edges = sorted({*quantiles[np.isfinite(quantiles)], -1e3, -30.0, 0.0, 30.0, 1e3})
    with mp.workdps(34):
        expected = mpmath_moments(yes, n, *map(mp.mpf, (*rates, alpha, beta)), edges)
    assert (posterior.mean(), posterior.var()) == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize(
    ("yes", "n", "named"),
    [
        ([1, 2], [3, 4, 5], r"yes \(2,\), n \(3,\)"),
        (11, 10, "yes=11"),
        (np.nan, 10, "yes=nan"),
        (1, np.inf, "n=inf"),
        ([1, 2.5], 9, r"yes\[1\]"),
    ],
)
def test_bad_counts_are_named(yes, n, named):
    with pytest.raises(ValueError, match=named):
        closed_forms.proportion_posterior(yes, n, design=FORCED)


def test_equation_6_inverts_equation_3():
    design = designs.OptionalUnrelated(p_a=0.5, pi_a=0.2, p_b=0.8, pi_b=0.25)
    # At ω = 0.4 and π = 0.1 the two yes rates are 0.37 and 0.12.
    assert closed_forms.classical_prevalence(120, 370, 1000, design=design) == pytest.approx(0.1)
