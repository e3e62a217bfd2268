"""Bounds by reweighting: the GLM, any PyMC model, and surveys."""

import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import rarebayes as rb
from benchmarks.harness import Ratio, case, python, scale, timed, timing
from rarebayes import designs, priors

SLIDES_SET = rb.PriorSet.box(priors.MvNormal, mu=(-1, 1), sigma=(0.5, 2), rho=(-0.5, 0.5))
WIDE_SET = rb.PriorSet.box(priors.Normal, mu=(-1, 1), sigma=(0.5, 2))
OVER = {
    "level_mean": (-1.0, 1.0),
    "level_sd": (1.0, 3.0),
    "slope_mean": (-0.5, 0.5),
    "slope_sd": (0.5, 2.0),
    "spread_scale": (0.5, 2.0),
    "noise_scale": (0.5, 2.0),
}
HIERARCHY = ["level", "slope", "spread", "noise"]


def counts(rows: int, coefficients: int = 2) -> tuple[str, pd.DataFrame]:
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(coefficients - 1, rows))
    table = pd.DataFrame({f"x{j}": column for j, column in enumerate(x)})
    slopes = 0.5 * rng.choice([-1, 1], len(x)) / len(x) ** 0.5
    return "y ~ " + " + ".join(table), table.assign(y=rng.poisson(np.exp(0.3 + slopes @ x)))


def refit(compiled: Any, corner: dict[str, Any], names: list[str]) -> np.ndarray:
    """One nutpie run with its defaults; returns the draws as (chain, draw, quantity)."""
    import nutpie

    options = {"chains": 4, "cores": 1, "seed": 1, "progress_bar": False, "save_warmup": False}
    posterior = nutpie.sample(compiled.with_data(**corner), **options).posterior
    return np.concatenate([np.atleast_3d(posterior[name].values) for name in names], axis=-1)


def mean_and_error(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from arviz_stats.base import array_stats

    return draws.mean(axis=(0, 1)), array_stats.mcse(draws, 0, 1)


def compiled_glm(table: pd.DataFrame) -> Any:
    import nutpie
    import pymc as pm

    with pm.Model() as model:
        mu, unroot = pm.Data("mu", np.zeros(2)), pm.Data("unroot", np.eye(2))
        beta = pm.Flat("beta", shape=2)
        pm.Potential("prior", -((unroot @ (beta - mu)) ** 2).sum() / 2)
        linear = beta[0] + beta[1] * pm.Data("x", table["x0"].to_numpy())
        y = pm.Data("y", table["y"].to_numpy(float))
        pm.Potential("likelihood", (y * linear - pm.math.exp(linear)).sum())
    return nutpie.compile_pymc_model(model)


_compiled: dict[str, Any] = {}


def glm_ratio(rows: int, every: int) -> Ratio:
    formula, table = counts(rows)
    ours, found = timed(lambda: rb.imprecise_glm(formula, table, SLIDES_SET).summary(prob=None), 5)
    if "glm" not in _compiled:
        _compiled["glm"] = compiled_glm(table)
    data = {"x": table["x0"].to_numpy(), "y": table["y"].to_numpy(float)}
    corners = [
        data | {"mu": prior.mu, "unroot": np.linalg.inv(np.linalg.cholesky(prior.covariance()))}
        for prior in SLIDES_SET.expand(["Intercept", "x0"]).corners()[::every]
    ]
    baseline, runs = timed(lambda: [refit(_compiled["glm"], each, ["beta"]) for each in corners])
    means, errors = np.transpose([mean_and_error(draws) for draws in runs], (1, 0, 2))
    outside = np.maximum(found["mean_lower"].values - means, means - found["mean_upper"].values)
    if (outside / errors).max() > 4:
        raise AssertionError("A corner's mean lies outside the bounds.")
    timed_on = f"; {len(corners)} of the 32 corners timed" * (every > 1)
    agreement = f"our error {found['mean_error'].max():.0e}, theirs {errors.max():.0e}{timed_on}"
    return Ratio(ours, baseline * 32 / len(corners), agreement)


for _rows, _every in ((30, 1), (300, 3), (3000, 5)):
    case(
        f"rb.imprecise_glm, 2 coefficients, {_rows:,} rows",
        baseline="nutpie refits at the 32 corners, compilation excluded",
        target=50,
    )(partial(glm_ratio, _rows, _every))


def hierarchical_model(groups: int = 12, each: int = 8) -> Any:
    import pymc as pm

    rng = np.random.default_rng(3)
    group, x = np.repeat(np.arange(groups), each), rng.normal(size=groups * each)
    y = 0.5 + rng.normal(0, 0.7, groups)[group] + 0.4 * x + rng.normal(size=len(x))
    with pm.Model() as model:
        given = {name: pm.Data(name, np.mean(ends)) for name, ends in OVER.items()}
        level = pm.Normal("level", given["level_mean"], given["level_sd"])
        slope = pm.Normal("slope", given["slope_mean"], given["slope_sd"])
        spread = pm.HalfNormal("spread", given["spread_scale"])
        noise = pm.HalfNormal("noise", given["noise_scale"])
        effect = level + spread * pm.Normal("z", shape=groups)
        pm.Normal("y", effect[group] + slope * x, noise, observed=y)
    return model


@case(
    "rb.prior_bounds, hierarchical model, 6 hyperparameters",
    baseline="nutpie refits at the 64 corners, compilation excluded",
    target=10,
)
def any_model() -> Ratio:
    import nutpie

    model = hierarchical_model()
    compiled = nutpie.compile_pymc_model(model, var_names=HIERARCHY)
    corners = [dict(zip(OVER, corner, strict=True)) for corner in product(*OVER.values())]
    baseline, runs = timed(lambda: [refit(compiled, corner, HIERARCHY) for corner in corners])
    means, errors = np.transpose([mean_and_error(draws) for draws in runs], (1, 0, 2))

    def bounds(ess: int) -> list[Any]:
        fit = rb.prior_bounds(model, OVER, ess=ess, random_seed=1)
        fit.summary(prob=None)
        return [fit.bounds(name) for name in HIERARCHY]

    bounds(1000)  # Compiles the model.
    # Our reported error is about 4.2 standard errors; theirs is that of the worse extreme corner.
    columns = np.arange(len(HIERARCHY))
    theirs = np.maximum(errors[means.argmin(0), columns], errors[means.argmax(0), columns])
    for ess in (2000, 3000, 4000, 6000, 8000):
        ours, found = timed(partial(bounds, ess), 2)
        own = np.array([each.standard_error for each in found])
        print(ess, ours, baseline, own / theirs)
        if np.mean(own / theirs) <= 1:
            break
    gaps = np.array([list(each) for each in found]).T - [means.min(0), means.max(0)]
    z = np.abs(gaps / np.hypot(own, theirs)).max()
    if z > 4.5 or np.mean(own / theirs) > 1:
        raise AssertionError(f"Not equally accurate: |z| = {z:.1f}, errors {own} against {theirs}.")
    return Ratio(ours, baseline, f"ess={ess}: {np.mean(own / theirs):.2f} of their standard error")
