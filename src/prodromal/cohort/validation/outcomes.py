"""Validators of the labels, events and follow-up times that a task learns from."""

import re
from difflib import SequenceMatcher

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.columns import QC_VERDICTS
from prodromal.cohort.follow_up import compute_censoring_weights
from prodromal.cohort.groups import get_stage, is_in_groups, normalise_group, parse_stage
from prodromal.cohort.incidence import CONVERTED, EventTimes
from prodromal.cohort.issues import Issues, ValidationIssue, format_acceptance, format_setting
from prodromal.cohort.participants import NO_TIME_REASON, Participants
from prodromal.cohort.preparation import RowFilter
from prodromal.cohort.time_to_event import MONTHS_PER_UNIT, get_tolerance, is_labelled_by_times
from prodromal.cohort.validation.header_rules import normalise_header
from prodromal.cohort.validation.value_statistics import find_value_anomalies
from prodromal.errors import format_list

_MIN_LABEL_SIMILARITY = 0.75
_MAX_STRAY_ZERO_FRACTION = 0.02
_MAX_FOLLOW_UP_MONTHS = 480
#: If nine tenths of the times are no larger than this, they could be years.
_MAX_FOLLOW_UP_YEARS = 20
#: The least missing code among times. Lower codes, such as 9, are ordinary times.
_MIN_TIME_CODE = 77
_TIME_CODE = re.compile(r"([789])\1+")
_NEGATIVE_LABEL = re.compile(r"^(?:non|not?\b|un)|stab|\bnc\b")
#: Headers under which 1 or yes means that there was no event.
_NO_EVENT_HEADER = re.compile(
    r"censor|cnsr|free\b|\bstable\b|\b(?:non|not?) ?(?:conv|prog|dem|event)"
)
_TIME_UNITS = {
    "years": r"\b(years?|yrs?)\b",
    "months": r"\b(months?|mos?|mths?)\b",
    "weeks": r"\b(weeks?|wks?)\b",
    "days": r"\bdays?\b",
}
_BOOLEAN_LABELS = [{"yes", "y", "true", "1"}, {"no", "n", "false", "0"}]
#: Labels that are known to name no group of a standard task.
_NON_GROUP_LABEL = re.compile(
    r"others?|exclu\w+|drop(ped)?.?out|withdr\w+|lost.*|unresolved|impaired|depressi\w+"
    r"|parkinson.*|pd|psp|cb[sd]|ppa|nph|ftld|lbd"
)


def validate_labels(cohort: Cohort, participants: Participants) -> Issues:
    """Report labels that the task ignores, and that may be spellings of its own groups."""
    task = participants.task
    if is_labelled_by_times(cohort, task):
        return
    groups, header = cohort.people["group"], cohort.headers["group"]
    unused = groups[(groups != "") & ~is_in_groups(groups, task.groups)]
    suspects = [
        label
        for label in unused.unique()
        if not (get_stage(label) or parse_stage(label) or _NON_GROUP_LABEL.fullmatch(label.lower()))
        if task.has_standard_groups or any(_are_similar(label, group) for group in task.groups)
    ]
    if suspects:
        counts = unused[unused.isin(suspects)].value_counts()
        labels = format_list((f"'{label}' ({count})" for label, count in counts.items()), 10)
        label = counts.index[0]
        is_negative = _NEGATIVE_LABEL.search(normalise_header(label))
        candidates = [group for group in task.groups if _are_similar(label, group)]
        group = task.negative[0] if is_negative else [*candidates, task.positive[0]][0]
        example = format_setting(header, "recode", {label: group})
        yield ValidationIssue(
            "unknown-label",
            f"the meaning of {labels} is not known, so those people would be left out.",
            f"Map each label to a group, as in {example}, or choose `positive` and `negative`. To "
            f"leave them out, set {format_acceptance('unknown-label', header)}.",
            header,
        )


def _are_similar(label: str, group: str) -> bool:
    first, second = (normalise_group(text).lower() for text in (label, group))
    if any({first, second} <= spellings for spellings in _BOOLEAN_LABELS):
        return True
    if not re.search(r"[^\W\d]", first):
        return False
    is_prefix = first.startswith(second) or second.startswith(first)
    return is_prefix or SequenceMatcher(None, first, second).ratio() >= _MIN_LABEL_SIMILARITY


def validate_event_coding(cohort: Cohort, participants: Participants) -> Issues:
    """Report the two usual codings that would invert the outcome."""
    if participants.task.diagnostic or (header := cohort.headers.get("converted")) is None:
        return
    acceptance = format_acceptance("event-coding", header)
    cells = cohort.table.cells[header]
    events = cohort.people["converted"].dropna()
    zero_count = (events == 0).sum()
    has_few_zeros = zero_count <= _MAX_STRAY_ZERO_FRACTION * len(events)
    if {1, 2} <= set(events) and has_few_zeros and cells.str.match("[12]").any():
        yield ValidationIssue(
            "event-coding",
            f"the events are 1 and 2, and {'seldom' if zero_count else 'never'} 0. Here 1 means "
            "converted and 2 a competing event, but in R's coding 1 means censored and 2 "
            "converted.",
            f"For R's coding set {format_setting(header, 'recode', {1: 0, 2: 1})}. If everyone "
            f"converted or died, set {acceptance}.",
            header,
        )
    elif (
        _NO_EVENT_HEADER.search(normalise_header(header))
        and not cohort.schema.get_settings(header).recode
    ):
        recoding = {"yes": 0, "no": 1} if cells.str.match("[YyNn]").any() else {1: 0, 0: 1}
        if cells.str.match("[TtFf]").any():
            recoding = {"true": 0, "false": 1}
        yield ValidationIssue(
            "event-coding",
            "the header suggests that 1 or yes means censored or stable, and it would be read "
            "as converted.",
            f"If so, set {format_setting(header, 'recode', recoding)}. If not, set {acceptance}.",
            header,
        )


def validate_time_unit(cohort: Cohort, participants: Participants) -> Issues:
    """Report times that would be read as months, although their header or size says otherwise."""
    schema, header = cohort.schema, cohort.headers.get("months")
    if participants.task.diagnostic:
        return
    if header is None:
        if schema.follow_up_months:
            cause = "`follow_up_months` has no effect, because there is no column of times."
            resolution = "Name it with `months_column`."
            yield ValidationIssue("time-unit", cause, resolution, severity="note")
        return
    if schema.time_unit:
        return
    tokens = normalise_header(f"{header} {schema.get_settings(header).unit or ''}")
    units = [unit for unit, pattern in _TIME_UNITS.items() if re.search(pattern, tokens)]
    latest, window = cohort.people["months"].quantile(0.9), participants.window or 0
    if units and "months" not in units:
        cause, unit = f"the times seem to be in {units[0]}", units[0]
    elif _has_day_scale(cohort.people["months"]):
        cause, unit = f"times such as {latest:.0f} are too long for a follow-up", "days"
    elif window >= 12 and latest <= min(_MAX_FOLLOW_UP_YEARS, window / 4 if units else np.inf):
        cause, unit = f"times such as {latest:.3g} are short enough to be years", "years"
    else:
        return
    yield ValidationIssue(
        "time-unit",
        f"{cause}, and would be read as months.",
        f"Add `time_unit={unit!r}`, or `time_unit='months'` if that is right.",
        header,
    )


def _has_day_scale(months: pd.Series) -> bool:
    """Return whether the bulk of the times, apart from missing codes, is too long for months."""
    median, latest = months[~months.isin([888, 999, 8888, 9999, 99999])].quantile([0.5, 0.9])
    return bool(latest > _MAX_FOLLOW_UP_MONTHS and median > _MAX_FOLLOW_UP_MONTHS / 4)


def validate_time_values(cohort: Cohort, participants: Participants) -> Issues:
    """Report missing codes and mistyped cells among the times, which would pass as follow-up."""
    header, months = cohort.headers.get("months"), cohort.people["months"].dropna()
    if header is None or participants.task.diagnostic or months.empty:
        return
    times = (months / MONTHS_PER_UNIT[cohort.schema.time_unit or "months"]).round(3)
    is_suspect = (months > _MAX_FOLLOW_UP_MONTHS) & (not _has_day_scale(months))
    for anomaly in find_value_anomalies({header: times.to_numpy()}).get(header, []):
        mask = anomaly.get_mask(times.to_numpy())
        # Ties at the end of a study, as at 96 months, are ordinary.
        is_code = anomaly.kind == "missing-code" and anomaly.low >= _MIN_TIME_CODE
        is_code &= anomaly.low % 12 != 0
        is_typo = anomaly.kind == "outlier" and anomaly.low > anomaly.expected_range[1]
        if is_code or (is_typo and times[mask].is_unique):
            is_suspect |= mask
    if not is_suspect.any():
        return
    values = sorted(times[is_suspect].unique(), reverse=True)
    resolution = "Correct the cells, and give all times in one unit."
    if codes := [int(value) for value in values if _TIME_CODE.fullmatch(f"{value:g}")]:
        setting = format_setting(header, "missing", codes)
        resolution = f"If that is a code for no time, set {setting}. If not, correct the cells."
    yield ValidationIssue(
        "implausible-time",
        f"{format_list(f'{value:g}' for value in values)} does not look like a time of follow-up.",
        f"{resolution} If the times are right, set "
        f"{format_acceptance('implausible-time', header)}.",
        header,
        times.index[is_suspect],
    )


def _get_untimed_events(cohort: Cohort, participants: Participants) -> pd.Series:
    """Return `converted` of the people who were excluded for lack of a time or an event."""
    reasons = participants.excluded["reason"]
    return cohort.people["converted"][reasons.index[reasons == NO_TIME_REASON]]


def validate_missing_times(cohort: Cohort, participants: Participants) -> Issues:
    """Report people who lose their label for lack of a time, which would bias every risk."""
    events, header = _get_untimed_events(cohort, participants), cohort.headers.get("months")
    if len(rows := events.index[events == 0]):
        yield ValidationIssue(
            "missing-follow-up",
            f"{len(rows)} non-converters have no time. Without them every risk would be too high.",
            "Give their follow-up with `follow_up_months`, or as `follow_up_months = MONTHS` in "
            "study.toml. To leave them out, set "
            f"{format_acceptance('missing-follow-up', header)}.",
            header,
            rows,
        )
    if len(rows := events.index[events == 1]):
        yield ValidationIssue(
            "missing-event-time",
            f"{len(rows)} converters have no time. Without them every risk would be too low.",
            "Fill in their times. To leave them out, set "
            f"{format_acceptance('missing-event-time', header)}.",
            header,
            rows,
        )


def validate_non_converters(cohort: Cohort, participants: Participants) -> Issues:
    """Report a table in which only converters get a label, so that every risk would be too high."""
    task, window = participants.task, participants.window
    if task.diagnostic or "months" not in cohort.headers:
        return
    header, unresolved = cohort.headers["months"], participants.unresolved.people
    if not participants.target.any():
        if len(unresolved) and "converted" not in cohort.headers:
            cause = f"{len(unresolved)} people have a time, and no column gives their event."
            resolution = "Name that column with `converted_column`."
            yield ValidationIssue("no-non-converters", cause, resolution, header)
        return
    stable = participants.cohort.people[participants.target & ~participants.positive]
    if window is None or not stable["converted"].isin([1, 2]).all():
        return
    events = _get_untimed_events(cohort, participants)
    if len(dropouts := unresolved["months"][unresolved["converted"] == 0]):
        resolution = (
            "Choose a shorter `window` or give a longer `follow_up_months`."
            if dropouts.any()
            else f"If 0 means no time, set {format_setting(header, 'missing', [0])}."
        )
        cause = (
            f"no non-converter is followed through the window of {window:g} months. The longest "
            f"follow-up among them is {dropouts.max():g} months."
        )
        yield ValidationIssue("no-non-converters", cause, resolution, header)
    elif events.isna().any() and not (events == 0).any():
        header = cohort.headers["converted"]
        yield ValidationIssue(
            "no-non-converters",
            f"nobody is recorded as a non-converter, and {events.isna().sum()} cells are empty.",
            f"If empty means no conversion, set {format_setting(header, 'recode', {'': 0})}.",
            header,
        )


def validate_assumed_follow_up(cohort: Cohort, participants: Participants) -> Issues:
    """Report conversions later than the follow-up that cox would assume for non-converters.

    Only converters would be at risk by then, and later risks would approach 100%.
    """
    if not participants.uses_event_times:
        return
    stable = participants.cohort.people[participants.target & ~participants.positive]
    untimed_count = cohort.people["months"][stable.index].isna().sum()
    assumed = cohort.schema.follow_up_months or participants.window
    if not untimed_count or assumed is None:
        return
    is_converter = stable["converted"] == 1
    latest = stable["months"][is_converter].max()
    if latest > assumed + get_tolerance(assumed) and untimed_count > (~is_converter).sum() / 2:
        header = cohort.headers["months"]
        yield ValidationIssue(
            "missing-follow-up",
            f"{untimed_count} non-converters have no time and count as followed for {assumed:g} "
            f"months, but conversions are recorded until month {latest:g}. The later risks of cox "
            "would be too high.",
            "Give their whole follow-up with `follow_up_months`, or choose another "
            "`method`. If they did leave that early, set "
            f"{format_acceptance('missing-follow-up', header)}.",
            header,
        )


def validate_label_conflicts(cohort: Cohort, participants: Participants) -> Issues:
    """Report people whose label says progressive, and whose event says otherwise."""
    people = participants.cohort.people[participants.target & participants.positive]
    rows = people.index[people["converted"].isin([0, 2])]
    if len(rows) and not participants.task.diagnostic:
        header = cohort.headers["converted"]
        yield ValidationIssue(
            "label-conflict",
            f"{len(rows)} people are labelled {participants.task.class_names[0]}, and their event "
            "is not 1 (converted).",
            f"Correct or recode one of the columns. To keep the labels, set "
            f"{format_acceptance('label-conflict', header)}.",
            header,
            rows,
        )


def validate_outcome_filters(cohort: Cohort, participants: Participants) -> Issues:
    """Report a filter that selects people by what happened after baseline."""
    outcome_headers = {cohort.headers.get(role) for role in ("months", "converted")} - {None}
    for text in [] if participants.task.diagnostic else cohort.schema.filters:
        if not cohort.filtered["reason"].str.endswith(text).any():
            continue
        header = RowFilter.from_text(text).find_header(cohort.table, cohort.schema)
        if header in outcome_headers:
            yield build_outcome_filter_issue(text, header)


def build_outcome_filter_issue(text: str, header: str | None) -> ValidationIssue:
    return ValidationIssue(
        "outcome-filter",
        f"`filter` '{text}' selects people by their outcome, which is unknown for a new "
        "patient, so the risks would be biased.",
        "Remove it: dropouts and deaths are corrected for. To keep it, set "
        f"{format_acceptance('outcome-filter', header)}.",
        header,
        leakage=True,
    )


def validate_qc_values(cohort: Cohort, participants: Participants) -> Issues:
    return find_qc_issues(cohort.people["qc"], cohort.headers.get("qc"))


def find_qc_issues(verdicts: pd.Series, header: str | None) -> Issues:
    """Report quality control verdicts that are neither a pass nor a failure."""
    if len(unknown := verdicts[~verdicts.isin(["", *QC_VERDICTS.values()])]):
        example = format_setting(header, "recode", {unknown.iloc[0]: "pass"})
        yield ValidationIssue(
            "unknown-qc",
            f"{format_list(map(repr, unknown.unique()))} is not pass, check or fail.",
            f"Give each value its meaning, as in {example}. If the column is no verdict, set "
            f"{format_setting(header, 'role', 'ignore')}.",
            header,
            acceptable=False,
        )


def validate_last_stable_months(cohort: Cohort, participants: Participants) -> Issues:
    """Report a last stable visit that follows the conversion."""
    people, header = cohort.people, cohort.headers.get("last_stable_months")
    is_reversed = people["last_stable_months"] > people["months"]
    rows = people.index[is_reversed & (people["converted"].fillna(CONVERTED) == CONVERTED)]
    if len(rows) and not participants.task.diagnostic:
        yield ValidationIssue(
            "last-stable-visit",
            f"the last stable visit of {len(rows)} people is later than their time of conversion.",
            "Correct it, in the unit of the times, or set "
            f"{format_setting(header, 'role', 'ignore')}.",
            header,
            rows,
            acceptable=False,
        )


def validate_window_support(cohort: Cohort, participants: Participants) -> Issues:
    """Report a window that so few people reach that single people determine the incidence."""
    if not (window := participants.window):
        return
    follow_up = compute_censoring_weights(participants)
    times, outcomes = follow_up.times, follow_up.outcomes
    if times is None or outcomes is None or outcomes.is_supported:
        return
    header, resolution = cohort.headers["months"], ""
    if supported_window := _find_supported_window(times, window):
        action = "Build the table again with" if "window" in cohort.headers else "Use"
        resolution = f"{action} `window={supported_window:g}`, which the follow-up supports. "
    yield ValidationIssue(
        "short-follow-up",
        f"the follow-up is too short for a window of {window:g} months. Only "
        f"{(times.upper >= window).sum()} of {len(times)} people are followed that long, too few "
        "to represent those who left earlier.",
        f"{resolution}To keep the window, set {format_acceptance('short-follow-up', header)}.",
        header,
    )


def _find_supported_window(times: EventTimes, window: float) -> float | None:
    """Return the longest supported window below `window`, in half years or else in months."""
    longest = min(window, times.upper.max(), 1200)
    for months in (*np.arange(6, longest, 6)[::-1], *np.arange(1, min(longest, 6))[::-1]):
        outcomes = times.estimate_outcomes(months, get_tolerance(months))
        if outcomes.incidence and outcomes.is_supported:
            return float(months)
    return None
