"""Load the input tables, detect each one's format from its headers, and parse it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from prodromal.cohort import bids
from prodromal.cohort.columns import check_declared_columns
from prodromal.cohort.issues import ValidationIssue, capture_errors, resolve_issues
from prodromal.cohort.preparation import RowFilter, check_hidden_rows, filter_rows, recode_cells
from prodromal.cohort.reader import TableSource
from prodromal.cohort.studies import adni, aibl, features, freesurfer, generic, nacc, oasis
from prodromal.cohort.studies.options import ReaderOptions
from prodromal.cohort.studies.shapes import dates, events, labels, long, redcap, wide
from prodromal.cohort.studies.source_table import SourceTable, StudyFormat, to_alphanumeric_key
from prodromal.cohort.validation.header_rules import is_post_baseline_header
from prodromal.cohort.validation.outcomes import build_outcome_filter_issue
from prodromal.cohort.visit_records import VisitRecords
from prodromal.errors import InputError, format_list
from prodromal.files.tables import RawTable, read_table
from prodromal.files.workbooks import is_workbook

STUDIES = (adni.STUDY, aibl.STUDY, nacc.STUDY, oasis.OASIS_1, oasis.OASIS_2, oasis.OASIS_3)
_GENERIC = StudyFormat("generic")


@dataclass(frozen=True)
class ParsedTables:
    study: StudyFormat
    records: list[VisitRecords]
    #: The detected format of each table, and the assumptions made in reading it.
    notes: list[str]
    #: The features that the user declared, and did not name in `trust`.
    untrusted_features: set[str]
    files: list[Path]


def parse_tables(
    inputs: Sequence[TableSource], options: ReaderOptions, issues: list[ValidationIssue]
) -> ParsedTables:
    """Read the tables of one study, and append their problems to `issues`.

    Raises only if a table's structure is unknown, so that its other columns cannot be checked.
    """
    tables, files = _load_tables(inputs, options)
    dictionaries = list(map(redcap.parse_dictionary, tables))
    tables = [table for table, fields in zip(tables, dictionaries, strict=True) if not fields]
    if not tables:
        raise InputError("A REDCap data dictionary holds no data. Give the export as well.")
    study = _detect_study(tables)
    sources = [_prepare_source(table, study, options) for table in tables]
    options = _reshape_sources(sources, [field for item in dictionaries for field in item], options)
    # A role may name a header from before the change of shape, or from after it.
    combined = _combine_headers([*tables, *(source.table for source in sources)])
    tables = [source.table for source in sources]
    for role, headers in options.role_headers.items():
        if absent := [header for header in headers if not combined.find_header(header)]:
            problem = f"there is no column '{absent[0]}' for `{role}_column`."
            raise combined.build_error(f"{problem} {combined.column_hint}")
    try:
        records = _read_records(sources, options)
        names = features.find_feature_names(sources, options, issues)
        records = list(map(features.add_features, records, sources, names))
        combined = _combine_headers(tables, (name for table in records for name in table.values))
        problems = check_declared_columns(combined, options.schema)
        issues += resolve_issues(problems, options.schema, combined.name)
        records = list(map(_apply_schema, sources, records, names))
        derived = list(map(events.apply_event_times, sources, records))
    finally:
        for source in sources:
            issues += resolve_issues(source.issues, options.schema, source.table.name)
    records = list(_separate_unpoolable_features(sources, [items[0] for items in derived]))
    notes = [line for lines in map(_describe_table, sources, records, names) for line in lines]
    declared_headers = {header for table_names in names for header in table_names}
    untrusted_features = {
        name
        for table in records
        for name, header in table.headers.items()
        if header in declared_headers and not options.is_trusted(header, name)
    }
    records += [table for items in derived for table in items[1:]]
    return ParsedTables(study, records, notes, untrusted_features, files)


def has_visit_shape(table: RawTable) -> bool:
    """Return whether `table` holds visits in its headers, as REDCap events, or by event times."""
    source = SourceTable(table, _GENERIC, ReaderOptions())
    if source.find_header(redcap.LONGITUDINAL_HEADERS) or redcap.parse_dictionary(table):
        return True
    if events.find_event_time_header(source) and table.cells.iloc[:, 0].duplicated().any():
        return True
    return bool(wide.find_anchors(source)[1])


def _load_tables(
    inputs: Sequence[TableSource], options: ReaderOptions
) -> tuple[list[RawTable], list[Path]]:
    """Return the tables and their files. Of a wide study table, load only the columns in use."""

    def select_headers(headers: list[str]) -> Collection[str]:
        table_format = next(filter(None, (study.find_format(headers) for study in STUDIES)), None)
        if not table_format or not table_format.loaded_headers:
            return headers
        keys = set(map(to_alphanumeric_key, table_format.loaded_headers))
        return [
            header
            for header in headers
            if to_alphanumeric_key(header) in keys or options.is_referenced(header)
        ]

    sheets = list(options.sheets)
    tables, session_files, files = [], [], []
    for item in inputs:
        if isinstance(item, pd.DataFrame):
            tables.append(read_table(item, select_headers=select_headers))
            continue
        for path in bids.list_tables(Path(item)) if Path(item).is_dir() else [Path(item)]:
            files.append(path)
            if path.match(bids.SESSIONS_PATTERN):
                session_files.append(path)
                continue
            sheet = sheets.pop(0) if sheets and path.is_file() and is_workbook(path) else None
            table = freesurfer.undo_transpose(
                read_table(path, sheet=sheet, select_headers=select_headers)
            )
            tables.append(replace(table, name=f"{table.name} [{sheet}]") if sheet else table)
    if sheets:
        raise InputError(f"`sheet` '{sheets[0]}' has no workbook. Give one name a workbook.")
    return ([bids.read_sessions(session_files), *tables] if session_files else tables), files


def _combine_headers(tables: Sequence[RawTable], extra_names: Iterable[str] = ()) -> RawTable:
    """Return an empty table with all headers, since a declaration may match in any table."""
    headers = dict.fromkeys([*(header for table in tables for header in table.cells), *extra_names])
    name = format_list(table.name for table in tables)
    return RawTable(name, pd.DataFrame(columns=list(headers)))


def _detect_study(tables: Sequence[RawTable]) -> StudyFormat:
    """Return the study whose table of diagnoses is among `tables`."""
    evidence: dict[StudyFormat, str] = {}
    for table in tables:
        for study in STUDIES:
            if any(item.matches(table.cells.columns) for item in study.diagnosis_formats):
                evidence.setdefault(study, f"{table.name} is from {study.name}")
                break
    if len(evidence) > 1:
        raise InputError(f"{format_list(evidence.values())}. Build one cohort for each study.")
    return next(iter(evidence), _GENERIC)


def _prepare_source(table: RawTable, study: StudyFormat, options: ReaderOptions) -> SourceTable:
    issues = check_hidden_rows(table, options.schema)
    table, hidden_rows = filter_rows(table, replace(options.schema, filters=()))
    if table.cells.empty:
        raise table.build_error("all rows are hidden. Use `hidden_rows='include'`.")
    source = SourceTable(table, study, options)
    source.issues += issues
    if len(hidden_rows):
        source.notes.append(f"{len(hidden_rows):,} hidden rows were not read.")
    return source


def _reshape_sources(
    sources: Sequence[SourceTable], dictionary: Sequence[redcap.Field], options: ReaderOptions
) -> ReaderOptions:
    """Give each table one row a visit and one date a row, and apply the column settings.

    Returns `options`, with any features that a known table has by default.
    """
    for source in sources:
        # BIDS sessions files, whose rows are named and not numbered, have a fixed shape.
        is_generic = not source.table_format and source.table.name != bids.SESSIONS_PATTERN
        forms = None
        if is_generic:
            if redcap.is_export(source, dictionary):
                forms = redcap.normalise_export(source, dictionary)
            if not labels.find_outcome_header(source) and wide.stack_visits(source, forms):
                forms = forms and [list(source.table.cells)]
            long.spread_tests(source)
        roles = {"subject": source.find_declared_header("subject") or "subject"}
        source.replace_cells(recode_cells(source.table, replace(options.schema, roles=roles)).cells)
        if is_generic:
            dates.split_by_date(source, forms)
    if sources[0].study is not _GENERIC:
        return options
    labels.extract_labels(sources)
    events.declare_event_columns(sources)
    return events.add_paquid_features(sources, options)


def _read_records(sources: Sequence[SourceTable], options: ReaderOptions) -> list[VisitRecords]:
    records = [
        source.table_format.read(source) if source.table_format else generic.read_records(source)
        for source in sources
    ]
    if sources[0].study is _GENERIC or options.role_headers.get("diagnosis"):
        records = generic.add_diagnoses(sources, records)
    elif options.diagnosis:
        raise InputError("`diagnosis` applies to a study's table only with `diagnosis_column`.")
    _validate_roles_applied(sources, options)
    return records


def _validate_roles_applied(sources: Sequence[SourceTable], options: ReaderOptions) -> None:
    """Raise if a study format, which chooses its own columns, would ignore a declared one."""
    for role, role_headers in options.role_headers.items():
        for declared in role_headers if role not in ("head_size", "analyte") else ():
            matches = [
                (item, header) for item in sources if (header := item.table.find_header(declared))
            ]
            if matches and all(
                item.table_format and header not in item.used_headers for item, header in matches
            ):
                source, header = matches[0]
                raise source.table.build_error(
                    f"`{role}_column` does not apply to this table from {source.study.name}. "
                    "Leave it out, or give the column in a table of its own with the IDs.",
                    column=header,
                )


def _apply_schema(
    source: SourceTable, records: VisitRecords, feature_names: Mapping[str, str]
) -> VisitRecords:
    """Apply column exclusions, quality control and filters."""
    headers = source.field_headers
    excluded = [
        name
        for name in records.values
        if "." in name
        if any(map(source.options.schema.is_excluded, (name, headers.get(name, name))))
    ]
    records = replace(records, values=records.values.drop(columns=excluded), headers=headers)
    records = generic.mask_failed_rows(records, source)
    if not source.table_format and not records.has_diagnoses:
        generic.validate_baseline_table(source, records, feature_names)
    for row_filter in source.options.row_filters:
        with capture_errors(source.issues, "filter"):
            records = _apply_filter(source, records, row_filter)
    return records


def _apply_filter(
    source: SourceTable, records: VisitRecords, row_filter: RowFilter
) -> VisitRecords:
    """Record which visits match. In a table of measurements, also blank the other rows.

    A log keeps all of its rows, because a filter such as 'mmse>=24' would remove the outcomes.
    """
    if (header := row_filter.find_header(source.table, source.options.schema)) is None:
        return records
    if is_post_baseline_header(header):
        source.issues.append(build_outcome_filter_issue(row_filter.text, header))
    cells = source.get_cells(header)
    column_table = replace(source.table, cells=source.table.cells.assign(**{header: cells}))
    mask = row_filter.match_rows(column_table, source.options.schema)
    visit_keys = [records.rows[key] for key in ("subject", "day", "visit")]
    matches = mask.astype(float).where(cells != "").groupby(visit_keys, dropna=False)
    filter_matches = records.filter_matches.assign(**{row_filter.text: matches.transform("max")})
    values = records.values if records.has_diagnoses else records.values.where(mask, axis="index")
    return replace(records, values=values, filter_matches=filter_matches)


def _separate_unpoolable_features(
    sources: Sequence[SourceTable], tables: Sequence[VisitRecords]
) -> Iterator[VisitRecords]:
    """Number the features whose meaning may differ between two tables of one format."""
    formats = [source.table_format for source in sources]
    for index, (table_format, table) in enumerate(zip(formats, tables, strict=True)):
        pattern = table_format and table_format.unpoolable_pattern
        if not pattern or formats.count(table_format) < 2:
            yield table
            continue
        names, number = table.values.columns, formats[: index + 1].count(table_format)
        renamed = {name: f"{name}_{number}" for name in names[names.str.fullmatch(pattern)]}
        yield replace(
            table,
            values=table.values.rename(columns=renamed),
            volumes=tuple(renamed.get(name, name) for name in table.volumes),
            headers={renamed.get(name, name): header for name, header in table.headers.items()},
        )


def _describe_table(
    source: SourceTable, records: VisitRecords, feature_headers: Collection[str]
) -> list[str]:
    if source.table_format:
        kind = f"{source.study.name} {source.table_format.title}".replace("ADNI ADNI", "ADNI")
    elif records.labels is not None:
        kind = "a table of labels"
    elif records.has_diagnoses:
        kind = "a visit log"
    else:
        kind = (
            "FreeSurfer" if freesurfer.is_freesurfer_table(source.table.cells) else "measurements"
        )
    read_headers = {*source.used_headers, *feature_headers}
    unread = [header for header in source.table.cells if header not in read_headers]
    if kind == "FreeSurfer" and unread:
        source.notes.append(f"Not read: {format_list(unread)}. Add any with `modality`.")
    feature_count = sum("." in name for name in records.values)
    if not feature_count and not source.table_format:
        source.notes.append("It gave no feature. Name its columns with `modality`.")
    title = f"{source.table.name}: {kind}, {len(records.rows):,} rows, {feature_count} features"
    return [title, *(f"  {note}" for note in dict.fromkeys(source.notes))]
