import pickle

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from exact_cases import CONJUGATE
from family_reference import CUMULANTS
from pymc.logprob.utils import ParameterValueError
from scipy import stats

from rarebayes import priors, validation
from rarebayes.closed_forms import conjugate
from rarebayes.custom_dists import ConjugatePrior, from_prior

XI = np.array([[case[name] for name in ("xi2", "xi1", "xi0")] for case in CONJUGATE]).T
EXPECTED = {
    name: np.array([c["expected"][name] for c in CONJUGATE]) for name in CONJUGATE[0]["expected"]
}

pytestmark = pytest.mark.filterwarnings("ignore:.*JAX")


@pytest.fixture(autouse=True)
def _no_c_compiler():
    """Interpreted loops would otherwise compile each of their steps to C."""
    with pytensor.config.change_flags(cxx=""):
        yield


def at_zero(*xi):
    return pm.logp(ConjugatePrior.dist(*xi), 0.0)


def check_reference_cases(function):
    value, _, by_xi1, by_xi0 = function(*XI)
    np.testing.assert_allclose(-XI[2] - value, EXPECTED["log_normalizer"], rtol=1e-9)
    np.testing.assert_allclose(-by_xi1, EXPECTED["theta"], rtol=1e-8)
    np.testing.assert_allclose(by_xi0 + 1, EXPECTED["rate"], rtol=1e-8)
    theta = conjugate(*XI)
    np.testing.assert_allclose(function(*XI)[1], theta.var() + theta.mean() ** 2, rtol=1e-8)


def test_normaliser_of_constants():
    np.testing.assert_allclose(-XI[2] - at_zero(*XI).eval(), EXPECTED["log_normalizer"], rtol=1e-9)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:Numba will use object mode")
@pytest.mark.parametrize("mode", ["NUMBA", "JAX"])
def test_native_on_each_backend(compiled, mode, with_gradient, assert_uniform):
    check_reference_cases(with_gradient(at_zero, 3, mode))
    first, second = pm.draw(ConjugatePrior.dist(*XI, size=(1000, 9)), 2, random_seed=1, mode=mode)
    assert_uniform(conjugate(*XI).cdf([first, second]))
    assert not np.any(first == second)


@pytest.mark.slow
@pytest.mark.parametrize("family", CUMULANTS)
def test_every_family_at_hostile_shapes(family, assert_uniform):
    rng = np.random.default_rng(1)
    xi2, a, b = 10 ** rng.uniform(-3, 4, (3, 60))
    xi1, xi0 = {"binomial": (a, a + b), "zero_truncated_poisson": (a + b, b)}.get(family, (a, b))
    xi2[:20], xi0[20:30] = 0, 0
    exact, xi = conjugate(xi2, xi1, xi0, family), [pytensor.shared(v) for v in (xi2, xi1, xi0)]
    theta = exact.ppf(0.4)
    found = pm.logp(ConjugatePrior.dist(*xi, family=family), theta).eval(mode="JAX")
    assert np.all(abs(found - exact.logpdf(theta)) < 1e-8 + 2e-15 * abs(xi1 * theta))
    draws = pm.draw(
        ConjugatePrior.dist(*xi, family=family, size=(200, 60)), random_seed=1, mode="JAX"
    )
    assert_uniform(exact.cdf(draws))


@pytest.mark.slow
def test_nuts_recovers_a_hyperparameter(compiled):
    theta, grid = np.array([0.2, 0.9, 1.4]), np.linspace(-4, 12, 801)
    with pm.Model() as model:
        ConjugatePrior("theta", xi2=0.5, xi1=pm.Normal("xi1", 0, 3), xi0=1, observed=theta)
    log = conjugate(0.5, grid[:, None], 1).logpdf(theta).sum(axis=1) + stats.norm.logpdf(grid, 0, 3)
    exact = np.average(grid, weights=np.exp(log))
    assert validation.compare(model, {"xi1": exact}, random_seed=1).passed


def test_support_start_and_pickling():
    with pm.Model() as model:
        ConjugatePrior("theta", xi2=0, xi1=2, xi0=0, family="exponential", shape=2)
    theta = pickle.loads(cloudpickle.dumps(model))["theta"]
    np.testing.assert_allclose(pm.logp(theta, [-1, 0.5]).eval(), [np.log(2) - 2, -np.inf])
    assert np.isfinite(model.initial_point()["theta_interval__"]).all()


def test_improper_values_are_refused():
    with pytest.raises(ValueError, match="improper"):
        ConjugatePrior.dist(xi2=0, xi1=-1, xi0=1)
    xi1 = pt.dscalar()
    with pytest.raises(ParameterValueError):
        at_zero(0, xi1, 1).eval({xi1: -1})


def test_from_prior():
    correlated = priors.MvNormal(mu=1, sigma=2, rho=0.5)
    with pm.Model(coords={"term": "abc"}):
        normal = from_prior("normal", priors.Normal(mu=1, sigma=2))
        vector = from_prior("vector", correlated, dims="term")
        log_gamma = from_prior("log_gamma", priors.Conjugate(xi2=0, xi1=3, xi0=1))
        with pytest.raises(ValueError, match="cannot cut off"):
            from_prior("cut", correlated, upper=1)
    assert pm.logp(normal, 0.0).eval() == pytest.approx(stats.norm.logpdf(0, 1, 2))
    expected = stats.multivariate_normal.logpdf([0, 1, 3], [1] * 3, 2 + 2 * np.eye(3))
    assert pm.logp(vector, [0, 1, 3]).eval() == pytest.approx(expected)
    assert pm.logp(log_gamma, 0.5).eval() == pytest.approx(stats.loggamma.logpdf(0.5, 3))
