"""Tables from files, as spreadsheets and statistics packages save them."""

import io
import unicodedata
from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from rarebayes.closed_forms import checks
from rarebayes.files import cleaning
from rarebayes.files.headers import find_header, find_separator

MAX_BYTES = 2e9

_HEADER_WITHIN = 50
_MISSING = ["", "NA", "NaN"]
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_TYPED = {
    ".parquet": pd.read_parquet,
    ".dta": pd.read_stata,
    ".sav": pd.read_spss,
    ".zsav": pd.read_spss,
}


def read_table(
    path: str | Path,
    columns: Iterable[str] = (),
    *,
    answers: Iterable[str] = (),
    labels: Iterable[str] = (),
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Parquet, Stata or SPSS file. The index is the row in the file.

    Parameters
    ----------
    columns, answers, labels
        The columns that will be used. They mark the header, and match in any letter case. In
        `answers` the case of values may vary too; in `labels`, 01 and 1 stay different.
    sheet
        The sheet of a workbook, if more than one has these columns.
    encoding
        That of a text file.
    """
    path, answers, labels = Path(path).expanduser(), _listed(answers), _listed(labels)
    wanted = list(dict.fromkeys([*answers, *labels, *_listed(columns)]))
    _require_file(path, sheet)
    suffix, separator = path.suffix.lower(), None
    if suffix in _TYPED:
        table = _library_read(path, _TYPED[suffix])
        table.index = pd.RangeIndex(1, len(table) + 1)
    elif suffix in _WORKBOOKS:
        table = _read_workbook(path, wanted, sheet)
    else:
        table, separator = _read_text(path, wanted, encoding)
    return cleaning.clean(table, wanted, answers, labels, separator)


def _listed(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _require_file(path: Path, sheet: str | None) -> None:
    if not path.is_file():
        raise FileNotFoundError(f"path={str(path)!r} is not a file. Check its name and folder.")
    if not 0 < (size := path.stat().st_size) <= MAX_BYTES:
        raise ValueError(
            f"path={str(path)!r} has {size:,} bytes. Pass a table of up to {MAX_BYTES:,.0f} bytes; "
            "a larger one can be reduced to counts."
        )
    if sheet is not None and path.suffix.lower() not in _WORKBOOKS:
        raise ValueError(f"sheet={sheet!r}, but {path.name!r} is not a workbook. Leave sheet out.")


def _library_read(path: Path, reader: Any, **options: Any) -> Any:
    try:
        return reader(path, **options)
    except Exception as error:  # Each reader has exceptions of its own for a damaged file.
        raise ValueError(
            f"path={str(path)!r} cannot be read as a {path.suffix} file ({error}). "
            "Check that its ending matches its format, or save it again."
        ) from error


def _below_header(cells: pd.DataFrame, first_row: int) -> pd.DataFrame:
    names = ["" if pd.isna(name) else str(name) for name in cells.iloc[0]]
    rows = pd.RangeIndex(first_row + 1, first_row + len(cells))
    return cells.iloc[1:].set_axis(names, axis=1).set_axis(rows)


def _read_workbook(path: Path, wanted: Collection[str], sheet: str | None) -> pd.DataFrame:
    options = {"header": None, "keep_default_na": False, "na_values": _MISSING, "dtype": object}
    sheets = _library_read(path, pd.read_excel, sheet_name=None, engine="calamine", **options)
    if sheet is not None:
        checks.one_of("sheet", sheet, sheets, "a sheet of the workbook")
        sheets = {sheet: sheets[sheet]}
    headers = {
        name: find_header(cells.head(_HEADER_WITHIN).to_numpy().tolist(), wanted)
        for name, cells in sheets.items()
        if cells.size
    }
    most = max((header.matches for header in headers.values()), default=0)
    fitting = [name for name, header in headers.items() if header.matches == most]
    if len(fitting) != 1:
        found = f"is ambiguous: the table could be in {checks.listing(fitting)}. Pass sheet"
        raise ValueError(f"path={str(path)!r} {found if fitting else 'is empty. Pass a table'}.")
    position = headers[fitting[0]].position
    return _below_header(sheets[fitting[0]].iloc[position:], position + 1).infer_objects()


def _read_text(path: Path, wanted: Collection[str], encoding: str) -> tuple[pd.DataFrame, str]:
    try:
        text = unicodedata.normalize("NFC", path.read_text(encoding=encoding))
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"path={str(path)!r} is not text in encoding={encoding!r} ({error}). Save it as "
            "'CSV UTF-8', or pass its encoding, such as cp1252 or utf-16."
        ) from None
    lines = list(islice(io.StringIO(text[:1_000_000]), _HEADER_WITHIN))
    separator, header = find_separator(lines, wanted)
    position = header.position
    if not header.names:
        raise ValueError(f"path={str(path)!r} has no header in its first {_HEADER_WITHIN} rows.")
    try:
        cells = pd.read_csv(
            io.StringIO("\n" * position + text[sum(map(len, lines[:position])) :]),
            sep=separator,
            skiprows=position,
            header=None,
            dtype=str,
            keep_default_na=False,
            na_values=_MISSING,
            skip_blank_lines=False,
            skipinitialspace=separator != "\t",
        )
    except pd.errors.ParserError as error:
        raise ValueError(
            f"path={str(path)!r} has a row that does not fit its header ({str(error).strip()}). "
            f"Put quotes around values that contain {separator!r}, or save it again."
        ) from None
    return _below_header(cells, position + 1), separator
