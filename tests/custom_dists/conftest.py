import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.pytensorf import compile as compile_graph
from pytensor.compile import Mode
from scipy import stats

# The chance that one statistical check of correct code fails.
FALSE_ALARM = 1e-5


@pytest.fixture(autouse=True)
def _interpreted(request):
    """Rewrite graphs as usual but run them in Python, unless a test asks for `compiled`."""
    if "compiled" in request.fixturenames:
        yield
        return
    with pytensor.config.change_flags(mode=Mode("py", "fast_run")), np.errstate(all="ignore"):
        yield


@pytest.fixture
def compiled():
    """Use the default backend, numba."""


@pytest.fixture
def with_gradient():
    """Turn a function of vectors into one that returns its value and its gradient in each."""

    def build(function, arity, mode=None):
        inputs = [pt.dvector() for _ in range(arity)]
        value = function(*inputs)
        return compile_graph(inputs, [value, *pt.grad(value.sum(), inputs)], mode=mode)

    return build


@pytest.fixture
def assert_uniform():
    def check(values):
        assert stats.kstest(np.ravel(values), "uniform").pvalue > FALSE_ALARM

    return check


@pytest.fixture
def assert_frequencies():
    """Compare counts with their probabilities by exact binomial tests."""

    def check(counts, total, probabilities):
        for count, probability in zip(np.ravel(counts), np.ravel(probabilities), strict=True):
            pvalue = stats.binomtest(int(count), total, probability).pvalue
            assert pvalue > FALSE_ALARM / np.size(counts), (count / total, probability)

    return check
