import mpmath as mp
import numpy as np
import pytest
from exact_cases import K_IS_DENSITY, K_PRIOR, RATE_POSTERIOR
from hypothesis import given, settings
from hypothesis import strategies as st
from kclass_reference import Reference, k_terms
from scipy import stats

from rarebayes import closed_forms, losses, priors

SHAPE = ("alpha", "beta", "delta3", "delta4")


def prior_of(case):
    return priors.KClass(**{name: case[name] for name in SHAPE})


def exactly(value, rel=1e-8):
    return pytest.approx(value, rel=rel, abs=0)


@pytest.mark.parametrize("case", K_IS_DENSITY)
def test_which_priors_are_densities(case):
    shape = {name: case[name] for name in ("alpha", "delta3", "delta4")}
    assert closed_forms.is_density(**shape) == case["expected"]
    if not case["expected"]:
        with pytest.raises(ValueError, match=r"delta[34]"):
            priors.KClass(beta=1, **shape)


@pytest.mark.parametrize(("alpha", "delta3"), [(1, 0.15), (4, 1.05), (4, -0.2), (50, 0.3)])
def test_k_touches_zero_at_the_ends_of_the_valid_range(alpha, delta3):
    lowest, highest = closed_forms.delta4_range(alpha=alpha, delta3=delta3)
    x = np.concatenate([np.linspace(0, 4 * alpha + 20, 600), np.geomspace(10, 1e6, 100)])

    def least(delta4):
        return np.polyval(np.array(k_terms(alpha, delta3, delta4), dtype=float)[::-1], x).min()

    assert least(lowest + 1e-6) > 0 > least(lowest - 0.02)
    assert least(highest - 1e-6) > 0 > least(highest + 0.02)


@pytest.mark.parametrize("case", K_PRIOR)
def test_prior_density_and_cdf(case):
    prior = closed_forms.rate_posterior(0, 0, prior=prior_of(case))
    assert prior.logpdf(case["x"]) == exactly(case["expected"]["logpdf"])
    assert prior.cdf(case["x"]) == exactly(case["expected"]["cdf"])


@pytest.mark.parametrize("case", RATE_POSTERIOR)
def test_results_3_4_and_6(case):
    posterior = closed_forms.rate_posterior(case["total"], case["exposure"], prior=prior_of(case))
    loss, expected = losses.Linex(c=case["c"]), case["expected"]
    assert posterior.mean() == exactly(expected["mean"])
    assert posterior.var() == exactly(expected["var"])
    assert loss.estimate(posterior) == exactly(expected["linex"])
    assert loss.expected(posterior) == exactly(expected["bpel"])
    relative = loss.relative(posterior, case["total"] / case["exposure"])
    assert relative == exactly(expected["relative_loss"], 1e-6)


def test_arguments_broadcast():
    prior = priors.KClass(alpha=[[4], [10]], beta=1, delta3=0.15, delta4=2)
    posterior = closed_forms.rate_posterior([0, 3, 50], 2, prior=prior)
    one = Reference(10, 1, 0.15, 2, total=3, exposure=2)
    assert posterior.mean().shape == (2, 3)
    assert posterior.mean()[1, 1] == exactly(float(one.moment(1)))
    assert one.logcdf(posterior.ppf(0.3)[1, 1]) == exactly(np.log(0.3))
    assert posterior.rvs((5, 2, 3), random_seed=1).shape == (5, 2, 3)


def test_the_improper_prior_gives_remark_4():
    posterior = closed_forms.rate_posterior(7, 3, prior=priors.Gamma(alpha=0, beta=0))
    assert posterior.ppf(0.2) == exactly(stats.gamma(7, scale=1 / 3).ppf(0.2))
    assert losses.Linex(c=0.5).estimate(posterior) == exactly(7 / 0.5 * np.log1p(0.5 / 3))
    with pytest.raises(ValueError, match=r"total=0.*no posterior"):
        closed_forms.rate_posterior(0, 3, prior=priors.Gamma(alpha=0, beta=0))


def test_expected_losses_of_any_estimate():
    posterior = closed_forms.rate_posterior(3, 1, prior=priors.Gamma(alpha=2, beta=1))
    gamma = stats.gamma(5, scale=0.5)
    linex = gamma.expect(lambda x: np.exp(0.7 * (3 - x)) - 0.7 * (3 - x) - 1)
    assert losses.Linex(c=0.7).expected(posterior, 3) == exactly(linex, 1e-7)
    assert losses.SquaredError().expected(posterior, 3) == exactly(gamma.var() + 0.5**2)
    assert losses.SquaredError().relative(posterior, 3) == exactly(0.5**2 / gamma.var())


def test_a_linex_loss_without_an_expectation_is_refused():
    posterior = closed_forms.rate_posterior(3, 1, prior=priors.Gamma(alpha=2, beta=1))
    with pytest.raises(ValueError, match=r"c=-2.*infinite"):
        losses.Linex(c=-2).estimate(posterior)
    with pytest.raises(ValueError, match="SquaredError"):
        losses.Linex(c=0)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    log_alpha=st.floats(-3, 6),
    log_beta=st.floats(-3, 6),
    share=st.floats(0, 0.99),
    total=st.sampled_from([0, 1, 17, 10**5, 10**9]),
    exposure=st.sampled_from([1e-3, 1, 1e9]),
    c=st.sampled_from([1e-9, 0.5, 30]),
)
def test_hostile_numbers_match_mpmath(log_alpha, log_beta, share, total, exposure, c):
    alpha, beta = 10**log_alpha, 10**log_beta
    delta4 = share * float(closed_forms.delta4_range(alpha=alpha, delta3=0)[1])
    prior = priors.KClass(alpha=alpha, beta=beta, delta3=0, delta4=delta4)
    posterior = closed_forms.rate_posterior(total, exposure, prior=prior)
    with mp.workdps(120):
        reference = Reference(mp.mpf(alpha), mp.mpf(beta), 0, mp.mpf(delta4), total, exposure)
        mean, square = reference.moment(1), reference.moment(2)
        assert posterior.mean() == exactly(float(mean))
        assert posterior.var() == exactly(float(square - mean**2), 1e-7)
        linex = float(-mp.log(reference.laplace(mp.mpf(c))) / c)
    assert losses.Linex(c=c).estimate(posterior) == exactly(linex, 1e-7)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1, 0.5, 1e13, "3", None])
def test_a_bad_total_is_named(bad):
    with pytest.raises((ValueError, TypeError), match="total="):
        closed_forms.rate_posterior(bad, 1, prior=priors.Gamma(alpha=1, beta=1))
