"""Read a table as text, however it was saved."""

import os
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from prodromal.errors import InputError, format_list
from prodromal.files.csv_reader import CsvReader
from prodromal.files.headers import MAX_COLUMN_COUNT, NOTE_PATTERN, is_units_row
from prodromal.files.typed_tables import TYPED_SUFFIXES, TypedTable
from prodromal.files.workbooks import Workbook, is_workbook

MAX_CELL_COUNT = 200_000_000

_INVISIBLE_CHARACTERS = "\x00\x1a\u200b\ufeff"  # padding, DOS's end of file, and zero-width marks
_ESCAPED_FORMULA_PREFIXES = ("'=", "'+", "'-", "'@")  # as `write_csv` writes them
_CLEANED_CHARACTERS = f"{string.whitespace}{_INVISIBLE_CHARACTERS}'"
_EMPTY_SEPARATOR = pa.scalar("", pa.large_string())

type HeaderSelector = Callable[[list[str]], Collection[str]]


@dataclass(frozen=True)
class RawTable:
    """Stripped text cells, "" where empty. The index is the row number that a spreadsheet shows.

    Rows that a change of shape derives from one row differ in the fraction of that number.
    """

    name: str
    cells: pd.DataFrame
    path: Path | None = None
    #: The file's checksum, if it was read as a cohort.
    sha256: str | None = None
    #: The delimiter of a text file. None for a workbook or a DataFrame.
    separator: str | None = None
    #: The numbers of the rows that a workbook hides, by hand or by a filter.
    hidden_rows: tuple[int, ...] = ()
    #: Whether a workbook's date serials count from 1904.
    uses_1904_dates: bool = False
    #: For each column whose cells are value labels, the code of each label.
    codes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def find_header(self, header: str) -> str | None:
        """Return the table's spelling of `header`, or None."""
        if header in self.cells.columns:
            return header
        key = get_header_key(header)
        return next((name for name in self.cells if get_header_key(name) == key), None)

    @property
    def column_hint(self) -> str:
        """A sentence that lists the headers, for an error about a missing column."""
        return f"The columns are {format_list(self.cells, 12)}."

    def raise_on_cells(self, invalid_cells: pd.Series, problem: str, *, column: str | None) -> None:
        """Raise on the first of `invalid_cells`, if any. `problem` has {} for its value."""
        if len(invalid_cells):
            problem = problem.replace("{}", str(invalid_cells.iloc[0]))
            raise self.build_error(problem, row=invalid_cells.index[0], column=column)

    def build_error(
        self, problem: str, *, row: object = None, column: str | None = None
    ) -> InputError:
        """Build an error that starts with the table's name, `row` and `column`."""
        row = int(row) if isinstance(row, float) else row
        location = [self.name, row and f"row {row}", column and f"column '{column}'"]
        return InputError(f"{', '.join(map(str, filter(None, location)))}: {problem}")


def get_header_key(header: str) -> str:
    """Return a key that is equal for spellings such as 'Subject ID' and 'subject_id'."""
    return "_".join(unicodedata.normalize("NFC", header).casefold().split())


def read_table(
    source: str | Path | pd.DataFrame,
    *,
    sheet: str | None = None,
    select_headers: HeaderSelector | None = None,
) -> RawTable:
    """Read a file or a DataFrame, skipping titles, a row of units, notes and empty rows.

    `select_headers` returns those of the headers to load. The other columns are not converted.
    """
    if isinstance(source, pd.DataFrame):
        frame = source.reset_index() if any(source.index.names) else source
        headers = _index_headers(
            "the table", list(map(str, frame.columns)), len(frame), select_headers
        )
        cells = frame.iloc[:, list(headers)].astype("str").set_axis(range(1, len(frame) + 1))
        return _normalise_table(RawTable("the table", cells), headers)
    path = Path(source)
    name = os.fsencode(path).decode(errors="replace")  # reports must be able to encode it
    try:
        reader = _open_reader(path, sheet)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a table.") from error
    headers = _index_headers(name, reader.headers, reader.row_count, select_headers)
    cells = reader.read_cells(list(headers))
    if isinstance(reader, TypedTable):
        return _normalise_table(RawTable(name, cells, path, codes=reader.codes), headers)
    if len(cells) and is_units_row(cells.iloc[0].fillna("").tolist()):
        cells = cells.iloc[1:]
    table = _normalise_table(RawTable(name, cells, path, separator=reader.separator), headers)
    if isinstance(reader, CsvReader):
        return table
    is_hidden = np.zeros(reader.row_count + 1, bool)
    for rows in reader.hidden_ranges:
        is_hidden[rows.start : rows.stop] = True
    return replace(
        table,
        hidden_rows=tuple(table.cells.index[is_hidden[table.cells.index]]),
        uses_1904_dates=reader.uses_1904_dates,
    )


def join_cells(cells: pd.Series) -> str:
    """Concatenate a column's cells, so that one substring test covers all of them."""
    text = pa.array(cells.array, pa.large_string())
    if isinstance(text, pa.ChunkedArray):
        text = text.combine_chunks()
    column = pa.LargeListArray.from_arrays(np.array([0, len(text)], np.int64), text)
    return pc.binary_join(column, _EMPTY_SEPARATOR)[0].as_py()


def _open_reader(path: Path, sheet: str | None) -> CsvReader | Workbook | TypedTable:
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: not a file. Give the path of a table.")
    if is_workbook(path):
        return Workbook(path, sheet)
    if sheet is not None:
        raise InputError(f"{path}: `sheet` applies only to Excel files. Leave it out.")
    return TypedTable(path) if path.suffix.lower() in TYPED_SUFFIXES else CsvReader(path)


def _index_headers(
    table_name: str, raw_headers: list[str], row_count: int, select_headers: HeaderSelector | None
) -> dict[int, str]:
    """Return the cleaned headers of the columns to load, by position."""
    headers = list(map(_clean_header, raw_headers))
    if "Complete?" in headers:  # REDCap's labelled export repeats this and other labels
        headers = _number_duplicates(headers)
    requested = set(select_headers(headers) if select_headers else headers)
    selected = {index: header for index, header in enumerate(headers) if header in requested}
    if len(selected) > MAX_COLUMN_COUNT or len(selected) * row_count > MAX_CELL_COUNT:
        raise InputError(
            f"{table_name}: {row_count:,} rows of {len(selected):,} columns are too many. The "
            f"limits are {MAX_COLUMN_COUNT:,} columns and {MAX_CELL_COUNT:,} cells. Remove "
            "columns, or split it."
        )
    return selected


def _number_duplicates(headers: list[str]) -> list[str]:
    counts, numbered = Counter[str](), []
    for header in headers:
        counts[key := get_header_key(header)] += 1
        numbered.append(f"{header} ({counts[key]})" if key and counts[key] > 1 else header)
    return numbered


def _clean_header(header: str) -> str:
    header = unicodedata.normalize("NFC", header).strip(_INVISIBLE_CHARACTERS).strip()
    return header[1:] if header.startswith(_ESCAPED_FORMULA_PREFIXES) else header


def _normalise_table(table: RawTable, headers: dict[int, str]) -> RawTable:
    """Name and strip the columns. Drop empty rows, notes, empty unnamed columns and duplicates."""
    columns: dict[str, pd.Series] = {}
    spellings: dict[str, str] = {}
    has_data = np.zeros(len(table.cells), bool)
    for (index, header), (_, cells) in zip(headers.items(), table.cells.items(), strict=True):
        cells = _clean_cells(cells)
        if not header and (cells == "").all():
            continue
        header = header or f"column {index + 1}"
        header = spellings.setdefault(get_header_key(header), header)
        if header in columns and not columns[header].equals(cells):
            raise table.build_error("two columns have this name. Rename one.", column=header)
        columns[header] = cells
        if len(columns) == 1 and len(headers) > 1:  # a note fills only the first column
            has_data |= ((cells != "") & ~cells.str.fullmatch(NOTE_PATTERN)).to_numpy()
        elif not has_data.all():
            has_data |= (cells != "").to_numpy()
    if not has_data.any():
        raise table.build_error("there are no rows below the header.")
    cells = pd.DataFrame(columns, index=table.cells.index, copy=False)
    return replace(table, cells=cells if has_data.all() else cells[has_data])


def _clean_cells(cells: pd.Series) -> pd.Series:
    """Strip whitespace, unescape formula-like text, and normalise Unicode and line breaks."""
    if cells.hasnans:
        cells = cells.fillna("")
    content = join_cells(cells)
    if content.isascii() and not any(character in content for character in _CLEANED_CHARACTERS):
        return cells
    if not content.isascii():
        cells = cells.str.normalize("NFC")
    cells = cells.str.strip(_INVISIBLE_CHARACTERS).str.strip()
    if "'" in content:
        cells = cells.str.replace(r"^'([=+\-@])", r"\1", regex=True)
    return cells.str.replace(r"\r\n?", "\n", regex=True) if "\r" in content else cells
