"""Derive each visit's stage from a person's dementia flag and the time of that event."""

import re
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from prodromal.cohort.groups import AD, CN, MCI, SCD, STAGE_RANKS, parse_stage
from prodromal.cohort.studies.generic import find_diagnosis_header, find_subject_header
from prodromal.cohort.studies.options import ReaderOptions
from prodromal.cohort.studies.source_table import SourceTable, to_alphanumeric_key
from prodromal.cohort.validation.header_rules import normalise_header
from prodromal.cohort.visit_records import DATE_HEADERS, DAYS_PER_UNIT, VisitRecords, build_rows
from prodromal.errors import format_list
from prodromal.files.dates import contains_dates

_FLAG_HEADERS = "dem|dementia|demented|incident dementia|converted|conversion|progressed|event"
_EVENT = r"(dem|dementia|conversion|progression|event)(onset|diagnosis|dx)?"
_EVENT_TIME_HEADER = re.compile(rf"(age|date)(at|of)?{_EVENT}|{_EVENT}(age|date)")
_DEMENTIA_TERM = re.compile(r"dem|conver|progress", re.IGNORECASE)
_LAST_CONTACT = r"last(visit|contact|followup|fu|seen)"
_LAST_CONTACT_HEADER = re.compile(rf"(age|date)(at|of)?{_LAST_CONTACT}|{_LAST_CONTACT}(age|date)")
_AGE_HEADERS = "age|age at visit|visit age"
_FLAGS = dict.fromkeys(["1", "1.0", "yes", "y", "true"], True)
_FLAGS |= dict.fromkeys(["0", "0.0", "no", "n", "false"], False)
_PAQUID_FEATURES = {
    "clinical": ["MMSE", "BVRT", "IST", "HIER", "CESD"],
    "demographics": ["age", "CEP", "male"],
}


def add_paquid_features(sources: Sequence[SourceTable], options: ReaderOptions) -> ReaderOptions:
    """Declare the features of PAQUID's public sample, if the user declares none."""
    headers = {"agedem", *(name for names in _PAQUID_FEATURES.values() for name in names)}
    if options.schema.feature_patterns or not any(headers <= set(s.table.cells) for s in sources):
        return options
    options = replace(options, schema=replace(options.schema, modalities=_PAQUID_FEATURES))
    for source in sources:
        source.options = replace(source.options, schema=options.schema)
    return options


def declare_event_columns(sources: Sequence[SourceTable]) -> None:
    """Give their roles to an event's time and flag, unless some diagnosis changes over visits."""
    for source in sources:
        cells, diagnosis = source.table.cells, find_diagnosis_header(source)
        flag = source.find_declared_header("event") or source.find_header(_FLAG_HEADERS)
        if not (header := source.find_declared_header("event_time")):
            header = find_event_time_header(source)
            has_events = flag or (diagnosis and AD in map(parse_stage, cells[diagnosis].unique()))
            if diagnosis and header and _DEMENTIA_TERM.search(header):
                has_events = has_events or not _is_age(header) or source.find_header(_AGE_HEADERS)
            if not header or not has_events or any(map(_has_changing_stage, sources)):
                continue
        if not (flag or diagnosis):
            raise source.table.build_error("`event_time_column` needs `event_column`.")
        roles = {"event_time": header} | ({"event": flag} if flag else {})
        age = source.find_header(_AGE_HEADERS)
        has_dates = source.find_declared_header("date") or source.find_header(DATE_HEADERS)
        if age and _is_age(header) and not has_dates and not source.options.time_unit:
            times = {**source.options.role_headers, "time": [age]}
            source.options = replace(source.options, role_headers=times, time_unit="years")
        if flag and diagnosis in (None, flag):
            roles["diagnosis"] = flag
            named = {
                label.lower() for items in source.options.diagnosis.values() for label in items
            }
            meanings = {stage: list(items) for stage, items in source.options.diagnosis.items()}
            for label, has_event in _FLAGS.items():
                if label.removesuffix(".0") not in named:
                    meanings.setdefault(AD if has_event else CN, []).append(label)
            source.options = replace(source.options, diagnosis=meanings)
        source.replace_cells(cells, None, **roles)
        source.used_headers.update(roles.values())


def find_event_time_header(source: SourceTable) -> str | None:
    """Return a header such as 'agedem' or 'date of dementia'. A date is the more precise."""
    headers = [
        h for h in source.table.cells if _EVENT_TIME_HEADER.fullmatch(to_alphanumeric_key(h))
    ]
    return min(headers, key=_is_age, default=None)


def _is_age(header: str) -> bool:
    return bool(re.search(r"\bage|(dem|dementia)age", normalise_header(header)))


def _has_changing_stage(source: SourceTable) -> bool:
    if not (header := find_diagnosis_header(source) or source.find_header(_FLAG_HEADERS)):
        return False
    cells = source.get_cells(header)
    subjects = source.table.cells[find_subject_header(source)]
    return bool((cells[cells != ""].groupby(subjects).nunique() > 1).any())


def apply_event_times(source: SourceTable, records: VisitRecords) -> list[VisitRecords]:
    """Return `records` with each visit's stage, then a table of the events and last contacts."""
    if not (header := source.find_declared_header("event_time")):
        return [records]
    rows, subjects = records.rows, records.rows["subject"]
    event_days = _read_event_days(source, header, records).groupby(subjects).transform("min")
    is_dementia = rows["stage"].map(STAGE_RANKS) == STAGE_RANKS[AD]
    has_event = _read_flags(source, is_dementia).groupby(subjects).transform("any")
    if _times_imply_events(source, header, rows["day"][is_dementia], event_days):
        has_event |= event_days.notna()
    for other in source.table.cells:
        if _LAST_CONTACT_HEADER.fullmatch(to_alphanumeric_key(other)):
            last_days = _read_event_days(source, other, records).groupby(subjects).transform("min")
            event_days = event_days.fillna(last_days.mask(has_event))
    # In a wide table, later visits have a time and no stage.
    event_days = event_days.fillna(rows["day"].groupby(subjects).transform("max").mask(has_event))
    # Rounding can put a visit a few hours before the event that it found.
    is_before = has_event & (rows["day"] < event_days - 1)
    stages = rows["stage"].mask(has_event & ~is_before & ~is_dementia & event_days.notna(), AD)
    if (is_unknown := is_before & is_dementia).any():
        stages = stages.mask(is_unknown, _get_stage_before_event(source, header, rows["stage"]))
    visits = rows.assign(stage=stages, event_day=event_days, has_event=has_event)
    visits["is_event_visit"] = ((visits["day"] - event_days).abs() <= 1) & (stages != "")
    visits["is_event_visit"] = visits.groupby("subject")["is_event_visit"].transform("any")
    earlier = visits[(stages != "") & (is_before | ~has_event)].sort_values("day")
    last = earlier.drop_duplicates("subject", keep="last").query("not is_event_visit")
    # The stage holds until the event, or until the last contact of someone without one.
    stable = last[last["event_day"] > last["day"]]
    stable = stable.assign(day=stable["event_day"] - stable["has_event"])
    untimed = visits[has_event & event_days.isna()].drop_duplicates("subject")
    events = pd.concat([last[last["has_event"]], untimed])
    events = events.assign(day=events["event_day"], stage=AD)
    rows = rows.assign(stage=stages.mask(has_event & event_days.isna(), ""))
    added = pd.concat([stable, events])
    added.index = pd.Index(added.index + pd.RangeIndex(len(added)) / (1e3 * len(added) + 1e6))
    source.notes.append(
        f"Each visit's stage follows from the time of dementia in '{header}'. Before it, people "
        f"count as {format_list(sorted(set(earlier['stage'])))} (`diagnosis`)."
    )
    added_rows = build_rows(added["subject"], day=added["day"], stage=added["stage"])
    added_records = VisitRecords(
        records.name, added_rows, added_rows[[]], records.time_origin, headers={"day": header}
    )
    return [replace(records, rows=rows), *([added_records] if len(added) else [])]


def _times_imply_events(
    source: SourceTable, header: str, dementia_days: pd.Series, event_days: pd.Series
) -> bool:
    """Return whether a time in `header` means dementia, and not the last contact without it.

    This requires that there is no flag, and that the diagnosis is not each person's final one.
    """
    if source.find_declared_header("event") or not _DEMENTIA_TERM.search(header):
        return False
    is_final_diagnosis = (dementia_days < event_days[dementia_days.index] - 1).any()
    return not is_final_diagnosis and (event_days.hasnans or dementia_days.empty)


def _read_event_days(source: SourceTable, header: str, records: VisitRecords) -> pd.Series:
    time_header, unit = source.find_declared_header("time"), source.options.time_unit
    is_date = contains_dates(source.table.cells[header]) or (source.get_cells(header) == "").all()
    if is_date and records.time_origin == "calendar":
        return source.read_dates(header)
    if records.time_origin == "calendar" and _is_age(header) and source.find_header(_AGE_HEADERS):
        years = source.read_numbers(header) - source.read_numbers(_AGE_HEADERS)
        return records.rows["day"] + years * DAYS_PER_UNIT["years"]
    if time_header and unit and _is_age(header) == _is_age(time_header):
        return source.read_numbers(header) * DAYS_PER_UNIT[unit]
    raise source.table.build_error(
        "the event and the visits need one kind of time: dates, ages, or times since baseline. "
        "Name such columns with `event_time_column`, and `date_column` or `time_column`.",
        column=header,
    )


def _read_flags(source: SourceTable, is_dementia: pd.Series) -> pd.Series:
    header = source.find_declared_header("event")
    if header in (None, find_diagnosis_header(source)):
        return is_dementia
    cells = source.read_text(str(header))
    codes = cells.replace(source.table.codes.get(str(header), {}))
    flags = cells.where(cells.str.lower().isin(list(_FLAGS)), codes).str.lower().map(_FLAGS)
    problem = "'{}' is neither 1 (dementia) nor 0. Recode it in study.toml."
    source.table.raise_on_cells(cells[flags.isna() & (cells != "")], problem, column=header)
    return flags.eq(True)


def _get_stage_before_event(source: SourceTable, header: str, stages: pd.Series) -> str:
    candidates = sorted(set(stages.unique()) & {CN, SCD, MCI})
    if len(candidates) != 1:
        raise source.table.build_error(
            "people have dementia on visits before this time, and their stage then is unknown. "
            "Give each visit's diagnosis, or the one at baseline beside `event_column`.",
            column=header,
        )
    return candidates[0]
