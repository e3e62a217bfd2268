"""From a formula and a table to named matrices, for the rows of a fit and for new rows.

A formula is Python code: never build one from a file's contents or from text you do not trust.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError

from rarebayes.closed_forms import checks
from rarebayes.closed_forms.checks import Array
from rarebayes.closed_forms.regression.collinearity import constant_columns, independent_triangle
from rarebayes.models import columns
from rarebayes.models.formula_syntax import Formula, parse

__all__ = ["Encoder", "Formula", "Frame", "Rows", "build", "constant_columns", "parse"]

MAX_COEFFICIENTS = 500
MAX_CELLS = 250_000_000

_FUNCTIONS = {"sqrt": np.sqrt, "log1p": np.log1p, "abs": np.abs}


@dataclass(frozen=True)
class Terms:
    """Terms that remember their levels and scalings, so that new rows are coded like the old."""

    spec: Any
    names: tuple[str, ...]

    @classmethod
    def learn(cls, text: str, table: pd.DataFrame, formula: Formula) -> tuple["Terms", Array]:
        with _explained(formula):
            terms = formulaic.Formula(text)
            if not isinstance(terms, formulaic.SimpleFormula):
                raise SyntaxError("a group term must be added as a term of its own")
        _require_size(formula, len(table), sum(_least_width(term, table) for term in terms))
        with _explained(formula):
            matrix = terms.get_model_matrix(table, _FUNCTIONS, output="numpy", na_action="ignore")
        spec = matrix.model_spec
        names = tuple(re.sub(r"`|(?<=\[)T\.|\.0(?=\])", "", name) for name in spec.column_names)
        _require_size(formula, len(table), len(names))
        _require_variation(spec, formula)
        return cls(spec, names), _finite(matrix, names, table, formula)

    def encode(self, table: pd.DataFrame, formula: Formula) -> Array:
        with _explained(formula):
            matrix = self.spec.get_model_matrix(table, context=_FUNCTIONS)
        return _finite(matrix, self.names, table, formula)


@dataclass(frozen=True)
class GroupTerm:
    """Effects that vary by the levels of one column, or by the combinations of several."""

    by: tuple[str, ...]
    levels: pd.Index
    effects: Terms

    @property
    def name(self) -> str:
        return ":".join(self.by)

    def codes(self, table: pd.DataFrame) -> Array | None:
        if not any(name in table.columns for name in self.by):
            return None
        for name in self.by:
            _require_filled(table, name)
        keys = _keys(table, self.by)
        codes = self.levels.get_indexer(keys)
        codes[codes < 0] = len(self.levels) + keys[codes < 0].factorize()[0]
        return codes


@dataclass(frozen=True)
class Rows:
    """Coded rows. Each group term has level numbers and its own matrix.

    New levels are numbered after the fitted ones. Rows without the groups' column have None.
    """

    matrix: Array
    offset: Array
    groups: tuple[tuple[Any, Array], ...]


@dataclass(frozen=True)
class Encoder:
    """What a fit keeps of its formula. It holds no rows."""

    formula: Formula
    common: Terms
    offsets: tuple[Terms, ...]
    groups: tuple[GroupTerm, ...]
    factors: frozenset[str]

    @property
    def names(self) -> tuple[str, ...]:
        return self.common.names

    def position(self, name: Any, argument: str = "name") -> int:
        """Find a coefficient, however its name is spaced."""
        spelt = [_unspaced(known) for known in self.names]
        if name not in self.names and _unspaced(name) in spelt:
            return spelt.index(_unspaced(name))
        checks.one_of(argument, name, self.names, "a coefficient of this model")
        return self.names.index(name)

    def columns(self, *, offset: bool = True, groups: bool = True) -> list[str]:
        """Return the columns that new rows must have. Those that name their groups are optional."""
        effects = [term.effects for term in self.groups if groups]
        parts = [self.common, *(self.offsets if offset else ()), *effects]
        read = " ".join(str(part.spec.formula) for part in parts)
        return [name for name in self.formula.predictors if _mentions(read, name)]

    def encode(self, data: Any, *, offset: bool = True, groups: bool = True) -> Rows:
        """Code new rows. A part that is switched off needs no columns; the offset is then 0."""
        table = columns.as_table(data)
        offsets, terms = self.offsets if offset else (), self.groups if groups else ()
        needed = self.columns(offset=offset, groups=groups)
        for name in needed:
            _require_filled(table, name)
        plain = _plain(table[needed], self.factors)
        return Rows(
            self.common.encode(plain, self.formula),
            sum((o.encode(plain, self.formula)[:, 0] for o in offsets), np.zeros(len(table))),
            tuple((t.codes(table), t.effects.encode(plain, self.formula)) for t in terms),
        )


@dataclass(frozen=True)
class Frame:
    """The complete rows of a table, coded. `used` marks them in the table.

    `triangle` is R in matrix = Q R, scaled so that each column of Q has mean square 1.
    """

    encoder: Encoder
    rows: Rows
    used: Array
    missing: dict[str, int]
    triangle: Array

    @property
    def notes(self) -> tuple[str, ...]:
        left_out = int((~self.used).sum())
        if not left_out:
            return ()
        causes = "".join(f"; {name}: {count:,}" for name, count in self.missing.items())
        return (
            f"{left_out:,} of {len(self.used):,} rows were left out for missing values "
            f"({causes[2:] or 'in other columns'}). That is harmless only if, given the "
            "predictors, being left out is unrelated to the outcome.",
        )


def complete_rows(formula: Formula, table: pd.DataFrame) -> dict[str, Array]:
    """Return, for each predictor, the rows in which it has a value."""
    return {name: ~_empty(table[name]) for name in formula.predictors}


def build(formula: Formula, table: pd.DataFrame, present: dict[str, Array] | None = None) -> Frame:
    """Code the complete rows. `present` marks, by column, the rows that have the other values."""
    present = (present or {}) | complete_rows(formula, table)
    missing = {name: int((~has).sum()) for name, has in present.items() if not has.all()}
    used = np.logical_and.reduce([np.ones(len(table), dtype=bool), *present.values()])
    if not used.any():
        raise ValueError(f"data has no complete row; values missing by column: {missing}.")
    table = table[list(formula.predictors)]
    table = table if used.all() else table[used]
    kept = _plain(table)
    common, matrix = Terms.learn(formula.common, kept, formula)
    if not common.names:
        raise ValueError(f"{formula.argument}={formula.text!r} has no coefficient. Keep the 1.")
    offsets = [Terms.learn(f"0 + I(1.0 * ({text}))", kept, formula) for text in formula.offsets]
    groups, coded = [], []
    for syntax in formula.groups:
        effects, values = Terms.learn(syntax.effects, kept, formula)
        codes, levels = _keys(table, syntax.by).factorize(sort=True)
        groups.append(GroupTerm(syntax.by, levels, effects))
        coded.append((codes, values))
    offset = sum((values[:, 0] for _, values in offsets), np.zeros(len(kept)))
    factors = frozenset(name for name, values in kept.items() if _is_text(values))
    encoder = Encoder(formula, common, tuple(terms for terms, _ in offsets), tuple(groups), factors)
    rows = Rows(matrix, offset, tuple(coded))
    return Frame(encoder, rows, used, missing, independent_triangle(matrix, common.names))


@contextmanager
def _explained(formula: Formula) -> Iterator[None]:
    where = f"{formula.argument}={formula.text!r:.300}"
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            # formulaic would code a level that it has not seen as the reference level.
            warnings.simplefilter("error", DataMismatchWarning)
            yield
    except DataMismatchWarning as error:
        levels = re.search(r"\{.*\}", str(error))
        raise ValueError(
            f"The rows have levels that {where} was not fitted with: "
            f"{levels.group() if levels else error!s:.300}. Recode or remove those rows."
        ) from None
    except (FormulaicError, SyntaxError, TypeError, ValueError) as error:
        cause = str(error).split("\n")[0].rstrip(".")
        raise ValueError(f"{where} cannot be evaluated: {cause:.400}.") from None


def _is_text(values: pd.Series) -> bool:
    return not pd.api.types.is_numeric_dtype(values)


def _empty(values: pd.Series) -> Array:
    return (values.isna() | values.isin([""]) if _is_text(values) else values.isna()).to_numpy()


def _require_filled(table: pd.DataFrame, name: str) -> None:
    values = columns.column(table, "predictor", name)
    columns.refuse_rows(values, "predictor", _empty(values), "Fill in or remove those rows")


def _plain(table: pd.DataFrame, factors: frozenset[str] = frozenset()) -> pd.DataFrame:
    """Give columns the types that formulaic codes rightly, and drop levels that no row has."""
    changed = {}
    for name, values in table.items():
        values = values.infer_objects() if values.dtype == object else values
        if values.dtype.kind in "mM":
            raise ValueError(f"The predictor {name!r} holds dates. Turn it into a number or text.")
        if name in factors or _is_text(values):
            changed[name] = values.astype("category").cat.remove_unused_categories()
        elif values.dtype.kind == "b":
            changed[name] = values.astype(bool)
        elif values.dtype != float:
            changed[name] = values.astype(float)  # Integers would wrap around in a power.
    return table.assign(**changed)


def _keys(table: pd.DataFrame, by: tuple[str, ...]) -> pd.Index:
    if len(by) == 1:
        return pd.Index(table[by[0]])
    return pd.MultiIndex.from_frame(table[list(by)])


def _mentions(text: str, name: str) -> bool:
    return re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.(])", text) is not None


def _unspaced(name: Any) -> str:
    return re.sub(r"[\s`]", "", str(name)).replace("^", "**")


def _least_width(term: Any, table: pd.DataFrame) -> int:
    """Count a term's columns before they are made: an identifier could fill the memory."""
    widths = []
    for factor in term.factors:
        call = re.match(r"C\(`?([^`,()]+)`?[,)]", factor.expr)
        name = call.group(1) if call else factor.expr
        if name in table.columns and (call or _is_text(table[name])):
            widths.append(max(table[name].nunique() - 1, 1))
            if not call:
                _refuse_numbers_as_text(table[name])
    return prod(widths)


def _refuse_numbers_as_text(values: pd.Series) -> None:
    levels = values.cat.categories
    if pd.api.types.is_numeric_dtype(levels):
        return
    is_number = pd.to_numeric(levels.astype(str).str.replace(",", "."), errors="coerce").notna()
    if is_number.sum() > 10:
        words = f", such as {checks.listing(levels[~is_number], 3)}" * (not is_number.all())
        raise ValueError(
            f"The predictor {values.name!r} holds numbers, but as text{words}. Make the column "
            f"numeric, with missing values empty, or write C({values.name}) to use it as a factor."
        )


def _require_size(formula: Formula, rows: int, width: int) -> None:
    if width > MAX_COEFFICIENTS or rows * width > MAX_CELLS:
        raise ValueError(
            f"{formula.argument}={formula.text!r:.300} gives at least {width:,} coefficients for "
            f"{rows:,} rows. The limits are {MAX_COEFFICIENTS} coefficients and {MAX_CELLS:,} rows "
            "× coefficients. Check that no predictor is an identifier, or merge levels."
        )


def _require_variation(spec: Any, formula: Formula) -> None:
    """formulaic gives no column to a factor with one level, and says nothing."""
    for term, _, names in spec.structure:
        if not names and len(term.factors) == 1:
            raise ValueError(
                f"{formula.argument}={formula.text!r:.300} has the term {str(term)!r}, which takes "
                "one value in the rows used, so it has no effect to estimate. Remove it."
            )


def _finite(coded: Any, names: tuple[str, ...], table: pd.DataFrame, formula: Formula) -> Array:
    with _explained(formula):
        matrix = np.asarray(coded, dtype=float).reshape(len(table), len(names))
    if matrix.size and not max(matrix.max(), -matrix.min()) < 1e100:
        row, column = np.argwhere(~(np.abs(matrix) < 1e100))[0]
        raise ValueError(
            f"{formula.argument}={formula.text!r:.300} gives {names[column]} the value "
            f"{matrix[row, column]:g} in row {table.index[row]}. Correct or remove such rows."
        )
    return matrix
