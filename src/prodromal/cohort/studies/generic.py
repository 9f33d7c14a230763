"""Read a table in no study format: a visit log, laboratory results, FreeSurfer output or BIDS.

A table without times counts as baseline, so a column that may hold times is never ignored.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches

import pandas as pd

from prodromal.cohort.columns import find_role_columns, get_modality, parse_qc_verdicts
from prodromal.cohort.groups import (
    AD,
    CN,
    DEATH,
    IMPAIRED,
    MCI,
    OTHER_DEMENTIA,
    SCD,
    STAGE_RANKS,
    UNKNOWN,
    normalise_group,
    parse_stage,
)
from prodromal.cohort.ids import normalise_ids
from prodromal.cohort.issues import (
    ValidationIssue,
    build_cell_issue,
    format_acceptance,
    format_setting,
    raise_errors,
    resolve_issues,
)
from prodromal.cohort.schema import Schema, matches_any
from prodromal.cohort.studies import freesurfer
from prodromal.cohort.studies.source_table import SourceTable
from prodromal.cohort.studies.visit_codes import normalise_visit
from prodromal.cohort.tracers import DEFAULT_TRACER
from prodromal.cohort.validation.feature_values import find_value_issues
from prodromal.cohort.validation.header_rules import is_post_baseline_header, normalise_header
from prodromal.cohort.validation.outcomes import find_qc_issues
from prodromal.cohort.visit_records import (
    DATE_HEADERS,
    DAYS_PER_UNIT,
    TimeOrigin,
    VisitRecords,
    is_time_invariant,
)
from prodromal.errors import InputError, format_list
from prodromal.files.dates import combine_date_parts, contains_dates
from prodromal.files.tables import RawTable, get_header_key

DIAGNOSIS_HEADERS = "diagnosis|dx"
_ANALYTE_HEADERS = (
    "analyte|test|test name|lab test|test code|marker|biomarker|parameter|measure|variable"
)
_DEATH_HEADERS = "death date|date of death"
_HEAD_SIZE_HEADERS = (
    "EstimatedTotalIntraCranialVol|IntraCranialVol|eTIV|ICV|TIV|intracranial volume"
    "|total intracranial|total intracranial volume"
)
_VISIT_HEADERS = (
    "VISCODE2|VISCODE|session_id|session|visit|visit code|timepoint|wave|NACCVNUM"
    "|visit number|visit no|visit name|visit id|event id|event name|redcap_event_name"
)
_OTHER_DATE = re.compile(r"birth|dob|born|geb|naiss|nac[ie]m|user|update|rundate|export|onset")
_TIME_HEADER = re.compile(r"(visit_)?(time|days?|weeks?|months?|years?)(_(to|from|since)_\w+)?")
_TIME_TERM = re.compile(r"(?<![a-z])(days?|weeks?|months?|years?|yrs?|visit|date|delay)(?![a-z])")
_SUBJECT_LEVEL_TERM = re.compile(
    r"(?<![a-z])age|edu|school|smok|pack|duration|last|latest|final|death|died|conver|progress|censor"
)
_PET_MODALITIES = {"pet", "amyloid", "tau", "tracer"}
_IMAGING_MODALITIES = {*_PET_MODALITIES, "mri", "dti", "t1"}
_STAGES = (CN, SCD, MCI, AD, OTHER_DEMENTIA, IMPAIRED, DEATH, UNKNOWN)


def read_records(source: SourceTable) -> VisitRecords:
    """Read each row's subject and time, and the features that need no declaration."""
    subject = source.read_ids(find_subject_header(source))
    values: dict[str, pd.Series] = {}
    volumes: list[str] = []
    if freesurfer.is_freesurfer_table(source.table.cells):
        values, volumes = freesurfer.read_measures(source, find_head_size_header(source))
    if source.find_header("participant_id"):
        values |= _read_demographics(source, ("age", "sex"))
    elif source.has_standard_demographics:
        patterns = [pattern for pattern, _ in source.options.schema.feature_patterns]
        names = [name for name in ("age", "sex") if not matches_any(name, patterns)]
        values |= _read_demographics(source, names)
    values |= _read_scan_paths(source)
    if site := source.find_declared_header("site") or _find_role_header(source, "site"):
        values["site"] = source.read_text(site)
    time_origin, row_fields = _read_times(source)
    if header := find_visit_header(source):
        visit = source.read_text(header).str.lower().str.removeprefix("ses-")
        if schedule := source.options.schedule:
            codes = {name: schedule.get(normalise_visit(name), name) for name in visit.unique()}
            visit = visit.map(codes)
        row_fields["visit"] = visit.mask(visit == "", "unknown")
    unit = source.options.time_unit
    if header := source.find_declared_header("death") or source.find_header(_DEATH_HEADERS):
        row_fields["death"] = (
            source.read_numbers(header) * DAYS_PER_UNIT[unit]
            if unit
            else source.read_dates(header, "death")
        )
    row_fields["qc_failure"] = _read_qc_failures(source)
    records = source.build_records(
        subject, values, time_origin=time_origin, volumes=volumes, **row_fields
    )
    return replace(records, has_calendar_life_dates=not unit)


def find_head_size_header(source: SourceTable) -> str | None:
    prefixed = "|".join(f"mri.{name}" for name in _HEAD_SIZE_HEADERS.split("|"))
    return source.find_declared_header("head_size") or source.find_header(
        f"{_HEAD_SIZE_HEADERS}|{prefixed}"
    )


def _find_role_header(source: SourceTable, role: str) -> str | None:
    """Infer the header of `role` as for a cohort table."""
    schema = source.options.schema
    roles = (
        {role: header} if (header := source.table.find_header(schema.roles.get(role, ""))) else {}
    )
    return find_role_columns(source.table, replace(schema, roles=roles), []).get(role)


def find_subject_header(source: SourceTable) -> str:
    header = (
        freesurfer.find_directory_column(source.table)
        or source.find_declared_header("subject")
        or source.find_header(source.study.id_headers)
        or source.find_header("participant_id")
        or _infer_subject_header(source.table)
        or source.find_header("patient|participant|person|record id")
    )
    if not header:
        raise source.table.build_error(
            "no column is known to hold the ID. Name it with `subject_column`. "
            f"{source.table.column_hint}"
        )
    return header


def _infer_subject_header(table: RawTable) -> str | None:
    issues: list[ValidationIssue] = []
    header = find_role_columns(table, Schema(), issues).get("subject")
    raise_errors(resolve_issues(issues, Schema(), table.name))
    return header


def _read_demographics(source: SourceTable, names: Collection[str]) -> dict[str, pd.Series]:
    """Read those of `age` and `sex`, the two columns that BIDS defines, that are in `names`."""
    values = {}
    if "age" in names and (header := source.find_header("age")):
        source.table.cells[header] = source.table.cells[header].str.removesuffix("+")  # '89+'
        values = source.read_measures({"demographics.age": header})
    # BIDS spells sex in words, and defines no numeric codes.
    if "sex" in names and source.read_text("sex").str.contains("[A-Za-z]").any():
        values |= source.read_sex("sex")
    return values


def _read_scan_paths(source: SourceTable) -> dict[str, pd.Series]:
    """Return absolute paths: those in a table are relative to it, and the output is elsewhere."""
    values = {}
    directory = source.table.path.absolute().parent if source.table.path else None
    for role in ("t1", "pet"):
        paths = source.read_text(role)
        if paths.str.contains(r"[/\\]|\.nii").any():
            values[role] = paths.map(
                {path: str(directory / path) if directory else path for path in set(paths) - {""}}
            )
    if "pet" in values:
        tracer = source.read_text("tracer").replace("", DEFAULT_TRACER)
        values["tracer"] = tracer.where(values["pet"].notna())
    return values


def _read_qc_verdicts(source: SourceTable, header: str | None) -> pd.Series:
    return parse_qc_verdicts(source.read_text(header or ""), header or "")


def _read_qc_failures(source: SourceTable) -> pd.Series:
    """Return the reason for each row that failed quality control, and "" for the others."""
    headers = (_find_role_header(source, "qc"), "qc_t1", "qc_pet")
    source.issues += find_qc_issues(_read_qc_verdicts(source, headers[0]), headers[0])
    has_failed = pd.concat(
        [_read_qc_verdicts(source, header) for header in headers], axis="columns"
    )
    reasons = source.read_text("qc_reason").replace("", "no reason given")
    return reasons.where((has_failed == "fail").any(axis="columns"), "")


def mask_failed_rows(records: VisitRecords, source: SourceTable) -> VisitRecords:
    """Set the measurements that failed quality control to missing.

    These are a row's imaging columns, or all that vary in time if it has none. A failed PET beside
    a valid T1 affects only the PET columns.
    """
    if not (has_failed := records.rows["qc_failure"] != "").any():
        return records
    has_valid_t1 = _read_qc_verdicts(source, "qc_t1").isin(["pass", "check"])
    only_pet_failed = has_valid_t1 & (_read_qc_verdicts(source, "qc_pet") == "fail")
    values = records.values.copy()
    names = [name for name in values if get_modality(name) in _IMAGING_MODALITIES]
    names = [] if source.table_format else names  # a study's flag applies to its whole row
    for name in names or [name for name in values if not is_time_invariant(name)]:
        is_pet = get_modality(name) in _PET_MODALITIES
        values[name] = values[name].mask(has_failed if is_pet else has_failed & ~only_pet_failed)
    source.notes.append(
        f"{has_failed.sum():,} rows failed quality control, so their measurements are missing: "
        f"{format_list(records.rows.loc[has_failed, 'qc_failure'].unique(), 3)}."
    )
    return replace(records, values=values)


def find_visit_header(source: SourceTable) -> str | None:
    return source.find_declared_header("visit") or source.find_header(_VISIT_HEADERS)


def _read_times(source: SourceTable) -> tuple[TimeOrigin | None, dict[str, pd.Series]]:
    """Return the table's time origin and each row's `day`, if it has them."""
    if (header := source.find_declared_header("time")) and (unit := source.options.time_unit):
        source.feature_headers.add(header)  # it may be the age, which is also a feature
        times = source.read_numbers(header)
        # A screening visit may be at -1, so only the longer codes are suspect.
        source.issues += [
            issue
            for issue in find_value_issues(times.to_frame(header), {})
            if issue.check == "missing-code" and times[list(issue.rows)].abs().max() >= 99
        ]
        return "study", {"day": times * DAYS_PER_UNIT[unit]}
    header = (
        source.find_declared_header("date")
        or source.find_header(DATE_HEADERS)
        or _infer_date_header(source)
    )
    if header:
        return "calendar", {"day": source.read_dates(header, "day")}
    if parts := _find_date_part_headers(source):
        return "calendar", {"day": combine_date_parts(*map(source.read_numbers, parts))}
    if not find_visit_header(source):
        source.issues += [
            _build_undeclared_time_issue(header, "give `time_column` and `time_unit`")
            for header in source.table.cells
            if _TIME_HEADER.fullmatch(get_header_key(header))
        ]
    return None, {}


def validate_baseline_table(
    source: SourceTable, records: VisitRecords, feature_headers: Collection[str]
) -> None:
    """Report the columns that suggest times in a table whose rows are all taken as baseline."""
    if (
        records.time_origin
        or find_visit_header(source)
        or all(map(is_time_invariant, records.values))
    ):
        return
    for header, cells in source.table.cells.items():
        if header in feature_headers and ("." in header or source.options.is_declared(header)):
            continue
        is_reported = _TIME_HEADER.fullmatch(get_header_key(header))
        if is_reported or header in source.used_headers or cells.isin(["", "0"]).all():
            continue
        tokens = normalise_header(header)
        if _OTHER_DATE.search(tokens) or _SUBJECT_LEVEL_TERM.search(tokens):
            continue
        if _TIME_TERM.search(tokens) or cells.str.fullmatch(r"(19|20)\d\d-\d\d|").all():
            resolution = "name it with `date_column`, `time_column` or `visit_column`"
            source.issues.append(_build_undeclared_time_issue(header, resolution))


def _build_undeclared_time_issue(header: str, resolution: str) -> ValidationIssue:
    return ValidationIssue(
        "undeclared-time",
        "this may say when each row was taken.",
        f"If so, {resolution}. If every row is from baseline, add "
        f"{format_acceptance('undeclared-time', header)} to study.toml.",
        header,
        leakage=True,
    )


def is_row_date_header(header: str) -> bool:
    return not _OTHER_DATE.search(get_header_key(header)) and not is_post_baseline_header(header)


def _infer_date_header(source: SourceTable) -> str | None:
    """Return the only column that can date the rows, judged by its header or its cells."""
    headers = [
        header
        for header, cells in source.table.cells.items()
        if re.search(r"(?<![a-z])date|date$|datum", get_header_key(header))
        or contains_dates(cells.head(200))
        if header not in source.used_headers and header != source.find_declared_header("death")
        if (cells != "").any() and is_row_date_header(header)
    ]
    if len(headers) > 1:
        raise source.table.build_error(
            f"{format_list(headers)} could each be the date of a row. Name one with `date_column`."
        )
    source.notes += [f"Rows are dated by '{header}'." for header in headers]
    return next(iter(headers), None)


def _find_date_part_headers(source: SourceTable) -> list[str]:
    """Return the headers of a date in three columns, such as NACC's MRIYR, MRIMO and MRIDY."""
    for header in source.table.cells:
        stem = re.fullmatch(r"(.*)(?:yr|year)", get_header_key(header))
        if stem and is_row_date_header(header):
            month = source.find_header(f"{stem[1]}mo|{stem[1]}month")
            day = source.find_header(f"{stem[1]}dy|{stem[1]}day")
            if month and day:
                source.notes.append(f"Rows are dated by {format_list([header, month, day])}.")
                return [header, month, day]
    return []


def find_analyte_header(source: SourceTable) -> str | None:
    """Return the header that names each row's test, in a table with one row a test."""
    return source.find_declared_header("analyte") or source.find_header(_ANALYTE_HEADERS)


def find_diagnosis_header(source: SourceTable) -> str | None:
    if source.options.role_headers.get("diagnosis"):
        return source.find_declared_header("diagnosis")
    return source.find_header(DIAGNOSIS_HEADERS)


def add_diagnoses(
    sources: Sequence[SourceTable], tables: Sequence[VisitRecords]
) -> list[VisitRecords]:
    """Fill in `stage` for the main log, and for the tables that continue it.

    Other tables often repeat one diagnosis of each person on all rows, whatever the rows' dates.
    """
    headers = {i: header for i, header in enumerate(map(find_diagnosis_header, sources)) if header}
    if not headers:
        raise sources[0].table.build_error(
            "this is no study's table of diagnoses, and no column is called 'diagnosis'. Name it "
            f"with `diagnosis_column`. {sources[0].table.column_hint}"
        )
    stages = {index: _read_stages(sources[index], header) for index, header in headers.items()}
    visits = {index: _get_diagnosed_visits(tables[index], stages[index]) for index in headers}
    main = min(
        headers,
        key=lambda index: (tables[index].time_origin is None, not _has_changes(visits[index])),
    )
    results = list(tables)
    for index, header in headers.items():
        source = sources[index]
        if index == main or _is_continuation(source, visits[index], sources[main], visits[main]):
            _validate_stages(source, header, stages[index])
            rows = tables[index].rows.assign(stage=stages[index].fillna("").replace(UNKNOWN, ""))
            results[index] = replace(tables[index], rows=rows)
        else:
            source.notes.append(
                f"'{header}' is not used: it does not continue the diagnoses of "
                f"{sources[main].table.name}."
            )
    return results


def _get_diagnosed_visits(table: VisitRecords, stages: pd.Series) -> pd.DataFrame:
    """Return `subject`, `day`, `visit` and the stage's `rank` for the rows with a diagnosis."""
    visits = table.rows[["day", "visit"]].assign(
        subject=normalise_ids(table.rows["subject"]),
        rank=stages.map(STAGE_RANKS | {DEATH: max(STAGE_RANKS.values()) + 1}).astype(float),
    )
    return visits.dropna(subset="rank")


def _has_changes(visits: pd.DataFrame) -> bool:
    return bool(visits.drop_duplicates(["subject", "rank"])["subject"].duplicated().any())


def _is_continuation(
    source: SourceTable, visits: pd.DataFrame, main_source: SourceTable, main_visits: pd.DataFrame
) -> bool:
    """Return whether the diagnoses in `visits` are findings of their own rows' dates."""
    keys, main_keys = (set(map(get_header_key, item.table.cells)) for item in (source, main_source))
    if keys == main_keys:
        return True
    other_keys = keys - set(map(get_header_key, source.used_headers - source.feature_headers))
    has_similar_columns = not other_keys or bool(other_keys & main_keys)
    pairs = visits.reset_index(names="row").merge(main_visits, on="subject", suffixes=("", "_main"))
    if visits["day"].isna().all() and (visits["visit"] == "").all():
        return has_similar_columns and pairs.empty
    if _has_changes(visits):
        return True
    is_known_stage = (pairs["rank"] == pairs["rank_main"]).groupby(pairs["row"]).any()
    conflicts = pairs[_find_conflicts(pairs)]
    if conflicts.empty:
        return not is_known_stage.all() or (
            has_similar_columns and not _advances_progression(pairs)
        )
    if is_known_stage.all():
        return False
    header = find_diagnosis_header(source)
    issue = ValidationIssue(
        "conflicting-diagnoses",
        f"these diagnoses contradict {main_source.table.name}, and may be each person's last "
        "diagnosis and not that of the row's date.",
        "If so, rename the column. If they are diagnoses of those dates, add "
        f"{format_acceptance('conflicting-diagnoses', header)} to study.toml.",
        header,
        conflicts["row"].unique().tolist(),
    )
    source.issues.append(issue)
    return True


def _advances_progression(pairs: pd.DataFrame) -> bool:
    """Return whether a row dates a person's later stage before the main log first finds it."""
    is_progression = pairs["rank"] > pairs.groupby("row")["rank_main"].transform("min")
    same_stage = pairs[is_progression & (pairs["rank"] == pairs["rank_main"])]
    return bool((same_stage["day"] < same_stage["day_main"]).groupby(same_stage["row"]).all().any())


def _find_conflicts(pairs: pd.DataFrame) -> pd.Series:
    """Return the pairs of visits that differ in stage at one time, or imply a reversion."""
    days_apart = pairs["day"] - pairs["day_main"]
    rank_difference = pairs["rank"] - pairs["rank_main"]
    is_same_visit = (days_apart.abs() < DAYS_PER_UNIT["months"]) | (
        (pairs["visit"] == pairs["visit_main"]) & ~pairs["visit"].isin(["", "unknown"])
    )
    return (rank_difference != 0) & (is_same_visit | (days_apart * rank_difference < 0))


def _read_stages(source: SourceTable, header: str) -> pd.Series:
    """Return each row's stage, NaN if its label is unknown.

    Numbers are never inferred: 3 is dementia in one study, and MCI in another.
    """
    cells = source.read_text(header)
    declared = {_parse_stage_name(name): items for name, items in source.options.diagnosis.items()}
    codes = source.table.codes.get(header, {})
    for stage, patterns in declared.items():  # `diagnosis` may give a value label by its code
        declared[stage] = [*patterns, *(label for label in codes if codes[label] in patterns)]
    return cells.map({label: _resolve_label(label, declared) for label in cells.unique()})


def _validate_stages(source: SourceTable, header: str, stages: pd.Series) -> None:
    cells = source.table.cells[header]
    if (unknown := cells[stages.isna()]).empty:
        return
    example, known_stages = unknown.iloc[0], dict(stages.set_axis(cells).dropna().items())
    matches = get_close_matches(example, known_stages, 1)
    recoding = {example: known_stages[matches[0]] if matches else "MEANING"}
    cause = f"the meaning of {format_list(map(repr, sorted(set(unknown))), 12)} is not known."
    resolution = (
        f"Give it with `diagnosis={{'MEANING': {example!r}}}`, or as in "
        f"{format_setting(header, 'recode', recoding)}. The meanings are {format_list(_STAGES, 9)}."
    )
    source.issues.append(build_cell_issue("unknown-diagnosis", cause, resolution, unknown))


def _parse_stage_name(name: str) -> str:
    if (stage := normalise_group(name)) not in _STAGES:
        raise InputError(
            f"`diagnosis`: '{name}' is none of {format_list(_STAGES, 9)}. An example is "
            "`diagnosis={'MCI': '2,mild'}`."
        )
    return stage


def _resolve_label(label: str, declared: Mapping[str, Sequence[str]]) -> str | None:
    """Return the stage that `diagnosis` gives `label`, or else its standard meaning."""
    if not label:
        return UNKNOWN
    key = normalise_group(label)
    for stages in (
        [stage for stage, patterns in declared.items() if matches_any(label, patterns)],
        [stage for stage, patterns in declared.items() if key in map(normalise_group, patterns)],
    ):
        if len(stages) > 1:
            raise InputError(f"`diagnosis` gives '{label}' to {format_list(stages)}. Keep one.")
        if stages:
            return stages[0]
    return parse_stage(label)
