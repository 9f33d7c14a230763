"""Distinguish a table's header from the titles above it and the units and notes below it."""

import re
from itertools import pairwise, zip_longest
from statistics import multimode

HEADER_SEARCH_ROWS = 50
MAX_COLUMN_COUNT = 50_000
#: Matches a line of notes, by its prefix or by its number of words.
NOTE_PATTERN = r"(?i:(notes?|sources?|legend|abbreviations?)(:.*)?|[*†#]+ .*|.*: .*|(\S+ +){4}.*)"

_NUMBER_OR_DATE = re.compile(r"[<>+-]?[.,]?\d[\d.,:/ -]*")
_UNIT = re.compile(
    r"[(\[].*[)\]]|-|%|units?|(mm|cm)\^?[23²³]?|ml|kg|[pnµμum]?(g|mol)/[md]?l"
    r"|years?|yrs?|months?|days?|points?|score|ratio|suvr",
    re.IGNORECASE,
)
_VISIT_TITLE = re.compile(
    r"(baseline|follow.?up|outcome)s?.*|(visit|wave|year|month|[tvmy]) ?\d+"
    r"|((visit|wave|year|month) ?\d+|\d+[ -]?(month|year)s?|(second|third|last) visit)\b.*",
    re.IGNORECASE,
)


def find_headers(
    rows: list[list[str]], merged_ends: dict[tuple[int, int], int] | None = None
) -> tuple[int, list[str]]:
    """Return the index of the header's last row, and the headers.

    A row of group titles is joined to the row below, as in 'Hippocampus Left'. `merged_ends` has
    the last column of each merged cell, by its first row and column.
    """
    index = _find_header_index(rows)
    for upper in range(max(index - 1, 0), min(index + 1, len(rows) - 1)):
        pairs = zip_longest(rows[upper], rows[upper + 1], fillvalue="")
        columns = [(title.strip(), name.strip()) for title, name in pairs]
        # Below a complete header, a row without numbers is data.
        if columns and not (upper == index and all(columns[0])) and _has_group_titles(columns):
            ends = {
                column: end for (row, column), end in (merged_ends or {}).items() if row == upper
            }
            return upper + 1, _join_titles(columns, ends)
    return index, rows[index]


def _has_group_titles(columns: list[tuple[str, str]]) -> bool:
    """Return whether a title spans several names that would be incomplete without the titles."""
    names = [name for _, name in columns if name]
    if any(map(_NUMBER_OR_DATE.fullmatch, names)) or is_units_row(names):
        return False
    has_span = any(
        title and name and next_name and next_title in ("", title)
        for (title, name), (next_title, next_name) in pairwise(columns[1:])
    )
    return has_span and (
        len(set(names)) < len(names)
        or not columns[0][1]
        or any(_VISIT_TITLE.fullmatch(title) for title, _ in columns[1:])
    )


def _join_titles(columns: list[tuple[str, str]], merged_ends: dict[int, int]) -> list[str]:
    """A title reaches to the end of its merged cell. Without any, it reaches to the next title."""
    titles = [title for title, _ in columns]
    if not merged_ends:
        for index in range(2, len(titles)):
            titles[index] = titles[index] or titles[index - 1]
    for start, end in merged_ends.items():
        titles[start : end + 1] = [titles[start]] * len(titles[start : end + 1])
    return [
        " ".join(dict.fromkeys([title, name])).strip() if name else own_title
        for title, (own_title, name) in zip(titles, columns, strict=True)
    ]


def _find_header_index(rows: list[list[str]]) -> int:
    """Return the index of the first row with about the maximum number of non-empty cells.

    Titles have fewer. If that row holds numbers, a sparser row of names above it is the header.
    """
    texts = [list(filter(None, map(str.strip, row))) for row in rows]
    width = multimode([len(row) for row in rows if len(row) > 1] or [1])[-1]
    max_count = max(min(len(row), width) for row in texts)
    first_full = next(index for index, row in enumerate(texts) if len(row) >= 0.7 * max_count)
    candidates = [index for index, row in enumerate(texts[: first_full + 1]) if _has_names(row)]
    return max(candidates, key=lambda index: len(texts[index]), default=first_full)


def _has_names(row: list[str]) -> bool:
    return len(row) > 1 and len(list(filter(_NUMBER_OR_DATE.fullmatch, row))) < len(row) / 4


def is_units_row(row: list[str]) -> bool:
    """Return whether `row` holds only units, such as 'mm3' and '(years)'."""
    return len(row) > 1 and all(_UNIT.fullmatch(cell.strip()) for cell in row if cell.strip())
