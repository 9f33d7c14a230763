"""Assign each column of a cohort table to a role or to a feature."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import lru_cache

import pandas as pd

from prodromal.cohort.issues import Issues, ValidationIssue
from prodromal.cohort.schema import ROLES, Schema, has_wildcard, matches_pattern
from prodromal.errors import InputError, format_list
from prodromal.files.tables import RawTable, get_header_key

#: Values of a `qc` column, by their meaning.
QC_VERDICTS = {
    **dict.fromkeys(["pass", "passed", "ok", "good", "accept", "accepted", "usable"], "pass"),
    **dict.fromkeys(["check", "borderline", "partial", "warn", "warning"], "check"),
    **dict.fromkeys(["fail", "failed", "failure", "bad", "unusable", "not ok"], "fail"),
    **dict.fromkeys(["reject", "rejected", "exclude", "excluded", "poor"], "fail"),
}
_ID = re.compile(r"((subject|subj|sub|participant|patient|person|study|nacc|oasis|pt|r)_?)?id")
_FEATURE = re.compile(r"([^\W\d][\w -]*)\.(.+)")
#: Other headers of the site, in order of precedence.
_SITE_HEADERS = [
    re.compile(
        rf"((study|clinical|recruit\w*|scan\w*|imaging|mri)[_-]?)?({noun})"
        r"([_-]?(id|name|code|number|no))?"
    )
    for noun in (
        "site",
        "cent(re|er|ro|rum)|zentrum",
        "hospital|clinic|institution|naccadc",
        "scanner",
    )
]
_QC_HEADER = re.compile(
    # 'sleep_quality' must not match.
    r"((\w+_|overall)?qc|((\w*_)?(scan|image|imaging|mri?|pet|t1w?|data|sample|overall)_?)?quality)"
    r"(_?(status|result|flag|rating|control|check))?"
)
#: A header that says what 1 or yes means, such as 'qc_pass' or 'failed_qc'.
_QC_FLAG_HEADER = re.compile(r"(\w+_)?(qc_?(pass|ok|fail)(ed)?|(pass|fail)(ed)?_?qc)")


def get_modality(feature: str) -> str:
    """Return 'mri' for 'mri.hippocampus_left'."""
    return feature.partition(".")[0]


@lru_cache(2**16)  # each fitted model tests every header
def is_id_header(header: str) -> bool:
    key = get_header_key(header).replace(".", "_")
    return key == "subject" or bool(_ID.fullmatch(key))


def find_role_columns(
    table: RawTable, schema: Schema, issues: list[ValidationIssue]
) -> dict[str, str]:
    """Return the header of each role that the table has. Append problems to `issues`."""
    headers = {}
    for role, name in schema.roles.items():
        if header := table.find_header(name):
            headers[role] = header
        else:
            cause = f"there is no column '{name}' for `{role}_column`."
            issues.append(_build_unknown_column_issue(table, name, cause))
    unassigned = [h for h in table.cells if schema.get_settings(h, wildcards=False).role is None]
    for role in ROLES:
        if (header := table.find_header(role)) in unassigned:
            headers.setdefault(role, str(header))
    exact_features = {get_header_key(pattern) for pattern, _ in schema.feature_patterns}
    candidates = [header for header in unassigned if header not in headers.values()]
    if "subject" not in headers:
        ids = [header for header in candidates if _ID.fullmatch(get_header_key(header))]
        # RID and PTID name the same people. A row counter beside a repeated ID does not.
        if len({table.cells[header].nunique() for header in ids}) > 1:
            cause = f"{format_list(ids)} could each be the ID."
            resolution = "Name one with `subject_column`."
            issues.append(ValidationIssue("ambiguous-id", cause, resolution, acceptable=False))
        elif ids:
            headers["subject"] = min(
                ids, key=lambda header: (get_header_key(header) == "id", header)
            )
    keys = {h: key for h in candidates if (key := get_header_key(h)) not in exact_features}
    inferred = {"site": _find_site_headers(keys), "qc": _find_qc_headers(table, keys)}
    for role, matches in inferred.items():
        if role not in headers and (header := next(matches, None)):
            headers[role] = header
    return headers


def _find_site_headers(keys: Mapping[str, str]) -> Iterator[str]:
    for pattern in _SITE_HEADERS:
        yield from (header for header, key in keys.items() if pattern.fullmatch(key))


def _find_qc_headers(table: RawTable, keys: Mapping[str, str]) -> Iterator[str]:
    for header, key in keys.items():
        is_named = _QC_HEADER.fullmatch(key) or _QC_FLAG_HEADER.fullmatch(key)
        if is_named and "fail" in set(parse_qc_verdicts(table.cells[header], header)):
            yield header


def parse_qc_verdicts(cells: pd.Series, header: str) -> pd.Series:
    """Return 'pass', 'check' or 'fail' for each cell, or the cell if its meaning is unknown."""
    verdicts = dict(QC_VERDICTS)
    if _QC_FLAG_HEADER.fullmatch(key := get_header_key(header)):
        true_verdict, false_verdict = ("fail", "pass") if "fail" in key else ("pass", "fail")
        verdicts |= dict.fromkeys(["1", "1.0", "yes", "y", "true"], true_verdict)
        verdicts |= dict.fromkeys(["0", "0.0", "no", "n", "false"], false_verdict)
    return cells.str.lower().map(verdicts).fillna(cells)


def find_feature_columns(
    table: RawTable, schema: Schema, roles: Mapping[str, str], issues: list[ValidationIssue]
) -> dict[str, str]:
    """Map each MODALITY.NAME to its header, sorted by name. Append problems to `issues`."""
    candidates = {
        get_header_key(header): header
        for header in table.cells
        if header not in roles.values() and not _is_reserved(header)
    }
    names = {header: key for key, header in candidates.items() if _FEATURE.fullmatch(header)}
    if patterns := schema.feature_patterns:
        # With declared features, R's 'Follow.up.months' is not meant to be one as well.
        expected = schema.expected_modalities
        names = {header: name for header, name in names.items() if get_modality(name) in expected}
    declared: dict[str, str] = {}
    for pattern, modality in patterns:
        prefix = _normalise_modality(modality) + "."
        if not (matches := _match_headers(candidates, pattern)):
            cause = f"'{pattern}' for {modality} in `modality` matches no candidate feature."
            resolution = f"The candidates are {format_list(candidates.values(), 12) or 'none'}."
            issues.append(_build_unknown_column_issue(table, pattern, cause, resolution))
        for header in matches:
            declared.setdefault(header, prefix + get_header_key(header).removeprefix(prefix))
    headers: dict[str, str] = {}
    for header, name in (names | declared).items():
        if schema.is_excluded(header):
            continue
        if headers.setdefault(name, header) != header:
            cause = f"'{headers[name]}' and '{header}' are both {name}."
            resolution = "Rename one, or leave it out with `exclude_columns`."
            issues.append(ValidationIssue("duplicate-feature", cause, resolution, acceptable=False))
    return dict(sorted(headers.items()))


def check_declared_columns(table: RawTable, schema: Schema) -> Issues:
    """Report the patterns of `exclude_columns` and of column settings that match nothing."""
    headers = {get_header_key(header): header for header in table.cells}
    for pattern in schema.exclude_columns:
        if not _match_headers(headers, pattern):
            cause = f"`exclude_columns`: '{pattern}' matches no column."
            yield _build_unknown_column_issue(table, pattern, cause)
    for pattern, settings in schema.columns.items():
        # The other two functions report a missing role or feature.
        if not (settings.role in ROLES or settings.modality or _match_headers(headers, pattern)):
            cause = f"the settings of '{pattern}' match no column."
            yield _build_unknown_column_issue(table, pattern, cause)


def _match_headers(headers_by_key: Mapping[str, str], pattern: str) -> list[str]:
    if not has_wildcard(pattern):
        return list(filter(None, [headers_by_key.get(get_header_key(pattern))]))
    return [header for key, header in headers_by_key.items() if matches_pattern(key, pattern)]


def _build_unknown_column_issue(
    table: RawTable, pattern: str, cause: str, resolution: str | None = None
) -> ValidationIssue:
    matches = get_close_matches(pattern, list(table.cells), n=1)
    suggestion = "".join(f"Did you mean '{header}'? " for header in matches if header != pattern)
    resolution = suggestion + (resolution or table.column_hint)
    return ValidationIssue("unknown-column", cause, resolution, acceptable=False, pattern=pattern)


def _is_reserved(header: str) -> bool:
    """Match IDs, outcomes and paths, and the unnamed row numbers that R and pandas write."""
    key = get_header_key(header)
    is_unnamed = re.fullmatch(r"column_\d+|unnamed:_\d+", key)
    return key in ROLES or bool(is_unnamed) or is_id_header(header)


def _normalise_modality(name: str) -> str:
    if not re.fullmatch(r"[\w-]+", get_header_key(name)):
        raise InputError(f"'{name}' cannot name a modality. Use letters, digits, _ and -.")
    return get_header_key(name)
