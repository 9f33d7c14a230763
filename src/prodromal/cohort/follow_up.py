"""Derive event times and censoring weights from a task's participants. No stored time changes."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from prodromal.cohort.incidence import CENSORED, COMPETING, CONVERTED, EventTimes, WeightedOutcomes
from prodromal.cohort.participants import Participants
from prodromal.cohort.time_to_event import get_tolerance, is_labelled_by_times
from prodromal.errors import format_list

#: Candidate months between scheduled visits, each with the least mean cosine of the times' phases
#: that shows it. Exact times can fill one period, so the rare schedules need a higher one, and
#: times that reach a second visit. In a tie the longest wins.
_RARE_INTERVALS = {60: 0.9, 48: 0.9, 36: 0.8, 30: 0.8, 15: 0.6}
_VISIT_INTERVALS = _RARE_INTERVALS | dict.fromkeys([24, 18, 12, 6], 0.4)
#: A lower limit on the z-score of that mean under uniform phases.
_MIN_PHASE_Z_SCORE = 4.0


@dataclass(frozen=True)
class CensoringWeights:
    """The outcomes at the horizon, with the weights that correct for dropout."""

    #: One value for each target person, with mean 1. The weighted fraction of positives is
    #: `incidence`, so these weights apply where the unresolved people have no scores.
    weights: np.ndarray
    #: The cumulative incidence of conversion, or the unweighted fraction if there are no times.
    incidence: float
    #: The months that the incidence is for. Without times it is None, as are the next two fields.
    horizon: float | None = None
    #: One value for each person in `Participants.at_risk`.
    times: EventTimes | None = None
    outcomes: WeightedOutcomes | None = None
    dropout_count: int = 0
    death_count: int = 0

    @property
    def is_corrected(self) -> bool:
        return bool(self.dropout_count or self.death_count)

    def get_subset_weights(self, rows: np.ndarray, positive: np.ndarray) -> np.ndarray:
        """Return the weights of the target people in `rows`, rescaled to give `incidence`."""
        return _scale_to_incidence(self.weights[rows], positive, self.incidence)


def _scale_to_incidence(weights: np.ndarray, positive: np.ndarray, incidence: float) -> np.ndarray:
    # Each class keeps a positive weight, also if the incidence is 0 or 1.
    incidence = float(np.clip(incidence, 1e-9, 1 - 1e-9))
    expected = np.where(positive, incidence, 1 - incidence) * len(weights)
    return weights * expected / np.bincount(positive, weights)[positive.astype(int)]


def get_recorded_times(participants: Participants) -> pd.DataFrame:
    """Return `months`, `converted`, `last_stable_months` and `label` of `participants.at_risk`.

    A label overrules the event beside it, and supplies a missing time. The unresolved have none.
    """
    target, horizon = participants.target, get_horizon(participants) or 0.0
    columns = ["months", "converted", "last_stable_months"]
    parts = participants.cohort.people[columns][target], participants.unresolved.people[columns]
    months, events, last_stable = np.concatenate(parts, dtype=float).T
    labels = np.r_[participants.positive[target], np.full(len(parts[1]), np.nan)]
    positive, is_untimed = labels == 1, np.isnan(months)
    # A stable label covers the window, and the tolerance within which conversions were counted.
    latest = np.nanmax(months[positive], initial=horizon) if participants.window else horizon
    default_months = np.where(positive, min(np.nanmedian(months[positive]), horizon), latest)
    overruled = (labels == 0) & (events == CONVERTED) & ~(months > horizon)
    events = np.select([positive, overruled], [CONVERTED, CENSORED], np.nan_to_num(events))
    return pd.DataFrame(
        {
            "months": np.where(is_untimed, default_months, months),
            "converted": events.astype(int),
            "last_stable_months": np.where(is_untimed, np.nan, last_stable),
            "label": labels,
        }
    )


def infer_visit_interval(months: np.ndarray) -> float | None:
    """Return the months between visits if `months` cluster at its multiples, or else None."""
    if not len(months):
        return None
    cosines = {}
    for interval, min_cosine in sorted(_VISIT_INTERVALS.items(), reverse=True):
        if interval in _RARE_INTERVALS and months.max() < 1.5 * interval:
            continue
        phases = np.where(months < interval / 2, np.pi, 2 * np.pi * months / interval)
        cosine = np.cos(phases).mean().round(6)
        if cosine >= max(min_cosine, _MIN_PHASE_Z_SCORE / np.sqrt(2 * len(months))):
            cosines[interval] = cosine
    return max(cosines, key=cosines.__getitem__, default=None)


def _find_unbounded_conversions(recorded: pd.DataFrame) -> np.ndarray:
    return ((recorded["converted"] == CONVERTED) & recorded["last_stable_months"].isna()).to_numpy()


def estimate_event_times(participants: Participants) -> EventTimes:
    """Return the interval of each event of `participants.at_risk`.

    A conversion follows `last_stable_months`. Without that value it follows the previous scheduled
    visit if the times show a schedule, and otherwise its time is exact.
    """
    recorded = get_recorded_times(participants)
    months, events, last_stable, labels = (recorded[name].to_numpy() for name in recorded)
    is_unbounded = _find_unbounded_conversions(recorded)
    lower, upper = np.where(events == CONVERTED, np.fmin(last_stable, months), months), months
    if interval := infer_visit_interval(months[is_unbounded]):
        visit = interval * np.round(months / interval)
        is_scheduled = is_unbounded & (visit > 0) & (np.abs(months - visit) <= interval / 4)
        lower, upper = np.where(is_scheduled, [visit - interval, visit], [lower, upper])
    if (window := participants.window) and _has_window_labels(participants):
        # These labels were derived from the visits, so they bound the times.
        is_followed = (events == CENSORED) & (months >= window - get_tolerance(window))
        earliest = np.where((labels == 0) & (is_unbounded | is_followed), window, 0)
        latest = np.where((labels == 1) & is_unbounded, window, np.inf)
        lower, upper = np.clip([lower, upper], earliest, latest)
        upper = np.where(is_unbounded & (labels == 0) & (upper == window), months, upper)
    return EventTimes(lower, upper, events)


def _has_window_labels(participants: Participants) -> bool:
    cohort = participants.cohort
    return "window" in cohort.headers and not is_labelled_by_times(cohort, participants.task)


def compute_censoring_weights(participants: Participants) -> CensoringWeights:
    """Return the outcomes and weights that represent everyone who was at risk."""
    positive = participants.positive[participants.target]
    if (horizon := get_horizon(participants)) is None:
        fraction = float(positive.sum() / max(len(positive), 1))
        return CensoringWeights(np.ones(len(positive)), fraction)
    times = estimate_event_times(participants)
    outcomes = times.estimate_outcomes(horizon, get_tolerance(horizon))
    # A labelled dropout, which is possible without a window, counts like the median stable person.
    weights = outcomes.weights[: len(positive)]
    is_dropout = weights == 0
    followed_weights = weights[~positive & ~is_dropout]
    default_weight = np.median(followed_weights) if followed_weights.size else 1
    weights = np.where(is_dropout, default_weight, weights)
    return CensoringWeights(
        _scale_to_incidence(weights, positive, outcomes.incidence),
        outcomes.incidence,
        horizon,
        times,
        outcomes,
        dropout_count=int(((times.events == CENSORED) & (outcomes.weights == 0)).sum()),
        death_count=int(((times.events == COMPETING) & (times.upper <= horizon)).sum()),
    )


def build_follow_up_notes(participants: Participants) -> list[str]:
    """Return notes on the times, visits and horizon that had to be assumed."""
    if (horizon := get_horizon(participants)) is None:
        return []
    people, notes = participants.cohort.people[participants.target], []
    if participants.uses_event_times and len(rows := people.index[people["months"].isna()]):
        notes.append(
            f"No time is given for {len(rows)} people (rows {format_list(rows)}). For cox, "
            "converters take the median time, and stable people the window."
        )
    if participants.window is None:
        notes.append(
            f"No window is stated, so risks are for about {horizon:.0f} months. Give the months "
            "that the labels are for with `window`."
        )
    recorded = get_recorded_times(participants)
    is_unbounded = _find_unbounded_conversions(recorded)
    if interval := infer_visit_interval(recorded["months"].to_numpy()[is_unbounded]):
        notes.append(
            f"Conversion times cluster at visits every {interval:g} months, so each counts as "
            "occurring since the previous such visit. A column 'last_stable_months' overrides this."
        )
    elif is_unbounded.any() and not _has_window_labels(participants):
        notes.append(
            "Conversion times count as exact. If they are the visits that found each conversion, "
            "the risks are too low: give the previous visit in a column 'last_stable_months'."
        )
    if participants.window is None:
        return notes
    times, labels = estimate_event_times(participants), recorded["label"].to_numpy()
    if late_count := ((labels == 1) & (times.compute_elapsed_fractions(horizon) == 0)).sum():
        notes.append(
            f"{late_count} conversions were found just after the window, within its tolerance. "
            "The labels include them. Risks are for the window itself, and do not."
        )
    return notes + _build_gap_notes(times, is_unbounded & np.isnan(labels), horizon)


def _build_gap_notes(times: EventTimes, is_unresolved: np.ndarray, horizon: float) -> list[str]:
    """Bound the incidence where the visit before a late, unlabelled conversion is unknown."""
    if not (is_late := is_unresolved & (times.lower >= horizon) & (times.upper > horizon)).any():
        return []
    lower, upper = np.where(is_late, horizon, [times.lower, times.upper])
    max_incidence = replace(times, lower=lower, upper=upper).estimate_outcomes(horizon).incidence
    return [
        f"Found converted after the window, with no label and no 'last_stable_months': "
        f"{is_late.sum()} people. They count as converting after it. Had they all converted in the "
        f"window, the incidence would be {max_incidence:.1%} and "
        f"not {times.estimate_outcomes(horizon).incidence:.1%}."
    ]


def get_horizon(participants: Participants) -> float | None:
    """Return the months that risks are for, or None if there are no times.

    This is the window, or else the last conversion while a quarter of the negatives are followed.
    """
    people, positive = participants.cohort.people, participants.positive
    positives, negatives = (people[participants.target & mask] for mask in (positive, ~positive))
    if participants.task.diagnostic or positives["months"].isna().all() or negatives.empty:
        return None
    follow_up = negatives["months"][negatives["converted"] != COMPETING].quantile(0.75)
    return participants.window or float(np.fmin(positives["months"].max(), follow_up))
