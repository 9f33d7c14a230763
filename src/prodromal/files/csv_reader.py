"""Parse a delimited text file into text cells."""

import codecs
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from prodromal.errors import InputError
from prodromal.files.headers import (
    HEADER_SEARCH_ROWS,
    MAX_COLUMN_COUNT,
    NOTE_PATTERN,
    find_headers,
)

MAX_FILE_BYTES = 2_000_000_000
MAX_LINE_COUNT = 5_000_000
MAX_LINE_BYTES = 10_000_000

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SEPARATORS = "\t;|,"  # the comma loses a tie, since it also occurs in numbers and names
_COMPRESSION_SIGNATURES = (b"\x1f\x8b", b"\xfd7zXZ", b"(\xb5/\xfd", b"7z\xbc\xaf", b"BZh91A")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1a]")
_LONG_LINE_LENGTH = 100_000
_QUOTED_CELL = r'"[^"]*+(?:""[^"]*+)*+"'
_PADDED_QUOTE = re.compile(rb' "(?:(?<=[\s,;|] ")|(?<=\A "))')


class CsvReader:
    """A CSV or TSV file. `headers` and `row_count` are known before the body is parsed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._content = content = _read_as_utf8(path)
        top_lines = _get_top_lines(content)
        lines = islice(_iterate_lines(content), MAX_LINE_COUNT + 1)
        quote_counts = [line.count('"') for line in lines]
        #: The number of lines, which exceeds that of rows if a quoted cell spans lines.
        self.row_count = len(quote_counts)
        if self.row_count > MAX_LINE_COUNT or max(map(len, top_lines), default=0) > MAX_LINE_BYTES:
            raise _build_line_limit_error(path)
        # Arrow is half as fast if it must allow for cells that span lines.
        self._has_open_quotes = any(count % 2 for count in quote_counts)
        top_text = "".join(top_lines)
        if len(_CONTROL_CHARACTER.findall(top_text)) > 0.04 * len(top_text):
            raise _build_encoding_error(path)
        self.separator = _detect_separator(top_text)
        self._content = self._remove_padding(content)
        if self._has_open_quotes:
            self._validate_quotes()
        top_rows = self._parse_top_rows(top_text)
        if not any(cell.strip() for row in top_rows for cell in row):
            raise InputError(f"{path}: the file is empty. It needs a header and rows below it.")
        self._header_index, self.headers = find_headers(top_rows)
        self._top_width = max(map(len, top_rows))

    def read_cells(self, indices: list[int]) -> pd.DataFrame:
        """Return the columns at `indices`, below the header, indexed by row number."""
        last_named = max(index for index, header in enumerate(self.headers) if header.strip())
        table = self._parse(self._content, self._top_width, [0, last_named, *indices])
        body, first_row_number = table.slice(self._header_index + 1), self._header_index + 2
        cells = _to_frame(body.select(list(map(str, indices))), first_row_number)
        has_long_rows = max(map(int, body.column_names)) >= len(self.headers)
        if not has_long_rows and not body[str(last_named)].null_count:
            return cells
        all_cells = _to_frame(body, first_row_number).rename(columns=int)
        is_short = all_cells[last_named].isna()
        self._validate_row_widths(all_cells, is_short)
        return cells[~is_short] if is_short.any() else cells

    def _parse(self, content: bytes, width: int, indices: list[int] | None = None) -> pa.Table:
        """Parse `content` into at least `width` columns, padding short rows with nulls.

        With `indices`, return only those columns and any beyond the header's width.
        """
        if width > MAX_COLUMN_COUNT + 1:
            raise InputError(
                f"{self.path}: it has too many cells in one row. The limit is {MAX_COLUMN_COUNT:,} "
                "columns. Remove columns, or split it."
            )
        long_row_widths: list[int] = []

        def record_long_row(row: pyarrow.csv.InvalidRow) -> str:
            long_row_widths.append(row.actual_columns)
            return "skip"

        names = included = list(map(str, range(width)))
        if indices is not None:
            included = list(dict.fromkeys([*map(str, indices), *names[len(self.headers) :]]))
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=self.separator,
            newlines_in_values=self._has_open_quotes,
            ignore_empty_lines=False,
            pad_short_rows=True,
            invalid_row_handler=record_long_row,
        )
        try:
            # `read_csv` would hold the parsed blocks of all columns in memory at once.
            table = pyarrow.csv.open_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(column_names=names, block_size=MAX_LINE_BYTES),
                parse_options,
                pyarrow.csv.ConvertOptions(
                    default_column_type=pa.large_string(), include_columns=included
                ),
            ).read_all()
        except pa.ArrowInvalid as error:  # a row exceeds `block_size`
            raise _build_line_limit_error(self.path) from error
        return self._parse(content, max(long_row_widths), indices) if long_row_widths else table

    def _parse_top_rows(self, top_text: str) -> list[list[str]]:
        """Return the cells of each row in `top_text`. A blank line has none."""
        content = self._remove_padding(top_text.encode())
        if not content.strip():
            return []
        lines = _mask_quoted_cells(content.decode()).split("\n")
        width = 1 + max(line.count(self.separator) for line in lines)
        # One spare column tells a blank line, whose cells are all "", from a row of empty cells.
        columns = self._parse(content, width + 1).to_pydict().values()
        return [
            [cell for cell in row if cell is not None] if any(row) or None in row else []
            for row in zip(*columns, strict=True)
        ]

    def _remove_padding(self, content: bytes) -> bytes:
        """Remove spaces at the start of cells, after which Arrow reads a quote as text."""
        if self.separator != " " and not _PADDED_QUOTE.search(content):
            return content
        interior = rf"[^{self.separator}\r\n]"
        unpadded_text = rf'(?:[^ "]++|(?<!{interior}){_QUOTED_CELL}|"|(?<={interior}) )*+'
        return re.sub(rf" *+((?:{_QUOTED_CELL})?{unpadded_text})".encode(), rb"\1", content)

    def _validate_quotes(self) -> None:
        """Raise if a quoted cell is not closed. Arrow accepts it."""
        interior = rf"[^{self.separator}\r\n]"
        valid_text = rf'(?:[^"]++|(?<={interior})"|{_QUOTED_CELL} *?(?!{interior}))*+'
        match = re.match(valid_text.encode(), self._content)
        if match and match.end() < len(self._content):
            preceding_text = _mask_quoted_cells(self._content[: match.end()].decode())
            row_number = 1 + len(re.findall(r"\r\n?|\n", preceding_text))
            raise InputError(
                f"{self.path}, row {row_number}: a quote opens a "
                "cell and does not close it. Close the quote, or remove it."
            )

    def _validate_row_widths(self, cells: pd.DataFrame, is_short: pd.Series) -> None:
        """Raise on a row with too many or too few cells, whose values could be shifted.

        Empty cells beyond the header, blank lines and notes are valid.
        """
        width = len(self.headers)
        is_long = _has_text(cells.loc[:, cells.columns >= width])
        short_rows = cells[is_short]
        note_pattern = f"^(?:{NOTE_PATTERN})$"
        short_rows[0] = short_rows[0].str.strip().str.replace(note_pattern, "", regex=True)
        is_invalid = is_long | _has_text(short_rows).reindex(cells.index, fill_value=False)
        if not is_invalid.any():
            return
        row_number = is_invalid.idxmax()
        problem = f"more. Put values that contain {self.separator!r} in quotes."
        if is_short[row_number]:
            problem = (
                f"fewer. Add {self.separator!r} for each empty cell, also at the end of the row, "
                "so that no value can be in the wrong column. If it is a note, delete it."
            )
        raise InputError(
            f"{self.path}, row {row_number}: the header has {width} cells, but this row has "
            f"{problem}"
        )


def _to_frame(table: pa.Table, first_row_number: int) -> pd.DataFrame:
    frame = table.to_pandas()
    frame.index = pd.RangeIndex(first_row_number, first_row_number + len(table))
    return frame


def _has_text(cells: pd.DataFrame) -> pd.Series:
    """Return, for each row, whether any cell holds more than whitespace."""
    has_text = pd.Series(False, index=cells.index)
    for _, column in cells.items() if len(cells) else ():
        has_text |= column.str.strip().str.len() > 0
    return has_text


def _read_as_utf8(path: Path) -> bytes:
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise InputError(
            f"{path}: it has {size / 1e9:.1f} GB, and the limit is {MAX_FILE_BYTES / 1e9:.0f} GB. "
            "Export fewer columns, or split it."
        )
    content = path.read_bytes()
    if content.startswith(_COMPRESSION_SIGNATURES):  # some are valid UTF-16
        raise _build_encoding_error(path)
    if content.isascii():
        return content
    # A table has no prose to score, so these settings select the first encoding that decodes it.
    match = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=1, threshold=9, cp_isolation=_ENCODINGS
    ).best()
    if match is None:
        raise _build_encoding_error(path)
    try:
        return str(match).encode().removeprefix(codecs.BOM_UTF8)
    except UnicodeError as error:  # `from_bytes` decodes only the start of a large file
        raise _build_encoding_error(path) from error


def _iterate_lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8")


def _get_top_lines(content: bytes) -> list[str]:
    """Return the lines to search for the header. Titles are short, so three long lines suffice."""
    top_lines: list[str] = []
    for line in islice(_iterate_lines(content), HEADER_SEARCH_ROWS):
        top_lines.append(line)
        if sum(len(top_line) > _LONG_LINE_LENGTH for top_line in top_lines) == 3:
            break
    return top_lines


def _mask_quoted_cells(text: str) -> str:
    return re.sub(rf"(?<![^\s,;|]){_QUOTED_CELL}", "x", text)


def _detect_separator(text: str) -> str:
    """Return the character that gives the most lines one width. A space must do so for all."""
    lines = [line for line in _mask_quoted_cells(text).split("\n") if line.strip()]

    def count_consistent_lines(separator: str) -> int:
        counts = Counter(line.count(separator) for line in lines if separator in line)
        return max(counts.values(), default=0)

    if count_consistent_lines(separator := max(_SEPARATORS, key=count_consistent_lines)):
        return separator
    widths = {len(line.split()) for line in lines}
    return " " if len(lines) > 1 and len(widths) == 1 and widths != {1} else ","


def _build_encoding_error(path: Path) -> InputError:
    return InputError(
        f"{path}: not a text table in a known encoding. Unpack it if it is compressed, "
        "or save it as CSV (UTF-8) or as Excel."
    )


def _build_line_limit_error(path: Path) -> InputError:
    return InputError(
        f"{path}: it exceeds the limits of {MAX_LINE_COUNT:,} lines and "
        f"{MAX_LINE_BYTES / 1e6:.0f} MB a line. Split it, if it is a text table."
    )
