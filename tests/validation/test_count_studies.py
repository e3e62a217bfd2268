import numpy as np
import pytest
from scipy import stats

import rarebayes as rb
from rarebayes import PriorSet, validation
from rarebayes.priors import Beta, Conjugate, Gamma, Normal

NORMALS = PriorSet.box(Normal, mu=(-1, 1), sigma=(0.5, 2))
GAMMAS = PriorSet.box(Gamma, alpha=(1, 4), beta=(0.5, 2))
MIXED = PriorSet.box(Conjugate, xi2=(0.1, 1), xi1=(1, 2), xi0=(1, 3))
CASES = {
    "poisson": (NORMALS, {"exposure": [1, 2, 3], "detection": (0.5, 0.9), "false_rate": 0.3}),
    "binomial": (MIXED, {"exposure": 10}),
    "geometric": (PriorSet.box(Beta, alpha=(2, 4), beta=(1, 3)), {}),
    "exponential": (NORMALS, {}),
    "normal_known_variance": (MIXED, {"sigma": 2}),
    "normal_known_mean": (GAMMAS, {"mu": 0}),
    "zero_truncated_poisson": (GAMMAS, {}),
}


def fit_of(family):
    chosen, options = CASES[family]
    return rb.imprecise_posterior([1, 2, 5], chosen, family, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "method"), [*((name, "exact") for name in CASES), ("poisson", "nuts")]
)
def test_calibration(family, method):
    simulations = 200 if method == "exact" else 100
    found = validation.calibrate(
        fit_of(family), simulations=simulations, method=method, random_seed=1
    )
    assert found.passed, found


def test_a_wrong_likelihood_is_caught():
    right, wrong = (rb.imprecise_posterior([1] * 20, GAMMAS, detection=d) for d in (1, 0.5))
    assert not validation.calibrate(
        wrong, simulations=60, simulate_from=right, random_seed=1
    ).passed


def test_coverage_against_a_sum_over_counts():
    fit, counts = rb.imprecise_posterior([0], GAMMAS), np.arange(60)
    found = validation.coverage(
        fit, {"rate": 3}, prior=Gamma(alpha=1, beta=2), simulations=200, random_seed=1
    )
    lower, upper = stats.gamma.interval(0.95, counts + 1, scale=1 / 3)
    exact = stats.poisson.pmf(counts, 3) @ ((lower < 3) & (upper > 3))
    assert abs(found.table.loc["rate", "coverage"] - exact) < 4 * np.sqrt(exact * (1 - exact) / 200)
