"""Decide who is eligible for a method, and assign them to a task's domains."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.columns import QC_VERDICTS
from prodromal.cohort.groups import get_stage, get_stage_groups, is_in_groups
from prodromal.cohort.incidence import COMPETING
from prodromal.cohort.participants import NO_TIME_REASON, Participants, has_only_pet_failure
from prodromal.cohort.tasks import Task
from prodromal.cohort.time_to_event import (
    UNRESOLVED,
    apply_window,
    is_labelled_by_events,
    is_labelled_by_times,
    label_by_events,
    label_by_times,
    resolve_time_task,
)
from prodromal.errors import format_list

#: The inputs that a method requires of a person: "features", "t1" or "pet".
RequiredInputs = frozenset[str]
FEATURE_INPUTS: RequiredInputs = frozenset(["features"])


def get_exclusion_reasons(cohort: Cohort, required_inputs: RequiredInputs) -> pd.Series:
    """Return the reason that excludes each person from training and scoring, or ""."""
    people = cohort.people
    qc_reasons = ("failed quality control: " + people["qc_reason"]).str.removesuffix(": ")
    reasons = pd.Series("", index=people.index, dtype="str")
    for role in sorted(required_inputs - FEATURE_INPUTS):
        reasons = reasons.mask(people[role] == "", f"no {role} image")
    if required_inputs & FEATURE_INPUTS:
        is_empty = cohort.features.isna().all(axis="columns")
        reasons = reasons.mask(is_empty, "no values for any feature")
    is_unknown = ~people["qc"].isin(["", *QC_VERDICTS.values()])
    reasons = reasons.mask(is_unknown, "unknown quality control verdict: " + people["qc"])
    return reasons.mask((people["qc"] == "fail") & ~has_only_pet_failure(cohort), qc_reasons)


def require_images(cohort: Cohort, roles: Iterable[str]) -> None:
    for role in roles:
        if role not in cohort.headers:
            raise cohort.table.build_error(
                f"there is no '{role}' column of image paths, which the method needs. "
                "Give `prodromal preprocess` such scans, and then use the table that it writes."
            )


def enrol_participants(
    cohort: Cohort,
    task: Task,
    *,
    required_inputs: RequiredInputs = FEATURE_INPUTS,
    use_auxiliary: bool = True,
    uses_event_times: bool = False,
    window: float | None = None,
) -> Participants:
    """Label the people of `cohort`, and assign each to a domain of `task` or to the excluded.

    `use_auxiliary` is False for a test cohort. `window`, in months, applies if the table has none.
    """
    task = task.resolve_diagnostic(has_event_times=cohort.has_event_times)
    window = window if task.diagnostic else _get_stated_window(cohort) or window
    no_label_reason, has_derived_labels = "no group given", True
    if is_labelled_by_times(cohort, task):
        task = resolve_time_task(cohort, task, training=use_auxiliary)
        no_label_reason = NO_TIME_REASON
        cohort = label_by_times(cohort, task, window)
    elif is_labelled_by_events(cohort, task):
        cohort = label_by_events(cohort, task, window)
    else:
        has_derived_labels = False
        cohort = cohort if task.diagnostic else apply_window(cohort, task, window)
    cohort = _label_competing_events(cohort, task)
    people = cohort.people
    input_reasons = get_exclusion_reasons(cohort, required_inputs)
    positive, negative, aux_positive, aux_negative = (
        is_in_groups(people["group"], groups)
        for groups in (task.positive, task.negative, task.aux_positive, task.aux_negative)
    )
    target, is_auxiliary = positive | negative, aux_positive | aux_negative
    if not task.diagnostic:
        is_prevalent = positive & (people["months"] == 0)
        input_reasons = input_reasons.mask(is_prevalent, "had already converted at baseline")
    is_usable = (input_reasons == "").to_numpy()
    has_auxiliary = (
        use_auxiliary and (aux_positive & is_usable).any() and (aux_negative & is_usable).any()
    )
    at_risk = _find_at_risk(people, task) & ~target & ~is_auxiliary
    auxiliary_reason = (
        "the other auxiliary class is absent" if use_auxiliary else "not a target group"
    )
    is_time_missing = people["months"].isna().to_numpy() & (
        has_derived_labels and "months" in cohort.headers
    )
    reasons = pd.Series("group not used by this task", index=people.index).case_when(
        [
            (people["group"] == "", no_label_reason),
            (~is_usable & (target | is_auxiliary), input_reasons),
            (is_auxiliary, auxiliary_reason),
            (at_risk & is_time_missing, NO_TIME_REASON),
            (at_risk, "outcome unknown"),
        ]
    )
    included = is_usable & (target | (is_auxiliary & has_auxiliary))
    has_both_images = (get_exclusion_reasons(cohort, frozenset(["t1", "pet"])) == "").to_numpy()
    has_time = is_usable & people["months"].notna().to_numpy()
    uses_event_times = (
        uses_event_times and not task.diagnostic and bool((positive & has_time).any())
    )
    unresolved = at_risk & has_time
    excluded = people[["subject", "group"]].assign(reason=reasons)
    excluded = excluded[~included & ~(unresolved & uses_event_times)]
    participants = Participants(
        cohort,
        task,
        positive | aux_positive,
        target & is_usable,
        is_auxiliary & has_auxiliary,
        pd.concat([cohort.filtered, excluded]).sort_index() if len(cohort.filtered) else excluded,
        cohort.take(unresolved),
        None if task.diagnostic else _get_stated_window(cohort.take(target)),
        cohort.take(
            ~included & has_both_images & bool(use_auxiliary and required_inputs - FEATURE_INPUTS)
        ),
        uses_event_times,
    )
    return participants.take(included)


def _get_stated_window(cohort: Cohort) -> float | None:
    """Return the window of the cohort's labels, if it states one. Raise if it states several."""
    windows = cohort.people["window"].dropna().unique()
    if len(windows) > 1:
        months = format_list(f"{window:g}" for window in sorted(windows))
        problem = f"the labels use windows of {months} months. Use one window."
        raise cohort.table.build_error(problem, column="window")
    return float(windows[0]) if len(windows) else None


def _label_competing_events(cohort: Cohort, task: Task) -> Cohort:
    """Assign the negative label to unlabelled people whose first event rules out conversion."""
    people = cohort.people
    is_unlabelled = _find_at_risk(people, task) & ~is_in_groups(people["group"], task.groups)
    if not (has_competing_event := is_unlabelled & (people["converted"] == COMPETING)).any():
        return cohort
    note = (
        f"{has_competing_event.sum()} people in {cohort.table.name} had a competing event, such as "
        f"death, before any conversion. They count as {task.class_names[1]}."
    )
    people = people.assign(group=people["group"].mask(has_competing_event, task.negative[0]))
    return replace(cohort, people=people, notes=(*cohort.notes, note))


def _find_at_risk(people: pd.DataFrame, task: Task) -> np.ndarray:
    """Return the mask of people at the target's baseline stage, who could have progressed."""
    if task.diagnostic:
        return np.zeros(len(people), bool)
    if task.has_standard_groups:
        stages = [str(get_stage(group)) for group in task.positive]
        return is_in_groups(people["group"], [*stages, UNRESOLVED])
    # Custom labels name no stage, so only recorded follow-up shows who was at risk.
    is_other_stage = is_in_groups(people["group"], ["AD", *get_stage_groups("CN")])
    return ~is_other_stage & people[["months", "converted"]].notna().all(axis="columns").to_numpy()
