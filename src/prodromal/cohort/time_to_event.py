"""Convert times to months, and derive labels from them for a window. No time is changed."""

from dataclasses import replace

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.groups import AD, CN, MCI, SCD, get_stage, is_in_groups
from prodromal.cohort.schema import Schema
from prodromal.cohort.tasks import CONVERSION_TASK, TASKS, Task
from prodromal.errors import InputError
from prodromal.files.tables import RawTable

#: A last visit this many months before the window's end still counts as complete follow-up.
TOLERANCE_MONTHS = 3.0
UNRESOLVED = "unresolved"
_STANDARD_WINDOWS = (12.0, 24.0, 36.0, 60.0)
MONTHS_PER_UNIT = {"months": 1.0, "years": 12.0, "weeks": 84 / 365.25, "days": 12 / 365.25}


def convert_to_months(people: pd.DataFrame, table: RawTable, schema: Schema) -> pd.DataFrame:
    """Return `people` with times in months, and with the schema's window."""
    unit, window = schema.time_unit or "months", schema.window
    if unit not in MONTHS_PER_UNIT:
        raise InputError(f"`time_unit` is months, years, weeks or days, not '{unit}'.")
    if unit != "months":
        # Rounded, so that a time that lies on the window's end stays there.
        times = (people[["months", "last_stable_months"]] * MONTHS_PER_UNIT[unit]).round(6)
        people = people.assign(**times)
    if (follow_up := schema.follow_up_months) is not None and not 0 < follow_up < np.inf:
        raise InputError(f"`follow_up_months` is a number of months above 0, not {follow_up:g}.")
    if window is None:
        return people
    if not 0 < window < np.inf:
        raise InputError(f"`window` is a number of months above 0, not {window:g}.")
    if len(conflicts := people["window"].dropna().loc[lambda stated: stated != window]):
        raise table.build_error(
            f"its labels are for {conflicts.iloc[0]:g} months, and `window` says {window:g}. "
            "Leave out `window`, or build the table again with that window."
        )
    return people.assign(window=float(window))


def get_tolerance(window: float) -> float:
    """Return the months by which the closing visit may miss the end of `window`."""
    return min(TOLERANCE_MONTHS, window / 4)


def is_labelled_by_times(cohort: Cohort, task: Task) -> bool:
    return task.name == CONVERSION_TASK.name or "group" not in cohort.headers


def resolve_time_task(cohort: Cohort, task: Task, *, training: bool) -> Task:
    """Return the task that times label. Raise if the table seems to have undeclared groups."""
    has_times = {"months", "converted"} <= set(cohort.headers)
    if task.name == CONVERSION_TASK.name:
        if has_times:
            return task
        raise cohort.table.build_error(
            "the task 'conversion' needs each person's time and event. Name them with "
            f"`months_column` and `converted_column`. {cohort.table.column_hint}"
        )
    has_custom_labels = training and task.name not in TASKS
    has_unused_stages = any(
        any(map(get_stage, cohort.table.cells[header].unique()[:20]))
        for header in cohort.unused_columns
    )
    if not has_times or task.diagnostic or has_custom_labels or has_unused_stages:
        raise cohort.table.build_error(
            "there is no 'group' column. Name the label's column with `group_column`, or label "
            "people by their times with `task='conversion'`, `months_column` and "
            f"`converted_column`. {cohort.table.column_hint}"
        )
    # Nothing says that these people have MCI, which is only the default.
    if training and task.name == "mci":
        return replace(CONVERSION_TASK, outcome_name=task.outcome_name)
    return task


def is_labelled_by_events(cohort: Cohort, task: Task) -> bool:
    """Return whether `group` holds stages only, and `converted` their outcome."""
    if task.diagnostic or not {"group", "converted"} <= cohort.headers.keys():
        return False
    labels = cohort.people["group"].unique()
    has_outcome_labels = any(get_stage(label) not in (None, label) for label in labels)
    targets = task.positive + task.negative
    return not has_outcome_labels and all(get_stage(g) not in (None, g) for g in targets)


def label_by_times(cohort: Cohort, task: Task, window: float | None) -> Cohort:
    """Label everyone as the task's positive or negative class, by their time and event alone."""
    people = _fill_follow_up(cohort, cohort.people["converted"] == 0)
    if not (is_known := people["months"].notna() & people["converted"].notna()).any():
        raise cohort.table.build_error(
            "nobody has both a time and an event. Fill in those columns."
        )
    window = window or _choose_window(people["months"][is_known])
    outcomes = _classify_outcomes(people, window)
    groups = np.select([~is_known, *outcomes], ["", task.positive[0], task.negative[0]], UNRESOLVED)
    # Dementia without a conversion was there at baseline, so those people were never at risk.
    has_dementia = (people["group"] == AD) & (people["converted"] != 1)
    groups = np.where(has_dementia, AD, groups)
    return replace(cohort, people=people.assign(group=groups, window=window))


def label_by_events(cohort: Cohort, task: Task, window: float | None) -> Cohort:
    """Turn each stage before dementia into its progressive or stable group, where that is known."""
    people = _fill_follow_up(cohort, cohort.people["converted"] == 0)
    stages, events = people["group"], people["converted"]
    note = f"'{cohort.headers['converted']}' gave the outcome in {cohort.table.name}"
    if "months" in cohort.headers:
        is_target = is_in_groups(stages, [str(get_stage(group)) for group in task.positive])
        window = window or _choose_window(people["months"][is_target & events.notna()])
        progressive, stable = _classify_outcomes(people, window)
        people = people.assign(window=window)
        note = format_labelling_note(cohort, window)
    else:
        progressive, stable = events == 1, events == 0
        note += ". There are no times, so it is taken to be the outcome within the window."
    can_progress = stages.isin([CN, SCD, MCI])
    groups = stages.mask(can_progress & progressive, "p" + stages)
    groups = groups.mask(can_progress & stable, "s" + stages)
    return replace(cohort, people=people.assign(group=groups), notes=(*cohort.notes, note))


def apply_window(cohort: Cohort, task: Task, window: float | None) -> Cohort:
    """Relabel the target people whose time contradicts their label for `window`."""
    groups = cohort.people["group"]
    positive, negative = is_in_groups(groups, task.positive), is_in_groups(groups, task.negative)
    people = _fill_follow_up(cohort, negative & (cohort.people["converted"].fillna(0) == 0))
    if window is None or people["months"].isna().all():
        return replace(cohort, people=people)
    months = people["months"]
    events = people["converted"].fillna(pd.Series(positive, people.index).astype(float))
    # The labels of a `window` column were made for it, perhaps with a wider `tolerance`.
    is_stated = "window" in cohort.headers
    tolerance = max(TOLERANCE_MONTHS, window / 3) if is_stated else get_tolerance(window)
    is_late = positive & (events == 1) & (months > window + tolerance)
    is_in_gap = is_late & (people["last_stable_months"] < window - tolerance)
    changes = {
        task.negative[0]: is_late & ~is_in_gap,
        task.positive[0]: negative
        & (events == 1)
        & (months <= window + tolerance * (not is_stated)),
        UNRESOLVED: is_in_gap | (negative & (events == 0) & (months < window - tolerance)),
    }
    for group, mask in changes.items():
        groups = groups.mask(mask, group)
    converted = people["converted"].mask(groups != people["group"], events)
    descriptions = (
        f"converted after it, and count as {task.class_names[1]}",
        f"converted within it, and count as {task.class_names[0]}",
        "were not seen at its end, and have no label",
    )
    counts = [
        f"{mask.sum()} people {description}"
        for mask, description in zip(changes.values(), descriptions, strict=True)
        if mask.any()
    ]
    note = f"The window of {window:g} months overrides labels in {cohort.table.name}: "
    notes = [note + "; ".join(counts) + "."] if counts else []
    people = people.assign(group=groups, converted=converted, window=window)
    return replace(cohort, people=people, notes=(*cohort.notes, *notes))


def _classify_outcomes(people: pd.DataFrame, window: float) -> tuple[pd.Series, pd.Series]:
    """Return the masks of conversion within `window`, and of follow-up through it without one.

    A visit within the tolerance of the window's end counts as the visit at its end. A conversion
    between two visits on either side of that end is in neither mask.
    """
    months, events, tolerance = people["months"], people["converted"], get_tolerance(window)
    progressive = (events == 1) & (months <= window + tolerance)
    followed = ((events == 0) & (months >= window - tolerance)) | ((events > 0) & (months > window))
    is_in_gap = (events == 1) & (people["last_stable_months"] < window - tolerance)
    return progressive, followed & ~progressive & ~is_in_gap


def _fill_follow_up(cohort: Cohort, non_converters: pd.Series) -> pd.DataFrame:
    """Return `cohort.people` with `follow_up_months` for the non-converters who have no time."""
    people, follow_up = cohort.people, cohort.schema.follow_up_months
    if follow_up is None or "months" not in cohort.headers:
        return people
    months = people["months"]
    return people.assign(months=months.mask(non_converters & months.isna(), follow_up))


def _choose_window(months: pd.Series) -> float:
    """Return the longest standard window through which half of the people are followed."""
    median = months.median() if months.count() else 0.0
    windows = (window for window in _STANDARD_WINDOWS if window <= median)
    return max(windows, default=max(1.0, median // 1))


def format_labelling_note(cohort: Cohort, window: float | None) -> str:
    header = cohort.headers["months"]
    note = f"People in {cohort.table.name} were labelled by conversion within {window:g} months."
    if "window" not in cohort.headers and cohort.schema.window is None:
        note += " Training takes another window with `window`."
    if cohort.schema.time_unit is None and "month" not in header.lower():
        note += f" '{header}' was read as months; if it is years or days, add `time_unit`."
    return note
