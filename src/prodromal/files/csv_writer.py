"""Write a table as CSV."""

from pathlib import Path

import pandas as pd


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    escaped = table.copy(deep=False)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        escaped[column] = _escape_text(table[column].astype("str"))
    escaped.columns = _escape_text(table.columns.to_series().astype("str"))
    escaped.to_csv(path, index=False, lineterminator="\n")


def _escape_text(cells: pd.Series) -> pd.Series:
    """Escape formulas, and normalise line breaks: Python 3.12 leaves a carriage return unquoted."""
    is_formula = cells.str.contains(r"^[=+\-@\t\r]") & ~cells.str.fullmatch(r"-[\d.,]*([eE]-?\d+)?")
    return cells.mask(is_formula, "'" + cells).str.replace(r"\r\n?", "\n", regex=True)
