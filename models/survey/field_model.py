"""Field surveys as PyMC models."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from rarebayes import custom_dists
from rarebayes.closed_forms import designs
from rarebayes.closed_forms.survey.cells import Cells, OptionalCells
from rarebayes.closed_forms.survey.unknown import UnknownCells
from rarebayes.models.survey.model_data import count_data, index_data
from rarebayes.models.survey.prevalence_model import pooled_prevalence

if TYPE_CHECKING:
    from rarebayes.models.survey.field_fit import FieldFit
    from rarebayes.models.survey.range_fit import RangeFit


def field_model(fit: "FieldFit", name: str = "") -> pm.Model:
    cells = fit.survey.cells
    with pm.Model(name, coords={"stratum": list(fit.survey.labels)}) as model:
        if fit.spread is None:
            prevalence = custom_dists.from_prior("prevalence", fit.prior, upper=1, dims="stratum")
        else:
            simple = cells.reduced() if isinstance(cells, UnknownCells) else cells
            prevalence = pooled_prevalence(fit.prior, fit.spread, simple)
        second = [
            custom_dists.from_prior(variable, fit.prior_of(variable), upper=1, dims="stratum")
            for variable in fit.variables[1:]
        ]
        _observe("answer", cells, prevalence, *second)
        if fit.survey.shares is not None:
            _population(fit)
    return model


def range_model(fit: "RangeFit") -> pm.Model:
    with pm.Model(coords={"stratum": list(fit.survey.labels)}) as model:
        for label, scenario in fit.scenarios.items():
            part = field_model(scenario.fit, label)
            end = scenario.overall(part["prevalence"])
            pm.Deterministic(f"prevalence_{label}", end, dims="stratum")
            if fit.survey.shares is not None:
                end = scenario.overall(part["population_prevalence"])
                pm.Deterministic(f"population_prevalence_{label}", end)
    return model


def _population(fit: "FieldFit") -> None:
    values = {
        name: custom_dists.from_prior(f"population_{name}", fit.population_prior(name), upper=1)[
            None
        ]
        for name in fit.variables
    }
    for name, value in values.items():
        sample = fit.population_sample(name)
        if isinstance(sample, UnknownCells):
            _observe("weighted_answer", sample, *values.values())
            return
        _observe(f"weighted_{name}_answer", sample, value)


def _observe(name: str, cells: Cells, prevalence: Any, second: Any = None) -> None:
    """Effective counts are not whole, so they enter as a potential and not as observations."""
    terms, stratum = cells.terms(), index_data(f"{name}_stratum", cells.stratum)
    count = terms.count.reshape(len(cells.n), -1)
    ends = pm.Data(f"{name}_chances", terms.ends.reshape(*count.shape, 2, -1))
    rates = ends[..., 0]
    if second is not None:
        rates = designs.blend(rates, ends[..., 1], second[stratum, None, None])
    if isinstance(cells, OptionalCells) or np.any(count % 1):
        chance = designs.blend(rates[..., 0], rates[..., 1], prevalence[stratum, None])
        counted = pm.Data(f"{name}_counts", count)
        pm.Potential(name, pt.sum(counted * pt.log(pt.where(counted > 0, chance, 1))))
        return
    custom_dists.RandomizedResponse(
        name,
        prevalence=prevalence[stratum],
        design=designs.Custom(yes_if_not=rates[:, 0, 0], yes_if_trait=rates[:, 0, 1]),
        n=count_data(f"{name}_n", cells.n),
        observed=count_data(f"{name}_yes", cells.yes),
    )
