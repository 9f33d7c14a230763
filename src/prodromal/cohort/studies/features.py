"""Read the features that the user declares: headers MODALITY.NAME, and `modality`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from prodromal.cohort.columns import find_feature_columns, get_modality
from prodromal.cohort.issues import ValidationIssue, resolve_issues
from prodromal.cohort.reader import parse_feature
from prodromal.cohort.schema import STANDARD_MODALITIES, matches_any, matches_pattern
from prodromal.cohort.studies.generic import (
    find_analyte_header,
    find_diagnosis_header,
    find_head_size_header,
)
from prodromal.cohort.studies.options import ReaderOptions
from prodromal.cohort.studies.source_table import SourceTable
from prodromal.cohort.studies.units import unify_units
from prodromal.cohort.tracers import normalise_tracer
from prodromal.cohort.validation.header_rules import find_post_baseline_headers
from prodromal.cohort.visit_records import HEAD_SIZE, VisitRecords
from prodromal.errors import format_list
from prodromal.files.dates import contains_dates
from prodromal.files.tables import RawTable, get_header_key

_VOLUME = re.compile(r"mri\..*(vol|mm3|mm³|_ml|hippoc|amygdal|ventric|thalam|whole_?brain)")
_NO_VOLUME = re.compile(r"thick|area|ratio|norm|adj|frac|perc|%|icv|tiv|score|mta|atroph|_z$")
#: In a long table, one column names each row's analyte, and this one holds its value.
_VALUE_FEATURE = re.compile(r"[^.]+\.((test|lab)_?)?(value|result|level|concentration|score)s?")
_ASSAY_HEADERS = "assay|csf.assay|csf assay|platform|csf.platform"
_SPECIMEN_HEADERS = "specimen|specimen type|sample type|matrix|material|fluid"


def find_feature_names(
    sources: Sequence[SourceTable], options: ReaderOptions, issues: list[ValidationIssue]
) -> list[dict[str, str]]:
    """Map each table's headers to feature names. A pattern may match in any of the tables."""
    candidates = list(map(_get_candidate_headers, sources))
    headers = {get_header_key(header): header for group in candidates for header in group}
    table_names = format_list(source.table.name for source in sources)
    combined = RawTable(table_names, pd.DataFrame(columns=list(headers.values())))
    problems: list[ValidationIssue] = []
    features = find_feature_columns(combined, options.schema, {}, problems)
    for keyword, patterns in {"volumes": options.volumes, "trust": options.trust}.items():
        for pattern in patterns:
            if not any(matches_pattern(text, pattern) for text in (*features, *features.values())):
                cause = f"'{pattern}' in `{keyword}` matches no declared feature."
                problems.append(ValidationIssue("unknown-column", cause, acceptable=False))
    issues += resolve_issues(problems, options.schema, table_names)
    names = {get_header_key(header): name for name, header in features.items()}
    return [
        {header: names[key] for header in group if (key := get_header_key(header)) in names}
        for group in candidates
    ]


def _get_candidate_headers(source: SourceTable) -> list[str]:
    """Return the headers that can be features. In a study's table, only declared ones can."""
    reserved = source.used_headers - source.feature_headers | {
        find_diagnosis_header(source),
        source.find_header(_ASSAY_HEADERS),
        source.find_declared_header("analyte"),
    }
    headers = [header for header in source.table.cells if header not in reserved]
    if source.table_format is None:
        return headers
    if any(pattern == "*" for pattern, _ in source.options.schema.feature_patterns):
        source.notes.append("A lone '*' adds nothing from a study's table. Name the columns.")
    return [
        header
        for header in headers
        if source.options.is_declared(header)
        or header in source.feature_headers
        or ("." in header and get_modality(header) in STANDARD_MODALITIES)
    ]


def add_features(
    records: VisitRecords, source: SourceTable, names: Mapping[str, str]
) -> VisitRecords:
    """Add the columns in `names`, which maps headers to feature names."""
    options, time_header = source.options, source.find_declared_header("time")
    names = {
        header: name
        for header, name in names.items()
        if header not in source.used_headers
        or (header == time_header and options.is_declared(header))
    }
    names = _drop_post_baseline_columns(source, names)
    source.field_headers |= {name: header for header, name in names.items()}
    values = pd.DataFrame(
        {name: _read_feature(source, header) for header, name in names.items()},
        index=records.values.index,
    )
    values = _split_by_analyte(source, values)
    if find_analyte_header(source):
        values = _split_by_method(source, values, f"{_ASSAY_HEADERS}|method|kit", ("",))
        values = unify_units(source, _split_by_method(source, values, _SPECIMEN_HEADERS, ("",)))
    else:
        values = _split_by_method(source, values, _ASSAY_HEADERS, ("csf.", "plasma.", "blood."))
    values = split_by_tracer(source, values)
    head_header = find_head_size_header(source)
    volumes = [
        name
        for name in values
        if source.field_headers[name] != head_header and _is_volume(source, name, values[name])
    ]
    if head_header and (volumes or source.find_declared_header("head_size")):
        values = values.drop(columns=[names[head_header]] if head_header in names else [])
        values = values.assign(**source.read_measures({HEAD_SIZE: head_header}))
        if volumes and (values[HEAD_SIZE] > 0).any():
            source.notes.append(
                f"Divided by the head size in '{head_header}': {format_list(volumes)}."
            )
    values = records.values.drop(columns=values.columns, errors="ignore").join(values)
    return replace(records, values=values, volumes=(*records.volumes, *volumes))


def _drop_post_baseline_columns(source: SourceTable, names: dict[str, str]) -> dict[str, str]:
    markers = find_post_baseline_headers(source.table.cells.columns) if names else {}
    pattern = source.study.post_baseline_pattern
    dropped = [
        header
        for header, name in names.items()
        if header in markers
        or header in source.post_baseline_headers
        or (pattern and re.fullmatch(pattern, get_header_key(header)))
        or contains_dates(source.table.cells[header])
        if not source.options.is_trusted(header, name)
    ]
    if dropped:
        source.notes.append(
            f"{format_list(map(repr, dropped), 20)} may depend on later visits, and so gave no "
            "feature. Name any that was known at the visit with `trust`."
        )
    return {header: name for header, name in names.items() if header not in dropped}


def _read_feature(source: SourceTable, header: str) -> pd.Series:
    column_type = source.options.schema.get_settings(header).type
    values = parse_feature(source.reader, header, column_type, source.issues)
    return source.mask_missing_codes(header, values) if isinstance(values, np.ndarray) else values


def _is_volume(source: SourceTable, name: str, values: pd.Series) -> bool:
    if values.dtype != float:
        return False
    if patterns := source.options.volumes:
        return matches_any(source.field_headers[name], patterns) or matches_any(name, patterns)
    # Fractions and z-scores are adjusted already. A rare negative value is a missing code.
    is_raw = (values > 1).any() and (values < 0).sum() <= (values > 10).sum()
    return bool(is_raw and _VOLUME.match(name) and not _NO_VOLUME.search(name))


def _split_by_analyte(source: SourceTable, values: pd.DataFrame) -> pd.DataFrame:
    """Pivot a table with a row for each test to one feature for each test."""
    header = find_analyte_header(source)
    names = [name for name in values if _VALUE_FEATURE.fullmatch(name)]
    is_spread = header and not set(source.field_headers.values()).isdisjoint(
        map(get_header_key, source.table.cells[header].unique())
    )
    if source.find_declared_header("analyte") and not names and not is_spread:
        names = [n for n in values.select_dtypes(float) if get_modality(n) != "demographics"]
    if not header or not names:
        return values
    analytes = _read_keys(source, header)
    source.notes.append(
        f"Each '{header}' is a feature: {format_list(sorted(analytes.unique()), 10)}."
    )
    values = values.drop(columns=[name for name in values if source.field_headers[name] == header])
    prefixes = {name: f"{get_modality(name)}." if len(names) == 1 else f"{name}_" for name in names}
    return _split_columns(source, values, prefixes, analytes)


def _read_keys(source: SourceTable, header: str) -> pd.Series:
    cells = source.read_text(header)
    return cells.map({text: get_header_key(text) or "unknown" for text in cells.unique()})


def _split_by_method(
    source: SourceTable, values: pd.DataFrame, choices: str, prefixes: tuple[str, ...]
) -> pd.DataFrame:
    """Give each assay or specimen its own features, if the column `choices` shows several."""
    header = source.find_header(choices)
    markers = [
        name
        for name in values.select_dtypes(float)
        if name.startswith(prefixes) and get_modality(name) != "demographics"
    ]
    if not header or not markers or header == source.find_declared_header("analyte"):
        return values
    methods = _read_keys(source, header).where(values[markers].notna().any(axis="columns"))
    if methods.nunique() < 2:
        return values
    source.notes.append(
        f"Values are kept apart by '{header}': {format_list(sorted(methods.dropna().unique()))}."
    )
    split = _split_columns(source, values, {name: f"{name}_" for name in markers}, methods)
    if not find_analyte_header(source):
        return split
    # Each test has only some of the methods.
    return split.loc[:, split.notna().any() | split.columns.isin(values.columns)]


def split_by_tracer(source: SourceTable, values: pd.DataFrame) -> pd.DataFrame:
    """Give each tracer its own uptake ratios, which have a different scale for each."""
    names = [name for name in values if "suvr" in f"{name} {source.field_headers[name]}".lower()]
    if not names or not source.find_header("TRACER"):
        return values
    cells = source.read_text("TRACER")
    tracers = cells.map(
        {text: normalise_tracer(text).lower() or "unknown" for text in cells.unique()}
    )
    if not source.table_format:
        names = [name for name in names if tracers[values[name].notna()].nunique() > 1]
    return _split_columns(source, values, {name: f"{name}_" for name in names}, tracers)


def _split_columns(
    source: SourceTable, values: pd.DataFrame, prefixes: Mapping[str, str], keys: pd.Series
) -> pd.DataFrame:
    """Replace each column in `prefixes` by one column, named prefix + key, for each key."""
    columns = {}
    for key in sorted(keys.dropna().unique()):
        for name, prefix in prefixes.items():
            columns[prefix + key] = values[name].where(keys == key)
            source.field_headers[prefix + key] = source.field_headers[name]
    others = values.drop(columns=[*prefixes, *columns], errors="ignore")
    return others.join(pd.DataFrame(columns, index=values.index))
