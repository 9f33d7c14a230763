"""Check that a cohort has the labels and the inputs that training needs."""

from prodromal.cohort.eligibility import FEATURE_INPUTS, RequiredInputs, require_images
from prodromal.cohort.features import get_tracer
from prodromal.cohort.groups import normalise_group
from prodromal.cohort.issues import ValidationIssue, capture_errors
from prodromal.cohort.participants import Participants
from prodromal.cohort.tasks import TASKS, Task
from prodromal.errors import format_list


def find_training_issues(
    participants: Participants, task: Task, inputs: RequiredInputs, *, uses_event_times: bool
) -> list[ValidationIssue]:
    """Return the errors that prevent training on `participants` for the user's `task`."""
    cohort, issues = participants.cohort, list[ValidationIssue]()
    with capture_errors(issues, "task"):
        require_images(cohort, sorted(inputs - FEATURE_INPUTS))
        _validate_custom_labels(participants, task)
        if uses_event_times:
            participants.validate_event_times()
        if not participants.auxiliary.any():
            participants.validate_class_sizes(2)
    if len(cohort.features.columns):
        with capture_errors(issues, "tracer"):
            get_tracer(participants.used_cohort if uses_event_times else cohort)
    return issues


def _validate_custom_labels(participants: Participants, task: Task) -> None:
    """Raise for a custom label that nobody has. Target labels may all be absent."""
    standard, labels = TASKS.get(task.name), list[str]()
    if not standard and participants.target.any():
        labels += task.positive + task.negative
    auxiliary_labels = task.aux_positive + task.aux_negative
    if not standard or auxiliary_labels != standard.aux_positive + standard.aux_negative:
        labels += auxiliary_labels
    groups = {*participants.cohort.people["group"], *participants.excluded["group"]} - {""}
    normalised_groups = set(map(normalise_group, groups))
    if missing := [label for label in labels if normalise_group(label) not in normalised_groups]:
        raise participants.cohort.table.build_error(
            f"nobody is labelled {format_list(missing)}. "
            f"The labels are {format_list(sorted(groups), 12)}."
        )
