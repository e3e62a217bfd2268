import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from kclass_reference import Reference
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.utils import ParameterValueError

from rarebayes.custom_dists import KClassGamma

PARAMS = 4, 2, 0.75, 5
EXACT = Reference(*PARAMS)
LOWER, UPPER = np.array([(0, 1e-90), (1e-4, 2e-4), (1, 3), (20, 21), (900, 910), (900, np.inf)]).T
INSIDE = np.array([7e-91, 1.5e-4, 2, 20.3, 900.4, 900.4])


def truncated(lower, upper, **kwargs):
    return pm.Truncated.dist(KClassGamma.dist(*PARAMS), lower, upper, **kwargs)


@np.vectorize
def log_mass(lower, upper):
    if lower > 10:
        whole, cut = EXACT.logsf(lower), EXACT.logsf(upper) if upper < np.inf else -np.inf
    else:
        whole, cut = EXACT.logcdf(upper), EXACT.logcdf(lower)
    return whole + np.log(-np.expm1(cut - whole))


def test_density_and_tails():
    law, total = truncated(LOWER, UPPER), log_mass(LOWER, UPPER)
    for function, expected in [
        (pm.logp, np.vectorize(EXACT.logpdf)(INSIDE)),
        (pm.logcdf, log_mass(LOWER, INSIDE)),
        (pm.logccdf, log_mass(INSIDE, UPPER)),
    ]:
        np.testing.assert_allclose(function(law, INSIDE).eval(), expected - total, atol=1e-9)


def test_outside_the_bounds():
    law, x = truncated(1, 3), np.array([0.5, 4])
    np.testing.assert_equal(pm.logp(law, x).eval(), -np.inf)
    np.testing.assert_equal(pm.logcdf(law, x).eval(), [-np.inf, 0])
    np.testing.assert_equal(pm.logccdf(law, x).eval(), [0, -np.inf])


def test_one_bound():
    expected = EXACT.logpdf(901) - EXACT.logsf(900)
    assert pm.logp(truncated(900, None), 901).eval() == pytest.approx(expected, rel=1e-10)
    expected = EXACT.logpdf(0.5) - EXACT.logcdf(1)
    assert pm.logp(truncated(-3, 1), 0.5).eval() == pytest.approx(expected, rel=1e-10)


@pytest.mark.filterwarnings("error:.*object mode")
@pytest.mark.parametrize("mode", [None, pytest.param("NUMBA", marks=pytest.mark.slow)])
def test_draws_in_far_tails(assert_frequencies, mode):
    draws = pm.draw(truncated(LOWER, UPPER, shape=(2000, 6)), random_seed=1, mode=mode)
    assert np.all((draws > LOWER) & (draws < UPPER))
    expected = np.exp(log_mass(LOWER, INSIDE) - log_mass(LOWER, UPPER))
    assert_frequencies((draws < INSIDE).sum(axis=0), 2000, expected)


def test_start_is_in_the_bulk():
    with pm.Model() as model:
        pm.Truncated("x", KClassGamma.dist(*PARAMS), LOWER, UPPER)
    start = pm.distributions.distribution.support_point(model["x"]).eval()
    below = np.exp(log_mass(LOWER, start) - log_mass(LOWER, UPPER))
    assert np.all((below > 0.1) & (below < 0.9))
    assert np.all(np.isfinite(model.initial_point()["x_interval__"]))


@pytest.mark.slow
def test_gradient_in_the_rate(compiled, with_gradient):
    def logp(beta):
        return pm.logp(pm.Truncated.dist(KClassGamma.dist(4, beta, 0.75, 5), LOWER, UPPER), INSIDE)

    both = with_gradient(logp, 1)
    above, (_, gradient), below = (both(np.full(6, 2 + step)) for step in (1e-4, 0, -1e-4))
    np.testing.assert_allclose(gradient, (above[0] - below[0]) / 2e-4, atol=1e-7)


def test_shapes():
    law = pm.Truncated.dist(KClassGamma.dist(*PARAMS, shape=3), upper=[[1], [2]])
    assert tuple(law.shape.eval()) == (2, 3)
    assert tuple(change_dist_size(law, 5, expand=True).shape.eval()) == (5, 2, 3)


def test_empty_interval():
    with pytest.raises(ValueError, match="upper=1 is not allowed"):
        truncated(2, 1)
    lower = pt.dscalar()
    with pytest.raises(ParameterValueError, match="< upper"):
        pm.logp(truncated(lower, 1), 0.5).eval({lower: 2})
