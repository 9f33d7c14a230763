"""Put the rows of all tables on one timeline."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from prodromal.cohort.visit_records import TimeOrigin, VisitRecords
from prodromal.cohort.visits.config import DAYS_PER_MONTH
from prodromal.errors import InputError
from prodromal.files.dates import to_day_numbers

#: Day 0 of a person who has visit codes but no date. It is far from every real date, so that no
#: dated measurement is selected as their baseline.
NO_DATE = -1e6

_BASELINE_CODE = "bl|baseline|sc|scmri|screening"
_NUMBERED_PREFIX = "(v|mr|tp|visit)? ?0*"
_DESCRIPTIONS = {"calendar": "dates", "study": "times since the start", None: "no times"}


def assign_days(
    tables: Sequence[VisitRecords], time_origin: TimeOrigin | None, notes: list[str]
) -> list[VisitRecords]:
    """Fill in `day` from visit codes, and mark as `timeless` the rows that have no time at all.

    A code takes the date that another table gives that visit, or else the time that it encodes.
    `time_origin` is that of the diagnoses.
    """
    tables = [replace(table, rows=_convert_to_time_origin(table, time_origin)) for table in tables]
    codes = pd.concat([table.rows["visit"] for table in tables]).drop_duplicates()
    first = "0" if codes.str.fullmatch(_NUMBERED_PREFIX + "0").any() else "1"
    for rows in (table.rows for table in tables):
        rows["months"] = rows["visit"].map(_parse_visit_months(rows["visit"], first)).astype(float)
    if any((table.rows["day"].isna() & ~table.rows["timeless"]).any() for table in tables):
        _fill_days_from_codes(tables, notes)
    for table in tables:
        if table.has_diagnoses:
            _date_single_visits(table)
    return tables


def _fill_days_from_codes(tables: Sequence[VisitRecords], notes: list[str]) -> None:
    dated = pd.concat([table.rows for table in tables], ignore_index=True).dropna(subset="day")
    coded = dated[~dated["visit"].isin(["", "unknown"])]
    visit_days = coded.groupby(["person", "visit"])["day"].min()
    start_days = _compute_start_days(coded)
    diagnosis_days = dated[dated["stage"] != ""].groupby("person")["day"].min()
    for table in tables:
        rows = table.rows
        known_days = visit_days.reindex(pd.MultiIndex.from_frame(rows[["person", "visit"]]))
        rows["day"] = rows["day"].fillna(known_days.set_axis(rows.index))
        first, start = rows["person"].map(diagnosis_days), rows["person"].map(start_days)
        # The first dated diagnosis need not be the first diagnosis, so it dates only measurements.
        start = start.astype(float).fillna(first.where(first.isna() | (rows["stage"] == "")))
        days = start.mask(start.isna() & first.isna(), NO_DATE) + rows["months"] * DAYS_PER_MONTH
        if count := (rows["day"].isna() & days.notna()).sum():
            notes.append(
                f"{table.name}: {count:,} rows have no date, so their visit code gave the time."
            )
        rows["day"] = rows["day"].fillna(days)


def _convert_to_time_origin(table: VisitRecords, time_origin: TimeOrigin | None) -> pd.DataFrame:
    rows = table.rows.copy()
    rows["timeless"] = (rows["visit"] == "") & (table.time_origin is None)
    if table.time_origin not in (None, time_origin):
        if (rows["visit"] == "").all():
            actual, expected = (_DESCRIPTIONS[item] for item in (table.time_origin, time_origin))
            raise InputError(
                f"{table.name} has {actual}, but the diagnoses have {expected}. Give both the same "
                "kind of time, or a column 'visit'."
            )
        rows["day"] = np.nan
    if table.has_calendar_life_dates and time_origin != "calendar":
        if rows["death"].notna().any():
            raise InputError(
                f"{table.name} has dates of death, but the diagnoses have no dates. Give both "
                "the same kind of time, or leave out the deaths."
            )
        rows["birth"] = np.nan
    codes = rows.loc[rows["day"].isna(), "visit"]
    if time_origin == "study":  # OASIS-3 writes the day into its session names
        rows["day"] = rows["day"].fillna(codes.str.extract(r"^d(-?\d+)$")[0].astype(float))
    elif time_origin == "calendar":
        digits = codes[codes.str.fullmatch(r"\d{4}-?\d\d-?\d\d")].str.replace("-", "")
        dates = pd.to_datetime(digits, format="%Y%m%d", errors="coerce")
        rows["day"] = rows["day"].fillna(to_day_numbers(dates))
    return rows


def _parse_visit_months(codes: pd.Series, first: str) -> pd.Series:
    """Return 0 for 'bl' and visit `first`, and 18 for 'm18'. 'y1' has another origin: NaN."""
    codes = pd.Series(codes.unique(), dtype="str")
    if codes.str.fullmatch("bl|baseline|m0+").any():
        first = "0"  # visit 1 is then the first follow-up
    months = codes.str.extract(r"^m(\d+(?:\.\d)?)$")[0].astype(float)
    return months.mask(
        codes.str.fullmatch(f"{_BASELINE_CODE}|{_NUMBERED_PREFIX}{first}"), 0
    ).set_axis(codes)


def _compute_start_days(coded: pd.DataFrame) -> pd.Series:
    """Return the day of each person's month 0, from their earliest coded and dated visit."""
    known = coded.assign(screening=coded["visit"].str.startswith("sc"))
    known = known.dropna(subset="months").sort_values(["months", "screening", "day"])
    return (known["day"] - known["months"] * DAYS_PER_MONTH).groupby(known["person"]).first()


def _date_single_visits(table: VisitRecords) -> None:
    """Set `day` in a table of diagnoses that has no times and one row a person."""
    rows = table.rows
    diagnosed = rows[rows["stage"] != ""]
    is_dated = diagnosed["day"].notna()
    if table.time_origin is None and not is_dated.all() and not (diagnosed["day"] > NO_DATE).any():
        if diagnosed["person"].duplicated().any():
            raise InputError(
                f"{table.name}: people have several diagnoses, but no column gives their dates. "
                "Name it with `date_column`, or give `time_column` and `time_unit`, or "
                "`visit_schedule`."
            )
        rows["day"] = rows["day"].fillna(NO_DATE)
