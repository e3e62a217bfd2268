"""The recommended analysis: the exact joint posterior of a randomized-response survey."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rarebayes.closed_forms import checks, designs, losses, priors
from rarebayes.closed_forms.checks import Array, Seed
from rarebayes.closed_forms.posterior import Posterior
from rarebayes.closed_forms.survey.cells import Cells, OptionalCells
from rarebayes.closed_forms.survey.population import effective_sample
from rarebayes.closed_forms.survey.proportion import JEFFREYS, UNIFORM
from rarebayes.closed_forms.survey.strata import StrataPosterior, learnt_sensitivity_prior
from rarebayes.closed_forms.weighted_sum import weighted_sum
from rarebayes.models.display import AnalysisWarning, percent
from rarebayes.models.survey import notes
from rarebayes.models.survey.fit import SurveyFit
from rarebayes.models.survey.rows import POPULATION
from rarebayes.models.survey.tally import Tally, tally

if TYPE_CHECKING:
    import pymc as pm

SPREAD_LIMITS = (0.01, 20.0)
_MANY_STRATA = 10
_SQUARED_ERROR = losses.SquaredError()


def prevalence(
    data: Any,
    answer: Any = "yes",
    *,
    design: designs.Design,
    n: Any = None,
    sensitive: Any = None,
    strata: Any = None,
    sizes: Any = None,
    prior: Any = None,
    sensitivity_prior: Any = None,
    pooling: str = "partial",
    spread: float = 1.0,
    codes: Any = None,
    random_seed: Seed = None,
) -> "PrevalenceFit":
    """Estimate the prevalence of a sensitive trait, by quadrature and without MCMC.

    Parameters
    ----------
    data
        A DataFrame or a dict of columns, with a row for each person or, with `n`, rows of counts.
    answer
        The column of answers: 1/0, yes/no or true/false. With `n`, the number of yeses.
    design
        From `rarebayes.designs`. Its values may be numbers, mappings by stratum or column names.
    n
        The number of people behind each row: a column, a number or a mapping by stratum.
    sensitive
        For `OptionalUnrelated`, the column of answers to the first question.
    strata, sizes
        The column of strata, and their sizes in the population as a column or a mapping.
    prior
        Beta, Gamma or K-class; Beta(1/2, 1/2) by default. With pooling it is the prior of the
        overall level. Without, it is each stratum's, and may be a mapping by stratum.
    sensitivity_prior
        The prior of each stratum's sensitivity level. By default it is uniform or, with pooling,
        learnt from all strata's answers to the first question.
    pooling
        "partial" shares strength across strata; "none" treats each alone, as the paper does.
    spread
        The scale of the half-normal prior on the standard deviation of the strata's logits.
    codes
        The meaning of other answers, such as {1: "yes", 2: "no", -99: "missing"}.
    random_seed
        For `idata` and `sample`; nothing else is random.
    """
    checks.one_of("pooling", pooling, ("partial", "none"))
    spread = checks.scalar("spread", checks.positive("spread", spread))
    least, most = SPREAD_LIMITS
    checks.require("spread", spread, least <= spread <= most, f"pass from {least} to {most:g}")
    survey, groups = tally(
        data,
        answer=answer,
        design=design,
        n=n,
        sensitive=sensitive,
        strata=strata,
        sizes=sizes,
        codes=codes,
    )
    prior = groups.prior("prior", JEFFREYS if prior is None else prior)
    if sensitivity_prior is not None:
        if not isinstance(survey.cells, OptionalCells):
            raise ValueError(
                f"sensitivity_prior={sensitivity_prior!r} has no use with {design!r}, which has no "
                "sensitivity level. Leave it out."
            )
        sensitivity_prior = groups.prior("sensitivity_prior", sensitivity_prior)
    is_pooled = pooling == "partial" and len(groups) > 1
    if is_pooled:
        _require_poolable(survey, prior)
    is_learnt = is_pooled and sensitivity_prior is None and sensitive is not None
    if isinstance(survey.cells, OptionalCells) and sensitivity_prior is None:
        first_question = survey.cells.first_question
        sensitivity_prior = learnt_sensitivity_prior(first_question) if is_pooled else UNIFORM
    fit = PrevalenceFit(
        design=design,
        survey=survey,
        contradictions=tuple(notes.contradictions(survey)),
        random_seed=random_seed,
        prior=prior,
        sensitivity_prior=sensitivity_prior,
        is_learnt=is_learnt,
        spread=spread if is_pooled else None,
        joint=StrataPosterior(
            survey.cells, prior, sensitivity_prior, spread if is_pooled else None
        ),
    )
    fit.posterior()  # A refusal belongs to this call, not to the first look at the result.
    for message in (*fit.contradictions, *fit._bias_warning()):
        warnings.warn(message, AnalysisWarning, stacklevel=2)
    return fit


def _require_poolable(survey: Tally, prior: priors.Prior) -> None:
    if any(np.ndim(value) for value in prior.parameters.values()):
        raise ValueError(
            f"prior={prior!r} differs by stratum, but with pooling it is the prior of the one "
            "overall level. Pass a single prior, or pooling='none'."
        )
    if survey.shares is not None and np.any(unseen := (survey.shares > 0) & (survey.n == 0)):
        raise ValueError(
            f"sizes includes stratum {checks.listing(survey.labels[unseen])}, which has no "
            "answers, so the population cannot be estimated. Merge it with another stratum, give "
            "it size 0 to leave it out, or omit sizes."
        )


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class PrevalenceFit(SurveyFit):
    """The result of `rb.prevalence`. `spread` is None where the strata are not pooled."""

    prior: priors.Prior
    sensitivity_prior: priors.Prior | None
    is_learnt: bool
    spread: float | None
    joint: StrataPosterior

    @property
    def variables(self) -> tuple[str, ...]:
        return ("prevalence", "sensitivity")[: 1 + isinstance(self.survey.cells, OptionalCells)]

    def summary(self, name: str = "prevalence", *, prob: float = 0.95) -> pd.DataFrame:
        """Return the posterior mean, sd and equal-tailed interval, beside the classical estimate.

        `name` is "prevalence" or, for the paper's design, "sensitivity".
        """
        table = self._describe(self._variable(name), prob)
        return table.assign(classical=self._classical(name), **self._counts())

    def estimates(
        self, loss: losses.Loss = _SQUARED_ERROR, name: str = "prevalence"
    ) -> pd.DataFrame:
        """Return the classical and Bayes estimates, their expected losses and the relative loss."""
        return self._compare_estimates(self._variable(name), loss, self._classical(name))

    def cells(self, name: str) -> Cells:
        """Return the counts that measure a variable."""
        cells = self.survey.cells
        if name == "sensitivity" and isinstance(cells, OptionalCells):
            return cells.first_question
        return cells

    def population_prior(self, name: str) -> priors.Prior:
        """Return the prior of a pooled fit's population row."""
        if name == "prevalence":
            return self.prior
        given = self.sensitivity_prior
        if given is None or self.is_learnt or any(map(np.ndim, given.parameters.values())):
            return UNIFORM
        return given

    def _classical(self, name: str) -> Array:
        return self._with_population(self.cells(name).classical())

    def _strata(self, name: str) -> Posterior:
        return getattr(self.joint, name)

    def _population(self, name: str) -> Posterior:
        shares = self.survey.shares
        assert shares is not None
        if self.spread is None:
            return weighted_sum(self.posterior(name), shares)
        return effective_sample(self.cells(name), shares).posterior(self.population_prior(name))

    def _draw(self, size: int, rng: np.random.Generator) -> dict[str, Array]:
        draws = self.joint.draw(size, rng)
        for name in self.variables if self.survey.shares is not None else ():
            draws[f"population_{name}"] = (
                draws[name] @ self.survey.shares
                if self.spread is None
                else self.population(name).rvs(size, rng)
            )
        return draws

    def _build_model(self) -> "pm.Model":
        from rarebayes.models.survey.prevalence_model import prevalence_model

        return prevalence_model(self)

    def _bias_warning(self) -> Iterator[str]:
        """Warn once the strata's priors, added up, rival the population's uncertainty."""
        strata, shares = len(self.survey.labels), self.survey.shares
        if self.spread is not None or shares is None or strata < 2:
            return
        population = self.population()
        pull = abs(population.mean() - np.clip(self._classical("prevalence")[-1], 0, 1))
        if strata >= _MANY_STRATA or (strata > 2 and pull > population.std()):
            yield (
                f"With pooling='none' the population row adds up the pull of {strata:,} separate "
                "priors. That bias does not shrink with more strata, and the interval can miss "
                "the truth almost always. Use pooling='partial' for a population total."
            )

    @property
    def title(self) -> str:
        return f"Prevalence from {self.n:,} answers under {self.design!r}"

    @property
    def finding(self) -> str:
        table = self.summary()
        if POPULATION in table.index:
            mean, lower, upper = map(percent, table.loc[POPULATION, ["mean", "lower", "upper"]])
            return (
                f"An estimated {mean} of the population has the trait. Given the design and the "
                f"prior, the share lies between {lower} and {upper} with 95% probability."
            )
        means = table["mean"]
        return (
            f"The estimated share with the trait runs from {percent(means.min())} in stratum "
            f"{means.idxmin()} to {percent(means.max())} in stratum {means.idxmax()}."
        )

    @property
    def settings(self) -> dict[str, Any]:
        pooling = "none" if self.spread is None else "partial"
        chosen = {"prior": self.prior, "pooling": pooling, "spread": self.spread}
        return super().settings | chosen | {"sensitivity_prior": self.sensitivity_prior}

    def tables(self) -> dict[str, pd.DataFrame]:
        captions = {"prevalence": "Prevalence", "sensitivity": "Sensitivity level"}
        return {
            f"{captions[name]}: posterior mean, sd and 95% interval": self.summary(name)
            for name in self.variables
        }

    @property
    def notes(self) -> list[str]:
        found = [*self.contradictions, *self._bias_warning(), *notes.data_notes(self.survey)]
        return [*found, *self._method_notes()]

    def _method_notes(self) -> Iterator[str]:
        cells = self.survey.cells
        if self.spread is None:
            each = " for each stratum, without pooling" if len(self.survey.labels) > 1 else ""
            yield f"Prior: {self.prior!r}{each}."
        else:
            yield (
                f"Strata are partially pooled, with {self.prior!r} on the overall level and "
                f"HalfNormal({self.spread:g}) on the spread of their logits."
            )
            if self.survey.shares is not None:
                yield (
                    "The population row comes from the size-weighted yes rate. It is not the "
                    "weighted sum of the pooled rows, which can be biased."
                )
        if isinstance(cells, OptionalCells):
            source = ", learnt from all the first answers" if self.is_learnt else ""
            yield f"Prior of the sensitivity level: {self.sensitivity_prior!r}{source}."
            if not cells.linked.all():
                yield (
                    "The two totals are treated as independent, as in the paper. That holds only "
                    "if the trait and pi_a are both rare; a row for each person avoids it."
                )
