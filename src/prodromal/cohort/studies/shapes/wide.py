"""Stack a table that has one row a person, and a visit in each header, as in 'mmse_year1'."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from prodromal.cohort.groups import parse_stage
from prodromal.cohort.issues import ValidationIssue, format_acceptance, format_setting, raise_errors
from prodromal.cohort.schema import matches_any
from prodromal.cohort.studies.generic import (
    DIAGNOSIS_HEADERS,
    find_diagnosis_header,
    find_subject_header,
)
from prodromal.cohort.studies.source_table import SourceTable, stack_rows, to_alphanumeric_key
from prodromal.cohort.studies.visit_codes import (
    BASELINE,
    SCREENING,
    VISIT_PATTERN,
    has_known_time,
    normalise_visit,
)
from prodromal.cohort.validation.header_rules import normalise_header
from prodromal.errors import format_list
from prodromal.files.dates import contains_dates

_START = r"(?:(?<![^\W_])|(?<=[a-z])(?=[A-Z]))"
_END = r"(?:(?![^\W_])|(?<=[a-z\d])(?=[A-Z][a-z]))"
#: Names that end in a number which is no visit.
_NUMBERED_NAME = re.compile(
    r"(.*(apoe?|apoee|a(b|beta)4|vit\w*b1|tau18|tau21|tau23)|b1|t)\d|.*adas(cog)?1[0134]"
)
_NUMBERED_PROTEIN = re.compile(r"(.*[\W_])?(il|ccl|cxcl|mmp)[\W_]\d\d?", re.IGNORECASE)
_UNMARKED = ""
_VISIT_HEADER = "visit of the column"
#: With more repeated IDs, the table has a row for each visit already.
_MAX_REPEATED_FRACTION = 0.2

#: The header of one measure at each visit code.
type _Series = dict[str, str]


class _Split(NamedTuple):
    stem: str
    #: The part of the header that names the visit.
    marker: str
    #: Whether a separator or a capital letter delimits the marker.
    is_delimited: bool


def stack_visits(source: SourceTable, forms: Sequence[Sequence[str]] | None) -> bool:
    """Reshape `source` if its diagnosis or its date has a column for each visit.

    `forms` has the headers of each form of a REDCap export.
    """
    splits, diagnoses, times = find_anchors(source)
    if not (anchors := diagnoses | times):
        _check_unrecognised_visits(source)
        return False
    is_numbered = all(split.marker.isdecimal() for split in anchors.values())
    if is_numbered and not times and _has_other_diagnosis(source, diagnoses):
        return False  # 'dx1' and 'dx2' beside 'diagnosis' are comorbidities
    if forms and _declare_dated_forms(source, forms, diagnoses, times):
        return False
    subject = find_subject_header(source)
    if source.table.cells[subject].duplicated().mean() > _MAX_REPEATED_FRACTION:
        return False
    del splits[subject]
    series = _group_headers(source, splits, anchors)
    if not diagnoses and sum(len(group) > 1 for group in series.values()) < 2:
        return False
    first = _select_first_visit(source, series, diagnoses, times)
    if diagnoses:
        _validate_times(source, diagnoses, times, first)
        _validate_baseline_diagnosis(source, series, diagnoses)
    _check_numbered_features(source, series)
    columns = _name_columns(source, series, first)
    later = {code for group in columns.values() for code in group} - {first}
    visits = {code: code for code in (first, *sorted(later, key=lambda c: (_get_order(c), c)))}
    source.notes.append(f"It has a column for each visit: {format_list(visits, 12)}.")
    if not diagnoses:  # a first puncture need not be from baseline, so only its date counts
        visits |= {code: "" for code in visits if not code.startswith("m")}
    elif not first.startswith("m") and first not in source.options.schedule:
        visits[first] = BASELINE
    _stack_columns(source, subject, columns, visits)
    return True


def _check_numbered_features(source: SourceTable, series: Mapping[str, _Series]) -> None:
    """Report 'TAU2' beside 'TAU', and 'tau_18', if no diagnosis or date has that number."""
    keys, schema = set(map(_get_key, series)), source.options.schema
    patterns = [pattern for pattern, _ in schema.feature_patterns]
    for header in (group[_UNMARKED] for group in series.values() if set(group) == {_UNMARKED}):
        match = re.fullmatch(r"(\D+?)([\W_]?)([1-9]\d?)", header)
        if (
            not match
            or not matches_any(header, patterns)
            or matches_any(header, schema.exclude_columns)
            or source.options.is_trusted(header, header)
            or _NUMBERED_NAME.fullmatch(to_alphanumeric_key(header))
            or _NUMBERED_PROTEIN.fullmatch(header)
        ):
            continue
        stem, separator, number = match.groups()
        if _get_key(stem) in keys or (separator and int(number) % 6 == 0):
            issue = ValidationIssue(
                "later-visit",
                f"the table has a column for each visit, so {number} may name a later visit.",
                "Name it in `exclude_columns`. If it was measured at baseline, name it in `trust`.",
                header,
                leakage=True,
            )
            source.issues.append(issue)


def _name_columns(
    source: SourceTable, series: Mapping[str, _Series], first: str
) -> dict[str, _Series]:
    """Assign the headers without a visit to `first`. Return the series by their new headers."""
    columns, single_headers, ignored = {}, [], []
    for stem, group in series.items():
        if header := group.pop(_UNMARKED, None):
            if first in group:
                ignored.append(header)
            else:
                single_headers += [] if group else [header]
                group[first] = header
        # The user's options may name the measure, or the header of its first visit.
        header, is_named = group.get(first, stem), source.options.is_referenced
        columns[header if is_named(header) and not is_named(stem) else stem] = group
    if single_headers:
        source.notes.append(f"Taken as from the first visit: {format_list(single_headers, 8)}.")
    if ignored:
        source.notes.append(f"Not read, since their visit is unknown: {format_list(ignored)}.")
    return columns


def _stack_columns(
    source: SourceTable, subject: str, columns: Mapping[str, _Series], visits: Mapping[str, str]
) -> None:
    """`visits` maps each code, in order, to the text of its rows in the new column of visits."""
    cells, parts = source.table.cells, list[pd.DataFrame]()
    for code, text in visits.items():
        part = {name: cells[group[code]] for name, group in columns.items() if code in group}
        frame = pd.DataFrame(part, cells.index)
        frame = frame[(frame != "").any(axis="columns")]
        for name in columns if not parts else ():  # a time since baseline has no first column
            if name not in part and matches_any(name, source.options.role_headers["time"]):
                frame[name] = "" if "age" in name.lower() else "0"
        parts.append(frame.assign(**{subject: cells[subject][frame.index], _VISIT_HEADER: text}))
    codes = {
        name: source.table.codes[header]
        for name, group in columns.items()
        for header in group.values()
        if header in source.table.codes
    }
    headers = list(dict.fromkeys([subject, _VISIT_HEADER, *columns]))
    source.replace_cells(stack_rows(parts, headers), codes=codes, visit=_VISIT_HEADER)


def _declare_dated_forms(
    source: SourceTable,
    forms: Sequence[Sequence[str]],
    diagnoses: Mapping[str, _Split],
    times: Mapping[str, _Split],
) -> bool:
    """Return whether each visit is a form with its own date, and so needs no stacking."""
    anchors = diagnoses or times
    unmarked = (source.find_header(split.stem) for split in anchors.values())
    headers = {*anchors, *filter(None, unmarked)}
    dated_forms = [
        form
        for form in forms
        if len(headers.intersection(form)) == 1
        and any(contains_dates(source.table.cells[header]) for header in form)
    ]
    if len(dated_forms) < len(headers):
        return False
    if diagnoses:
        ordered = [header for header in source.table.cells if header in headers]
        roles = {**source.options.role_headers, "diagnosis": ordered}
        source.options = replace(source.options, role_headers=roles)
    return True


def _check_unrecognised_visits(source: SourceTable) -> None:
    """Report other diagnoses, such as 'dx_b' beside 'dx_a', in a table with one row a person."""
    if not (header := find_diagnosis_header(source)):
        return
    cells, stem = source.table.cells, normalise_header(header).partition(" ")[0]
    for other in cells:
        is_related = other != header and normalise_header(other).startswith(f"{stem} ")
        if (
            is_related
            and _has_stages(cells[other])
            and cells[find_subject_header(source)].is_unique
        ):
            if cells[other].where(cells[other] != "", cells[header]).equals(cells[header]):
                continue
            names = [re.split(r"[\W_]+", name, maxsplit=1)[1:] for name in (header, other)]
            example = {name[0]: 12 * index for index, name in enumerate(names) if name}
            issue = ValidationIssue(
                "unknown-visit-time",
                f"this may be the diagnosis of another visit than '{header}'.",
                "If so, give each visit's months since baseline, as in "
                f"{format_setting(None, 'visit_schedule', example)}. If not, add "
                f"{format_acceptance('unknown-visit-time', other)} to study.toml.",
                other,
            )
            source.issues.append(issue)


def find_anchors(
    source: SourceTable,
) -> tuple[dict[str, list[_Split]], dict[str, _Split], dict[str, _Split]]:
    """Return the possible splits of all headers, then those of the diagnoses and of the times."""
    names = "".join(f"(?i:{re.escape(name)})|" for name in source.options.visit_schedule)
    marker = re.compile(f"{names}{VISIT_PATTERN}")
    delimited = re.compile(f"{_START}(?:{marker.pattern}){_END}")
    splits = {header: _list_splits(header, marker, delimited) for header in source.table.cells}
    return splits, _find_anchor(source, splits, "diagnosis"), _find_anchor(source, splits, "time")


def _list_splits(header: str, marker: re.Pattern[str], delimited: re.Pattern[str]) -> list[_Split]:
    """Return the ways to take a visit out of `header`: delimited first, then the longest."""
    spans = [(*match.span(), True) for match in delimited.finditer(header)][::-1]
    for length in range(min(len(header) - 1, 12), 0, -1):
        ends = [(len(header) - length, len(header), False), (0, length, False)]
        if re.fullmatch(r"\D+\d+\D+", header[:length]):  # 'FU2d' of 'FU2date' is not two days
            del ends[1]
        spans += [span for span in ends if marker.fullmatch(header[span[0] : span[1]])]
    return [
        _Split(_join_stem(header[:start], header[end:]), header[start:end], is_delimited)
        for start, end, is_delimited in spans
    ]


def _join_stem(before: str, after: str) -> str:
    after = after.lstrip(" _.-:)]")
    return before + after if after else before.rstrip(" _.-:([")


def _get_key(stem: str) -> str:
    """Return a key that is equal for the spellings of a measure, and for 'diagnosis' and 'dx'."""
    key = to_alphanumeric_key(stem)
    return "dx" if key in DIAGNOSIS_HEADERS.split("|") else {"visitdate": "date"}.get(key, key)


def _find_anchor(
    source: SourceTable, splits: Mapping[str, list[_Split]], role: str
) -> dict[str, _Split]:
    """Return the marked headers of the diagnosis or of the time, if one is of a later visit."""
    roles = source.options.role_headers
    declared = [*roles.get(role, ()), *(roles.get("date", ()) if role == "time" else ())]
    keys = set(map(_get_key, declared))
    for header in filter(None, map(source.table.find_header, declared)):
        keys |= {_get_key(split.stem) for split in splits[header][:1]}
    candidates = defaultdict[str, dict[str, _Split]](dict)
    for header, header_splits in splits.items():
        for split in header_splits:
            cells, key = source.table.cells[header], _get_key(split.stem)
            if role == "diagnosis":
                is_match = (key == "dx" and not declared) or (not key and _has_stages(cells))
            else:
                is_match = not roles.get("time") and contains_dates(cells.head(200))
            if is_match or key in keys:
                stem = split.stem or ("date" if role == "time" else "diagnosis")
                candidates[_get_key(stem)][header] = split._replace(stem=stem)
                break
    # A lone 'last_visit_date' is no series.
    series = [
        group
        for key, group in candidates.items()
        if len(group) + (key in map(_get_key, splits)) > 1 or (role == "time" and key in keys)
        if _get_codes(group.values()) - {BASELINE, SCREENING}
    ]
    return max(series, key=len, default={})


def _has_stages(cells: pd.Series) -> bool:
    labels = set(cells.head(200)) - {""}
    return bool(labels) and all(map(parse_stage, labels))


def _has_other_diagnosis(source: SourceTable, diagnoses: Mapping[str, _Split]) -> bool:
    stems = {to_alphanumeric_key(split.stem) for split in diagnoses.values()}
    header = source.find_header(DIAGNOSIS_HEADERS)
    return header is not None and _get_key(header) not in stems


def _get_codes(splits: Iterable[_Split]) -> set[str]:
    return {normalise_visit(split.marker) for split in splits}


def _group_headers(
    source: SourceTable, splits: Mapping[str, list[_Split]], anchors: Mapping[str, _Split]
) -> dict[str, _Series]:
    """Return the headers of each measure. One that names no visit has the code `_UNMARKED`."""
    codes = _get_codes(anchors.values())
    kinds = {re.sub(r"[\d.]+", "#", code) for code in codes} | {BASELINE, SCREENING}
    has_numbers = any(split.marker.isdecimal() for split in anchors.values())
    joined_markers = {split.marker.lower() for split in anchors.values() if not split.is_delimited}

    def is_visit(header: str, split: _Split) -> bool:
        if not split.is_delimited:
            is_name = _NUMBERED_NAME.fullmatch(to_alphanumeric_key(header))
            return split.marker.lower() in joined_markers and not is_name
        code = normalise_visit(split.marker)
        if split.marker.isdecimal():
            return code in codes if has_numbers else f"m{int(split.marker)}" in codes
        return re.sub(r"[\d.]+", "#", code) in kinds

    header_keys = {_get_key(header).removesuffix("0") for header in splits}

    def is_joined_time(header: str, split: _Split) -> bool:
        """Return True for 'mmse24' beside 'dx_m24' and 'mmse_bl', 'mmse0' or 'mmse'."""
        code = f"m{split.marker}" if split.marker.isdecimal() else normalise_visit(split.marker)
        has_other_visit = _get_key(split.stem) in header_keys or _get_key(split.stem) in stems
        is_name = _NUMBERED_NAME.fullmatch(to_alphanumeric_key(header))
        return code.startswith("m") and code in codes and has_other_visit and not is_name

    splits = {
        header: []
        if source.options.is_trusted(header, header) or _NUMBERED_PROTEIN.fullmatch(header)
        else [s for s in items if s.stem]
        for header, items in splits.items()
    }
    selected = {
        header: anchors.get(header) or next((s for s in items if is_visit(header, s)), None)
        for header, items in splits.items()
    }
    stems = {_get_key(s.stem): s.stem for s in reversed(selected.values()) if s}
    series = defaultdict[str, _Series](dict)
    for header, split in selected.items():
        # 'mmse_6' beside 'mmse_12' is a visit, although no diagnosis has that number.
        split = split or next(
            (
                item
                for item in splits[header]
                if _get_key(header) not in stems
                if (_get_key(item.stem) in stems and (item.is_delimited or joined_markers))
                or is_joined_time(header, item)
            ),
            None,
        )
        stem, code = (split.stem, normalise_visit(split.marker)) if split else (header, _UNMARKED)
        other = series[stems.get(_get_key(stem), stem)].setdefault(code, header)
        if other != header:
            raise source.table.build_error(
                f"'{other}' and '{header}' name one measure at one visit. Rename one."
            )
    return series


def _select_first_visit(
    source: SourceTable,
    series: Mapping[str, _Series],
    diagnoses: Mapping[str, _Split],
    times: Mapping[str, _Split],
) -> str:
    """Return the code of the first visit, to which the headers without a visit belong."""
    schedule = source.options.schedule
    codes = _get_codes([*diagnoses.values(), *times.values()])
    first = min(codes, key=lambda code: _get_order(str(schedule.get(code, code))))
    # Beside visit 1, 'diagnosis' may be a summary. It is an earlier visit if it has a date.
    is_visit_one = re.fullmatch("[^fm]1", first)
    headers = (times or diagnoses).keys() if is_visit_one else {**times, **diagnoses}.keys()
    has_unmarked = any(_UNMARKED in group for group in series.values() if headers & group.values())
    is_zero = _get_order(schedule.get(first, first)) <= 0
    return first if is_zero or not has_unmarked else BASELINE


def _get_order(code: str) -> float:
    if code in (BASELINE, SCREENING):
        return -2 if code == BASELINE else -1
    return float(match[0]) if (match := re.search(r"[\d.]+", code)) else float("inf")


def _validate_times(
    source: SourceTable, diagnoses: Mapping[str, _Split], times: Mapping[str, _Split], first: str
) -> None:
    """Raise if the visit of a diagnosis has neither a time column nor a time in its name."""
    timed_codes = {first, *_get_codes(times.values()), *source.options.schedule}
    codes = _get_codes(diagnoses.values())
    are_ordinals = {"m1", "m2"} <= codes and "m12" not in codes  # as in 'measurement 2'
    markers = {normalise_visit(split.marker): split.marker for split in diagnoses.values()}
    untimed = [
        c for c in markers if c not in timed_codes and (are_ordinals or not has_known_time(c))
    ]
    if untimed:
        raise_errors([_build_schedule_issue(source, markers, untimed, first)])


def _validate_baseline_diagnosis(
    source: SourceTable, series: Mapping[str, _Series], diagnoses: Mapping[str, _Split]
) -> None:
    """Raise if measures have a baseline column, and all diagnoses are of later times."""
    group = next(group for group in series.values() if diagnoses.keys() & group.values())
    if not all(re.fullmatch(r"m[\d.]+", source.options.schedule.get(c, c)) for c in group):
        return
    for other in series.values():
        if len(other) > 1 and (header := other.get(BASELINE) or other.get(_UNMARKED)):
            stem = next(iter(diagnoses.values())).stem
            raise source.table.build_error(
                f"'{header}' is from baseline, but {format_list(diagnoses)} are all from later "
                f"visits. Rename the column of the baseline diagnosis to '{stem}_bl'."
            )


def _build_schedule_issue(
    source: SourceTable, markers: Mapping[str, str], untimed: Collection[str], first: str
) -> ValidationIssue:
    codes = sorted({first, *markers}, key=_get_order)
    example = {markers[code]: 12 * index for index, code in enumerate(codes) if code in markers}
    return ValidationIssue(
        "unknown-visit-time",
        f"there is a diagnosis column for each visit, but no date or time for "
        f"{format_list(markers[code] for code in untimed)}.",
        "Name the visits' time columns with `time_column`, or give each visit's months since "
        f"baseline. For yearly visits that is {format_setting(None, 'visit_schedule', example)}.",
        acceptable=False,
        table=source.table.name,
    )
