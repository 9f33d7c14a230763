"""Validate that nobody is in a run twice: by ID, by scan, or by measurements."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.ids import has_uniform_spelling, normalise_ids
from prodromal.cohort.issues import (
    Issues,
    ValidationIssue,
    format_acceptance,
    raise_errors,
    resolve_issues,
)
from prodromal.cohort.participants import Participants
from prodromal.cohort.validation.feature_values import get_numeric_columns
from prodromal.cohort.validation.header_rules import normalise_header
from prodromal.cohort.validation.row_statistics import (
    are_repeated_measurements,
    find_repeated_rows,
    sample_rows,
)
from prodromal.errors import format_list
from prodromal.files.numbers import is_missing

_KEEP_BASELINE_HINT = "Keep one row a person: the baseline visit."
#: A column whose values stand on more rows than this, on average, names groups and not people.
_MAX_ROWS_PER_PERSON = 12
#: IDs stand among the first columns of a table.
_MAX_UNUSED_COLUMN_COUNT = 30
#: An ID with a digit, followed by the label of a session.
_SESSION_ID = (
    r"(?i)^(.*\d.*?)"
    r"(?:[ _./-]*(?:ses|session|visit|wave|scan|run|mr)[ _-]?(?:[a-z]?\d+|bl|baseline)"
    r"|[ _./-]+(?:ses-[a-z0-9]+|(?:[mvtyd]|tp|fu|month|year)\d+|bl|baseline|fu|followup"
    r"|retest|rescan|(?:19|20)\d\d-?(?:0[1-9]|1[0-2])-?[0-3]\d))(?:_[a-z0-9-]+)*$"
)
#: Ways to shorten an ID that may leave a person, or only a family or a site: without its last
#: token or letter, and without its prefix.
_ID_STEMS = (r"^(.*\d)(?:[ _./(-]+[^\W_]+\)?|[^\W\d_]{1,2})$", r"^\D+(\d.*)$")
_PERSON_ID_HEADER = re.compile(
    r"(?:(?:subject|subj|sub|participant|patient|pat|person|pt|proband|individual|case|record"
    r"|volunteer|donor)(?: ?(?:id|no|nr|num|number|code|name|key|identifier))?"
    r"|(?:study|nacc|oasis|adni|hospital|[rpse])? ?id|(?:nhs|hospital) (?:no|number)"
    r"|mrn|guid|pseudonym|(?:full )?name)"
)


def validate_subject_ids(cohort: Cohort) -> Issues:
    """Find an ID that is on two rows, in one spelling or in two."""
    if (header := cohort.headers.get("subject")) is None:
        return
    ids = cohort.people["subject"]
    if _has_duplicates(ids):
        repeated = ids[ids.duplicated(keep=False)]
        yield ValidationIssue(
            "repeated-id",
            f"more than one row for {format_list(repeated.unique())}.",
            f"{_KEEP_BASELINE_HINT} `prodromal cohort` makes such a table from a list of visits.",
            header,
            repeated.index[repeated == repeated.iloc[0]].tolist(),
            leakage=True,
            acceptable=False,
        )
    yield from find_id_spelling_issues(ids, header)


def _has_duplicates(ids: pd.Series) -> bool:
    """Return whether an ID repeats. Sorted IDs, the usual case, need no hash table."""
    values = ids.array
    return not (values[1:] > values[:-1]).all() and len(values.unique()) < len(values)


def find_id_spelling_issues(ids: pd.Series, header: str | None) -> Issues:
    """Find IDs that differ only in case, separators or leading zeros. `ids` may repeat."""
    if ids.empty or has_uniform_spelling(ids):
        return
    ids = ids.drop_duplicates()
    if groups := _group_duplicates(normalise_ids(ids)):
        yield ValidationIssue(
            "id-spelling",
            f"{sum(map(len, groups)):,} IDs differ only in letter case, separators or leading "
            "zeros, so one person may be counted twice.",
            format_spelling_resolution(ids.iloc[groups[0]]),
            header,
            ids.index[groups[0]].tolist(),
            leakage=True,
        )


def format_spelling_resolution(spellings: Iterable[str]) -> str:
    return (
        f"An example is {format_list(spellings)}. Use one spelling for each person. If they are "
        f"different people, add {format_acceptance('id-spelling')} to study.toml."
    )


def _group_duplicates(keys: pd.Series) -> list[np.ndarray]:
    """Return the indices of each key that repeats. Missing keys never match."""
    indices = np.flatnonzero(keys.duplicated(keep=False) & keys.notna())
    groups = pd.Series(indices).groupby(keys.iloc[indices].to_numpy(), sort=False).indices
    return [indices[group] for group in groups.values()]


def _remove_session_labels(ids: pd.Series) -> pd.Series:
    """Return 'sub-P01' for 'sub-P01_ses-02', unless what remains names groups and not people."""
    sample = ids.iloc[sample_rows(len(ids))]
    if not sample.str.contains(_SESSION_ID.replace("(.*", "(?:.*", 1)).any():
        return ids
    stems = ids.str.replace(_SESSION_ID, r"\1", regex=True)
    return stems if stems.nunique() * _MAX_ROWS_PER_PERSON >= len(ids) else ids


def validate_session_ids(cohort: Cohort, participants: Participants) -> Issues:
    """Find IDs that name several sessions of one person."""
    ids = participants.used_cohort.people["subject"]
    if (stems := _remove_session_labels(ids)) is not ids and (groups := _group_duplicates(stems)):
        yield _build_repeated_person_issue(cohort.headers.get("subject"), ids, groups)


def validate_id_stems(cohort: Cohort, participants: Participants) -> Issues:
    """Find IDs such as '12a' and '12b', if their measurements agree as one person's visits do."""
    indices = sample_rows(len(participants.used_cohort))
    ids = participants.used_cohort.people["subject"].iloc[indices]
    if _remove_session_labels(ids) is not ids:
        return
    for pattern in _ID_STEMS:
        stems = ids.str.replace(pattern, r"\1", regex=True)
        groups = _group_duplicates(stems)
        if not groups or stems.nunique() * _MAX_ROWS_PER_PERSON < len(ids):
            continue
        columns = get_numeric_columns(participants.used_cohort.features.iloc[indices])
        if are_repeated_measurements(list(columns.values()), groups):
            yield _build_repeated_person_issue(cohort.headers.get("subject"), ids, groups)
            return


def validate_other_id_columns(cohort: Cohort, participants: Participants) -> Issues:
    """Find a person's ID that repeats in another column than `subject`, such as `PTID`."""
    for header, cells in cohort.table.cells.items():
        has_role = header in cohort.role_headers.values()
        is_person_id = _PERSON_ID_HEADER.fullmatch(normalise_header(str(header)))
        if has_role or not is_person_id or _is_unique_key(cells):
            continue
        ids = cells.loc[participants.used_cohort.people.index]
        ids = ids[~ids.str.lower().isin(["", "na", "n/a", "nan", "-", "unknown"])]
        if ids.empty:
            continue
        keys = _remove_session_labels(ids)
        keys = keys if has_uniform_spelling(keys) else normalise_ids(keys)
        # IDs that restart at each site name different people.
        sites = participants.used_cohort.people["site"].loc[ids.index]
        if (sites != sites.iloc[0]).any():
            keys = sites + "|" + keys
        if max(5, len(keys) / _MAX_ROWS_PER_PERSON) <= keys.nunique() < len(keys):
            yield _build_repeated_person_issue(str(header), ids, _group_duplicates(keys))


def validate_grouping_columns(cohort: Cohort, participants: Participants) -> Issues:
    """Find an unused column, under any header, whose equal cells join one person's visits."""
    rows = participants.used_cohort.people.index[sample_rows(len(participants.used_cohort))]
    features = participants.used_cohort.features.loc[rows]
    for header in cohort.unused_columns[:_MAX_UNUSED_COLUMN_COUNT]:
        cells = cohort.table.cells[header].loc[rows]
        if _PERSON_ID_HEADER.fullmatch(normalise_header(header)):
            continue
        if not len(rows) / _MAX_ROWS_PER_PERSON * 2 <= cells.nunique() < len(rows):
            continue
        keys = cells.mask(is_missing(cells))
        if not (groups := _group_duplicates(keys)):
            continue
        columns = list(get_numeric_columns(features).values())
        if are_repeated_measurements(columns, groups) and not _is_measurement(keys, columns):
            yield _build_repeated_person_issue(header, cells, groups)


def _is_measurement(cells: pd.Series, columns: Sequence[np.ndarray]) -> bool:
    """Return whether `cells` are numbers whose neighbouring values also have similar `columns`."""
    numbers = pd.to_numeric(cells.str.replace(",", "."), errors="coerce").reset_index(drop=True)
    order = numbers.dropna().drop_duplicates().sort_values().index.to_numpy()
    return len(order) > 1 and are_repeated_measurements(
        columns, list(np.c_[order[:-1], order[1:]]), min_correlation=0.3
    )


def _is_unique_key(ids: pd.Series) -> bool:
    """Return True only if no two `ids` can name one person. This is the quick, common case."""
    is_uniform = has_uniform_spelling(ids) and _remove_session_labels(ids) is ids
    return is_uniform and not _has_duplicates(ids)


def _build_repeated_person_issue(
    header: str | None, ids: pd.Series, groups: Sequence[np.ndarray]
) -> ValidationIssue:
    acceptance = format_acceptance("repeated-person", header)
    return ValidationIssue(
        "repeated-person",
        f"its IDs put {len(groups):,} of the people on several rows, so a model would be tested on "
        "people that it was trained on.",
        f"An example is {format_list(ids.iloc[groups[0]].unique())}. {_KEEP_BASELINE_HINT} If "
        f"these rows are different people, add {acceptance} to study.toml.",
        header,
        ids.index[groups[0]].tolist(),
        leakage=True,
    )


def validate_distinct_rows(cohort: Cohort, participants: Participants) -> Issues:
    """Find rows with one scan, or with equal or nearly equal measurements."""
    return _find_row_issues([participants.used_cohort])


def validate_disjoint_cohorts(training: Cohort, test: Cohort) -> None:
    """Raise a `LeakageError` if a person is in both cohorts."""
    issues = [*_find_shared_id_issues(training, test), *_find_row_issues([training, test])]
    raise_errors(resolve_issues(issues, test.schema, test.table.name))


def validate_distinct_images(cohorts: Sequence[Cohort], checksums: pd.Series, role: str) -> None:
    """Raise a `LeakageError` on equal `checksums`, whose index counts the people of `cohorts`."""
    if groups := [checksums.index.to_numpy()[group] for group in _group_duplicates(checksums)]:
        raise_errors([_build_row_issue("repeated-scan", cohorts, groups, f"the same {role} image")])


def _find_shared_id_issues(training: Cohort, test: Cohort) -> Issues:
    if "subject" not in training.headers or "subject" not in test.headers:
        return
    ids, test_ids = training.people["subject"], test.people["subject"]
    keys, test_keys = (normalise_ids(_remove_session_labels(item)) for item in (ids, test_ids))
    if len(shared := ids[keys.isin(test_keys)]):
        is_exact = shared.isin(test_ids).all()
        difference = ", apart from letter case, separators, a session's label or leading zeros"
        yield ValidationIssue(
            "shared-id",
            f"this table and {training.table.name} both hold {format_list(shared)}"
            f"{'' if is_exact else difference}.",
            "Remove them from one. If they are different people, prefix the IDs or add "
            f"{format_acceptance('shared-id')} to study.toml.",
            leakage=True,
        )


def _find_row_issues(cohorts: Sequence[Cohort]) -> Issues:
    """Compare the rows of one cohort with each other, or those of two cohorts across them."""
    findings = {}
    for role in ("t1", "pet"):
        if all(role in cohort.headers for cohort in cohorts):
            paths = [path for cohort in cohorts for path in cohort.get_image_paths(role)]
            keys = pd.Series([path and str(path.resolve()) for path in paths], dtype="str")
            findings["repeated-scan", f"the same {role} scan"] = _group_duplicates(keys)
    equal_groups, near_pairs = find_repeated_rows(_join_shared_columns(cohorts))
    findings["equal-rows", "the same measurements"] = equal_groups
    findings["similar-rows", "far more similar measurements than any other people"] = near_pairs
    for (check, description), groups in findings.items():
        if len(cohorts) > 1:
            groups = [group for group in groups if group.min() < len(cohorts[0]) <= group.max()]
        if groups:
            yield _build_row_issue(check, cohorts, groups, description)


def _join_shared_columns(cohorts: Sequence[Cohort]) -> list[np.ndarray]:
    tables = [get_numeric_columns(cohort.features) for cohort in cohorts]
    if len(tables) == 1:
        return list(tables[0].values())
    # A test cohort may lack whole modalities; its people are compared on the rest.
    return [
        np.concatenate([columns[name] for columns in tables])
        for name in tables[0]
        if all(name in columns and not np.isnan(columns[name]).all() for columns in tables)
    ]


def _build_row_issue(
    check: str, cohorts: Sequence[Cohort], groups: Sequence[np.ndarray], description: str
) -> ValidationIssue:
    """`groups` hold indices into the people of all `cohorts`, in order."""
    tables = [cohort.table.name for cohort in cohorts]
    people = pd.concat([cohort.people["subject"] for cohort in cohorts], keys=tables)
    examples = [
        format_list(
            f"{subject} ({table}, row {row})"
            for (table, row), subject in people.iloc[group].items()
        )
        for group in groups[:2]
    ]
    # The cause holds no ID, because an accepted issue is a note in the report.
    cause = f"{len(groups):,} set{'s' * (len(groups) > 1)} of rows may be one person each."
    resolution = f"{examples[0]} have {description}."
    resolution += f" So do {examples[1]}." if len(examples) > 1 else ""
    resolution += " Keep one row of each set."
    if acceptable := check != "repeated-scan":
        acceptance = format_acceptance(check)
        resolution += f" If they are different people, add {acceptance} to study.toml."
    return ValidationIssue(check, cause, resolution, leakage=True, acceptable=acceptable)
