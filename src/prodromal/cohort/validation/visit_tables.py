"""Validate the tables from which `build_cohort` derives a cohort: IDs, dates and values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from prodromal.cohort.columns import get_modality
from prodromal.cohort.issues import Issues, ValidationIssue, format_acceptance, format_setting
from prodromal.cohort.validation.duplicates import (
    find_id_spelling_issues,
    format_spelling_resolution,
)
from prodromal.cohort.validation.feature_values import find_value_issues
from prodromal.cohort.visit_records import HEAD_SIZE, VisitRecords
from prodromal.errors import format_list
from prodromal.files.dates import format_iso_dates, to_day_numbers

_DAYS_PER_YEAR = 365.25
#: No study has this long between one person's consecutive visits.
_MAX_VISIT_INTERVAL = 20 * _DAYS_PER_YEAR
#: A shorter interval than that is suspect if the date also lies this far outside the study period.
_LONG_VISIT_INTERVAL, _STUDY_PERIOD_MARGIN = 4 * _DAYS_PER_YEAR, 3 * _DAYS_PER_YEAR
_MIN_VISIT_COUNT = 40
_PLACEHOLDER_ID = (
    r"unknown|unk|missing|none|null|n/?a|nan|tb[cd]|pending|anonymous|[?.-]+|#n/a|#ref!"
)
#: The zero dates of Excel, SQL Server, SAS and Unix, which exports write for a missing date.
_ZERO_DATES = ["1899-12-30", "1899-12-31", "1900-01-01", "1904-01-01", "1960-01-01", "1970-01-01"]
#: A number of 12 or more digits, as a spreadsheet shows it and as it saves that text again.
_ROUNDED_ID = r"[1-9](?:[.,][0-9]{1,10})?[eE]\+[12][0-9]|[1-9][0-9]{5,}0{6}"
#: Two tables may round one measurement differently.
_ROUNDING_TOLERANCE = 0.01


@dataclass(frozen=True)
class VisitTables:
    """The input of these validators."""

    #: All rows, with `person` and `day` filled in.
    tables: Sequence[VisitRecords]
    #: The ID of each `person`.
    subjects: pd.Series
    #: The rows that can serve as baseline, best first, indexed by (table index, row number).
    baseline_rows: pd.DataFrame
    #: The features of those rows, before division by head size.
    baseline_values: pd.DataFrame


def validate_id_spellings(visits: VisitTables) -> Issues:
    for issue in find_id_spelling_issues(visits.subjects, None):
        tables = [table for table in visits.tables if table.rows["person"].isin(issue.rows).any()]
        headers = sorted({table.headers.get("subject", "subject") for table in tables})
        resolution = issue.resolution
        if visits.subjects[list(issue.rows)].str.isdecimal().all():
            settings = format_list(format_setting(header, "type", "number") for header in headers)
            resolution += f" If they are one, add {settings}."
        table_names = format_list(table.name for table in tables)
        yield replace(issue, resolution=resolution, column=headers[0], rows=(), table=table_names)


def validate_id_prefixes(visits: VisitTables) -> Issues:
    """Find IDs such as '12' and 'P12', where the visits of one continue those of the other."""
    ids = visits.subjects
    is_bare = ids.str.isdecimal()
    if is_bare.all() or not is_bare.any() or (events := _collect_events(visits.tables)).empty:
        return
    people = events.groupby("person")["day"].agg(first="min", last="max").join(ids.rename("id"))
    people["number"] = people["id"].str.extract(r"^\D*0*(\d+)$", expand=False)
    is_bare = is_bare[people.index]
    pairs = people[is_bare].merge(people[~is_bare], on="number")
    intervals = np.maximum(pairs["first_x"] - pairs["last_y"], pairs["first_y"] - pairs["last_x"])
    if len(pairs) and intervals.between(0, _LONG_VISIT_INTERVAL).mean() >= 0.8:
        yield ValidationIssue(
            "id-spelling",
            f"{len(pairs):,} IDs occur with and without a prefix, at successive visits, so one "
            "person may be counted twice.",
            format_spelling_resolution(pairs.loc[0, ["id_x", "id_y"]]),
            leakage=True,
        )


def validate_placeholder_ids(visits: VisitTables) -> Issues:
    """Find a word or a code for a missing ID, under which different people would be merged."""
    for table in visits.tables:
        ids, header = table.rows["subject"], table.headers.get("subject")
        counts = ids.value_counts()
        is_placeholder = counts.index.str.fullmatch(_PLACEHOLDER_ID, case=False)
        # 0 and 999 can be IDs, but then have no more rows than other people.
        is_code = counts.index.str.fullmatch(r"0+|-?9+|-1")
        is_placeholder |= is_code & (counts.to_numpy() > 2 * counts[~is_code].max())
        if len(placeholders := ids[ids.isin(counts.index[is_placeholder])]):
            yield ValidationIssue(
                "placeholder-id",
                f"'{placeholders.iloc[0]}' is no ID, and its rows would count as one person.",
                "Fill in the IDs, or delete the rows. If it is one person's ID, add "
                f"{format_acceptance('placeholder-id')} to study.toml.",
                header,
                placeholders.index.tolist(),
                table=table.name,
            )


def validate_id_precision(visits: VisitTables) -> Issues:
    """Find long IDs that a spreadsheet has rounded, which merges different people."""
    for table in visits.tables:
        ids = table.rows["subject"]
        if len(rounded := ids[ids.str.fullmatch(_ROUNDED_ID)]):
            yield ValidationIssue(
                "rounded-id",
                f"IDs such as '{rounded.iloc[0]}' are long numbers that a spreadsheet has rounded, "
                "so different people may share one.",
                "Export the table again with this column formatted as text. If the IDs are "
                f"complete, add {format_acceptance('rounded-id')} to study.toml.",
                table.headers.get("subject"),
                rounded.index.tolist(),
                table=table.name,
            )


def validate_dates(visits: VisitTables) -> Issues:
    """Find placeholder and mistyped dates of diagnoses and deaths, which change the labels."""
    events = _collect_events(visits.tables)
    if events.empty:
        return
    days, today = events["day"], to_day_numbers(pd.Timestamp.now()) + 1
    is_placeholder = days.isin(to_day_numbers(pd.to_datetime(_ZERO_DATES)))
    typical_day = days[~is_placeholder].median() if not is_placeholder.all() else today
    distances = (days - typical_day).abs()
    is_placeholder &= distances > _MAX_VISIT_INTERVAL / 2
    # De-identified data may have all dates shifted into the future.
    is_future = (days > today) & ((days > today).mean() <= 0.5)
    visit_days = days[(events["field"] == "day") & ~is_placeholder & ~is_future].sort_values()
    # Of two consecutive visits, the one further from `typical_day` gets the interval between them.
    intervals = pd.Series(0.0, visit_days.index)
    for periods in (1, -1):
        neighbours = visit_days.groupby(events["person"]).shift(periods)
        is_outer = (visit_days - typical_day).abs() >= (neighbours - typical_day).abs()
        intervals = intervals.clip(lower=(visit_days - neighbours).abs().where(is_outer, 0))
    is_distant = intervals > _MAX_VISIT_INTERVAL
    is_outside = _find_dates_outside_study(visit_days, intervals) & ~is_distant
    findings = {
        "is a usual placeholder for a missing date": is_placeholder,
        "is in the future": is_future,
        "is over 20 years from the person's other visits": is_distant,
        "is years from the person's other visits, and from everyone else's": is_outside,
    }
    for description, mask in findings.items():
        suspects = events.loc[mask.index[mask]].sort_index()
        for (index, field), matches in suspects.groupby(["table", "field"]):
            table = visits.tables[index]
            header, dates = table.headers.get(field), format_iso_dates(matches["day"]).unique()
            subjects = format_list(visits.subjects[matches["person"].unique()])
            yield ValidationIssue(
                "implausible-date",
                f"{format_list(dates)} {description}.",
                f"Correct it for {subjects}, or empty the cell. If it is correct, add "
                f"{format_acceptance('implausible-date', header)} to study.toml.",
                header,
                matches["row"].tolist(),
                table=table.name,
            )


def _find_dates_outside_study(days: pd.Series, intervals: pd.Series) -> pd.Series:
    """Mask the few `days` that follow or precede a long interval, and lie outside all others."""
    is_isolated = intervals > _LONG_VISIT_INTERVAL
    others = days[~is_isolated]
    if len(others) < max(_MIN_VISIT_COUNT, 0.9 * len(days)):
        return pd.Series(False, days.index)
    return ~days.between(others.min() - _STUDY_PERIOD_MARGIN, others.max() + _STUDY_PERIOD_MARGIN)


def _collect_events(tables: Sequence[VisitRecords]) -> pd.DataFrame:
    """Return `table`, `row`, `field`, `person` and `day` of each dated diagnosis and death."""
    parts = [pd.DataFrame({"day": pd.Series(dtype=float)})]
    for index, table in enumerate(tables):
        rows = table.rows.assign(table=index, row=table.rows.index)
        if table.time_origin == "calendar":
            parts.append(rows[rows["stage"] != ""].assign(field="day"))
        if "death" in table.headers:
            parts.append(rows.assign(day=rows["death"], field="death"))
    events = pd.concat(parts[1:] or parts, ignore_index=True)
    # A visit that has only a code is on no calendar, and has a day far below any date's.
    return events[events["day"] > to_day_numbers(pd.Timestamp("1700-01-01"))]


def validate_single_values(visits: VisitTables) -> Issues:
    """Find a feature with several different values at one baseline visit."""
    rows = visits.baseline_rows
    is_ranked = np.array([table.is_ranked for table in visits.tables])[rows["table"]]
    # Only a table without a study format lacks a rule for several dated rows of one visit.
    is_generic = ~np.array([table.has_study_format for table in visits.tables])[rows["table"]]
    rows = rows[~is_ranked & (is_generic | rows["timeless"])]
    rows = rows[rows.duplicated(["person", "day"], keep=False)]
    if rows.empty:
        return
    values = visits.baseline_values.loc[rows.index]
    within_table = rows.groupby(["person", "day", "table"], dropna=False).ngroup()
    across_tables = rows.groupby(["person", "day"]).ngroup().where(rows["day"].notna())
    for name, column in values.items():
        conflicts = column.notna() & (column.groupby(within_table).transform("nunique") > 1)
        if column.dtype == float and name != HEAD_SIZE and get_modality(name) != "demographics":
            groups = column.groupby(across_tables)
            value_range = groups.transform("max") - groups.transform("min")
            conflicts |= value_range > _ROUNDING_TOLERANCE * column.abs()
        if conflicts.any():
            yield _build_repeated_value_issue(visits, rows[conflicts], column[conflicts])


def _build_repeated_value_issue(
    visits: VisitTables, rows: pd.DataFrame, values: pd.Series
) -> ValidationIssue:
    first = rows.sort_index().iloc[0]
    is_example = (rows["person"] == first["person"]).to_numpy()
    table, subject = visits.tables[first["table"]], visits.subjects[first["person"]]
    header = table.headers.get(str(values.name), str(values.name))
    examples = format_list(
        f"{v:g}" if isinstance(v, float) else v for v in sorted(set(values[is_example]))
    )
    resolution = "If each row is another test, name the column of tests with `analyte_column`. "
    can_average = not first["timeless"] and values.dtype == float
    if first["timeless"]:
        cause = f"'{subject}' has several rows ({examples}), and nothing says which is baseline."
        resolution += "If they are visits, name their dates with `date_column`."
    else:
        cause = (
            f"{rows['person'].nunique():,} people have several values of {values.name} at one "
            f"visit, such as {examples} for '{subject}'."
        )
        resolution += "Otherwise keep one row." + can_average * (
            f" To average replicates, add {format_acceptance('repeated-value', header)} to "
            "study.toml."
        )
    example_rows = rows[is_example & (rows["table"] == first["table"])]
    return ValidationIssue(
        "repeated-value",
        cause,
        resolution,
        header,
        sorted(example_rows.index.get_level_values(1)),
        acceptable=can_average,
        table=table.name,
    )


def validate_baseline_values(visits: VisitTables) -> Issues:
    """Test the one value of each person and feature that is selected, across all tables."""
    values, rows = visits.baseline_values.select_dtypes(float), visits.baseline_rows
    values = values.where(values.notna().groupby(rows["person"]).cumsum() == 1)
    volumes = {HEAD_SIZE, *(name for table in visits.tables for name in table.volumes)}
    units = np.array(list(map(_get_head_size_unit, visits.tables)))
    for index, table in enumerate(visits.tables):
        is_in_table = (rows["table"] == index).to_numpy()
        # Each table's volumes are divided by its own head sizes, so only the ratios must agree.
        factors = units[index] / units[rows["table"].to_numpy()]
        columns = {
            name: column * factors if name in volumes else column
            for name, column in values.filter(table.values.columns).items()
            if name not in table.bounded_features
        }
        frame = pd.DataFrame(columns, index=rows.index).reset_index(drop=True)
        for issue in find_value_issues(frame, table.headers):
            indices = np.array(issue.rows)
            if len(indices := indices[is_in_table[indices]]):
                row_numbers = sorted(rows.index.get_level_values(1)[indices])
                yield replace(issue, rows=row_numbers, table=table.name)


def _get_head_size_unit(table: VisitRecords) -> float:
    """Return the size of a litre in the unit of the table's head sizes, or else in mm3."""
    median = table.values[HEAD_SIZE].median() if HEAD_SIZE in table.values else np.nan
    return 1000.0 ** round(np.log10(median) / 3) if median > 0 else 1e6
