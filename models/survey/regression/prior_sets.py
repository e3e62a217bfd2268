"""A regression's likelihood in the form that the bounds over sets of priors take."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg

from rarebayes.closed_forms.checks import Array
from rarebayes.closed_forms.regression.likelihood import Mapped
from rarebayes.closed_forms.regression.prior import Target
from rarebayes.models.imprecise.coefficients import coefficient_bounds
from rarebayes.models.survey.regression import notes
from rarebayes.models.survey.regression.draws import Draws
from rarebayes.models.survey.regression.problem import Problem


@dataclass(frozen=True)
class RawLikelihood(Mapped):
    """The trait's raw coefficients come first; the other parameters keep their priors."""

    start: Array
    rows: int

    def gradient(self, point: Array) -> tuple[float, Array]:
        return self.derivatives(point)[:2]


def regression_bounds(problem: Problem, draws: Draws, prior_set: Any, **options: Any) -> Any:
    survey, size = problem.survey, len(problem.survey.names)
    if survey.groups and draws.marginal is None:
        raise ValueError(
            "bounds needs a fit whose group effects were integrated out: one term such as "
            "(1 | village), fitted by importance sampling. Otherwise write the model in PyMC, "
            "and use rb.prior_bounds."
        )
    prior = problem.prior.rotated(survey.basis)
    others = replace(prior, coefficients=prior.coefficients.after(size))
    likelihood = draws.marginal.finer() if draws.marginal else problem.target.likelihood
    center = problem.mode.point if draws.points is None else draws.weights.mean(draws.points)
    matrix = linalg.block_diag(survey.frame.triangle, np.eye(len(center) - size))
    raw = RawLikelihood(
        Target(likelihood, others),
        0 * center,
        matrix,
        np.linalg.solve(matrix, center),
        likelihood.cost,
    )
    return coefficient_bounds(
        raw,
        survey.names,
        prior_set,
        title=notes.title(survey),
        remarks=(*survey.frame.notes, *survey.sampling_notes),
        **options,
    )
