"""`rb.prevalence` as a PyMC model, built from the custom distributions."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from rarebayes import custom_dists
from rarebayes.closed_forms import designs, priors
from rarebayes.closed_forms.checks import Array
from rarebayes.closed_forms.survey.cells import BinaryCells, Cells, OptionalCells
from rarebayes.closed_forms.survey.population import effective_sample
from rarebayes.models.survey.model_data import count_data, design_data, index_data

if TYPE_CHECKING:
    from rarebayes.models.survey.prevalence import PrevalenceFit

# An estimate this many standard errors inside (0, 1) has a likelihood that is nearly normal.
_CLEAR_OF_THE_ENDS = 4


def prevalence_model(fit: "PrevalenceFit") -> pm.Model:
    cells = fit.survey.cells
    with pm.Model(coords={"stratum": list(fit.survey.labels)}) as model:
        if fit.spread is None:
            prevalence = custom_dists.from_prior("prevalence", fit.prior, upper=1, dims="stratum")
        else:
            prevalence = pooled_prevalence(fit.prior, fit.spread, cells)
        if isinstance(cells, OptionalCells):
            prior: Any = fit.sensitivity_prior
            sensitivity = custom_dists.from_prior("sensitivity", prior, upper=1, dims="stratum")
            _observe_totals(cells, prevalence, sensitivity)
            _observe_pairs(cells, prevalence, sensitivity)
        else:
            assert isinstance(cells, BinaryCells)
            _observe_answers(cells, prevalence)
        for name in fit.variables if fit.survey.shares is not None else ():
            _population(fit, name, model[name])
    return model


def pooled_prevalence(prior: priors.Prior, scale: float, cells: Cells) -> Any:
    """Logits ~ Normal(level, spread), each standardised by its approximate conditional posterior.

    That is the non-centred form for a weak stratum and the centred one for a strong stratum, so
    NUTS meets a funnel in neither. The model is the same whatever the approximation.
    """
    level = pm.math.logit(custom_dists.from_prior("level", prior, upper=1))
    spread = pm.HalfNormal("spread", scale)
    centre, information = _normal_approximation(cells)
    gap = level - pm.Data("logit_estimate", centre, dims="stratum")
    precision = pm.Data("logit_information", information, dims="stratum")
    stretch = pt.sqrt(1 + spread**2 * precision)
    offset = spread * precision * gap / stretch
    standardised = pm.Normal("standardised_logit", offset, stretch, dims="stratum")
    logit = level + spread * (standardised - offset) / stretch
    return pm.Deterministic("prevalence", pm.math.sigmoid(logit), dims="stratum")


def _normal_approximation(cells: Cells) -> tuple[Array, Array]:
    if isinstance(cells, OptionalCells):
        cells = cells.main_question(np.clip(np.nan_to_num(cells.first_question.classical()), 0, 1))
    assert isinstance(cells, BinaryCells)
    estimate = np.clip(np.nan_to_num(cells.classical()), 1e-12, 1 - 1e-12)
    rate = designs.blend(cells.if_not, cells.if_trait, estimate[cells.stratum])
    slope = (cells.if_trait - cells.if_not) * (estimate * (1 - estimate))[cells.stratum]
    information = cells.total(cells.n * slope**2 / (rate * (1 - rate)))
    return special.logit(estimate), information * (information > _CLEAR_OF_THE_ENDS**2)


def _observe_answers(cells: BinaryCells, prevalence: Any) -> None:
    custom_dists.RandomizedResponse(
        "answer",
        prevalence=prevalence[index_data("cell_stratum", cells.stratum)],
        design=designs.Custom(
            yes_if_not=pm.Data("yes_if_not", cells.if_not),
            yes_if_trait=pm.Data("yes_if_trait", cells.if_trait),
        ),
        n=count_data("n", cells.n),
        observed=count_data("yes", cells.yes),
    )


def _observe_totals(cells: OptionalCells, prevalence: Any, sensitivity: Any) -> None:
    chosen = ~cells.linked
    if chosen.any():
        stratum = index_data("cell_stratum", cells.stratum[chosen])
        custom_dists.OptionalResponse(
            "answer",
            prevalence=prevalence[stratum],
            sensitivity=sensitivity[stratum],
            design=design_data(cells.design, chosen),
            n=count_data("n", cells.n[chosen]),
            observed=count_data("totals", np.column_stack([cells.sensitive, cells.yes])[chosen]),
        )


def _observe_pairs(cells: OptionalCells, prevalence: Any, sensitivity: Any) -> None:
    """A 2×2 table as the first answers, then the main answers given each first answer."""
    chosen = cells.linked
    if not chosen.any():
        return
    stratum = index_data("table_stratum", cells.stratum[chosen])
    design, n = design_data(cells.design, chosen, "table_"), count_data("table_n", cells.n[chosen])
    level, first = sensitivity[stratum], design.first_question
    said_yes = custom_dists.RandomizedResponse(
        "first_answer",
        prevalence=level,
        design=first,
        n=n,
        observed=count_data("first_yes", cells.sensitive[chosen]),
    )
    if_sensitive, overall = first.yes_probability(1.0), first.yes_probability(level)
    given_first = level * pt.stack([if_sensitive / overall, (1 - if_sensitive) / (1 - overall)])
    if_not, if_trait = design.yes_rates(pt.minimum(given_first, 1))
    custom_dists.RandomizedResponse(
        "main_answer",
        prevalence=prevalence[stratum],
        design=designs.Custom(yes_if_not=if_not, yes_if_trait=if_trait),
        n=pt.stack([said_yes, n - said_yes]),
        observed=count_data("main_yes", np.array([cells.both, cells.yes - cells.both])[:, chosen]),
    )


def _population(fit: "PrevalenceFit", name: str, strata: Any) -> None:
    assert fit.survey.shares is not None
    if fit.spread is None:
        pm.Deterministic(
            f"population_{name}", strata @ pm.Data(f"{name}_shares", fit.survey.shares)
        )
        return
    # The effective counts are not whole numbers, so they cannot be an observed variable.
    sample = effective_sample(fit.cells(name), fit.survey.shares)
    values = pm.Data(f"effective_{name}_sample", list(vars(sample).values()))
    value = custom_dists.from_prior(f"population_{name}", fit.population_prior(name), upper=1)
    yes, n, rate = values[0], values[1], designs.blend(values[2], values[3], value)
    pm.Potential(f"weighted_{name}_answers", yes * pt.log(rate) + (n - yes) * pt.log1p(-rate))
