"""The outcome regression as a PyMC model."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from rarebayes.closed_forms.unknown_designs import unknown_of
from rarebayes.models.sampling import Sampler
from rarebayes.models.survey.outcome.problem import OutcomeProblem


def outcome_model(problem: OutcomeProblem) -> pm.Model:
    """The coefficients are whitened at the mode, so that NUTS needs no tuning by the user."""
    likelihood, prior, size = problem.likelihood, problem.target.prior, len(problem.shift)
    root = np.linalg.cholesky(problem.mode.covariance[:size, :size])
    center, normal = problem.mode.point[:size], prior.coefficients
    # Along these axes the prior is independent too.
    left, scales, right = np.linalg.svd(normal.whitener @ root)
    mean = left.T @ (normal.center - normal.whitener @ center) / scales
    with pm.Model(coords=problem.coords) as model:
        moments = pm.Data("whitened_mean", mean), pm.Data("whitened_sd", 1 / scales)
        whitened = pm.Normal("whitened", *moments, shape=size)
        point = pm.Data("mode", center) + pm.Data("axes", root @ right.T) @ whitened
        raw = pm.Data("shift", problem.shift) + pm.Data("basis", problem.basis) @ point
        for name, values in problem.named(raw, pt).items():
            pm.Deterministic(name, values, dims=problem.dims[name])
        if prior.unknown is not None:
            share = pm.Beta(unknown_of(problem.survey.design), **prior.unknown.parameters)
            point = pt.concatenate([point, pm.math.logit(share)[None]])
        pairs = enumerate(zip(likelihood.matrices, likelihood.places, strict=True))
        predictors = [pm.Data(f"predictors_{i}", matrix) @ point[at] for i, (matrix, at) in pairs]
        data = pm.Data("outcome", likelihood.outcome), pm.Data("chances", likelihood.chances)
        pm.Potential("answers_and_outcome", likelihood.by_row(pt, *data, predictors).sum())
    return model


def sampler(problem: OutcomeProblem) -> Sampler:
    found = Sampler(outcome_model(problem))
    found.start[: len(problem.shift)] = 0  # The whitened coefficients come first.
    return found
