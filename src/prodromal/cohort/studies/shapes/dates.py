"""Move the columns that have their own date, such as a puncture's, to rows of that date."""

import re
from collections.abc import Mapping, Sequence

import pandas as pd

from prodromal.cohort.issues import ValidationIssue, format_acceptance, format_setting
from prodromal.cohort.schema import matches_any
from prodromal.cohort.studies import freesurfer
from prodromal.cohort.studies.generic import (
    find_diagnosis_header,
    find_subject_header,
    find_visit_header,
    is_row_date_header,
)
from prodromal.cohort.studies.shapes.redcap import INSTANCE_HEADERS
from prodromal.cohort.studies.source_table import SourceTable, stack_rows
from prodromal.cohort.studies.visit_codes import VISIT_PATTERN
from prodromal.cohort.validation.header_rules import is_post_baseline_header, normalise_header
from prodromal.cohort.visit_records import DATE_HEADERS, DAYS_PER_UNIT, is_time_invariant
from prodromal.errors import format_list
from prodromal.files.dates import contains_dates

_MEASUREMENT_TERM = re.compile(
    r"\b(lp|csf|mri?|pet|lab|np)(\b|date)|punct|scan|imag|blood|plasma|sampl|collect"
    r"|neuropsy|mmse|moca|amyloid|eeg|serum|marker|assay|lumbar|liquor|fdg|abeta|nfl|gfap"
    r"|\bp?tau|cognit|adas|(?<!with)draw|(?<!la)test"
)
_FOLLOW_UP_TERM = re.compile(rf"^(?!.*\b(last|latest|final|next)\b).*\b{VISIT_PATTERN}\b")
_VISIT_TERM = re.compile(r"visit|exam|assess|seen")


def split_by_date(source: SourceTable, forms: Sequence[Sequence[str]] | None) -> None:
    """Give `source` one date column. `forms` has the headers of each form of a REDCap export."""
    cells, diagnosis = source.table.cells, find_diagnosis_header(source)
    declared = _find_declared_headers(source, _get_time_role(source))
    dates = [
        header
        for header in cells
        if header in declared or _holds_row_times(source, header)
        if header != source.find_declared_header("death")
    ]
    if _get_time_role(source) == "date":
        dates += _find_follow_up_dates(source, forms, dates)
    explicit = _get_explicit_dates(source)
    if len({*dates, *explicit.values()}) < 2 and not forms:
        return
    features = [header for header in cells if header not in dates and _is_feature(source, header)]
    used = [*features, *_find_declared_headers(source, "diagnosis"), diagnosis or ""]
    own_dates: dict[str, str] = {}
    for form in forms or [list(cells)]:
        candidates = [header for header in form if header in dates]
        date = _select_date(source, candidates, [h for h in form if h in used], forms)
        if date is None:
            continue
        own_dates |= {header: date for header in form if header not in dates}
        form_features = [header for header in form if header in features]
        for other in candidates:
            is_relevant = forms or other in declared or _is_measurement_date(other)
            if is_relevant and other != date and other not in explicit.values():
                only_rows = (cells[date] == "") & (cells[other] != "")
                own_dates |= {h: other for h in form_features if _fills_only(cells[h], only_rows)}
                _check_second_date(
                    source, date, other, [h for h in form_features if h not in explicit]
                )
    own_dates |= explicit
    visit_dates = filter(_is_visit_date, dates)
    choices = (
        own_dates.get(diagnosis or ""),
        *declared,
        source.find_header(DATE_HEADERS),
        *visit_dates,
    )
    main = next(filter(None, choices), None)
    if forms:
        _check_undated_repeats(source, [h for h in features if h not in own_dates], main)
    moved_dates = dict.fromkeys(own_dates[h] for h in used if own_dates.get(h, main) != main)
    if main or moved_dates:
        columns = {date: [h for h in own_dates if own_dates[h] == date] for date in moved_dates}
        if forms or columns:
            _move_columns(source, main or "date of the form", columns, used)
    if forms or moved_dates:
        source.used_headers.update(dates)


def _get_time_role(source: SourceTable) -> str:
    """Return the role that dates the rows. Ages and other times take the part of dates."""
    return "time" if source.find_declared_header("time") else "date"


def _holds_row_times(source: SourceTable, header: str) -> bool:
    if not (time_header := source.find_declared_header("time")):
        cells = source.table.cells[header]
        # Only the header tells that a serial number or a month is a date.
        is_named = "date" in normalise_header(header).split() and cells.str.contains(r"\d{4}").any()
        return bool(is_named or contains_dates(cells)) and is_row_date_header(header)
    term = "age" if "age" in normalise_header(time_header).split() else source.options.time_unit
    words = normalise_header(header).split()
    return _is_measurement_date(header) and (term in words or f"{term}".rstrip("s") in words)


def _find_follow_up_dates(
    source: SourceTable, forms: Sequence[Sequence[str]] | None, dates: Sequence[str]
) -> list[str]:
    """Return the dates that name a later time: a test's, or the only one of a follow-up form."""
    cells = source.table.cells
    undated = {header for form in forms or () if set(dates).isdisjoint(form) for header in form}
    return [
        header
        for header in cells
        if _is_measurement_date(header)
        or (header in undated and _FOLLOW_UP_TERM.search(normalise_header(header)))
        if header not in dates and is_post_baseline_header(header) and contains_dates(cells[header])
    ]


def _read_days(source: SourceTable, header: str) -> pd.Series:
    if _get_time_role(source) == "date":
        return source.read_dates(header)
    return source.read_numbers(header) * DAYS_PER_UNIT[str(source.options.time_unit)]


def _is_measurement_date(header: str) -> bool:
    return bool(_MEASUREMENT_TERM.search(normalise_header(header)))


def _is_visit_date(header: str) -> bool:
    return bool(_VISIT_TERM.search(normalise_header(header)))


def _fills_only(cells: pd.Series, mask: pd.Series) -> bool:
    """Return whether `cells` has values, all of them on the rows in `mask`."""
    return bool((cells[mask] != "").any() and (cells[~mask] == "").all())


def _find_declared_headers(source: SourceTable, role: str) -> list[str]:
    return list(
        filter(None, map(source.table.find_header, source.options.role_headers.get(role, ())))
    )


def _get_explicit_dates(source: SourceTable) -> dict[str, str]:
    """Return the date column of each header that has the setting 'date'."""
    dates: dict[str, str] = {}
    for header in source.table.cells if source.options.schema.columns else ():
        if name := source.options.schema.get_settings(header).date:
            if not (date := source.table.find_header(name)):
                problem = f"its 'date' is '{name}', which is no column. {source.table.column_hint}"
                raise source.table.build_error(problem, column=header)
            dates |= {header: date} if header != date else {}
    return dates


def _is_feature(source: SourceTable, header: str) -> bool:
    """Return whether `header` is declared as a feature, or needs no declaration."""
    schema = source.options.schema
    roles = (find_diagnosis_header(source), find_visit_header(source), find_subject_header(source))
    if header in roles or header in source.used_headers or schema.is_excluded(header):
        return False
    return (
        "." in header
        or matches_any(header, [pattern for pattern, _ in schema.feature_patterns])
        or header.lower() in ("t1", "pet", *["age"] * source.has_standard_demographics)
        or freesurfer.is_freesurfer_table(["etiv", header])
    )


def _select_date(
    source: SourceTable,
    candidates: Sequence[str],
    used: Sequence[str],
    forms: Sequence[Sequence[str]] | None,
) -> str | None:
    """Return the one of `candidates` that dates the `used` columns of their form."""
    cells = source.table.cells
    for header in (
        *_find_declared_headers(source, _get_time_role(source)),
        source.find_header(DATE_HEADERS),
    ):
        if header in candidates:
            return header
    if not forms or not used:
        return None
    # The date of a stroke in a medical history is filled in for few of the rows.
    has_values = (cells[list(used)] != "").any(axis="columns")
    headers = [
        header
        for header in candidates
        if _is_measurement_date(header) or (cells.loc[has_values, header] != "").mean() > 0.5
    ]
    headers = list(filter(_is_visit_date, headers)) or headers
    if len(headers) > 1:
        raise source.table.build_error(
            f"{format_list(headers)} could each be the date of {format_list(used)}. Add one to "
            "`date_column`."
        )
    return next(iter(headers), None)


def _check_second_date(source: SourceTable, date: str, other: str, features: list[str]) -> None:
    """Report the features of a first visit whose row has a much later date in `other`."""
    cells, gap_days = source.table.cells, source.options.gap * DAYS_PER_UNIT["months"]
    features = [header for header in features if not is_time_invariant(header.lower())]
    if not features:
        return
    days, other_days = _read_days(source, date), _read_days(source, other)
    first_days = days.groupby(cells[find_subject_header(source)]).transform("min")
    is_late = (days - first_days <= gap_days) & (other_days - first_days > gap_days)
    if not (
        suspects := [header for header in features if (cells.loc[is_late, header] != "").any()]
    ):
        return
    following = [h for h in suspects if cells.columns.get_loc(h) > cells.columns.get_loc(other)]
    setting = format_setting((following or suspects)[0], "date", other)
    source.issues.append(
        ValidationIssue(
            "second-date",
            f"this is over {source.options.gap:g} months after the first visit in '{date}', so "
            f"{format_list(suspects)} may be from after baseline.",
            f"Give each column that it dates a setting such as {setting}. If it dates no feature, "
            f"add {format_acceptance('second-date', other)} to study.toml.",
            other,
            cells.index[is_late].tolist(),
            leakage=True,
        )
    )


def _check_undated_repeats(source: SourceTable, features: Sequence[str], date: str | None) -> None:
    """Report the features of a repeating form whose rows have no value in the column `date`."""
    cells, visit = source.table.cells, find_visit_header(source)
    if not visit or not source.find_header(INSTANCE_HEADERS):
        return
    has_time = (cells[[visit, date or visit]] != "").any(axis="columns")
    if suspects := [
        h for h in features if (cells[h] != "").any() and (cells.loc[has_time, h] == "").all()
    ]:
        source.issues.append(
            ValidationIssue(
                "undated-form",
                f"the repeating form of {format_list(suspects)} has no date, so any instance may "
                "be from after baseline.",
                "Export the form's date too, and name it with `date_column`. Otherwise set "
                f"{format_setting(None, 'exclude_columns', suspects)}.",
                leakage=True,
                acceptable=False,
            )
        )


def _move_columns(
    source: SourceTable, main: str, columns: Mapping[str, list[str]], used: Sequence[str]
) -> None:
    """Move `columns[date]` to new rows, on which the column `main` holds that date."""
    cells, subject = source.table.cells, find_subject_header(source)
    visit, diagnoses = find_visit_header(source), _find_declared_headers(source, "diagnosis")
    parts, moved = [], set[str]()
    for date, headers in columns.items():
        headers = [header for header in headers if header not in (subject, visit)]
        used_headers = [header for header in headers if header in used]
        rows = cells[(cells[used_headers] != "").any(axis="columns")]
        part = rows[[subject, *headers]].assign(**{main: rows[date]})
        # A measurement whose own date is empty does not take the date of its event.
        if visit and set(diagnoses) & set(headers):
            part[visit] = rows[visit]
        parts.append(part)
        moved.update(headers)
        source.notes.append(f"Dated by '{date}': {format_list(used_headers)}.")
    if parts:
        cells = stack_rows(
            [cells.drop(columns=list(moved)), *parts], [*dict.fromkeys([*cells, main])]
        )
    for header in diagnoses[1:]:  # as in a baseline form and a follow-up form
        cells[diagnoses[0]] = cells[diagnoses[0]].mask(cells[diagnoses[0]] == "", cells[header])
    source.replace_cells(cells, None, **{_get_time_role(source): main})
    source.used_headers.update(diagnoses)
