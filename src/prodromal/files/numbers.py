"""Parse text cells as numbers, with a decimal point or a decimal comma."""

from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from prodromal.errors import InputError
from prodromal.files.tables import RawTable, join_cells

MISSING_MARKERS = [
    "",
    "na",
    "n/a",
    "n.a.",
    "nan",
    "null",
    ".",
    "-",
    "--",
    "?",
    "<na>",
    "#n/a",
    "#null!",
]
MISSING_MARKERS += ["#div/0!", "#value!", "#num!", "#ref!", "#name?", "missing", "–", "—"]

_COMMON_MISSING = pa.array([*MISSING_MARKERS, *map(str.upper, MISSING_MARKERS)], pa.large_string())
_LIMIT_PREFIX = r"^[<>≤≥]=?\s*"
_AMBIGUOUS_NUMBER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_CODE_LIST = r"(?:0|[1-9]\d?)(?:, ?[1-9]\d?)+"
_MAX_CHOICE_COUNT = 30
_SAMPLE_ROWS = 500


def is_missing(cells: pd.Series) -> pd.Series:
    """Return the mask of cells that are empty or one of `MISSING_MARKERS`."""
    return cells.str.lower().isin(MISSING_MARKERS)


def _build_number_pattern(decimal: str) -> str:
    """Return the pattern of a number with `decimal`, and the other mark between thousands."""
    point, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    integer_part = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    number = rf"[+-]?({integer_part}({point}\d*)?|{point}\d+)([eE][+-]?\d+)?"
    return number.replace(r"\d", "[0-9]")


def _infer_decimal_marks(cells: pd.Series) -> set[str]:
    """Return the decimal marks that some cell requires. '1,234' is valid with either."""
    point, comma = (cells.str.fullmatch(_build_number_pattern(mark)) for mark in ".,")
    return {mark for mark, only in {".": point & ~comma, ",": comma & ~point}.items() if only.any()}


class NumberReader:
    """Reads the numeric columns of one table. `decimal` resolves ambiguous marks."""

    def __init__(self, table: RawTable, decimal: str | None = None) -> None:
        if decimal not in (None, ".", ","):
            raise table.build_error(f"`decimal` must be '.' or ',', not '{decimal}'.")
        self.table = table
        self.decimal = decimal
        #: For the columns read so far, the cells that give an assay's limit, as in '>1700'.
        self.limits: dict[str, pd.Series] = {}

    def read_column(self, column: str) -> np.ndarray:
        """Return the column's numbers, NaN where missing. Any other text is an error."""
        values, text = self.read_leniently(column)
        problem = "'{}' is not a number. Correct it, or leave the cell empty."
        self.table.raise_on_cells(text, problem, column=column)
        return values

    def read_leniently(self, column: str) -> tuple[np.ndarray, pd.Series]:
        """Return the column's numbers, NaN where there is none, and the non-numeric cells."""
        cells = self.table.cells[column]
        content = join_cells(cells)
        values, text = self._cast_numbers(cells, content), cells.iloc[:0]
        if values is None:
            values, text = self._parse_numbers(cells, column)
        if "," in content and self.decimal != "," and text.empty:
            self._validate_single_values(cells, column)
        if self.decimal is None and self.table.separator:
            self._validate_thousands(cells, values, column)
        return values, text

    def _parse_numbers(self, cells: pd.Series, column: str) -> tuple[np.ndarray, pd.Series]:
        normalised = cells if join_cells(cells).isascii() else cells.str.normalize("NFKC")
        if len(limits := cells[normalised.str.contains(_LIMIT_PREFIX + r"[.,]?\d")]):
            self.limits[column] = limits
        normalised = normalised.str.replace(_LIMIT_PREFIX, "", regex=True).str.replace("−", "-")
        normalised = normalised.str.replace(r"[ '’](\d{3})\b", r"\1", regex=True)
        # `decimal` resolves ambiguous columns. It does not override an unambiguous one.
        if (decimal := self.decimal) is None or len(_infer_decimal_marks(normalised)) == 1:
            decimal = self._get_column_mark(normalised, column)
        digits = normalised.str.replace("," if decimal == "." else ".", "").str.replace(",", ".")
        digits = digits.where(normalised.str.fullmatch(_build_number_pattern(decimal)))
        if self.table.separator is None and not normalised.str.contains(r"\.\d{3}[.,]").any():
            # A stored number has a decimal point, whatever was typed as text beside it.
            is_stored = normalised.str.fullmatch(r"-?[0-9]+\.(0|[0-9]*[1-9])(e[+-][0-9]+)?")
            digits = digits.mask(is_stored, normalised)
        values = pa.array(digits).cast(pa.float64()).to_numpy(zero_copy_only=False)
        is_finite = np.isfinite(values)
        text = cells[~is_finite]
        return np.where(is_finite, values, np.nan), text[~is_missing(text)]

    def _cast_numbers(self, cells: pd.Series, content: str) -> np.ndarray | None:
        """Fast path: cast finite numbers whose only mark is the table's decimal mark, or None."""
        text = pa.array(cells)
        if "," in content:
            if "." in content or self._table_mark != ",":
                return None
            text = pc.replace_substring(text, ",", ".")
        elif "." in content and self._table_mark != ".":
            return None
        if pc.any(missing := pc.is_in(text, _COMMON_MISSING)).as_py():
            text = pc.if_else(missing, None, text)
        try:
            numbers = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            return None
        return None if np.isinf(numbers).any() else numbers

    def _validate_thousands(self, cells: pd.Series, values: np.ndarray, column: str) -> None:
        """Raise if a column such as '950', '1.234' is consistent only with thousands marks."""
        large, small = values[values >= 100], values[(values > 0) & (values < 100)]
        if not len(large) or not len(small) or (large >= 1000).any() or (large % 1).any():
            return
        marked = cells[cells.str.contains("[0-9][.,]")]
        if marked.empty or not marked.str.fullmatch(_AMBIGUOUS_NUMBER).all():
            return
        # One repeated integer is a missing code, such as 999, if other columns show the mark.
        if len(np.unique(large)) == 1 and self._table_mark:
            return
        if np.median(large) > 30 * np.median(small):
            raise self._build_ambiguity_error(marked, column)

    def _validate_single_values(self, cells: pd.Series, column: str) -> None:
        """Raise if cells such as '1,3' list the answers to a multiple-choice question."""
        with_commas = cells[cells.str.contains(",", regex=False)]
        if not with_commas.str.fullmatch(_CODE_LIST).all() or with_commas.str.endswith(",5").all():
            return
        selections = [cell.replace(" ", "").split(",") for cell in with_commas.unique()]
        codes = {code for selection in selections for code in selection}
        if len(codes) > _MAX_CHOICE_COUNT or any(len(set(row)) < len(row) for row in selections):
            return
        # In a measurement, the decimals are not also whole values of the column.
        single_codes = set(cells.unique())
        match_count = sum(single_codes.issuperset(selection) for selection in selections)
        if "." in self._table_marks or match_count >= max(2, len(selections) / 2):
            raise self.table.build_error(
                f"'{with_commas.iloc[0]}' could be a list of codes or a number with a decimal "
                'comma. For codes, give the column `type = "category"` in study.toml. For '
                "numbers, give `decimal=','`.",
                row=with_commas.index[0],
                column=column,
            )

    @cached_property
    def _table_marks(self) -> set[str]:
        sample = self.table.cells.iloc[:: 1 + len(self.table.cells) // _SAMPLE_ROWS]
        return _infer_decimal_marks(pd.concat([cells for _, cells in sample.items()]))

    @cached_property
    def _table_mark(self) -> str | None:
        """Return the decimal mark of the whole table, or None if it has both or neither."""
        marks = {self.decimal} if self.decimal else self._table_marks
        return next(iter(marks)) if len(marks) == 1 else None

    def _get_column_mark(self, cells: pd.Series, column: str) -> str:
        """Return the decimal mark of the column's own cells, or else that of the table."""
        if marks := _infer_decimal_marks(cells):
            return "," if marks == {","} or ("," in marks and not self.table.separator) else "."
        ambiguous = cells[cells.str.fullmatch(_AMBIGUOUS_NUMBER)]
        if ambiguous.empty:
            return "."
        if ambiguous.str.contains(",").any() or self.table.separator == ";":
            if self._table_mark:
                return self._table_mark
        elif self.table.separator:
            # Without semicolons a point is a decimal point, unless all else has decimal commas.
            if self._table_mark != ",":
                return "."
        elif "," not in self._table_marks or not ambiguous.str.endswith("0").any():
            return "."  # a stored number, which never ends in 0 as a typed '3.500' does
        raise self._build_ambiguity_error(ambiguous, column)

    def _build_ambiguity_error(self, ambiguous: pd.Series, column: str) -> InputError:
        return self.table.build_error(
            f"the mark in '{ambiguous.iloc[0]}' could stand before decimals or between thousands. "
            "Give the decimal mark with `decimal=','` or `decimal='.'`.",
            row=ambiguous.index[0],
            column=column,
        )
