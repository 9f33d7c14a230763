"""Read one sheet of an Excel or OpenDocument workbook as text cells."""

import posixpath
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree
from xml.parsers import expat

import pandas as pd

from prodromal.errors import InputError, format_list
from prodromal.files.headers import HEADER_SEARCH_ROWS, find_headers

MAX_UNPACKED_BYTES = 500_000_000
MAX_SHEET_CELLS = 50_000_000  # from A1 to the last row and column, filled or not

_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # a zip archive, and Excel before 2007

type _Rows = list[list]
_TRUE = ("1", "true")
_DISTANT_CELL = re.compile(rb'c r="(?:[A-Z]{4}|[A-Z]++\d{5})')
_WIDE_SHEET_CELL = re.compile(rb'c r="[A-Z]{3}')
_TALL_SHEET_CELL = re.compile(rb'c r="[A-Z]++\d{4}')
_HIDDEN_ATTRIBUTES = (b'hidden="1"', b'hidden="true"')


@dataclass
class SheetMetadata:
    #: The last row and column that hold a value. Cells that are only formatted do not count.
    row_count: int = 0
    column_count: int = 0
    #: The numbers of the rows that are hidden, by hand or by a filter.
    hidden_ranges: list[range] = field(default_factory=list)
    #: The first and the last (row, column) of each merged cell, counted from 0.
    merged_ranges: list[tuple[tuple[int, int], tuple[int, int]]] = field(default_factory=list)


@dataclass
class WorkbookMetadata:
    sheets: dict[str, SheetMetadata] = field(default_factory=dict)
    #: Whether date serials count from 1904, as in older Excel for Mac.
    uses_1904_dates: bool = False
    is_ods: bool = False


def is_workbook(path: Path) -> bool:
    """Test the file's signature, since exports often name a text file '.xls'."""
    with path.open("rb") as file:
        return file.read(4) in _SIGNATURES


class Workbook:
    """The sheet named `sheet`, or else the only one that holds a table."""

    separator = None

    def __init__(self, path: Path, sheet: str | None) -> None:
        sheets, metadata = _read_sheets(path)
        name = _select_sheet(path, sheets, sheet)
        self._rows = sheets[name]
        top_rows = [list(map(_format_cell, row)) for row in self._rows[:HEADER_SEARCH_ROWS]]
        merged = metadata.sheets[name].merged_ranges
        ends = {
            start: end[1]
            for start, end in merged
            if start[1] < end[1] and start[1] < len(top_rows[0])
        }
        self._header_index, self.headers = find_headers(top_rows, ends)
        # A merged cell holds for all of its rows. Across columns it is a remark, and not a value.
        for (first_row, column), (last_row, _) in merged:
            if first_row > self._header_index and column < len(top_rows[0]):
                for row in self._rows[first_row + 1 : last_row + 1]:
                    row[column] = self._rows[first_row][column]
        self.row_count = len(self._rows)
        self.hidden_ranges = metadata.sheets[name].hidden_ranges
        self.uses_1904_dates = metadata.uses_1904_dates

    def read_cells(self, indices: list[int]) -> pd.DataFrame:
        """Return the columns at `indices`, below the header, indexed by row number."""
        body = self._rows[self._header_index + 1 :]
        columns = {i: pd.array([_format_cell(row[i]) for row in body], "str") for i in indices}
        return pd.DataFrame(columns, index=range(self._header_index + 2, self.row_count + 1))


def _read_sheets(path: Path) -> tuple[dict[str, _Rows], WorkbookMetadata]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        metadata = _read_archive_metadata(path)
        sheets = {}
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            for name in book.sheet_names:
                sheet = book.get_sheet_by_name(name, load_merged_cells=not metadata.is_ods)
                sheet_metadata = metadata.sheets.setdefault(name, SheetMetadata())
                if not metadata.is_ods:
                    sheet_metadata.merged_ranges = sheet.merged_cell_ranges
                _validate_extent(path, *(index + 1 for index in sheet.end or (0, 0)))
                sheets[name] = sheet.to_python(skip_empty_area=False)
        return sheets, metadata
    except (
        *(CalamineError, zipfile.BadZipFile, zlib.error, expat.ExpatError, ElementTree.ParseError),
        *(RuntimeError, EOFError, UnicodeError),
    ) as error:
        raise InputError(
            f"{path}: not a readable workbook ({error}). Unpack it if it is an archive, or save "
            "it again without a password."
        ) from error


def _read_archive_metadata(path: Path) -> WorkbookMetadata:
    """Return the workbook's metadata, after checking that it fits in memory.

    Calamine unpacks past a member's declared size and allocates a sheet's whole rectangle. It
    aborts the process if an allocation fails.
    """
    if not zipfile.is_zipfile(path):
        _validate_size(path, path.stat().st_size)
        return WorkbookMetadata()
    with zipfile.ZipFile(path) as archive:
        _validate_size(path, sum(member.file_size for member in archive.infolist()))
        contents = {member.filename: _read_member(archive, member) for member in archive.infolist()}
    metadata = _parse_metadata(contents)
    for sheet in metadata.sheets.values():
        _validate_extent(path, sheet.row_count, sheet.column_count)
    return metadata


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    member.file_size += 1  # `zipfile` stops at the declared size, and would hide any excess
    with archive.open(member) as file:
        content = file.read(member.file_size)
    if len(content) == member.file_size:
        raise zipfile.BadZipFile(f"{member.filename} exceeds its declared size")
    return content


def _validate_size(path: Path, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{path}: it unpacks to {size / 1e6:,.0f} MB, and the limit for a workbook is "
            f"{MAX_UNPACKED_BYTES / 1e6:,.0f} MB. Save the sheet as CSV."
        )


def _validate_extent(path: Path, row_count: int, column_count: int) -> None:
    if row_count * column_count > MAX_SHEET_CELLS:
        raise InputError(
            f"{path}: a sheet reaches to row {row_count:,} and column {column_count:,}, and the "
            f"limit is {MAX_SHEET_CELLS:,} cells. Delete stray cells there, or copy the table to a "
            "new workbook."
        )


def _select_sheet(path: Path, sheets: dict[str, _Rows], requested: str | None) -> str:
    names = [name for name, rows in sheets.items() if any(map(any, rows))]
    if not names:
        raise InputError(f"{path}: the workbook is empty.")
    if requested is None:
        matches = [name for name in names if _has_table(sheets[name])] or names
    else:
        key = requested.strip().casefold()
        matches = [name for name in names if name.strip().casefold() == key]
    if len(matches) != 1:
        raise InputError(f"{path}: its sheets are {format_list(names, 20)}. Name one with `sheet`.")
    return matches[0]


def _has_table(rows: _Rows) -> bool:
    """Return False for a sheet of notes, which has at most one row with several cells."""
    return sum(len(row) - row.count("") > 1 for row in rows[:HEADER_SEARCH_ROWS]) > 1


def _format_cell(cell: object) -> str:
    """Workbooks store the ID 7 as 7.0."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _parse_metadata(contents: Mapping[str, bytes]) -> WorkbookMetadata:
    """Read from .xlsx or .ods XML what Calamine does not report. Other formats give nothing."""
    if "content.xml" in contents:
        return _parse_ods(contents["content.xml"])
    if not {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= contents.keys():
        return WorkbookMetadata()
    workbook = ElementTree.fromstring(contents["xl/workbook.xml"])
    members = {
        relation.get("Id"): posixpath.join("/xl", relation.get("Target", "")).lstrip("/")
        for relation in ElementTree.fromstring(contents["xl/_rels/workbook.xml.rels"])
    }
    sheets = {
        sheet.get("name", ""): _parse_xlsx_sheet(contents.get(members.get(value, ""), b""))
        for sheet in workbook.iterfind("{*}sheets/{*}sheet")
        for attribute, value in sheet.items()
        if attribute.endswith("}id")
    }
    properties = workbook.iterfind("{*}workbookPr")
    return WorkbookMetadata(sheets, any(item.get("date1904") in _TRUE for item in properties))


def _parse_xlsx_sheet(xml: bytes) -> SheetMetadata:
    sheet = SheetMetadata()
    may_be_large = _DISTANT_CELL.search(xml) or (
        _WIDE_SHEET_CELL.search(xml) and _TALL_SHEET_CELL.search(xml)
    )
    # Parsing takes as long as reading the cells, and a small, fully visible sheet does not need it.
    if not may_be_large and not any(text in xml for text in _HIDDEN_ATTRIBUTES):
        return sheet
    row_number, reference = 0, ""
    column_names: set[str] = set()

    def handle_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal row_number, reference
        match tag.rpartition(":")[2]:
            case "c":
                reference = attributes.get("r", "")
            case "v" | "is":
                column_name = reference.rstrip("0123456789")
                column_names.add(column_name)
                sheet.row_count = max(sheet.row_count, _parse_count(reference[len(column_name) :]))
            case "row":
                row_number = _parse_count(attributes.get("r", ""), default=row_number + 1)
                if attributes.get("hidden") in _TRUE:
                    sheet.hidden_ranges.append(range(row_number, row_number + 1))

    _scan_elements(xml, handle_element)
    sheet.column_count = max(map(_get_column_number, column_names), default=0)
    return sheet


def _parse_ods(xml: bytes) -> WorkbookMetadata:
    """One OpenDocument element can stand for a million repeated rows or cells."""
    workbook, sheet = WorkbookMetadata(is_ods=True), SheetMetadata()
    row_number = column_number = 0

    def handle_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal sheet, row_number, column_number
        match tag:
            case "table:table-cell" | "table:covered-table-cell":
                column_number += _parse_count(attributes.get("table:number-columns-repeated", ""))
                if (
                    "table:number-rows-spanned" in attributes
                    or "table:number-columns-spanned" in attributes
                ):
                    height, width = (
                        _parse_count(attributes.get(f"table:number-{axis}-spanned", ""))
                        for axis in ("rows", "columns")
                    )
                    row, column = row_number - 1, column_number - 1
                    end = (row + height - 1, column + width - 1)
                    sheet.merged_ranges.append(((row, column), end))
                if any("value" in name for name in attributes):
                    sheet.row_count = row_number
                    sheet.column_count = max(sheet.column_count, column_number)
            case "table:table-row":
                first_row, column_number = row_number + 1, 0
                row_number += _parse_count(attributes.get("table:number-rows-repeated", ""))
                if attributes.get("table:visibility") in ("collapse", "filter"):
                    sheet.hidden_ranges.append(range(first_row, row_number + 1))
            case "table:table":
                sheet = workbook.sheets[attributes.get("table:name", "")] = SheetMetadata()
                row_number = 0
            case "table:null-date":
                workbook.uses_1904_dates = attributes.get("table:date-value", "")[:4] == "1904"

    _scan_elements(xml, handle_element)
    return workbook


def _scan_elements(xml: bytes, handler: Callable[[str, dict[str, str]], None]) -> None:
    parser = expat.ParserCreate()
    parser.StartElementHandler = handler
    parser.Parse(xml, True)


def _parse_count(text: str, default: int = 1) -> int:
    return int(text[:30]) if text.isdecimal() else default


def _get_column_number(name: str) -> int:
    """Return 1 for 'A' and 27 for 'AA'."""
    return sum(26**power * (ord(letter) - 64) for power, letter in enumerate(reversed(name)))
