"""The extreme readings of a survey whose design identifies only a range."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rarebayes.closed_forms.checks import Array
from rarebayes.closed_forms.designs import blend
from rarebayes.closed_forms.survey.cells import BinaryCells, Cells, OptionalCells
from rarebayes.closed_forms.survey.noncompliance import Noncompliance
from rarebayes.closed_forms.survey.population import EffectiveSample, effective_sample
from rarebayes.closed_forms.survey.terms import Terms
from rarebayes.closed_forms.survey.unknown import UnknownCells, normal_cells
from rarebayes.closed_forms.unknown_designs import ignoring


@dataclass(frozen=True)
class IgnoredOptionalCells(OptionalCells):
    """The paper's design when a `share` of people say yes at their own rate to each question."""

    share: float
    first_yes: float
    main_yes: float

    @property
    def first_question(self) -> BinaryCells:
        return _ignored(super().first_question, self.share, self.first_yes)

    def main_question(self, sensitivity: Array) -> BinaryCells:
        return _ignored(super().main_question(sensitivity), self.share, self.main_yes)

    def terms(self) -> Terms:
        terms = super().terms()
        first, main = (np.array([rate, 1 - rate]) for rate in (self.first_yes, self.main_yes))
        theirs = np.where(self.linked[:, None], np.outer(first, main).ravel(), [*first, *main])
        ends = blend(terms.ends, theirs.reshape(-1, 1, 1), self.share)
        return Terms(terms.lengths, terms.count, ends)

    def effective_sample(self, shares: Array) -> EffectiveSample:
        """The first question stays an unrelated-question design, and the main one stays linear."""
        first = self.first_question
        p_b = first.if_trait - first.if_not
        pi_b = np.clip(first.if_not / np.maximum(1 - p_b, 1e-300), 0, 1)
        design = self.design.replace(p_b=p_b, pi_b=pi_b)
        sample = effective_sample(dataclasses.replace(self, design=design), shares)
        rates = ignoring((sample.if_not, sample.if_trait), self.share, self.main_yes)
        return EffectiveSample(sample.yes, sample.n, *rates)


def extreme_cells(
    cells: Cells, noncompliance: Noncompliance, is_least: bool
) -> Iterator[tuple[float, Cells]]:
    """Yield each extreme share of people who ignore the instructions, with the cells it implies."""
    toward, away = noncompliance.yes[::-1] if is_least else noncompliance.yes
    for share in noncompliance.extreme_shares:
        if not share:
            yield share, cells
        elif isinstance(cells, OptionalCells):
            plain = {field.name: getattr(cells, field.name) for field in dataclasses.fields(cells)}
            for first in sorted({toward, away}):
                yield (
                    share,
                    IgnoredOptionalCells(**plain, share=share, first_yes=first, main_yes=toward),
                )
        elif isinstance(cells, UnknownCells):
            yield share, _ignored_unknown(cells, share, toward, away)
        else:
            assert isinstance(cells, BinaryCells)
            yield (
                share,
                _ignored(cells, share, np.where(cells.if_trait > cells.if_not, toward, away)),
            )


def _ignored(cells: BinaryCells, share: float, yes: Array | float) -> BinaryCells:
    if_not, if_trait = ignoring((cells.if_not, cells.if_trait), share, yes)
    return dataclasses.replace(cells, if_not=if_not, if_trait=if_trait)


def _ignored_unknown(cells: UnknownCells, share: float, toward: float, away: float) -> BinaryCells:
    """Use the linear estimate, which leaves the unknown free to leave [0, 1].

    Held inside, it would pull an impossible extreme back past extremes that are possible.
    """
    influence = cells.linear.influence[..., 0]
    yes = np.where(influence[:, 0] > influence[:, 1], toward, away)
    gap = influence[:, 0] - influence[:, 1]
    theirs = cells.average(gap * (yes - cells.yes / cells.n))
    estimate, variance = cells.linear_estimates(0)
    return normal_cells(estimate - theirs * share / (1 - share), variance / (1 - share) ** 2)


def widest_rates(cells: Cells, noncompliance: Noncompliance) -> BinaryCells:
    """Return cells whose two rates are the least and the greatest P(yes) that can occur."""
    ends = cells.terms().ends.reshape(len(cells.n), 2, -1)[:, 0]
    least, most = (
        np.array([blend(rate, yes, share) for share in noncompliance.share])
        for rate, yes in zip((ends.min(axis=1), ends.max(axis=1)), noncompliance.yes, strict=True)
    )
    counts = cells.stratum, cells.strata, cells.n, cells.yes
    return BinaryCells(*counts, least.min(axis=0), most.max(axis=0))
