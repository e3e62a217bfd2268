"""From a file's cells to typed columns. What could mean two things is refused."""

import unicodedata
import warnings
from collections.abc import Collection

import numpy as np
import pandas as pd

from rarebayes.closed_forms import checks
from rarebayes.models.display import AnalysisWarning

_TOTALS = {"total", "totals", "sum", "grand total"}
_PERHAPS_A_TOTAL = r"(?i)(?:(?:grand |sub-? ?)?totals?|sum|all|overall)\b"
# Among fewer rows, the last could be the sum of the others by chance.
_ROWS_BEYOND_CHANCE = 5
_MOST_SUMMED_ROWS = 100_000
_COMMA_GROUPS = r"[-+]?[1-9]\d{0,2}(?:,\d{3})+"
_POINT_GROUPS = r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+"
_SPACES = "[ \xa0\u202f']"
_SPACED_GROUPS = rf"[-+]?[1-9]\d{{0,2}}(?:{_SPACES}\d{{3}})+"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_WITH_POINT = rf"(?:{_COMMA_GROUPS}|{_SPACED_GROUPS}|[-+]?\d*)(?:\.\d*)?{_EXPONENT}"
_WITH_COMMA = rf"(?:{_POINT_GROUPS}|{_SPACED_GROUPS}|[-+]?\d*)(?:,\d*)?{_EXPONENT}"


def fold(text: object) -> str:
    """Return text without the differences that a reader would not notice."""
    return " ".join(unicodedata.normalize("NFC", str(text)).casefold().split())


def clean(
    table: pd.DataFrame,
    wanted: list[str],
    answers: Collection[str],
    labels: Collection[str],
    separator: str | None,
) -> pd.DataFrame:
    """Name the wanted columns as they were asked for, and type them; without any, type all."""
    table = table.set_axis(_names(table.columns, wanted), axis=1)
    texts = [position for position, kind in enumerate(table.dtypes) if kind in (object, "str")]
    for position in texts:
        stripped = table.iloc[:, position].astype("str").str.strip()
        table.isetitem(position, stripped.mask(stripped == ""))
    table = _without_empty_rows(table)
    _refuse_total(_without_footnotes(table).iloc[:, texts])
    used = [position for position in texts if not wanted or table.columns[position] in wanted]
    marks = _decimal_marks(table.iloc[:1000, texts])
    for position in used:
        values = table.iloc[:, position]
        numbers = _as_numbers(values, marks, separator, is_label=values.name in labels)
        if numbers is not None:
            table.isetitem(position, numbers)
        elif wanted and values.name not in answers:
            _refuse_near_twins(values)
    _refuse_sums(_without_footnotes(table), wanted, labels)
    return table


def _names(found: pd.Index, wanted: list[str]) -> list[str]:
    names = [str(name).strip() for name in found]
    spelling = {fold(name): name for name in wanted if name not in names}
    return [name if name in wanted else spelling.get(fold(name), name) for name in names]


def _without_empty_rows(table: pd.DataFrame) -> pd.DataFrame:
    filled = table.notna().any(axis=1).to_numpy()
    if table.shape[1] == 1 and not filled.all():
        warnings.warn(
            f"{(~filled).sum():,} empty rows were skipped. The file has one column, so they may "
            "be missing values; the estimates are the same either way.",
            AnalysisWarning,
            stacklevel=4,
        )
    return table[filled]


def _without_footnotes(table: pd.DataFrame) -> pd.DataFrame:
    """Leave out the last rows if each has one cell, under a wider table."""
    is_wide = table.tail(50).notna().sum(axis=1).to_numpy() > 1
    return table.iloc[: len(table) - np.argmax(is_wide[::-1])] if is_wide.any() else table


def _refuse_sums(table: pd.DataFrame, wanted: list[str], labels: Collection[str]) -> None:
    """Find a total or a subtotal by its arithmetic: in two columns, it adds up the rows above."""
    if not 2 < len(table) <= _MOST_SUMMED_ROWS:
        return
    used = [name not in labels and (not wanted or name in wanted) for name in table.columns]
    numeric = table.loc[:, used].select_dtypes("number", exclude="timedelta")
    values = numeric.to_numpy(dtype=float, na_value=0)
    if values.shape[1] < 2:
        return
    suspect, last = np.zeros(len(table), dtype=bool), len(table) - 1
    suspect[last] = len(table) >= _ROWS_BEYOND_CHANCE
    for _, cells in table.select_dtypes([object, "string", "category"]).items():
        codes, distinct = pd.factorize(cells)
        suspect |= np.isin(codes, np.flatnonzero(distinct.astype(str).str.match(_PERHAPS_A_TOTAL)))
        suspect[last] |= codes[last] < 0 and (codes[:last] >= 0).all()
    for row in (int(np.argmax(suspect)), last):
        adds_up = (values[row] == values[:row].sum(axis=0)) & (values[row] > 0)
        if suspect[row] and row > 1 and adds_up.sum() > 1 and values[row, adds_up].max() >= 10:
            raise ValueError(
                f"Row {table.index[row]} is the sum of the rows above it, and would be counted as "
                "data. Delete it if it is a total, and otherwise move it to the top."
            )


def _refuse_total(texts: pd.DataFrame) -> None:
    """A total above or below the rows would be counted as data."""
    for row in dict.fromkeys([*texts.index[:1], *texts.index[-1:]]) if len(texts) > 1 else ():
        for position, cell in enumerate(texts.loc[row]):
            if fold(cell).rstrip(":") in _TOTALS and (texts.iloc[:, position] == cell).sum() == 1:
                raise ValueError(
                    f"Row {row} is labelled {cell!r}, and would be counted as data. "
                    "Delete it if it is a total, and otherwise rename it."
                )


def _readable(values: pd.Series) -> dict[str, bool]:
    """Say under which decimal marks all the values are numbers."""
    present = values.dropna()
    patterns = {".": _WITH_POINT, ",": _WITH_COMMA}
    return {mark: bool(present.str.fullmatch(rule).all()) for mark, rule in patterns.items()}


def _decimal_marks(texts: pd.DataFrame) -> set[str]:
    """Return the marks that some column can only be read with."""
    readings = [_readable(values) for _, values in texts.items()]
    return {max(found, key=found.__getitem__) for found in readings if sum(found.values()) == 1}


def _as_numbers(
    values: pd.Series, file_marks: set[str], separator: str | None, *, is_label: bool
) -> pd.Series | None:
    marks = {mark for mark, readable in _readable(values).items() if readable}
    if not marks or not values.str.contains(r"\d", na=True).all():
        return None
    if len(marks) == 2:
        marks = {_choose_mark(values, file_marks, separator)}
    grouping = _SPACES + (r"|\." if marks == {","} else "|,")
    plain = values.str.replace(grouping, "", regex=True).str.replace(",", ".", regex=False)
    try:
        numbers = plain.astype(float)
    except ValueError:
        return None
    if is_label and (numbers.nunique() < values.nunique() or values.str.match(r"0\d").any()):
        return None
    is_whole = (numbers % 1 == 0) & (numbers.abs() < 2**53)
    return numbers.astype(int) if is_whole.all() else numbers


def _choose_mark(values: pd.Series, file_marks: set[str], separator: str | None) -> str:
    """Settle values such as 1,200, which is 1200 or 1.2."""
    # Between commas, a cell such as "1,2" is as likely a list as a decimal.
    is_unsure = separator == "," and file_marks == {","}
    if len(file_marks) == 1 and not is_unsure:
        return next(iter(file_marks))
    if is_unsure and not values.str.contains(".", regex=False, na=False).any():
        return ","
    marks = "[,.]" if separator == ";" or is_unsure else ","
    doubtful = values[values.str.contains(marks, na=False)]
    if len(doubtful):
        raise ValueError(
            f"Column {values.name!r} has {doubtful.iloc[0]!r} in row {doubtful.index[0]}, where "
            "the mark could separate thousands or decimals. Save it without thousands separators, "
            "or with another number of decimals than three."
        )
    return "."


def _refuse_near_twins(values: pd.Series) -> None:
    distinct = pd.Series(values.dropna().unique())
    twins = distinct[distinct.map(fold).duplicated(keep=False)]
    if len(twins):
        raise ValueError(
            f"Column {values.name!r} has {checks.listing(sorted(twins, key=fold))}, which differ "
            "only in letter case or spacing. Spell each group one way."
        )
