"""Does the model fit? Posterior predictive checks, and leave-one-out cross-validation."""

import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from rarebayes.closed_forms import checks
from rarebayes.closed_forms.approximation.weights import smooth
from rarebayes.closed_forms.checks import Array
from rarebayes.closed_forms.regression.answers import chance
from rarebayes.models.display import AnalysisWarning
from rarebayes.models.survey.regression.draws import describe
from rarebayes.models.survey.regression.prediction import Prediction, domains

if TYPE_CHECKING:
    import xarray as xr

MAX_REPLICATED = 100_000_000


def _predictors(prediction: Prediction, task: str) -> Iterator[tuple[slice, Array, Array | None]]:
    """Yield blocks of the fitted rows' two linear predictors, as (row, draw)."""
    survey, draws = prediction.survey, prediction.draws
    for some, eta, _ in prediction.linear(prediction.encode(None)[1], task):
        zeta = None
        if survey.level is not None:
            zeta = survey.level.rows.matrix[some] @ draws["sensitivity_coefficients"].T
        elif survey.unknown is not None:
            zeta = special.logit(draws[survey.unknown])[None]
        yield some, eta, zeta


def _replicates(prediction: Prediction) -> Iterator[tuple[slice, Array]]:
    survey, rng = prediction.survey, np.random.default_rng(prediction.seed)
    ends, trials = survey.answers.yes_ends[..., None], survey.answers.trials[:, None]
    for some, eta, zeta in _predictors(prediction, "Simulating surveys"):
        yes = chance(survey.link, ends[:, :, some], eta, zeta)
        if survey.is_poisson:
            yield some, rng.poisson(trials[some] * yes)
        elif np.all(trials[some] == 1):
            yield some, rng.random(yes.shape) < yes
        else:
            yield some, rng.binomial(trials[some].astype(int), np.minimum(yes, 1))


def predictive_check(prediction: Prediction, by: Any, prob: float) -> pd.DataFrame:
    survey = prediction.survey
    prediction, table = prediction.suited_to(len(survey.table)), survey.table
    if by is None:
        by = "fitted prevalence"
        table = pd.DataFrame({by: _fifths(prediction)})
    labels, members = domains(table, by, np.ones(len(table)))
    simulated, members = np.zeros((len(labels), prediction.size)), members.tocsc()
    for some, yes in _replicates(prediction):
        simulated += members[:, some] @ yes
    observed, found = members @ survey.answers.yes, describe(simulated, prob)
    tails = (simulated <= observed[:, None]).mean(1), (simulated >= observed[:, None]).mean(1)
    return pd.DataFrame(
        {
            "n": members @ survey.answers.trials,
            "yes": observed,
            "expected": found["mean"],
            "lower": found["lower"],
            "upper": found["upper"],
            "p_value": np.minimum(2 * np.minimum(*tails), 1),
        }
    ).set_axis(labels)


def _fifths(prediction: Prediction) -> pd.Series:
    """Bin by the ordinary terms alone: group effects would sort the rows by their own answers."""
    rows = prediction.encode(None)[1]
    eta = rows.matrix @ prediction.draws["coefficients"].mean(axis=0) + rows.offset
    fitted = pd.Series(prediction.survey.link.prevalence(eta))
    edges = fitted.quantile([0.2, 0.4, 0.6, 0.8], interpolation="lower")
    fifth = pd.Series(np.searchsorted(edges, fitted))
    ends = fitted.groupby(fifth).agg(["min", "max"])
    labels = [f"{k}: {low:.2%} to {high:.2%}" for k, (low, high) in enumerate(ends.to_numpy(), 1)]
    return fifth.astype("category").cat.rename_categories(labels)


def posterior_predictive(prediction: Prediction, draws: Any) -> "xr.DataTree":
    import xarray as xr

    from rarebayes.models.draws import as_dataset

    survey = prediction.survey
    draws = checks.scalar("draws", checks.count("draws", checks.positive("draws", draws)))
    most = MAX_REPLICATED // len(survey.table)
    checks.require("draws", draws, draws <= most, f"for this many rows, pass at most {most:,}")
    simulated = np.concatenate([yes for _, yes in _replicates(prediction.thinned(draws))]).T
    dims, coords = {"answer": ["row"]}, {"row": survey.table.index}
    groups = {
        "posterior_predictive": as_dataset({"answer": simulated[None].astype(int)}, dims, coords),
        "observed_data": as_dataset({"answer": survey.answers.yes.astype(int)}, dims, coords, ()),
    }
    return xr.DataTree.from_dict(groups)


def log_likelihoods(prediction: Prediction) -> Iterator[Array]:
    """Yield blocks of each row's log likelihood, as (row, draw)."""
    survey = prediction.survey
    outcomes, constant = survey.answers.outcomes(), survey.answers.log_constant()
    for some, eta, zeta in _predictors(prediction, "Leaving out each row"):
        chances = chance(survey.link, outcomes.ends[..., some, None], eta, zeta)
        terms = outcomes.count[:, some, None] * np.log(np.maximum(chances, 1e-300))
        terms -= outcomes.exposure[:, some, None] * chances
        yield terms.sum(axis=0) + constant[some, None]


def loo(prediction: Prediction) -> Any:
    survey = prediction.survey
    if survey.sample is not None:
        raise ValueError(
            "LOO treats the rows as independent and equally weighted, which those of a complex "
            "sample are not. Compare models without weights and clusters, or use check()."
        )
    prediction, parts = prediction.suited_to(len(survey.table)), []
    for logs in log_likelihoods(prediction):
        weights, most = smooth(-logs), logs.max(axis=1)
        chances = np.exp(logs - most[:, None])
        left_out = np.einsum("rd,rd->r", weights.values, chances)
        parts.append(
            [most + np.log(left_out), np.log(chances.mean(1) / left_out), weights.pareto_k]
        )
    elpd, penalty, k = np.concatenate(parts, axis=1)
    return _as_elpd(survey.table.index, elpd, penalty.sum(), k, weights.k_limit, prediction.size)


def _as_elpd(index: pd.Index, elpd: Array, p: float, k: Array, limit: float, draws: int) -> Any:
    import xarray as xr
    from arviz_stats import utils

    if unreliable := int(np.sum(k > limit)):
        message = (
            f"{unreliable:,} rows have a Pareto k above {limit:.2f}, so LOO is unreliable there. "
            "That is usual where a row holds many people or has a group effect of its own."
        )
        warnings.warn(message, AnalysisWarning, stacklevel=4)
    rows = {"row": index.to_numpy()}
    return utils.ELPDDataLOO(
        elpd=float(elpd.sum()),
        se=float(np.sqrt(len(elpd) * elpd.var(ddof=int(len(elpd) > 1)))),
        p=float(p),
        n_samples=draws,
        n_data_points=len(elpd),
        scale="log",
        warning=bool(unreliable),
        good_k=limit,
        elpd_i=xr.DataArray(elpd, rows, ["row"]),
        pareto_k=xr.DataArray(k, rows, ["row"]),
    )
