import numpy as np
import pytest
from field_designs import CHEATING, FORCED, LIE, OPTIONAL, UNRELATED
from scipy import stats

import rarebayes as rb
from rarebayes import designs
from rarebayes.planning import power, sample_size, simulate, standard_error

RARE = designs.Custom(yes_if_not=0.002, yes_if_trait=0.9)


def test_the_normal_approximation_matches_rr():
    found = power(FORCED, prevalence=0.2, n=200, alpha=0.01, method="normal")
    assert found == pytest.approx(0.98688715819542, rel=1e-12)
    options = {"null": 0.1, "alternative": "two-sided", "method": "normal"}
    found = power(designs.Warner(p=0.75), prevalence=0.15, n=1000, **options)
    assert found == pytest.approx(0.409307246149144, rel=1e-12)


def test_rr_stops_a_point_short_of_the_power_asked_for():
    design = designs.UnrelatedQuestion(p=0.7, unrelated=0.5)
    asked = {"prevalence": 0.1, "null": 0.05, "method": "normal"}
    assert sample_size(design, power=0.79, **asked) == 773
    assert sample_size(design, power=0.8, **asked) == 796
    assert power(design, n=795, **asked) < 0.8 <= power(design, n=796, **asked)


def enumerated(design, prevalence, null, n, alternative):
    yes, rates = np.arange(n + 1), [design.yes_probability(p) for p in (null, prevalence)]
    tails = {
        "less": stats.binom.cdf(yes, n, rates[0]),
        "greater": stats.binom.sf(yes - 1, n, rates[0]),
    }
    if np.greater(*design.yes_rates()):
        tails = {"less": tails["greater"], "greater": tails["less"]}
    p_value = tails.get(alternative, 2 * np.minimum(*tails.values()))
    return stats.binom.pmf(yes, n, rates[1])[p_value <= 0.05].sum()


@pytest.mark.parametrize("design", [FORCED, RARE, designs.Direct(), designs.Crosswise(p=0.2)])
@pytest.mark.parametrize("alternative", ["greater", "less", "two-sided"])
def test_exact_power_matches_enumeration(design, alternative):
    for prevalence, null in [(0.01, 0), (0.2, 0.1), (0.02, 0.1), (1, 0.9), (0, 0.05), (0.9, 1)]:
        sizes = [1, 7, 60, 1500]
        found = power(design, prevalence=prevalence, null=null, n=sizes, alternative=alternative)
        expected = [enumerated(design, prevalence, null, n, alternative) for n in sizes]
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_the_normal_approximation_overstates_power_for_a_rare_trait():
    asked = {"prevalence": 0.004, "n": 1000}
    assert power(RARE, **asked, method="normal") - power(RARE, **asked) > 0.15


@pytest.mark.parametrize(
    ("design", "asked"),
    [
        (FORCED, {"prevalence": 0.05}),
        (RARE, {"prevalence": 0.004}),
        (designs.Direct(), {"prevalence": 0.001}),
        (designs.Direct(), {"prevalence": 0.001, "null": 0.005, "alternative": "less"}),
        (designs.Crosswise(p=0.2), {"prevalence": 0.2, "null": 0.1, "alternative": "two-sided"}),
    ],
)
@pytest.mark.parametrize("target", [0.3, 0.8, 0.95])
def test_exact_power_never_dips_below_the_target_again(design, asked, target):
    n = sample_size(design, power=target, **asked)
    sizes = np.arange(1, 6 * n)
    assert sizes[power(design, n=sizes, **asked) < target].max() == n - 1


def test_a_margin_of_error():
    assert sample_size(designs.Direct(), prevalence=0.5, margin=0.03) == 1068


@pytest.mark.filterwarnings("ignore::rarebayes.AnalysisWarning")
@pytest.mark.parametrize(
    ("design", "guess"),
    [(FORCED, {}), (LIE, {"unknown": 0.8}), (UNRELATED, {"unknown": 0.4, "groups": {1: 3, 2: 1}})],
)
def test_the_standard_error_is_that_of_simulated_surveys(design, guess):
    asked = {"prevalence": 0.2, "n": 2000, **guess}
    data = simulate(design, **asked, counts=True, surveys=3000, random_seed=0)
    fit = rb.prevalence(data[: 2 if guess else 1], design=design, n="n")
    reported = fit.frequentist()["se"].item()
    if design is FORCED:
        estimates = (data["yes"] / 2000 - 1 / 6) * 1.5
    else:
        first, second = (data["yes"] / data["n"]).to_numpy().reshape(-1, 2).T
        estimates = (second - first) / 0.6 if design is LIE else (0.7 * first - 0.2 * second) / 0.5
    assert standard_error(design, **asked) == pytest.approx(np.std(estimates), rel=4 / 6000**0.5)
    assert standard_error(design, **asked) == pytest.approx(reported, rel=0.05)


def test_the_optional_designs_standard_error_is_its_posterior_sd():
    asked = {"prevalence": 0.2, "sensitivity": 0.5, "n": 200_000}
    fit = rb.prevalence(
        simulate(OPTIONAL, **asked, random_seed=0), design=OPTIONAL, sensitive="sensitive"
    )
    assert standard_error(OPTIONAL, **asked) == pytest.approx(fit.population().std(), rel=0.01)


@pytest.mark.parametrize(("unrelated", "n"), [(0.01, 200), (0.01, 1000), (0.4, 300), (0.4, 3000)])
def test_two_group_power_matches_enumeration(unrelated, n):
    yes = np.arange(n // 2 + 1)
    statistic = (7 * yes[:, None] - 2 * yes).ravel()

    def chances(prevalence):
        rates = [p * prevalence + (1 - p) * unrelated for p in (0.8, 0.3)]
        mass = np.outer(*(stats.binom.pmf(yes, n // 2, rate) for rate in rates)).ravel()
        return np.bincount(statistic - statistic.min(), mass)

    rejects = np.cumsum(chances(0)[::-1])[::-1] <= 0.05
    prevalence = 3 * standard_error(UNRELATED, prevalence=0, unknown=unrelated, n=n)
    found = power(UNRELATED, prevalence=prevalence, unknown=unrelated, n=n)
    # One value of the statistic at the critical point can go either way.
    assert abs(found - chances(prevalence)[rejects].sum()) < 0.01 + chances(prevalence).max()


@pytest.mark.parametrize(
    ("design", "guess"), [(OPTIONAL, {"sensitivity": 0.5}), (CHEATING, {"unknown": 0.1})]
)
def test_other_designs_reach_the_power_asked_for(design, guess):
    n = sample_size(design, prevalence=0.03, **guess)
    assert power(design, prevalence=0.03, n=n, **guess, random_seed=5) == pytest.approx(
        0.8, abs=0.01
    )
    assert power(design, prevalence=0, n=n, **guess) == pytest.approx(0.05, abs=0.005)


def test_arrays_broadcast():
    found = power(LIE, prevalence=[[0.1], [0.2]], n=[1000, 2000, 3000], unknown=0.8)
    assert found[1, 2] == power(LIE, prevalence=0.2, n=3000, unknown=0.8)
    found = power(designs.Warner(p=np.array([0.2, 0.7])), prevalence=0.2, n=100)
    assert found.tolist() == [power(designs.Warner(p=p), prevalence=0.2, n=100) for p in (0.2, 0.7)]


@pytest.mark.parametrize(
    ("design", "asked", "message"),
    [
        (FORCED, {"prevalence": 0}, "not on the 'greater' side"),
        (FORCED, {"prevalence": 1e-7}, "More than 1e"),
        (FORCED, {"prevalence": 5}, "from 0 to 1"),
        (FORCED, {"prevalence": 0.1, "power": 80}, "between alpha and 1"),
        (FORCED, {"prevalence": 0.1, "power": 0.8, "margin": 0.01}, "two targets"),
        (FORCED, {"prevalence": 0.1, "alternative": "two.sided"}, "Did you mean 'two-sided'"),
        (FORCED, {"prevalence": 0.1, "unknown": 0.5}, "has no use"),
        (LIE, {"prevalence": 0.1}, "needs a guess at 'honesty'"),
        (LIE, {"prevalence": 0.1, "unknown": 1, "method": "exact"}, "needs one group"),
        (designs.LieDetector(p=0.7), {"prevalence": 0.1, "unknown": 1}, "does not identify"),
    ],
)
def test_bad_plans_are_refused(design, asked, message):
    with pytest.raises(ValueError, match=message):
        sample_size(design, **asked)
