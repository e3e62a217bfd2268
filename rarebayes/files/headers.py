"""Finding the header among a file's first rows, and the separator of a text file."""

import csv
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from rarebayes.files.cleaning import fold

_SEPARATORS = ",;\t|"
_ANSWERS = {"yes", "no", "y", "n", "true", "false"}

type _Row = dict[int, str]


@dataclass(frozen=True)
class Header:
    """A header's row, how many of the wanted columns it names, and its filled cells."""

    position: int
    matches: int
    names: tuple[str, ...]


def find_header(cells: Sequence[Sequence[Any]], wanted: Collection[str]) -> Header:
    """Return the row that names most wanted columns; among equals, the first to span the table."""
    rows = [
        {at: text for at, cell in enumerate(row) if pd.notna(cell) and (text := fold(cell))}
        for row in cells
    ] or [{}]
    widest, names = max(map(set, rows), key=len), set(map(fold, wanted))
    spans = [_spans(row, below, widest) for row, below in zip(rows, [*rows[1:], {}], strict=True)]
    top = spans.index(True) if any(spans) else 0

    def matches(position: int) -> int:
        # Within the table, a "yes" among other answers is an answer, and not the column "yes".
        named = {at: text for at, text in rows[position].items() if text in names}
        others = [*rows[:position], *rows[position + 1 :]] if position > top else []
        answers = {at for at in named if any(row.get(at) in _ANSWERS for row in others)}
        return len({text for at, text in named.items() if not (text in _ANSWERS and at in answers)})

    best = max(range(len(rows)), key=lambda position: (matches(position), spans[position]))
    return Header(best, matches(best), tuple(rows[best].values()))


def _spans(row: _Row, below: _Row, widest: set[int]) -> bool:
    """A title is narrower than the table. So is a header above unnamed columns, as of row names."""
    if not row or widest <= set(row):
        return bool(row)
    return bool(below) and (2 * len(row) > len(widest) or set(row) == widest - {min(widest)})


def find_separator(lines: Sequence[str], wanted: Collection[str]) -> tuple[str, Header]:
    """Return the separator that best makes a table of these lines, and the header under it."""
    found = {}
    for mark in _SEPARATORS:
        rows = [next(csv.reader([line[:100_000]], delimiter=mark)) for line in lines]
        header = find_header(rows, wanted)
        found[mark] = _fit(header, [len(row) for row in rows[header.position :] if row]), header
    separator = max(found, key=lambda mark: found[mark][0])
    return separator, found[separator][1]


def _fit(header: Header, widths: list[int]) -> tuple[int, ...]:
    """Rank a reading of a file, given the number of fields in its header and in each later row."""
    is_data = header.position and all(re.fullmatch(r"-?[\d.]+", name) for name in header.names)
    is_split = bool(widths) and widths[0] > 1
    is_even = is_split and 2 * widths.count(widths[0]) > len(widths)
    return header.matches, not is_data, is_even, is_split, -header.position, len(header.names)
