"""The survey models against MCMC written by hand, and our distributions against PyMC's."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import Ratio, case, python, timed
from benchmarks.survey_baselines import (
    MAIN_VARIABLE,
    by_hand,
    draw,
    fit_survey,
    simulated_survey,
)

_SAMPLERS = ("pymc", "nutpie")
_STRATA = 20


def _least_ess(draws):
    from arviz_stats.base import array_stats

    return array_stats.ess(draws, chain_axis=0, draw_axis=1).min()


def _agreement(kind, data, *runs):
    """Check the means of runs against the exact ones."""
    exact = fit_survey(kind, data).posterior(MAIN_VARIABLE[kind])
    z = max(
        np.max(np.abs(draws.mean(axis=(0, 1)) - exact.mean()) / exact.std())
        * _least_ess(draws) ** 0.5
        for draws in runs
    )
    if z > 5:
        raise ArithmeticError(f"A {kind} run is {z:.1f} standard errors from the exact means.")
    return f"means within {z:.1f} Monte Carlo errors"


def _against_nutpie(kind):
    import nutpie

    data = simulated_survey(200)
    compiled = nutpie.compile_pymc_model(by_hand(kind, data))

    def sampled():
        trace = nutpie.sample(compiled, chains=4, cores=1, seed=1, progress_bar=False)
        draws = trace.posterior["prevalence"].values
        return draws, draws.std(axis=(0, 1)), np.quantile(draws, [0.025, 0.975], axis=(0, 1))

    baseline, (draws, *_) = timed(sampled, 2)
    seconds, _ = timed(lambda: fit_survey(kind, data).summary(), 3)
    return Ratio(seconds, baseline, _agreement(kind, data, draws))


for _kind, _design in (("forced", "forced response"), ("optional", "the optional design")):
    case(
        f"`rb.prevalence(...).summary()`, 200 pooled strata, {_design}",
        baseline="PyMC by hand, 4,000 nutpie draws, compilation excluded",
        target=20,
    )(lambda kind=_kind: _against_nutpie(kind))


def _best_of(kind, data, run):
    """Compare seconds for 1,000 effective draws; `run(sampler)` gives seconds and draws."""
    runs = {sampler: run(sampler) for sampler in ("ours", *_SAMPLERS)}
    costs = {name: 1000 * seconds / _least_ess(draws) for name, (seconds, draws) in runs.items()}
    best = min(_SAMPLERS, key=costs.get)
    agreement = _agreement(kind, data, *(draws for _, draws in runs.values()))
    return Ratio(costs["ours"], costs[best], f"{agreement}; the better was {best}")


def _whole_script(kind):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "draws.npy")

        def run(sampler):
            script = "-m", "benchmarks.survey_baselines", kind, sampler, _STRATA, path
            return timed(lambda: python(*script), 2)[0], np.load(path)

        return _best_of(kind, simulated_survey(_STRATA), run)


def _second_run(kind):
    first, second = simulated_survey(_STRATA), simulated_survey(_STRATA, seed=2)

    def run(sampler):
        draw(kind, first, sampler)
        return timed(lambda: draw(kind, second, sampler))

    return _best_of(kind, second, run)


for _kind, _model in (("poisson", "the paper's model"), ("forced", "the pooled model")):
    case(
        f"`fit.sample()`, {_model}: 1,000 effective draws, whole script, warm cache",
        baseline="By hand, with the better of PyMC's two samplers",
        target=2,
    )(lambda kind=_kind: _whole_script(kind))
    case(
        f"A second fit and `fit.sample()` on new data, {_model}: 1,000 effective draws",
        baseline="A second `pm.sample`, with the better sampler",
        target=5,
    )(lambda kind=_kind: _second_run(kind))


def _logp_with_gradient(name):
    import pymc as pm
    import pytensor.tensor as pt

    from rarebayes.custom_dists import KClassGamma

    laws = {"gamma": pm.Gamma.dist(4.0, 2.0), "k": KClassGamma.dist(4, 2, 0.75, 5)}
    values = pt.dvector()
    logp = pm.logp(laws[name], values).sum()
    return pm.compile([values], [logp, pt.grad(logp, values)], trust_input=True)


@case("`KClassGamma` logp with gradient, 10,000 values", baseline="`pm.Gamma`", target=0.5)
def k_class_density():
    values = np.random.default_rng(1).gamma(4, 0.5, 10_000)

    def seconds(function):
        return timed(lambda: [function(values) for _ in range(200)], 8)[0] / 200

    return Ratio(seconds(_logp_with_gradient("k")), seconds(_logp_with_gradient("gamma")), "")
