"""Validate that no feature carries the outcome: a later visit, a diagnosis, or the label itself."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.groups import get_stage, normalise_group
from prodromal.cohort.issues import Issues, ValidationIssue, format_acceptance
from prodromal.cohort.participants import Participants
from prodromal.cohort.schema import STANDARD_MODALITIES
from prodromal.cohort.validation.header_rules import (
    find_header_variants,
    find_post_baseline_headers,
    is_history_header,
    normalise_header,
)
from prodromal.cohort.validation.value_statistics import MIN_VALUE_COUNT
from prodromal.errors import format_list

_CIRCULAR_FEATURE = "circular-feature"
#: A feature with this AUC is taken to be derived from the label.
_CIRCULAR_AUC = 0.98
#: No biomarker has this rank correlation with the time to conversion or censoring.
_MAX_TIME_CORRELATION = 0.95
_MIN_TIME_COUNT = 20
#: These many people of each class give an AUC near 0.98 to within 0.005.
_CLASS_SAMPLE_SIZE = 1000

#: Two visits' values of one measure correlate by at least this among people who stay stable.
_MIN_RETEST_CORRELATION = 0.5
#: How much their difference must separate the classes: as Cohen's d, and in standard errors.
_MIN_CHANGE_EFFECT_SIZE, _MIN_CHANGE_Z_SCORE = 0.6, 4.0

_MAX_DIAGNOSIS_COUNT = 12
_DIAGNOSIS_TERM = re.compile(
    r"diag\w*|dx\w*|naccudsd|naccalzd|classification|class|group|label|stage|dement\w*|ad|mci"
)
_DIAGNOSIS_QUALIFIERS = STANDARD_MODALITIES | {
    *("primary", "secondary", "second", "consensus", "biochemical", "biomarker", "pathological"),
    *("alzheimer", "alzheimers", "s", "disease", "current", "baseline", "bl", "code", "coded"),
    *("status", "num", "numeric", "binary", "is", "has", "of", "clin", "research", "case", "x"),
}
_DIAGNOSIS_VALUE = re.compile(r"\b(?:ad|dat|ftd|dlb|vad)\b|alzheim|demen|convert[eo]r|progressor")


def format_exclusion(header: str) -> str:
    """Format the keyword that removes the column `header` from the features."""
    return f"`exclude_columns={header!r}`"


def _build_issue(check: str, header: str, cause: str) -> ValidationIssue:
    resolution = (
        f"Leave it out with {format_exclusion(header)}. If it was known at baseline and does not "
        f"define the label, add {format_acceptance(check, header)} to study.toml."
    )
    return ValidationIssue(check, cause, resolution, header, leakage=True)


def validate_baseline_features(cohort: Cohort, participants: Participants) -> Issues:
    """Find later visits' values by their headers, and the follow-up time by its values too."""
    markers = find_post_baseline_headers(cohort.table.cells.columns)
    time_features = _find_time_features(participants)
    baselines = _find_repeated_measures(participants)
    for name in cohort.features:
        if marker := markers.get(header := cohort.headers[name]):
            cause = f"'{marker}' in its header names a later visit, the follow-up or the outcome"
        elif name in time_features:
            cause = "its values all but equal the time to conversion or to the last visit"
        elif name in baselines:
            cause = (
                f"it agrees with '{cohort.headers[baselines[name]]}' in one class and departs from "
                "it in the other, so it seems to be a later visit's value"
            )
        else:
            continue
        yield _build_issue("later-visit", header, f"{cause}, which is unknown at baseline.")


def _find_time_features(participants: Participants) -> set[str]:
    months = participants.cohort.people["months"].to_numpy()
    indices = _sample_indices(participants.target & ~np.isnan(months))
    if len(indices) < _MIN_TIME_COUNT:
        return set()
    features = participants.cohort.features.iloc[indices].select_dtypes(float)
    correlations = compute_rank_correlations(features, months[indices])
    is_close = (correlations.abs() >= _MAX_TIME_CORRELATION) & (features.count() >= _MIN_TIME_COUNT)
    return set(features.columns[is_close])


def _find_repeated_measures(participants: Participants) -> dict[str, str]:
    """Map each feature that behaves as a later visit's value of another feature to that one."""
    features, target = participants.cohort.features, participants.target
    names = features.columns[features.dtypes == "float64"]
    return {
        variant: base
        for base, variant in find_header_variants(names)
        if _is_change_predictive(
            features.loc[target, [base, variant]].to_numpy(), participants.positive[target]
        )
    }


def _is_change_predictive(values: np.ndarray, positive: np.ndarray) -> bool:
    """Return whether two columns agree among the negatives, and differ among the positives."""
    is_complete = ~np.isnan(values).any(axis=1)
    stable, progressive = values[is_complete & ~positive], values[is_complete & positive]
    if min(len(stable), len(progressive)) < MIN_VALUE_COUNT or not stable.std(axis=0).all():
        return False
    stable_change, progressive_change = np.diff(stable), np.diff(progressive)
    deviations = stable.std(axis=0)
    if deviations.max() > 2 * deviations.min() or abs(stable_change.mean()) > deviations.min():
        return False  # two scales
    pooled_deviation = math.sqrt((stable_change.var() + progressive_change.var()) / 2)
    standard_error = pooled_deviation * math.sqrt(1 / len(stable) + 1 / len(progressive))
    limit = max(_MIN_CHANGE_EFFECT_SIZE * pooled_deviation, _MIN_CHANGE_Z_SCORE * standard_error)
    return bool(
        np.corrcoef(stable.T)[0, 1] >= _MIN_RETEST_CORRELATION
        and abs(progressive_change.mean() - stable_change.mean()) > limit
    )


def compute_rank_correlations(features: pd.DataFrame, reference: np.ndarray) -> pd.Series:
    """Return each column's Spearman correlation with `reference`, over the rows that it has."""
    references = pd.DataFrame(np.where(features.notna(), reference[:, None], np.nan)).rank()
    x, y = ((ranks - ranks.mean()).fillna(0).to_numpy() for ranks in (features.rank(), references))
    norms = np.sqrt((x * x).sum(axis=0) * (y * y).sum(axis=0))
    return pd.Series((x * y).sum(axis=0) / norms.clip(1e-9), features.columns)


def _sample_indices(mask: np.ndarray) -> np.ndarray:
    """Return the indices of `mask`, or an evenly spaced sample of them."""
    indices = np.flatnonzero(mask)
    return indices[:: max(1, len(indices) // _CLASS_SAMPLE_SIZE)]


def validate_diagnosis_features(cohort: Cohort, participants: Participants) -> Issues:
    """Find features that hold a diagnosis and differ among the target people."""
    for name, column in participants.cohort.features.items():
        header = cohort.headers[str(name)]
        is_named = _is_diagnosis_header(header)
        if (column.dtype == float and not is_named) or is_history_header(header):
            continue
        levels = sorted(column[participants.target].dropna().unique())
        if not 1 < len(levels) <= _MAX_DIAGNOSIS_COUNT:
            continue
        if column.dtype == float or _has_several_diagnoses(levels, is_named=is_named):
            examples = format_list(
                f"{level:g}" if column.dtype == float else level for level in levels
            )
            cause = f"it holds a second diagnosis ({examples}), which reveals the label."
            yield _build_issue("second-diagnosis", header, cause)


def _is_diagnosis_header(header: str) -> bool:
    """Return True for 'clinical AD diagnosis', and False for 'diabetes_dx' and 'age_at_dx'."""
    tokens = re.findall(r"[^\W\d]+", normalise_header(header))
    terms = [token for token in tokens if token not in _DIAGNOSIS_QUALIFIERS]
    return bool(terms) and all(map(_DIAGNOSIS_TERM.fullmatch, terms))


def _has_several_diagnoses(levels: list[str], *, is_named: bool) -> bool:
    """Subtypes of one stage, such as early and late MCI, are one diagnosis."""
    texts = [normalise_header(level) for level in levels]
    if any(map(_DIAGNOSIS_VALUE.search, texts)):
        return True
    if len({normalise_group(level) for level in levels if get_stage(level)}) > 1:
        return True
    is_subtype = all(re.search("mci|mild cog|amnes|domain", text) for text in texts)
    return is_named and not is_subtype


def validate_label_independence(cohort: Cohort, participants: Participants) -> Issues:
    for name in find_circular_features(participants):
        header = cohort.headers[name]
        yield ValidationIssue(
            _CIRCULAR_FEATURE,
            f"{name} alone all but reproduces the label (AUC {_CIRCULAR_AUC} or more). If it was "
            "not known at baseline, results with it mean nothing.",
            f"Leave it out with {format_exclusion(header)}, or add `allow_circular=True` if it "
            "was known at baseline.",
            header,
            leakage=True,
        )


def accept_circular_features(issues: Sequence[ValidationIssue]) -> list[ValidationIssue]:
    """Turn all leakage of the circular features into notes: the user knew them at baseline."""
    columns = {issue.column for issue in issues if issue.check == _CIRCULAR_FEATURE}
    return [
        replace(issue, severity="note", resolution="")
        if issue.leakage and issue.column in columns
        else issue
        for issue in issues
    ]


def find_circular_features(participants: Participants) -> list[str]:
    """Return the features that reproduce the label by value, by category, or by being missing."""
    target, labels = participants.target, participants.positive
    indices = np.r_[_sample_indices(target & labels), _sample_indices(target & ~labels)]
    features = participants.cohort.features.iloc[indices]
    if features.empty:
        return []
    positive = pd.Series(labels[indices], index=features.index)
    category_means = [
        positive.groupby(column).transform("mean").rename(name)
        for name, column in features.select_dtypes(exclude="number").items()
        # Categories with a person or two each would match any label.
        if column.nunique() <= max(2, column.count() / 5)
    ]
    missing_mask = features.isna()
    missing_mask = missing_mask.loc[:, missing_mask.any()]
    encodings = [features.select_dtypes("number"), *category_means, missing_mask]
    ranks = pd.concat(encodings, axis="columns").astype(float).rank()
    positive_counts, negative_counts = ranks[positive].count(), ranks[~positive].count()
    rank_sums = ranks[positive].sum() - positive_counts * (positive_counts + 1) / 2
    auc = rank_sums / (positive_counts * negative_counts)
    is_close = ((auc - 0.5).abs() >= _CIRCULAR_AUC - 0.5).to_numpy()
    suspects = zip(
        auc.index[is_close], positive_counts[is_close], negative_counts[is_close], strict=True
    )
    # Among a few people, some feature separates the classes by chance.
    return sorted({name for name, m, n in suspects if math.comb(m + n, m) > 2000 * len(auc)})
