"""Apply a schema's missing codes, recodings and row filters to a table's text cells."""

import operator
import re
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from prodromal.cohort.columns import is_id_header
from prodromal.cohort.groups import GROUPS, is_in_groups, normalise_group
from prodromal.cohort.issues import ValidationIssue
from prodromal.cohort.schema import CellValue, Schema
from prodromal.errors import InputError, format_list
from prodromal.files.numbers import NumberReader
from prodromal.files.tables import RawTable, get_header_key

_NUMBER = re.compile(r"([+-]?)(\d+)(?:\.(\d*))?")
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
    "=": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
_FILTER = re.compile(rf"([^<>=]+?)\s*({'|'.join(_COMPARISONS)})\s*([^<>=]*)")


def recode_cells(table: RawTable, schema: Schema) -> RawTable:
    """Return `table` with missing codes emptied and recodings applied.

    Every rule is matched against the original cells, so `{1 = 0, 2 = 1}` does not chain.
    """
    recoded: dict[str, pd.Series] = {}
    for header in table.cells if schema.columns else ():
        # A wildcard's code, such as 999, must not erase the ID 999.
        is_id = is_id_header(header) or header == table.find_header(schema.roles.get("subject", ""))
        settings = schema.get_settings(header, wildcards=not is_id)
        codes = table.codes.get(header, {})
        if codes and settings.type == "number":
            recoded[header] = table.cells[header].replace(codes)
        for value, replacement in [*settings.recode.items(), *((v, "") for v in settings.missing)]:
            mask = match_value(table.cells[header], value)
            if labels := [label for label, code in codes.items() if code == str(value)]:
                mask |= table.cells[header].isin(labels)
            if mask.any():
                cells = recoded.get(header, table.cells[header])
                recoded[header] = cells.mask(mask, str(replacement))
    if not recoded:
        return table
    columns = {header: recoded.get(header, cells) for header, cells in table.cells.items()}
    return replace(table, cells=pd.DataFrame(columns, copy=False))


def match_value(cells: pd.Series, value: CellValue) -> pd.Series:
    """Return the mask of cells equal to `value`: in any letter case, and 9 as '9.0' or '9,00'."""
    text = str(value).strip()
    pattern = re.escape(text)
    if number := _NUMBER.fullmatch(text):
        sign, integer, decimals = number[1], number[2], (number[3] or "").rstrip("0")
        fraction = f"[.,]{decimals}0*" if decimals else "([.,]0*)?"
        pattern = ("[-−]" if sign == "-" else r"\+?") + integer + fraction
    return cells.str.fullmatch(pattern, case=False)


@dataclass(frozen=True)
class RowFilter:
    """A column, a comparison and a value. The text is parsed, and never evaluated."""

    text: str
    column: str
    comparison: str
    value: str

    @classmethod
    def from_text(cls, text: str) -> Self:
        if not (match := _FILTER.fullmatch(text.strip())):
            raise InputError(
                f"`filter` '{text}' is not a column, one comparison (==, !=, >, >=, <, <=) and a "
                "value, as in 'age>=60'. Give each condition as a separate filter."
            )
        return cls(text, match[1].strip("'\"`"), match[2], match[3].strip("'\""))

    @property
    def exclusion_reason(self) -> str:
        return f"does not match the filter {self.text}"

    def find_header(self, table: RawTable, schema: Schema) -> str | None:
        """Resolve `column` as a header, as a role, or as the NAME of one MODALITY.NAME."""
        key = get_header_key(self.column)
        role_header = schema.roles.get(key, key)
        if header := table.find_header(self.column) or table.find_header(role_header):
            return header
        matches = [
            header for header in table.cells if get_header_key(header).partition(".")[2] == key
        ]
        if len(matches) > 1:
            raise table.build_error(
                f"`filter` '{self.text}' could mean {format_list(matches)}. Name one."
            )
        return next(iter(matches), None)

    def match_rows(self, table: RawTable, schema: Schema) -> pd.Series:
        """Return the mask of rows to keep. A missing value satisfies only `!=`."""
        if (header := self.find_header(table, schema)) is None:
            raise table.build_error(f"`filter` '{self.text}' names no column. {table.column_hint}")
        cells, compare = table.cells[header], _COMPARISONS[self.comparison]
        if compare in (operator.eq, operator.ne):
            mask = match_value(cells, self.value)
            if normalise_group(self.value) in GROUPS:
                mask |= is_in_groups(cells, [self.value])
            return mask if compare is operator.eq else ~mask
        if not _NUMBER.fullmatch(threshold := re.sub(r"^(-?)\.", r"\g<1>0.", self.value)):
            raise InputError(
                f"`filter` '{self.text}': {self.comparison} needs a number with a decimal point "
                f"or none, not '{self.value}'."
            )
        values = NumberReader(table, schema.decimal).read_column(header)
        return pd.Series(compare(values, float(threshold)), cells.index)


def filter_rows(table: RawTable, schema: Schema) -> tuple[RawTable, pd.Series]:
    """Return the rows that pass the schema's filters, and each other row's reason by row number."""
    reasons = pd.Series(index=table.cells.index, dtype="str")
    if schema.hidden_rows == "exclude":
        reasons[table.cells.index.isin(table.hidden_rows)] = "hidden in the sheet"
        table = replace(table, cells=table.cells[reasons.isna()])
    for row_filter in map(RowFilter.from_text, schema.filters):
        if not (mask := row_filter.match_rows(table, schema)).any():
            values = format_list(table.cells[row_filter.find_header(table, schema)].unique(), 8)
            problem = f"no row matches `filter` '{row_filter.text}'. The values are {values}."
            raise table.build_error(problem)
        reasons[mask.index[~mask]] = row_filter.exclusion_reason
        table = replace(table, cells=table.cells[mask])
    return table, reasons.dropna()


def check_hidden_rows(table: RawTable, schema: Schema) -> list[ValidationIssue]:
    """Report hidden rows of a sheet, until the user says whether they count."""
    if schema.hidden_rows not in (None, "include", "exclude"):
        raise InputError(f"`hidden_rows` is include or exclude, not '{schema.hidden_rows}'.")
    rows = table.cells.index[table.cells.index.isin(table.hidden_rows)]
    if rows.empty or schema.hidden_rows:
        return []
    cause = f"{len(rows)} of {len(table.cells)} rows are hidden in the sheet."
    resolution = "Add `hidden_rows='include'` or `hidden_rows='exclude'`."
    return [ValidationIssue("hidden-rows", cause, resolution, rows=rows, acceptable=False)]
