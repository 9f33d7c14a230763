"""Every validator, by the input that it needs, and the functions that run them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.issues import (
    Issues,
    ValidationIssue,
    convert_error,
    raise_errors,
    resolve_issues,
)
from prodromal.cohort.participants import Participants
from prodromal.cohort.schema import Schema
from prodromal.cohort.validation import (
    duplicates,
    feature_usability,
    feature_values,
    label_leakage,
    outcomes,
    visit_tables,
)
from prodromal.errors import InputError

type TableValidator = Callable[[Cohort], Issues]
type VisitValidator = Callable[[visit_tables.VisitTables], Issues]
type TaskValidator = Callable[[Cohort, Participants], Issues]

#: Run by `read_cohort`, and so by every command, `predict` and `preprocess` included.
TABLE_VALIDATORS: list[TableValidator] = [duplicates.validate_subject_ids]
#: Run on a training or test cohort with the features in use, once its labels are known.
TASK_VALIDATORS: list[TaskValidator] = [
    outcomes.validate_labels,
    outcomes.validate_event_coding,
    outcomes.validate_time_unit,
    outcomes.validate_time_values,
    outcomes.validate_missing_times,
    outcomes.validate_non_converters,
    outcomes.validate_assumed_follow_up,
    outcomes.validate_last_stable_months,
    outcomes.validate_window_support,
    outcomes.validate_label_conflicts,
    outcomes.validate_outcome_filters,
    outcomes.validate_qc_values,
    feature_values.validate_feature_values,
    duplicates.validate_session_ids,
    duplicates.validate_id_stems,
    duplicates.validate_other_id_columns,
    duplicates.validate_grouping_columns,
    duplicates.validate_distinct_rows,
    label_leakage.validate_label_independence,
]
#: Run like those, but only on a training cohort, which decides the features of a model.
TRAINING_VALIDATORS: list[TaskValidator] = [
    feature_usability.validate_feature_usability,
    label_leakage.validate_baseline_features,
    label_leakage.validate_diagnosis_features,
]
#: Run by `build_cohort` on the visit logs and other tables that it joins.
VISIT_VALIDATORS: list[VisitValidator] = [
    visit_tables.validate_id_spellings,
    visit_tables.validate_id_prefixes,
    visit_tables.validate_id_precision,
    visit_tables.validate_placeholder_ids,
    visit_tables.validate_dates,
    visit_tables.validate_single_values,
    visit_tables.validate_baseline_values,
]


def collect_visit_issues(visits: visit_tables.VisitTables, schema: Schema) -> list[ValidationIssue]:
    issues = (issue for validator in VISIT_VALIDATORS for issue in validator(visits))
    return resolve_issues(issues, schema, visits.tables[0].name)


def collect_table_issues(cohort: Cohort) -> list[ValidationIssue]:
    issues = (issue for validator in TABLE_VALIDATORS for issue in validator(cohort))
    return resolve_issues(issues, cohort.schema, cohort.table.name)


def validate_participants(
    cohort: Cohort,
    participants: Participants,
    extra_issues: Iterable[ValidationIssue] = (),
    *,
    training: bool = False,
    allow_circular: bool = False,
) -> list[str]:
    """Run the task validators. Raise all errors as one, or return the notes.

    `cohort` has every row, and only the features in use. `extra_issues` are the caller's findings.
    """
    validators = [*(TRAINING_VALIDATORS if training else ()), *TASK_VALIDATORS]
    issues = [issue for validator in validators for issue in validator(cohort, participants)]
    if allow_circular:
        issues = label_leakage.accept_circular_features(issues)
    issues = resolve_issues([*issues, *extra_issues], cohort.schema, cohort.table.name)
    return raise_errors([*cohort.issues, *issues])


@contextmanager
def include_cohort_issues(cohort: Cohort) -> Iterator[None]:
    """If the block fails before `validate_participants`, list the cohort's other errors too."""
    try:
        yield
    except InputError as error:
        if error.issues:
            raise
        try:
            raise_errors([*cohort.issues, *convert_error(error, "task")])
        except InputError as combined:
            raise combined from error
