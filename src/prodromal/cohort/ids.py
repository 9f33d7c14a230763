"""Read people's IDs. They are text, but a spreadsheet turns 0042 into the number 42."""

import re

import pandas as pd

from prodromal.files.tables import RawTable

_ID_REPLACEMENTS = [
    (r"^(\d+)[.,]0+$", r"\1"),
    (r"^sub-", ""),
    # A separator between two numbers stays, because 1_11 is not 11_1.
    (r"(\d)[\s_./#:'-]+(\d)", r"\1|\2"),
    (r"(\d)[\s_./#:'-]+(\d)", r"\1|\2"),
    (r"[\s_./#:'-]+", ""),
    (r"(^|\D)0+(\d)", r"\1\2"),
]


def read_ids(table: RawTable, header: str) -> pd.Series:
    """Return the IDs as typed. Every row needs one."""
    cells = table.cells[header]
    problem = "the ID is empty. Give it on every row, or delete the row."
    table.raise_on_cells(cells[cells == ""], problem, column=header)
    return cells


def normalise_ids(ids: pd.Series) -> pd.Series:
    """Return a key that all spellings of an ID share: 7, 7.0 and 007; p-001 and P1."""
    keys = ids.str.normalize("NFKC").str.lower()
    for pattern, replacement in _ID_REPLACEMENTS:
        keys = keys.str.replace(pattern, replacement, regex=True)
    return keys


def has_uniform_spelling(ids: pd.Series) -> bool:
    """Return whether `ids` differ in digits only, and so that distinct ones have distinct keys.

    This costs a fraction of `normalise_ids`.
    """
    parts = re.split(r"([0-9]+)", ids.iloc[0])
    padded, unpadded = parts.copy(), parts.copy()
    padded[::2] = unpadded[::2] = [
        re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", part) for part in parts[::2]
    ]
    padded[1::2] = [f"[0-9]{{{min(len(digits), 1000)}}}" for digits in parts[1::2]]
    unpadded[1::2] = ["(?:0|[1-9][0-9]*)"] * len(parts[1::2])
    return any(ids.str.fullmatch("".join(template)).all() for template in (padded, unpadded))


def remove_leading_zeros(ids: pd.Series) -> pd.Series:
    """Return `ids` as a spreadsheet stores those that are whole numbers."""
    return ids.str.replace(r"^0+(\d+)$", r"\1", regex=True)
