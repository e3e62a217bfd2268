"""The public function: it checks the arguments, and chooses the method."""

import warnings
from typing import Any

import numpy as np

from rarebayes.closed_forms import checks, designs
from rarebayes.closed_forms.checks import AccuracyError, Seed
from rarebayes.closed_forms.records import FrozenMapping
from rarebayes.models.display import AnalysisWarning
from rarebayes.models.survey.outcome.fit import OutcomeFit
from rarebayes.models.survey.outcome.problem import OutcomeProblem, outcome_prior
from rarebayes.models.survey.outcome.survey import read_outcome_survey
from rarebayes.models.survey.regression.analysis import checked_size
from rarebayes.models.survey.regression.draws import Draws, either_method
from rarebayes.models.survey.regression.importance import checked_sample, weighted_draws

_LARGEST_Z = 3.0


def outcome_regression(
    formula: str,
    data: Any,
    *,
    answer: str,
    design: designs.Design,
    trait: str | None = None,
    family: str = "auto",
    errors: str = "any",
    prior: Any = None,
    trait_prior: Any = None,
    unknown_prior: Any = None,
    codes: Any = None,
    method: str = "auto",
    draws: int | None = None,
    random_seed: Seed = None,
) -> OutcomeFit:
    """Regress an observed outcome on the hidden trait, which is summed out.

    Parameters
    ----------
    formula
        Such as "income ~ cheated * age", where the column `answer` stands for the trait itself. A
        formula runs as Python code: never build one from text that you do not trust.
    data
        A DataFrame or a dict of columns, with a row for each person.
    answer, design, codes
        The column of randomized answers, their one-question design, and any other answer codes.
    trait
        A formula such as "~ age + sex" for the logit of the trait. By default it has the outcome's
        other predictors, since leaving out one that goes with the trait biases every coefficient.
    family
        "binomial" (logistic) or "gaussian" (linear); "auto" tells them from the outcome.
    errors
        For a linear outcome. "any" uses only the outcome's mean given each answer, whatever its
        shape. "normal" fits a mixture of two normals, which is sharper if that shape is right, and
        is refused if the answers contradict it.
    prior, trait_prior
        For the raw coefficients of each formula, as in `rb.regression`. By default they are normal
        on standardised coefficients, with an sd of 2.5 logits or 2.5 sds of the outcome.
    unknown_prior, method, draws, random_seed
        As in `rb.regression`.
    """
    checks.one_of("method", method, ("auto", "importance", "nuts"))
    checks.one_of("errors", errors, ("any", "normal"))
    size, rng = checked_size(draws), np.random.default_rng(random_seed)
    survey = read_outcome_survey(formula, data, answer, design, trait, family, codes)
    if survey.is_binary and errors != "any":
        raise ValueError(f"errors={errors!r} has no use with a binary outcome. Leave it out.")
    given = {"prior": prior, "trait_prior": trait_prior, "unknown_prior": unknown_prior}
    problem = OutcomeProblem.of(survey, errors, outcome_prior(survey, errors, **given))
    if errors == "normal":
        _require_normal(problem)
    asked = {"formula": formula, "answer": answer, "design": design, "trait": trait, **given}
    asked |= {"family": "binomial" if survey.is_binary else "gaussian", "method": method}
    asked |= {"errors": None if survey.is_binary else errors, "codes": codes, "draws": draws}
    settings = {name: value for name, value in asked.items() if value is not None}
    found = outcome_draws(problem, method, size, rng)
    kept = FrozenMapping(settings | {"random_seed": random_seed})
    fit = OutcomeFit(problem, found, kept, int(rng.integers(2**62)))
    for message in fit.warnings:
        warnings.warn(message, AnalysisWarning, stacklevel=2)
    return fit


def _require_normal(problem: OutcomeProblem) -> None:
    z = problem.likelihood.answers_disagree(problem.mode.point)
    if abs(z) > _LARGEST_Z:
        raise AccuracyError(
            f"errors='normal' does not fit: the people whom the outcome's shape marks as carriers "
            f"are not those whom the answers mark (z = {z:.1f}). Leave errors out."
        )


def outcome_draws(
    problem: OutcomeProblem, method: str, size: int | None, rng: np.random.Generator
) -> Draws:
    def by_importance() -> Draws:
        sample = checked_sample(problem.target, problem.mode, size, rng)
        return weighted_draws(problem.variables, sample)

    def by_nuts() -> Draws:
        from rarebayes.models.survey.outcome.model import sampler
        from rarebayes.models.survey.regression.nuts import checked_draws

        return checked_draws(sampler(problem), list(problem.labels), size, rng)

    return either_method(method, by_importance, by_nuts)
