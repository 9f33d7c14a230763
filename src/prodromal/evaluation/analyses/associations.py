"""Each feature's association with the outcome, adjusted for age, sex and site.

The table describes the whole cohort. No model reads it, so it cannot leak into a prediction.
"""

from statistics import NormalDist

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.follow_up import compute_censoring_weights
from prodromal.cohort.incidence import CONVERTED
from prodromal.cohort.participants import Participants
from prodromal.cohort.sites import get_sites
from prodromal.cohort.strata import read_demographics
from prodromal.evaluation.analyses.sites import is_predicted_by_site
from prodromal.evaluation.result import Evaluation
from prodromal.evaluation.statistics.metrics import MIN_CLASS_SIZE
from prodromal.evaluation.statistics.regression import (
    CoxStratum,
    LogisticStratum,
    Stratum,
    compute_q_values,
    fit_regressions,
)
from prodromal.methods.encoding import FeatureEncoder, split_into_blocks

#: Smaller sites share a stratum, since an intercept for a few people inflates an odds ratio.
MIN_STRATUM_SIZE = 10
#: A covariate that more people lack is not adjusted for, since its gaps exclude those people.
_MAX_MISSING_FRACTION = 0.2
#: A positive feature with a larger skewness is analysed on the log scale.
_MAX_SKEWNESS = 1.0


def compute_associations(evaluation: Evaluation) -> pd.DataFrame:
    """Return one row for each feature of the training cohort, by ascending p-value.

    With event times the ratio is the cause-specific hazard ratio among all people at risk, and
    otherwise the odds ratio.
    """
    participants = evaluation.cohorts[0]
    positive = participants.positive[participants.target]
    if participants.cohort.features.columns.empty or not len(positive):
        return pd.DataFrame()
    cohort, strata, has_event, measure = _build_strata(participants)
    encoder = FeatureEncoder.from_cohort(cohort)
    if not encoder.features:
        return pd.DataFrame()
    covariates = _encode_covariates(cohort)
    headers = np.array([cohort.headers.get(name) for name in encoder.column_features])
    # Age is not adjusted for itself.
    is_other = headers[:, np.newaxis] != covariates.columns.get_level_values("header").to_numpy()
    terms, is_complete = covariates.fillna(0).to_numpy(float).T, covariates.notna().all(axis=1)
    auc_strata = get_sites(cohort)[: len(positive)] if is_within_sites(evaluation) else None
    matrix, tables = encoder.encode(cohort).T, []
    for block in split_into_blocks(len(matrix), 16 * len(cohort)):
        raw = matrix[block]
        values, units = _standardise(np.where(is_complete, raw, np.nan))
        fits = fit_regressions(values, is_other[block, :, np.newaxis] * terms, strata)
        counts, event_counts = (
            (~np.isnan(values) & mask).sum(axis=1) for mask in (True, has_event)
        )
        fits[:3, np.minimum(event_counts, counts - event_counts) < MIN_CLASS_SIZE] = np.nan
        log_ratios, errors, p_values, is_penalised = fits
        margins = NormalDist().inv_cdf(0.975) * errors
        columns = {
            measure: np.exp(log_ratios),
            f"{measure}_low": np.exp(log_ratios - margins),
            f"{measure}_high": np.exp(log_ratios + margins),
            "p_value": p_values,
            "auc": _compute_aucs(raw[:, : len(positive)], positive, auc_strata),
            "fraction_measured": (~np.isnan(raw)).mean(axis=1),
            "people": counts,
            "events": event_counts,
            "per": units,
            "penalised": is_penalised > 0,
        }
        tables.append(pd.DataFrame(columns))
    table = pd.concat(tables, ignore_index=True)
    table.insert(0, "feature", encoder.column_names)
    table.insert(5, "q_value", compute_q_values(table["p_value"].to_numpy()))
    names, site = covariates.columns.get_level_values("name"), ["site"] * (len(strata) > 1)
    adjustments = {
        mask: ", ".join([*names[list(mask)].unique(), *site]) for mask in set(map(tuple, is_other))
    }
    table["adjusted_for"] = [adjustments[tuple(mask)] for mask in is_other]
    return table.sort_values("p_value", kind="stable", ignore_index=True)


def _build_strata(participants: Participants) -> tuple[Cohort, list[Stratum], np.ndarray, str]:
    """Return the people to analyse, each site's likelihood, the event mask and the ratio's name."""
    times = compute_censoring_weights(participants).times
    cohort = (
        participants.cohort.take(participants.target) if times is None else participants.at_risk
    )
    _, codes, sizes = np.unique(get_sites(cohort), return_inverse=True, return_counts=True)
    codes[sizes[codes] < MIN_STRATUM_SIZE] = -1
    site_rows = [np.flatnonzero(codes == code) for code in np.unique(codes)]
    if times is None:
        positive = participants.positive[participants.target]
        return (
            cohort,
            [LogisticStratum(rows, positive) for rows in site_rows],
            positive,
            "odds_ratio",
        )
    has_event = times.events == CONVERTED
    strata: list[Stratum] = [CoxStratum(rows, times.midpoints, has_event) for rows in site_rows]
    return cohort, strata, has_event, "hazard_ratio"


def _encode_covariates(cohort: Cohort) -> pd.DataFrame:
    """Return age and the indicators of sex as z-scores. A column's key is its name and header."""
    columns = {}
    for name, values in read_demographics(cohort).items():
        if values.isna().mean() > _MAX_MISSING_FRACTION or values.nunique() < 2:
            continue
        levels = [None] if name == "age" else sorted(values.dropna().unique())[1:]
        for level in levels:
            term = (
                values if level is None else (values == level).astype(float).where(values.notna())
            )
            columns[name, values.name, level] = (term - term.mean()) / term.std()
    index = pd.MultiIndex.from_tuples(list(columns), names=["name", "header", "level"])
    return pd.DataFrame(dict(enumerate(columns.values())), cohort.people.index).set_axis(
        index, axis="columns"
    )


def _standardise(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return centred (features, subjects) in the unit of each ratio, and the names of the units."""
    low, high = (reduce(values, axis=1)[:, None] for reduce in (np.fmin.reduce, np.fmax.reduce))
    is_binary = ~((values > low) & (values < high)).any(axis=1, keepdims=True)
    with np.errstate(all="ignore"):  # for constant features, and the logarithm of signed ones
        linear, logarithmic = _compute_z_scores(values), _compute_z_scores(np.log(values))
        skewness, log_skewness = (_compute_mean(z * z * z) for z in (linear, logarithmic))
        is_skewed = (low > 0) & (skewness > np.maximum(_MAX_SKEWNESS, np.abs(log_skewness)))
        indicators = (values - _compute_mean(values)) / (high - low)
    conditions = [is_binary, is_skewed]
    units = np.select(conditions, ["level", "SD of log"], "SD")[:, 0]
    return np.select(conditions, [indicators, logarithmic], linear), units


def _compute_mean(values: np.ndarray, ddof: int = 0) -> np.ndarray:
    """Return each row's mean without NaN. Unlike `np.nanmean`, an empty row gives no warning."""
    counts = (~np.isnan(values)).sum(axis=1, keepdims=True)
    return np.nansum(values, axis=1, keepdims=True) / (counts - ddof)


def _compute_z_scores(values: np.ndarray) -> np.ndarray:
    centred = values - _compute_mean(values)
    return centred / np.sqrt(_compute_mean(centred**2, ddof=1))


def _compute_aucs(
    values: np.ndarray, positive: np.ndarray, strata: np.ndarray | None
) -> np.ndarray:
    """Return each feature's AUC among those who have it. Below 0.5, low values are positive."""
    totals = np.zeros((4, len(values)))
    for mask in [np.ones_like(positive)] if strata is None else strata == np.c_[np.unique(strata)]:
        ranks, labels = pd.DataFrame(values.T[mask]).rank().to_numpy(), positive[mask]
        positives, negatives = ((ranks[rows] > 0).sum(axis=0) for rows in (labels, ~labels))
        concordant = np.nansum(ranks[labels], axis=0) - positives * (positives + 1) / 2
        pairs = positives * negatives
        totals += [concordant, pairs, positives * (pairs > 0), negatives * (pairs > 0)]
    return totals[0] / np.where(totals[2:].min(axis=0) >= MIN_CLASS_SIZE, totals[1], np.nan)


def is_within_sites(evaluation: Evaluation) -> bool:
    """Return whether site confounds the AUCs of the cohort that `associations` describes."""
    if evaluation.trained is None:
        return evaluation.is_site_confounded
    return is_predicted_by_site(evaluation.trained, evaluation.seed)


def summarise_associations(evaluation: Evaluation) -> tuple[pd.DataFrame, str, list[str]]:
    """Return the tested rows, the name of their ratio, and what they were adjusted for.

    The rows have the ratio and its limits also as `ratio`, `low` and `high`.
    """
    table = evaluation.associations
    if table.empty or (table := table.dropna(subset="p_value")).empty:
        return table, "", []
    name = "hazard_ratio" if "hazard_ratio" in table else "odds_ratio"
    table = table.assign(ratio=table[name], low=table[f"{name}_low"], high=table[f"{name}_high"])
    covariates = str(max(table["adjusted_for"], key=len)).split(", ")
    return table, name.replace("_", " "), list(filter(None, covariates))
