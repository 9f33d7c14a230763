"""Performance within groups of the scored subjects: by sex, age band, site or any other key."""

import numpy as np
import pandas as pd

from prodromal.cohort.strata import get_age_bands, get_sexes, get_site_names
from prodromal.cohort.time_to_event import get_tolerance
from prodromal.evaluation.result import Evaluation
from prodromal.evaluation.statistics.concordance import estimate_auc
from prodromal.evaluation.statistics.metrics import MIN_CLASS_SIZE, PredictionArrays
from prodromal.evaluation.statistics.rates import estimate_rate, to_columns
from prodromal.evaluation.statistics.uncertainty import compute_wilson_interval

GROUP_COLUMNS = [
    *("method", "group", "people", "positives", "auc", "auc_low", "auc_high"),
    *("sensitivity", "specificity", "mean_risk", "observed_risk", "observed_low", "observed_high"),
    *("sensitivity_low", "sensitivity_high", "specificity_low", "specificity_high"),
]
_GROUPINGS = {"sex": get_sexes, "age": get_age_bands, "site": get_site_names}


def compute_subgroup_metrics(evaluation: Evaluation) -> pd.DataFrame:
    """Return one row for each method and each sex, age band and site that the table has."""
    arrays, error_factor = evaluation.prediction_arrays, evaluation.standard_error_factor
    tables = [
        compute_group_metrics(arrays, groups, error_factor, evaluation.auc_strata).assign(by=key)
        for key, get_groups in _GROUPINGS.items()
        if (groups := get_groups(evaluation.at_risk_cohort)) is not None and groups.nunique() > 1
    ]
    columns = ["method", "by", *GROUP_COLUMNS[1:]]
    if not tables:
        return pd.DataFrame(columns=columns)
    return pd.concat(tables, ignore_index=True)[columns]


def compute_group_metrics(
    arrays_by_method: dict[str, PredictionArrays],
    groups: pd.Series,
    error_factor: float,
    strata: np.ndarray | None = None,
) -> pd.DataFrame:
    """Return the `GROUP_COLUMNS` of each method and each group with a labelled subject.

    `groups` has one value for each labelled subject, and then for each unresolved one. With each
    labelled subject's site in `strata`, the AUCs are within sites.
    """
    indices = groups.groupby(groups, observed=True).indices
    rows = [
        {
            "method": method,
            "group": group,
            **_summarise_group(arrays, indices[group], error_factor, strata),
        }
        for method, arrays in arrays_by_method.items()
        for group in groups.iloc[: len(arrays.positive)].sort_values().unique()
    ]
    return pd.DataFrame(rows, columns=GROUP_COLUMNS)


def _summarise_group(
    arrays: PredictionArrays, indices: np.ndarray, error_factor: float, strata: np.ndarray | None
) -> dict[str, float]:
    labelled = arrays.take(rows := indices[indices < len(arrays.positive)])
    row = _summarise_discrimination(
        labelled, error_factor, None if strata is None else strata[rows]
    )
    if len(rows) < MIN_CLASS_SIZE:
        return row
    mean_risk = labelled.mean_risk
    if arrays.at_risk_risks is not None:
        mean_risk = arrays.at_risk_risks[:, indices].mean()
    return row | {"mean_risk": mean_risk} | estimate_observed_risk(arrays, indices)


def estimate_observed_risk(arrays: PredictionArrays, indices: np.ndarray) -> dict[str, float]:
    """Return the incidence of the subjects at risk in `indices`, if their follow-up supports it."""
    if arrays.follow_up is None:
        return _summarise_incidence(arrays.positive[indices], arrays.weights[indices])
    times, horizon = arrays.follow_up.times, arrays.follow_up.horizon
    assert times is not None and horizon is not None
    # Dropout is estimated within the group, since it often differs by age and site.
    outcomes = times.take(indices).estimate_outcomes(horizon, get_tolerance(horizon))
    return (
        _summarise_incidence(outcomes.observed, outcomes.weights) if outcomes.is_supported else {}
    )


def _summarise_incidence(observed: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    incidence = float(np.average(observed, weights=weights))
    effective_size = weights.sum() ** 2 / (weights**2).sum()
    low, high = compute_wilson_interval(incidence, 0, effective_size)
    return {"observed_risk": incidence, "observed_low": low, "observed_high": high}


def _summarise_discrimination(
    arrays: PredictionArrays, error_factor: float, strata: np.ndarray | None
) -> dict[str, float]:
    positive = arrays.positive
    row = {"people": len(positive), "positives": positive.sum()}
    for name, mask in (("sensitivity", positive), ("specificity", ~positive)):
        row |= to_columns(name, estimate_rate(arrays.predicted == positive, mask, error_factor))
    auc, low, high = estimate_auc(arrays.ranking, positive, error_factor, strata)
    return row | {"auc": auc, "auc_low": low, "auc_high": high}
