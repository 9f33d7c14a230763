"""Detect, by their values, the columns of a visit log that summarise later visits."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from prodromal.cohort.validation.label_leakage import compute_rank_correlations
from prodromal.cohort.visit_records import VisitRecords

_MIN_SUBJECT_COUNT = 20
_MIN_MINORITY_COUNT = 5
_MAX_CATEGORY_COUNT = 10
#: No biomarker has this rank correlation with an outcome.
_MAX_CORRELATION = 0.95


def find_follow_up_summaries(
    values: pd.DataFrame,
    people: pd.DataFrame,
    tables: Sequence[VisitRecords],
    candidates: Iterable[str],
) -> dict[str, str]:
    """Map each candidate that is constant within people and encodes an outcome to that outcome.

    People are compared within their baseline stage.
    """
    if not (names := [name for name in sorted(candidates) if name in values]):
        return {}
    outcomes = pd.DataFrame(
        {
            "who progresses": people["worsened"].notna(),
            "who progresses in the window": people["group"].str.startswith("p"),
            "who dies": people["death"].notna(),
            "the number of visits": people["visits"],
            "the length of follow-up": people["last"] - people["baseline"],
            "the time to progression or last visit": people["months"],
        }
    ).astype(float)
    matches: dict[str, str] = {}
    feature_names, encoded = _encode_features(values[names])
    for indices in people.groupby("stage").indices.values():
        for description, outcome in outcomes.iloc[indices].items():
            is_close = _find_correlated_columns(encoded.iloc[indices], outcome)
            matches = dict.fromkeys(feature_names[is_close], description) | matches
    return {name: outcome for name, outcome in matches.items() if _is_constant(name, tables)}


def _encode_features(values: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """Encode values and missingness as numbers. Return each column's feature, and the columns."""
    columns = []
    for name, column in values.items():
        columns += [column.isna()] if column.hasnans else []
        if column.dtype == float:
            columns.append(column)
        elif column.nunique() <= _MAX_CATEGORY_COUNT:
            columns += [(column == level).rename(name) for level in column.dropna().unique()]
    frame = pd.DataFrame(dict(enumerate(columns)), index=values.index, dtype=float)
    return np.array([column.name for column in columns], dtype=object), frame


def _find_correlated_columns(encoded: pd.DataFrame, outcome: pd.Series) -> np.ndarray:
    """Return the mask of columns that track `outcome` among enough people to rule out chance."""
    encoded, outcome = encoded[outcome.notna()], outcome.dropna()
    has_min_samples = (encoded.count() >= _MIN_SUBJECT_COUNT) & (
        encoded[outcome != outcome.median()].count() >= _MIN_MINORITY_COUNT
    )
    if not has_min_samples.any():
        return has_min_samples.to_numpy()
    correlations = compute_rank_correlations(encoded, outcome.to_numpy())
    return (has_min_samples & (correlations.abs() >= _MAX_CORRELATION)).to_numpy()


def _is_constant(name: str, tables: Sequence[VisitRecords]) -> bool:
    return all(
        table.values[name].groupby(table.rows["person"]).nunique().max() <= 1
        for table in tables
        if name in table.values
    )
