import pickle

import mpmath as mp
import numpy as np
import pytest
from exact_cases import CONJUGATE
from family_reference import CUMULANTS, Reference
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from rarebayes import losses
from rarebayes.closed_forms import AccuracyError, conjugate, kl_divergence

pytestmark = pytest.mark.filterwarnings("error")


def powers_of_ten(least, most):
    return st.floats(least, most).map(lambda power: 10.0**power)


def test_reference_cases():
    xi = np.array([[case[name] for name in ("xi2", "xi1", "xi0")] for case in CONJUGATE]).T
    theta = conjugate(*xi)
    found = {"log_normalizer": theta.log_normalizer(), "theta": theta.mean()}
    for name, values in (found | {"rate": theta.of("rate").mean()}).items():
        expected = [case["expected"][name] for case in CONJUGATE]
        np.testing.assert_allclose(values, expected, rtol=1e-9)


def assert_matches_mpmath(family, xi2, a, b):
    xi = xi2, *{"binomial": (a, a + b), "zero_truncated_poisson": (a + b, b)}.get(family, (a, b))
    found, exact = conjugate(*xi, family), Reference(*xi, family)
    mean = exact.expect(lambda theta: theta)
    variance = exact.expect(lambda theta: (theta - mean) ** 2)
    assert found.log_normalizer() == pytest.approx(exact.log_normalizer(), rel=1e-10, abs=1e-9)
    assert found.mean() == pytest.approx(mean, rel=1e-13, abs=1e-9 * variance**0.5)
    assert found.var() == pytest.approx(variance, rel=1e-8)
    rounding = np.spacing(abs(mean)) / variance**0.5
    assert exact.cdf(found.ppf(0.3)) == pytest.approx(0.3, abs=1e-9 + rounding)


@pytest.mark.parametrize("family", CUMULANTS)
@pytest.mark.parametrize("shapes", [(0.3, 2, 3), (1e-3, 1e9, 1e-3)])
def test_every_family_against_mpmath(family, shapes):
    assert_matches_mpmath(family, *shapes)


@pytest.mark.slow
@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.sampled_from(list(CUMULANTS)),
    st.just(0.0) | powers_of_ten(-4, 6),
    powers_of_ten(-3, 9),
    powers_of_ten(-3, 9),
)
def test_hostile_shapes_against_mpmath(family, xi2, a, b):
    assert_matches_mpmath(family, xi2, a, b)


@pytest.mark.parametrize(
    ("family", "xi", "name", "law"),
    [
        ("poisson", (0, 0.4, 3), "rate", stats.gamma(0.4, scale=1 / 3)),
        ("poisson", (2, 4, 0), "rate", stats.lognorm(0.5, scale=np.e)),
        ("poisson", (0, 2.5, 1), "theta", stats.loggamma(2.5)),
        ("binomial", (0, 2, 7), "rate", stats.beta(2, 5)),
        ("geometric", (0, 5, 3), "rate", stats.beta(4, 5)),
        ("geometric", (0, 5, 3), "mean", stats.betaprime(5, 4)),
        ("exponential", (0, 2, 3), "mean", stats.invgamma(4, scale=2)),
        ("exponential", (0.5, 1, 0), "theta", stats.truncnorm(-np.inf, -1, loc=1)),
        ("normal_known_variance", (1, 8, 2), "mean", stats.norm(2, 0.5)),
        ("normal_known_mean", (0, 3, 4), "precision", stats.gamma(3, scale=1 / 3)),
    ],
)
def test_named_parameters_against_scipy(family, xi, name, law):
    found, q = conjugate(*xi, family).of(name), np.array([0.001, 0.3, 0.999])
    x = law.ppf(q)
    np.testing.assert_allclose([found.mean(), found.var()], law.stats(), rtol=1e-9)
    np.testing.assert_allclose(found.ppf(q), x, rtol=1e-7)
    np.testing.assert_allclose(found.cdf(x), q, rtol=1e-7)
    np.testing.assert_allclose(found.logpdf(x), law.logpdf(x), atol=1e-9)
    assert found.expect(np.arctan) == pytest.approx(
        law.expect(np.arctan, ub=law.isf(1e-14)), rel=1e-7
    )


def test_mean_of_a_zero_truncated_count():
    mean = conjugate(0.5, 7, 3, "zero_truncated_poisson").of("mean")
    exact = Reference(0.5, 7, 3, "zero_truncated_poisson")
    assert mean.mean() == pytest.approx(exact.expect(lambda t: -mp.exp(t) / mp.expm1(-mp.exp(t))))
    wide = conjugate(1 / 800, 0, 0, "zero_truncated_poisson").of("mean")
    assert wide.mean() == pytest.approx(np.exp(200))
    assert mean.cdf(1 / -np.expm1(-1)) == pytest.approx(exact.cdf(0), rel=1e-9)


def test_far_tails_keep_their_digits():
    rate = conjugate(0, 31, 11).of("rate")
    assert rate.sf(20) == pytest.approx(special.gammaincc(31, 220), rel=1e-8, abs=0)
    assert rate.cdf(0.01) == pytest.approx(special.gammainc(31, 0.11), rel=1e-8, abs=0)
    assert list(rate.cdf([-1, 0, np.inf])) == [0, 0, 1]


def test_all_of_a_billion_trials_succeed():
    share = conjugate(0, 1e9, 1e9 + 0.5, "binomial").of("rate")
    assert share.var() == pytest.approx(stats.beta(1e9, 0.5).var(), rel=1e-6, abs=0)


def test_moments_that_do_not_exist_are_infinite():
    assert conjugate(0, 2, 0, "exponential").of("mean").mean() == np.inf
    assert conjugate(0.1, 2, 0.5, "exponential").of("mean").var() == np.inf
    assert conjugate(0.5, 0, 0).of("rate").centered_cgf(1) == np.inf
    with pytest.raises(AccuracyError, match="infinite"):
        conjugate(0, 1, 1).expect(lambda theta: np.exp(-theta))


@pytest.mark.parametrize("c", [-2.5, 1e-4, 3])
def test_linex_estimate(c):
    found = losses.Linex(c=c).estimate(conjugate(0, 7, 3).of("rate"))
    assert found == pytest.approx(7 / c * np.log1p(c / 3), rel=1e-9)


def test_functions_with_steps_and_far_mass():
    theta = conjugate(0.02, 0, 0)
    assert theta.expect(lambda t: 1 if t > 3 else 0) == pytest.approx(special.ndtr(-0.6), rel=1e-8)
    assert theta.expect(lambda t: np.exp(2 * t)) == pytest.approx(np.exp(50), rel=1e-8)


def test_divergence_against_closed_forms():
    a, b, c, d = np.array([(2, 3, 5, 1), (0.01, 1, 0.5, 2), (1e4, 1e4, 1e4 + 5, 1e4)]).T
    gamma = (a - c) * special.digamma(a) - special.gammaln(a) + special.gammaln(c)
    gamma += c * np.log(b / d) + a * (d - b) / b
    np.testing.assert_allclose(kl_divergence(conjugate(0, a, b), conjugate(0, c, d)), gamma, 1e-7)
    normal = np.log(0.5) + (1 + 4) / (2 * 0.25) - 0.5
    assert kl_divergence(conjugate(0.5, 0, 0), conjugate(2, 8, 0)) == pytest.approx(normal)


def test_broadcasts_draws_and_pickles():
    law = pickle.loads(pickle.dumps(conjugate([[0], [1]], [1, 2, 3], 2).of("rate")))
    draws = law.rvs((4000, 2, 3), random_seed=1)
    assert np.all(abs(draws.mean(axis=0) - law.mean()) < 4.5 * law.std() / 4000**0.5)
    assert law.take(2).mean() == 1.5


@pytest.mark.parametrize(
    ("xi", "message"),
    [
        ((0, 0, 1), "improper"),
        ((0, 1, 0), "improper"),
        ((1, 1, -1), "improper"),
        ((0, 3, 2, "binomial"), "improper for the binomial"),
        ((-1, 1, 1), "xi2=-1"),
        ((1, np.nan, 1), "xi1=nan"),
        ((1, 1e300, 1), "xi1=1e"),
        ((1, 1, 1, "poison"), "Did you mean 'poisson'"),
    ],
)
def test_refusals(xi, message):
    with pytest.raises(ValueError, match=message):
        conjugate(*xi)
