"""From a table of people or of counts to the cells that the mathematics needs."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rarebayes.closed_forms import checks, designs
from rarebayes.closed_forms.checks import Array
from rarebayes.closed_forms.numerics import distinct_rows
from rarebayes.closed_forms.survey.cells import BinaryCells, Cells, OptionalCells
from rarebayes.models import columns
from rarebayes.models.survey.rows import (
    Strata,
    by_row,
    design_by_row,
    population_shares,
    yes_rates_by_row,
)

_DESIGNS = (designs.BinaryDesign, designs.OptionalUnrelated, designs.ByGroup)


@dataclass(frozen=True)
class Tally:
    """A survey's counts. `missing` is by stratum; `unplaced` people have no stratum either."""

    labels: pd.Index
    is_stratified: bool
    cells: Cells
    shares: Array | None
    missing: Array
    unplaced: int
    replicates: Array

    @property
    def n(self) -> Array:
        return self.cells.total(self.cells.n)

    @property
    def n_missing(self) -> int:
        return int(self.missing.sum()) + self.unplaced


def tally(
    data: Any,
    *,
    answer: Any,
    design: Any,
    n: Any,
    sensitive: Any,
    strata: Any,
    sizes: Any,
    codes: Any,
    replicates: Any = 1,
) -> tuple[Tally, Strata]:
    """Check and count a survey. A person counts as missing unless every answer is present."""
    checks.instance("design", design, _DESIGNS, "a design such as designs.Warner(p=0.7)")
    table = columns.as_table(data)
    questions = _questions(design, answer, sensitive)
    if n is not None and codes is not None:
        raise ValueError(f"codes={codes!r} is for a row a person, but n={n!r}. Leave one out.")
    read = partial(columns.answers, codes=codes) if n is None else columns.counts
    said = {argument: read(table, argument, name) for argument, name in questions.items()}
    answered = ~np.isnan(list(said.values())).any(axis=0)
    groups = Strata.read(table, strata, answered)
    people = _people(table, groups, n, answered)
    repeats = _replicates(table, groups, replicates, answered)
    for argument, values in said.items():
        most = people * (repeats[groups.codes] if argument == "answer" else 1)
        remedy = f"A count of yeses cannot exceed the number of people, n={n!r:.40}"
        columns.refuse_rows(table[questions[argument]], argument, values > most, remedy)
    rows = answered & (people > 0)
    if not rows.any():
        raise ValueError(f"answer={answer!r} has no answers in it. Pass a column with answers.")
    counted = {argument: values[rows] for argument, values in said.items()}
    cells = _cells(table, groups, design, rows, people[rows], **counted)
    placed = groups.codes >= 0
    missing = np.bincount(groups.codes[placed], (people * ~answered)[placed], len(groups))
    shares = population_shares(table, groups, sizes)
    unplaced = int(people[~placed].sum())
    survey = Tally(groups.labels, strata is not None, cells, shares, missing, unplaced, repeats)
    return survey, groups


def _questions(design: designs.Design, answer: Any, sensitive: Any) -> dict[str, Any]:
    if not isinstance(design, designs.OptionalUnrelated):
        if sensitive is not None:
            raise ValueError(
                f"sensitive={sensitive!r} belongs to designs.OptionalUnrelated, but design is "
                f"{design!r}. Leave sensitive out, or change the design."
            )
        return {"answer": answer}
    if sensitive is None:
        raise ValueError(
            "sensitive=None, but designs.OptionalUnrelated has two questions. "
            "Pass the column with the answers to the first."
        )
    return {"answer": answer, "sensitive": sensitive}


def _people(table: pd.DataFrame, strata: Strata, n: Any, answered: Array) -> Array:
    """Return the number of people behind each row."""
    if n is None:
        return np.ones(len(table))
    if isinstance(n, str):
        people = columns.counts(table, "n", n)
        remedy = "Give the number of people wherever there is a count of yeses"
        columns.refuse_rows(table[n], "n", np.isnan(people) & answered, remedy)
        return np.nan_to_num(people)
    people, placed = np.zeros(len(table)), strata.codes >= 0
    people[placed] = checks.count("n", by_row(table, strata, "n", n, placed))
    return people


def _replicates(table: pd.DataFrame, strata: Strata, replicates: Any, answered: Array) -> Array:
    """Return the number of replicates of each stratum."""
    values = by_row(table, strata, "replicates", replicates, answered)
    by_stratum = np.ones(len(strata))
    by_stratum[strata.codes[answered]] = values
    checks.count("replicates", checks.positive("replicates", by_stratum))
    if np.any(by_stratum[strata.codes[answered]] != values):
        raise ValueError(f"replicates={replicates!r} varies within a stratum. Give each one value.")
    return by_stratum


def _cells(
    table: pd.DataFrame,
    strata: Strata,
    design: designs.Design,
    rows: Array,
    people: Array,
    answer: Array,
    sensitive: Array | None = None,
) -> Cells:
    stratum, linked = strata.codes[rows], people == 1
    if isinstance(design, designs.OptionalUnrelated):
        keys = [*design_by_row(table, strata, design, rows).parameters.values(), linked]
    else:
        keys = list(yes_rates_by_row(table, strata, design, rows))
    first, cell = distinct_rows(stratum, *(key for key in keys if key.min() != key.max()))
    counts = stratum[first], len(strata), np.bincount(cell, people), np.bincount(cell, answer)
    if sensitive is None:
        return BinaryCells(*counts, keys[0][first], keys[1][first])
    values = {name: key[first] for name, key in zip(design.parameters, keys, strict=False)}
    both = np.bincount(cell, answer * sensitive * linked)
    by_cell = designs.OptionalUnrelated(**values)
    return OptionalCells(*counts, by_cell, np.bincount(cell, sensitive), both, linked[first])
