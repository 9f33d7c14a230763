"""Parse text cells as dates, without guessing the order of day and month."""

import re
from collections.abc import Mapping

import pandas as pd

from prodromal.files.numbers import is_missing
from prodromal.files.tables import RawTable

_DATE_START = re.compile(r"\d{1,4}[./ -]\w+[./ -]")
_TIME = r"[T ]\s*\d{1,2}:\d\d.*$"
_NUMERIC = r"^(\d{1,2})(?:[./] ?(\d{1,2})[./] ?(\d{4}|\d\d)|-(\d{1,2})-(\d{4}))$"
_FORMATS = {
    r"\d{4}-\d\d?-\d\d?": "%Y-%m-%d",
    r"\d{8}": "%Y%m%d",
    r"\d\d?-[a-z]{3}-\d{4}": "%d-%b-%Y",
    r"\d\d?-[a-z]{3}-\d\d": "%d-%b-%y",
    r"\d\d?[a-z]{3}\d{4}": "%d%b%Y",
    r"\d\d?-[a-z]{4,}-\d{4}": "%d-%B-%Y",
    r"[a-z]{3}-\d\d?-\d{4}": "%b-%d-%Y",
    r"[a-z]{4,}-\d\d?-\d{4}": "%B-%d-%Y",
}
_MONTH_FORMATS = {
    r"\d{4}-\d\d?": "%Y-%m",
    r"\d\d?-\d{4}": "%m-%Y",
    r"[a-z]{3}-\d{4}": "%b-%Y",
    r"[a-z]{4,}-\d{4}": "%B-%Y",
}
_EPOCH = pd.Timestamp("1970-01-01")
_EPOCH_SERIAL, _EPOCH_SERIAL_1904 = 25569, 24107  # `_EPOCH` in Excel's two date systems
_MID_MONTH = 15


def to_day_numbers(dates: pd.Series) -> pd.Series:
    """Return days since 1970, as floats."""
    return (dates - _EPOCH) / pd.Timedelta(days=1)


def format_iso_dates(days: pd.Series) -> pd.Series:
    """Format days since 1970 as YYYY-MM-DD."""
    return pd.to_datetime(days.round(), unit="D").dt.strftime("%Y-%m-%d")


def combine_date_parts(
    year: pd.Series, month: pd.Series, day: pd.Series | None = None
) -> pd.Series:
    """Return days since 1970 from three numeric columns. A missing `day` is mid-month."""
    parts = pd.DataFrame({"year": year, "month": month, "day": day}).fillna({"day": _MID_MONTH})
    dates = pd.to_datetime(parts.dropna().astype(int), errors="coerce")
    return to_day_numbers(dates).reindex(year.index)


def contains_dates(cells: pd.Series) -> bool:
    """Return whether most of the first values are formatted as dates."""
    sample = cells[cells != ""].head(20)
    if not any(_DATE_START.match(text) for text in sample.tolist()):  # a fast path
        return False
    sample = sample.str.replace(_TIME, "", regex=True)
    is_date = sample.str.fullmatch(r"\d{1,4}[./ -](\d\d?|[A-Za-z]{3,9})[./ -]\d{2,4}")
    return bool(is_date.sum() > len(sample) / 2)


def read_dates(
    table: RawTable,
    column: str,
    *,
    day_first: bool | None = None,
    default_day_first: bool | None = None,
    missing: tuple[str, ...] = (),
) -> pd.Series:
    """Return the column as days since 1970, NaN where missing.

    `day_first` gives the order of dates such as 01/02/2024. Without it the column's other
    dates decide, and then `default_day_first`, the convention of the table's source.
    """
    cells = table.cells[column]
    distinct = cells.drop_duplicates()
    distinct = distinct[~is_missing(distinct) & ~distinct.isin(missing)]
    text = _normalise_dates(distinct)
    serial = text[text.str.fullmatch(r"[1-7][0-9]{4}([.,][0-9]+)?")]
    epoch_serial = _EPOCH_SERIAL_1904 if table.uses_1904_dates else _EPOCH_SERIAL
    days = (serial.str[:5].astype(float) - epoch_serial).reindex(text.index)
    days = days.fillna(_parse_formats(text, _FORMATS))
    days = days.fillna(_parse_formats(text, _MONTH_FORMATS) + _MID_MONTH - 1)
    parts = text.str.extract(_NUMERIC).dropna(subset=0)
    if len(parts):
        first, second = parts[0], parts[1].fillna(parts[3])
        _validate_not_partly_converted(table, column, days, first, second)
        if day_first is None:
            day_first = _infer_day_first(table, column, first, second, default_day_first)
        day, month = (first, second) if day_first else (second, first)
        joined = day + "-" + month + "-" + parts[2].fillna(parts[4])
        for date_format in ("%d-%m-%Y", "%d-%m-%y"):
            days = days.fillna(_parse_dates(joined, date_format))
    order = "" if day_first is None else f" with the {'day' if day_first else 'month'} first"
    table.raise_on_cells(
        distinct[~days.between(-62_000, 47_500)],  # the years 1800 to 2100
        f"'{{}}' is not a date{order}. Write it like 2024-01-31, or leave the cell empty.",
        column=column,
    )
    return cells.map(days.set_axis(distinct)).astype(float)


def find_month_only_dates(cells: pd.Series) -> pd.Series:
    """Return the cells, such as '2016-01', that `read_dates` reads as the middle of a month."""
    distinct = cells.drop_duplicates()
    is_month_only = _parse_formats(_normalise_dates(distinct), _MONTH_FORMATS).notna()
    return cells[cells.isin(distinct[is_month_only])]


def _normalise_dates(cells: pd.Series) -> pd.Series:
    return cells.str.normalize("NFKC").str.replace(_TIME, "", regex=True).str.strip().str.lower()


def _parse_formats(text: pd.Series, formats: Mapping[str, str]) -> pd.Series:
    """Parse each cell by the format whose pattern it matches. Return NaN where none does."""
    dashed = text.str.replace(r"[ ,./-]+", "-", regex=True)
    days = pd.Series(index=text.index, dtype=float)
    for pattern, date_format in formats.items():
        if len(matches := dashed[dashed.str.fullmatch(pattern)]):
            days = days.fillna(_parse_dates(matches, date_format))
    return days


def _parse_dates(text: pd.Series, date_format: str) -> pd.Series:
    return to_day_numbers(pd.to_datetime(text, format=date_format, errors="coerce"))


def _infer_day_first(
    table: RawTable, column: str, first: pd.Series, second: pd.Series, default: bool | None
) -> bool:
    """Return whether the day comes first. A number above 12 can only be the day."""
    cells, first, second = table.cells[column], first.astype(int), second.astype(int)
    is_day_first, is_month_first = first > 12, second > 12
    if is_day_first.any() and is_month_first.any():
        rows = is_day_first.idxmax(), is_month_first.idxmax()
        raise table.build_error(
            f"'{cells[rows[0]]}' in row {rows[0]} has the day first, but '{cells[rows[1]]}' in "
            f"row {rows[1]} has the month first. Write all dates like 2024-01-31.",
            column=column,
        )
    if is_day_first.any() or is_month_first.any() or (first == second).all():
        return bool(is_day_first.any())
    if default is None:
        problem = "'{}' could have the day or the month first. "
        problem += "Set `day_first=True` or `day_first=False`."
        table.raise_on_cells(cells[first.index[first != second]], problem, column=column)
    return bool(default)


def _validate_not_partly_converted(
    table: RawTable, column: str, stored: pd.Series, first: pd.Series, second: pd.Series
) -> None:
    """Raise if Excel, in another locale, swapped some dates and left the others as text."""
    has_high_day = (first.astype(int) > 12) | (second.astype(int) > 12)
    days_of_month = pd.to_datetime(stored.dropna(), unit="D").dt.day
    if has_high_day.all() and len(days_of_month) >= 5 and days_of_month.between(1, 12).all():
        raise table.build_error(
            "only the dates with a day above 12 are text, so a spreadsheet has probably swapped "
            "day and month in the others. Use the original file, or write all like 2024-01-31.",
            row=first.index[0],
            column=column,
        )
