"""Label each person from their whole history of diagnoses."""

import numpy as np
import pandas as pd

from prodromal.cohort.groups import AD, CN, DEATH, IMPAIRED, OTHER_DEMENTIA, SCD, STAGE_RANKS
from prodromal.cohort.visits.config import DAYS_PER_MONTH, CohortConfig

GIVEN_OUTCOME = "as the table of labels gives it"
_MAX_VISIT_SPAN = DAYS_PER_MONTH  # two tables can date one visit some days apart
_MAX_FOLLOW_UP_DAYS = 50 * 12 * DAYS_PER_MONTH
_DEATH_DATE_TOLERANCE = 12 * DAYS_PER_MONTH  # some studies give only the year


def label_subjects(visits: pd.DataFrame, config: CohortConfig) -> pd.DataFrame:
    """Return one row for each person in `visits`, which has `person`, `day` and `stage`.

    The label is in `group`, `months`, `last_stable_months` and `converted`, with a description in
    `outcome` or an exclusion reason in `left_out`. The history is in `stage` (at baseline), the
    days `baseline`, `worsened` (first at a later stage) and `last`, `visits`, `reverted` and
    `conflict`.
    """
    if config.any_dementia:
        visits = visits.assign(stage=visits["stage"].replace(OTHER_DEMENTIA, AD))
    diagnosed = visits[visits["stage"] != DEATH]
    diagnosed["rank"] = diagnosed["stage"].map(STAGE_RANKS).astype(float)
    people = _summarise_histories(diagnosed.dropna(subset="day"))
    people = people.reindex(np.unique(visits["person"]))
    people["death"] = visits[visits["stage"] == DEATH].groupby("person")["day"].min()
    people = people.join(_compute_outcomes(people, config))
    people["left_out"] = _get_exclusion_reasons(people, diagnosed, config)
    return people


def apply_given_labels(people: pd.DataFrame, labels: pd.DataFrame) -> pd.DataFrame:
    """Replace the outcomes in `people` by `labels`, which has the same index."""
    people = people.assign(months=np.nan, converted=np.nan, outcome=GIVEN_OUTCOME)
    people = people.assign(**dict(labels.items()))
    event_days = people["baseline"] + people["months"] * DAYS_PER_MONTH
    return people.assign(
        worsened=event_days.where((people["converted"] == 1) & (people["months"] > 0))
    )


def _summarise_histories(visits: pd.DataFrame) -> pd.DataFrame:
    # Of two diagnoses on one day, the later stage counts.
    days = visits.groupby(["person", "day"])["rank"].agg(["min", "max"]).reset_index()
    person, day, rank = days["person"], days["day"], days["max"]
    baseline_rank = rank.groupby(person).transform("first")
    is_worse = rank > baseline_rank
    has_worsened = is_worse.groupby(person).cummax()
    people = pd.DataFrame(
        {
            "baseline": day.groupby(person).min(),
            "last": day.groupby(person).max(),
            "visits": (~(day.groupby(person).diff() < _MAX_VISIT_SPAN)).groupby(person).sum(),
            "worsened": day.where(is_worse).groupby(person).min(),
            "last_unchanged": day.mask(has_worsened).groupby(person).max(),
            "withdrawn": (has_worsened & ~is_worse).groupby(person).any(),
            "reverted": (rank.groupby(person).diff() < 0).groupby(person).any(),
            "conflict": (days["min"] < rank).groupby(person).any(),
        }
    )
    people["stage"] = _get_stages_at(visits, people["baseline"])
    people["event"] = _get_stages_at(visits, people["worsened"])
    return people


def _get_stages_at(visits: pd.DataFrame, days: pd.Series) -> pd.Series:
    """Return each person's stage on `days`. Within a rank, the more specific stage wins."""
    offsets = visits["day"] - visits["person"].map(days)
    day_rank = visits["rank"].where(offsets == 0).groupby(visits["person"]).transform("max")
    candidates = visits[offsets.between(0, _MAX_VISIT_SPAN) & (visits["rank"] == day_rank)]
    priority = candidates["stage"].map({OTHER_DEMENTIA: 0, SCD: 0, IMPAIRED: 2, CN: 1}).fillna(1)
    return candidates.iloc[np.argsort(priority.to_numpy())].groupby("person")["stage"].first()


def _compute_outcomes(people: pd.DataFrame, config: CohortConfig) -> pd.DataFrame:
    def to_months(days: pd.Series) -> pd.Series:
        return ((days - people["baseline"]) / DAYS_PER_MONTH).round(1)

    window = config.window
    withdrawn = people["withdrawn"].eq(True) & (config.reversions != "first")
    stable_months = to_months(people["last_unchanged"])
    event = to_months(people["worsened"]).mask(withdrawn)
    death = to_months(people["death"].clip(lower=people["last"])).mask(people["worsened"].notna())
    # Of two visits around the window's end, the nearer one decides.
    is_followed = stable_months >= window - config.tolerance
    is_late = (event <= window + config.tolerance) & (event - window <= window - stable_months)
    progressed, died = (event <= window) | is_late, death <= window
    # A death after the window does not show the stage during the unobserved interval.
    death = death.where(died | is_followed)
    is_other = people["event"] == OTHER_DEMENTIA
    is_ad = people["stage"] == AD
    cases = [
        (is_ad, "", "dementia at baseline"),
        (progressed & is_other, "", "competing event: another dementia"),
        (progressed, "p", "progressed within the window"),
        (died, "", "competing event: death"),
        (is_followed, "s", "stable through the window"),
        (withdrawn, "", "unknown: a progression was later withdrawn"),
        (event.notna(), "", "unknown: changed in a gap that spans the window's end"),
        (stable_months > 0, "", "unknown: follow-up ends before the window does"),
        (stable_months == 0, "", "unknown: no follow-up"),
    ]
    conditions, prefixes, descriptions = map(list, zip(*cases, strict=True))
    converted = np.select(
        [event.notna() & ~is_other, event.notna() | death.notna()], [1.0, 2.0], 0.0
    )
    return pd.DataFrame(
        {
            "group": np.select(conditions, prefixes, "") + people["stage"].astype("str"),
            "months": event.fillna(death).fillna(stable_months).mask(is_ad),
            "last_stable_months": stable_months.where((converted == 1) & ~is_ad),
            "converted": np.where(is_ad, np.nan, converted),
            "outcome": np.select(conditions, descriptions, ""),
        },
        index=people.index,
    )


def _get_exclusion_reasons(
    people: pd.DataFrame, visits: pd.DataFrame, config: CohortConfig
) -> np.ndarray:
    # An undated diagnosis can be ignored only if a dated one has the same rank.
    is_dated = visits["day"].notna().groupby([visits["person"], visits["rank"]]).transform("any")
    is_reversion_excluded = people["reverted"].eq(True) & (config.reversions == "exclude")
    reasons = {
        "a diagnosis has no date": people.index.isin(visits.loc[~is_dated, "person"]),
        "no diagnosis": people["baseline"].isna(),
        "dates span more than 50 years": people["last"] - people["baseline"] > _MAX_FOLLOW_UP_DAYS,
        "a visit lies after death": people["last"] - people["death"] > _DEATH_DATE_TOLERANCE,
        "another dementia at baseline": people["stage"] == OTHER_DEMENTIA,
        "impaired but not MCI at baseline": people["stage"] == IMPAIRED,
        "the diagnosis stepped back": is_reversion_excluded,
    }
    return np.select(list(reasons.values()), list(reasons), "")
