import pickle
import subprocess
import sys
from itertools import product

import mpmath as mp
import numpy as np
import pytest
from exact_cases import NORMAL_PRIOR_BOUNDS
from family_reference import Reference
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, special, stats

import rarebayes as rb
from rarebayes import PriorSet, closed_forms
from rarebayes.priors import Beta, Conjugate, Gamma, KClass, MvNormal, Normal

pytestmark = pytest.mark.filterwarnings("error")

SLIDES = [0, 2, 1, 1, 3, 2, 7, 7, 7]
GAMMAS = PriorSet.box(Gamma, alpha=(1, 4), beta=(0.5, 2))
BETAS = PriorSet.box(Beta, alpha=(1, 4), beta=(0.5, 2))
NORMALS = PriorSet.box(Normal, mu=(-1, 1), sigma=(0.5, 2))
LEAST, GREATEST = stats.gamma(31, scale=1 / 11), stats.gamma(34, scale=1 / 9.5)
INF = np.inf


def assert_ends(found, expected, rtol=1e-9):
    np.testing.assert_allclose(tuple(found), expected, rtol=rtol, atol=1e-13)


@pytest.mark.parametrize("case", NORMAL_PRIOR_BOUNDS)
def test_reference_bounds(case):
    chosen = PriorSet.box(Normal, mu=tuple(case["mu"]), sigma=tuple(case["sigma"]))
    fit = rb.imprecise_posterior(case["y"], chosen)
    found = fit.bounds(case["target"])
    assert_ends(found, case["expected"]["bounds"], 1e-8)
    assert found.error < 1e-8
    assert found.at_upper in chosen
    assert fit.posterior(found.at_upper, case["target"]).mean() == pytest.approx(found.upper)
    corners = fit.soft_linearity(case["target"], [fit.n]).iloc[0]
    assert_ends(corners[["corner_lower", "corner_upper"]], case["expected"]["corners_only"])


def test_scenario_one_against_the_gamma():
    fit = rb.imprecise_posterior(SLIDES, GAMMAS)
    rate = fit.bounds("rate")
    assert_ends(rate, [31 / 11, 34 / 9.5], 1e-15)
    assert rate.proven
    assert (rate.at_lower, rate.at_upper) == (Gamma(alpha=1, beta=2), Gamma(alpha=4, beta=0.5))
    assert_ends(fit.bounds("theta"), special.digamma([31, 34]) - np.log([11, 9.5]))
    assert_ends(fit.bounds("rate", "sd"), [LEAST.std(), GREATEST.std()])
    assert_ends(fit.quantile("rate", 0.9), [LEAST.ppf(0.9), GREATEST.ppf(0.9)])
    assert_ends(fit.interval("rate", 0.9), [LEAST.ppf(0.05), GREATEST.ppf(0.95)])
    assert_ends(fit.probability("rate", above=9), [LEAST.sf(9), GREATEST.sf(9)])
    assert_ends(fit.bounds(lambda rate: rate**2, of="rate"), [LEAST.moment(2), GREATEST.moment(2)])
    assert_ends(fit.bounds(np.exp, "var"), [LEAST.var(), GREATEST.var()], 1e-7)
    band = fit.cdf_band("rate")
    expected = np.column_stack([GREATEST.cdf(band.index), LEAST.cdf(band.index)])
    np.testing.assert_allclose(band[["lower", "upper"]], expected, atol=1e-10)


def test_next_count_against_the_negative_binomial():
    fit = rb.imprecise_posterior(SLIDES, GAMMAS)
    alpha, beta = np.meshgrid(np.linspace(31, 34, 301), np.linspace(9.5, 11, 301))
    table = fit.predictive([0, 6, 15], exposure=2)
    laws = stats.nbinom(alpha.ravel(), (beta / (beta + 2)).ravel())
    for count, row in table.iterrows():
        mass, cdf = laws.pmf(count), laws.cdf(count)
        assert_ends(row, [mass.min(), mass.max(), cdf.min(), cdf.max()], 1e-6)
    low, high = stats.nbinom(31, 11 / 12), stats.nbinom(34, 9.5 / 10.5)
    assert_ends(fit.probability("next", above=3), [low.sf(3), high.sf(3)])
    assert_ends(fit.probability("next", below=3), [high.cdf(2), low.cdf(2)])
    assert_ends(fit.probability("next", above=-1, below=1), [high.pmf(0), low.pmf(0)])
    assert tuple(fit.interval("next", 0.8)) == (low.ppf(0.1), high.ppf(0.9))


def test_a_needle_in_a_wide_set_is_found():
    fit = rb.imprecise_posterior([], PriorSet.box(Normal, mu=(-50, 50), sigma=0.001))
    found = fit.probability("theta", above=7.3, below=7.302)
    assert_ends(found, [0, special.erf(0.5**0.5)], 1e-7)


def dense(chosen, prior, y):
    """Return theta and its posterior probabilities on a fine grid, from SciPy's densities."""
    theta = np.linspace(-45, 12, 11401)
    if chosen.prior_class is Normal:
        log = stats.norm.logpdf(theta, prior.mu, prior.sigma)
    else:
        xi2, xi1, xi0 = (0, *chosen.point(prior))[-3:]
        log = -xi2 * theta**2 + xi1 * theta - xi0 * np.exp(theta)
    return theta, special.softmax(log + sum(y) * theta - len(y) * np.exp(theta))


def spans(least, most):
    return st.lists(st.floats(least, most), min_size=2, max_size=2).map(sorted).map(tuple)


def points(*limits):
    return st.lists(st.tuples(*(st.floats(*ends) for ends in limits)), min_size=1, max_size=5)


SETS = st.one_of(
    st.builds(PriorSet.box, st.just(Normal), mu=spans(-2, 2), sigma=spans(0.1, 3)),
    st.builds(
        PriorSet.box, st.just(Conjugate), xi2=spans(0.1, 5), xi1=spans(-2, 4), xi0=spans(0.001, 2)
    ),
    st.builds(PriorSet.hull, st.just(Normal), points((-2, 2), (0.1, 3))),
    st.builds(PriorSet.hull, st.just(Gamma), points((1, 20), (0.1, 9))),
    st.builds(PriorSet.elicited, mean=spans(1, 6), weight=spans(1, 9)),
)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(SETS, st.lists(st.integers(0, 6), min_size=1, max_size=4))
def test_no_member_falls_outside_its_bounds(chosen, y):
    fit = rb.imprecise_posterior(y, chosen)
    bounds = [
        fit.bounds("theta"),
        fit.bounds("rate"),
        fit.bounds(np.cos),
        fit.bounds("theta", "var"),
    ]
    lower, upper = fit.interval("theta", 0.9)
    for prior in chosen.sample(25, random_seed=1) + chosen.corners():
        theta, mass = dense(chosen, prior, y)
        values = [theta, np.exp(theta), np.cos(theta), (theta - mass @ theta) ** 2]
        for found, value in zip(bounds, values, strict=True):
            assert found.lower - 1e-8 <= mass @ value <= found.upper + 1e-8
        assert mass[theta < lower - 0.005].sum() <= 0.05
        assert mass[theta > upper + 0.005].sum() <= 0.05


def test_updating_in_steps_and_exposure():
    whole = rb.imprecise_posterior([30], NORMALS, "poisson", [9])
    start = rb.imprecise_posterior([], NORMALS)
    stepwise = pickle.loads(pickle.dumps(start.update(SLIDES[:4]).update(26, exposure=5)))
    assert_ends(stepwise.bounds("theta"), tuple(whole.bounds("theta")))
    assert_ends(start.bounds("rate"), np.exp([-1 + 0.125, 1 + 2]))


@pytest.mark.parametrize(
    ("family", "y", "options", "chosen", "name", "least", "greatest"),
    [
        (
            "binomial",
            [3, 4],
            {"exposure": 10},
            BETAS,
            "rate",
            stats.beta(8, 15),
            stats.beta(11, 13.5),
        ),
        ("geometric", [3, 4], {}, BETAS, "mean", stats.betaprime(7.5, 6), stats.betaprime(9, 3)),
        (
            "exponential",
            [0.5, 2],
            {},
            GAMMAS,
            "rate",
            stats.gamma(3, 0, 1 / 4.5),
            stats.gamma(6, 0, 1 / 3),
        ),
        (
            "normal_known_mean",
            [0, 4],
            {"mu": 1},
            GAMMAS,
            "variance",
            stats.invgamma(5, 0, 5.5),
            stats.invgamma(2, 0, 7),
        ),
        (
            "normal_known_variance",
            [1, 3],
            {"sigma": 2},
            PriorSet.box(Normal, mu=(0, 1), sigma=1),
            "mean",
            stats.norm(2 / 3, 1.5**-0.5),
            stats.norm(4 / 3, 1.5**-0.5),
        ),
    ],
)
def test_other_families_against_textbook_posteriors(
    family, y, options, chosen, name, least, greatest
):
    fit = rb.imprecise_posterior(y, chosen, family, **options)
    assert_ends(fit.bounds(name), [least.mean(), greatest.mean()])
    assert_ends(fit.interval(name), [least.ppf(0.025), greatest.ppf(0.975)])
    assert_ends(fit.probability(name, below=0.6), [greatest.cdf(0.6), least.cdf(0.6)], 1e-8)


@pytest.mark.parametrize(
    ("family", "y", "options", "prior", "exposure", "law"),
    [
        ("binomial", [3], {"exposure": 9}, Beta(alpha=1, beta=2), 7, stats.betabinom(7, 4, 8)),
        ("geometric", [3], {}, Beta(alpha=4, beta=2), 2, stats.betanbinom(2, 5, 5)),
        ("exponential", [3], {}, Gamma(alpha=1, beta=2), 1, stats.lomax(2, scale=5)),
        ("normal_known_mean", [3], {"mu": 1}, Gamma(alpha=1, beta=1), 1, stats.t(3, 1, 2**0.5)),
        (
            "normal_known_variance",
            [4],
            {"sigma": 2},
            Normal(mu=0, sigma=2),
            1,
            stats.norm(2, 6**0.5),
        ),
    ],
)
def test_next_observation_of_other_families(family, y, options, prior, exposure, law):
    fit = rb.imprecise_posterior(y, prior, family, **options)
    assert fit.probability("next", above=2, exposure=exposure).upper == pytest.approx(law.sf(2))
    assert fit.probability("next", below=2.5, exposure=exposure).upper == pytest.approx(
        law.cdf(2.5)
    )
    if hasattr(law.dist, "pmf"):
        np.testing.assert_allclose(fit.predictive(range(9), exposure)["upper"], law.pmf(range(9)))


def test_zero_truncated_counts_with_a_gamma_prior():
    fit = rb.imprecise_posterior([1, 1, 3], GAMMAS, "zero_truncated_poisson")
    ends = [
        Reference(0, 5 + alpha, 3, "zero_truncated_poisson", lambda t, b=beta: -b * mp.exp(t))
        for alpha, beta in ((1, 2), (4, 0.5))
    ]
    assert_ends(fit.bounds("rate"), [end.expect(mp.exp) for end in ends])
    ones = [end.expect(lambda t: mp.exp(t) / mp.expm1(mp.exp(t))) for end in ends[::-1]]
    assert_ends(fit.predictive([0, 1]).loc[1], ones * 2)


def test_kclass_bounds_hold_the_whole_boundary():
    chosen = PriorSet.box(KClass, alpha=4, beta=1, delta3=(0, 1), delta4=(-5, 30))
    found, delta3 = rb.imprecise_posterior([3], chosen).bounds("rate"), np.linspace(0, 1, 201)
    delta4 = np.array(closed_forms.delta4_range(alpha=4, delta3=delta3))
    edge = KClass(alpha=4, beta=1, delta3=delta3, delta4=delta4)
    means = closed_forms.rate_posterior(3, 1, prior=edge).mean()
    assert_ends(found, [means.min(), means.max()], 1e-6)
    assert "valid part" in repr(found)


def test_counts_in_ranges_cover_every_completion():
    found = rb.imprecise_posterior([1, (2, 5), (0, 1)], NORMALS).bounds("theta")
    each = [
        rb.imprecise_posterior([1, a, b], NORMALS).bounds("theta")
        for a, b in product(range(2, 6), (0, 1))
    ]
    assert_ends(found, [min(one.lower for one in each), max(one.upper for one in each)])
    assert (found.data_at_lower, found.data_at_upper) == ({"total": 3}, {"total": 7})
    assert_ends(rb.imprecise_posterior([(2, INF)], GAMMAS).bounds("rate"), [1, INF])


def test_detection_and_false_counts():
    fit = rb.imprecise_posterior(SLIDES, GAMMAS, detection=(0.5, 0.9), false_rate=(0, 0.4))

    def mean(detection):
        def density(rate, power):
            return (
                rate**power
                * np.exp(-2 * rate)
                * stats.poisson.pmf(30, 9 * (detection * rate + 0.4))
            )

        return np.divide(*(integrate.quad(density, 0, 30, (k,), epsabs=0)[0] for k in (1, 0)))

    least = min(mean(0.9), optimize.minimize_scalar(mean, bounds=(0.5, 0.9)).fun)
    assert_ends(fit.bounds("rate"), [least, 34 / 5])
    with pytest.raises(ValueError, match="detection is a range"):
        fit.posterior(Gamma(alpha=1, beta=1))


def test_false_counts_can_give_two_far_peaks():
    found = rb.imprecise_posterior([150], Normal(mu=-14, sigma=0.635), false_rate=3).bounds("theta")
    theta = np.linspace(-20, 8, 28001)
    log = stats.norm.logpdf(theta, -14, 0.635) + stats.poisson.logpmf(150, np.exp(theta) + 3)
    mass = special.softmax(log)
    assert 0.01 < mass[theta > 0].sum() < 0.99
    assert log[15000] < log.max() - 100
    assert found.lower == pytest.approx(mass @ theta, rel=1e-9)


@pytest.mark.parametrize(
    ("y", "chosen", "name", "expected"),
    [
        ([], PriorSet.box(Gamma, alpha=(0, 1), beta=(0, 1)), "rate", [0, INF]),
        ([0], Gamma(alpha=0, beta=0), "rate", [0, INF]),
        (
            [0, 0],
            PriorSet.box(Gamma, alpha=(0, 1), beta=(0, 1)),
            "theta",
            [-INF, -np.euler_gamma - np.log(2)],
        ),
        (SLIDES, PriorSet.box(Gamma, alpha=(0, INF), beta=(0, 1)), "rate", [3, INF]),
        ([1e9], PriorSet.box(Gamma, alpha=(0, 1), beta=(0, INF)), "rate", [0, 1e9 + 1]),
        ([], PriorSet.elicited(mean=(1, 3), weight=(0, 2)), "rate", [1, 3]),
        (SLIDES, PriorSet.elicited(mean=(1, 3), weight=(0, INF)), "rate", [1, 10 / 3]),
        (SLIDES, PriorSet.box(Normal, mu=(-INF, INF), sigma=1), "theta", [-INF, INF]),
        (SLIDES, PriorSet.box(Normal, mu=(-1, 1), sigma=(0, INF)), "rate", [np.exp(-1), 10 / 3]),
        ([], PriorSet.box(Normal, mu=(-1, 1), sigma=(1, INF)), "theta", [-1, 1]),
        ([3], PriorSet.box(Conjugate, xi2=0, xi1=(-5, 1), xi0=(0, 1)), "rate", [0, 4]),
    ],
)
def test_limits_of_unbounded_and_improper_sets(y, chosen, name, expected):
    found = rb.imprecise_posterior(y, chosen).bounds(name)
    np.testing.assert_allclose(tuple(found), expected, rtol=1e-9, atol=0)
    assert ("vacuous" in repr(found)) == (expected in ([0, INF], [-INF, INF]))


def test_an_optimum_far_inside_an_unbounded_set():
    fit = rb.imprecise_posterior(SLIDES, PriorSet.elicited(mean=(1, 3), weight=(0, INF)))
    weight = np.geomspace(100, 2000, 2001)
    assert fit.interval().lower == pytest.approx(
        stats.gamma.ppf(0.025, weight + 30, 0, 1 / (weight + 9)).min()
    )


@pytest.mark.parametrize(("total", "exposure"), [(0, 1e9), (2468, 700), (1e9, 1), (1e9, 1e9)])
def test_from_no_events_to_a_billion(total, exposure):
    found = rb.imprecise_posterior([total], NORMALS, exposure=exposure).bounds("rate")
    for value, prior in zip(found, (found.at_lower, found.at_upper), strict=True):
        precision = mp.mpf(prior.sigma) ** -2
        exact = Reference(precision / 2, mp.mpf(prior.mu) * precision + total, exposure)
        assert value == pytest.approx(exact.expect(mp.exp), rel=1e-11, abs=0)
    assert found.lower < found.upper


def test_printing_keeps_bounds_and_intervals_apart():
    fit = rb.imprecise_posterior([0, 0, 0, 1, 30], GAMMAS)
    assert "not a credible interval" in repr(fit.bounds())
    assert "%" not in repr(fit.bounds())
    assert "Robust 95% credible interval" in repr(fit.interval())
    assert "negative_binomial" in repr(fit)
    assert "negative_binomial" not in repr(rb.imprecise_posterior([2, 3, 1], GAMMAS))


def test_exact_analysis_loads_no_heavy_library():
    script = (
        "import sys, rarebayes as rb;"
        "s = rb.PriorSet.box(rb.priors.Normal, mu=(0, 1), sigma=(1, 2));"
        "repr(rb.imprecise_posterior([1], s));"
        "print({'pymc', 'arviz', 'matplotlib', 'numba', 'scipy.stats'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("y", "chosen", "options", "message"),
    [
        ([1, np.nan], GAMMAS, {}, r"y\[1\]=nan"),
        ([1, INF], GAMMAS, {}, r"y\[1\]=inf"),
        ([1.5], GAMMAS, {}, "whole number"),
        ([-1], GAMMAS, {}, "0 or more"),
        ([(3, 1)], GAMMAS, {}, "a range is"),
        (["a"], GAMMAS, {}, "not numeric"),
        ([1], GAMMAS, {"exposure": 0}, "needs exposure"),
        ([1], GAMMAS, {"exposure": [1, 2]}, "exposure has shape"),
        ([3], BETAS, {"family": "binomial"}, "exceeds its trials"),
        ([1], GAMMAS, {"family": "binomial"}, "priors.Beta"),
        ([0], GAMMAS, {"family": "zero_truncated_poisson"}, "1 or more"),
        ([1], NORMALS, {"family": "normal_known_variance"}, "sigma=None"),
        ([1], NORMALS, {"sigma": 1}, "Leave it out"),
        ([1], NORMALS, {"detection": (0.5, 2)}, "detection=2"),
        ([1], BETAS, {"family": "binomial", "detection": 0.5}, "Poisson counts"),
        ([1], PriorSet.box(Normal, mu=[-1, 1], sigma=1), {}, "tuple"),
        ([1], MvNormal(mu=0, sigma=1, rho=0), {}, "MvNormal is no prior"),
        ([1], "flat", {}, "prior_set='flat'"),
    ],
)
def test_refusals(y, chosen, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rb.imprecise_posterior(y, chosen, **options)
