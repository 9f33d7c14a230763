"""Statistics that find rows with equal or nearly equal measurements, in time linear in rows."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from prodromal.cohort.validation.value_statistics import SIGNIFICANCE_LEVEL, compute_poisson_tail

#: Two people do not share this many continuous measurements by chance.
_MIN_MEASUREMENT_COUNT = 5
#: With fewer, one pair proves nothing, but an excess of close pairs does.
_MIN_COLUMN_COUNT = 2
#: Up to this many rows, all pairs are compared.
_SAMPLE_SIZE = 1600
#: Rows are sampled in runs, because one person's rows are often adjacent.
_RUN_LENGTH = 4
_MAX_COLUMN_COUNT = 200
#: The rank of the neighbour that sets a row's scale. A person may have fewer rows than this.
_REFERENCE_RANK = 10
#: A repeated measurement is at most this fraction of the distance to that neighbour.
_MAX_DISTANCE_RATIO = 0.6
#: One person's visits correlate by more than this. Siblings, and people of one site, by less.
_MIN_RETEST_CORRELATION = 0.6
#: The least correlation in standard errors, if columns are independent.
_MIN_RETEST_Z_SCORE = 6.0


def sample_rows(row_count: int) -> np.ndarray:
    """Return the sorted indices of a fixed sample whose number of pairs is linear in rows."""
    size = max(_SAMPLE_SIZE, 5 * math.isqrt(row_count))
    if row_count <= 1.25 * size:
        return np.arange(row_count)
    runs = np.random.default_rng(0).choice(row_count // _RUN_LENGTH, size // _RUN_LENGTH, False)
    return (np.sort(runs)[:, None] * _RUN_LENGTH + np.arange(_RUN_LENGTH)).ravel()


def find_repeated_rows(columns: Sequence[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the groups of row indices with equal, and the pairs with nearly equal, measurements.

    `columns` are floats of one length, NaN where missing. Only continuous ones are evidence. Pairs
    are sought only where no rows are equal.
    """
    if len(columns) < _MIN_COLUMN_COUNT:
        return [], []
    indices = sample_rows(len(columns[0]))
    sample = np.array([column[indices] for column in columns])
    continuous = np.flatnonzero(_is_continuous(sample)).tolist()
    if len(continuous) < _MIN_COLUMN_COUNT:
        return [], []
    if groups := _find_equal_rows([columns[index] for index in continuous]):
        return groups, []
    return [], [indices[pair] for pair in _find_near_pairs(sample[continuous])]


def are_repeated_measurements(
    columns: Sequence[np.ndarray],
    groups: Sequence[np.ndarray],
    min_correlation: float = _MIN_RETEST_CORRELATION,
) -> bool:
    """Return whether the first two rows of each group agree in the median column."""
    first, second = np.array([group[:2] for group in groups]).T
    ranks = pd.DataFrame(dict(enumerate(columns[:_MAX_COLUMN_COUNT]))).rank()
    ranks = ranks.loc[:, ranks.nunique() > 2]
    if ranks.empty:
        return False
    scores = ((ranks - ranks.mean()) / ranks.std()).to_numpy()
    correlations = 1 - pd.DataFrame((scores[first] - scores[second]) ** 2).mean() / 2
    correlation = correlations.dropna().median()
    # The columns of a wide table are far from independent.
    z_score = correlation * math.sqrt(len(groups) * min(correlations.count(), 10))
    return bool(correlation >= min_correlation and z_score >= _MIN_RETEST_Z_SCORE)


def _is_continuous(columns: np.ndarray) -> np.ndarray:
    """Return which rows of `columns`, of shape (columns, people), hold continuous measurements."""
    ordered = np.sort(columns, axis=1)
    distinct_counts = (np.diff(ordered, axis=1) > 0).sum(axis=1) + 1
    # Test scores are whole or half numbers in a short range, and often equal by chance.
    is_fine_grained = (np.abs(ordered * 2 - np.rint(ordered * 2)) > 0).any(axis=1)
    # A quarter, so that a table that holds every person three times still qualifies.
    min_counts = np.minimum((~np.isnan(ordered)).sum(axis=1) / 4, 50)
    return (is_fine_grained | (distinct_counts > 40)) & (distinct_counts >= min_counts)


def _find_equal_rows(columns: Sequence[np.ndarray]) -> list[np.ndarray]:
    if len(columns) < _MIN_MEASUREMENT_COUNT:
        return []
    row_count = len(columns[0])
    hashes = np.zeros(row_count, np.uint64)
    for column in columns:
        # Single precision equates a value with its copy that was saved with fewer digits.
        with np.errstate(over="ignore"):
            hashes += np.abs(column, dtype=np.float32).view(np.uint32)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
    if np.diff(np.sort(hashes)).all():
        return []
    indices = np.flatnonzero(pd.Series(hashes).duplicated(keep=False))
    candidates = pd.DataFrame({key: column[indices] for key, column in enumerate(columns)}, indices)
    candidates = candidates[candidates.count(axis="columns") >= _MIN_MEASUREMENT_COUNT]
    if candidates.empty:
        return []
    independent_fraction = _estimate_independent_fraction(columns)
    if round(independent_fraction * len(columns)) < _MIN_MEASUREMENT_COUNT:
        return []
    # The log probability that another row has all of a row's values, if columns are independent.
    log_probabilities = np.zeros(len(candidates))
    for key, column in enumerate(columns):
        ordered, values = np.sort(column), candidates[key].to_numpy()
        tie_counts = ordered.searchsorted(values, "right") - ordered.searchsorted(values)
        fractions = np.maximum(tie_counts - 1, 1) / max(ordered.searchsorted(np.nan), 1)
        log_probabilities += np.where(np.isnan(values), 0, np.log(fractions))
    log_probabilities *= independent_fraction
    candidates = candidates[log_probabilities < math.log(SIGNIFICANCE_LEVEL / row_count**2)]
    keys = pd.util.hash_pandas_object(candidates.astype("float32"), index=False)
    keys = keys[keys.duplicated(keep=False)]
    groups = keys.groupby(keys.to_numpy(), sort=False).indices.values()
    return sorted((keys.index.to_numpy()[group] for group in groups), key=min)


def _estimate_independent_fraction(columns: Sequence[np.ndarray]) -> float:
    """Return the fraction of `columns` that are not sums or z-scores of the others."""
    indices = sample_rows(len(columns[0]))
    sample = pd.DataFrame(np.array([column[indices] for column in columns[:_MAX_COLUMN_COUNT]]).T)
    if len(complete := sample.dropna()) > 2 * sample.shape[1]:
        sample = complete
    standardised = ((sample - sample.mean()) / sample.std()).fillna(0).to_numpy()
    singular_values = np.linalg.svd(standardised, compute_uv=False) / math.sqrt(len(sample))
    return float((singular_values > 0.02).sum() / sample.shape[1])


def _find_near_pairs(columns: np.ndarray) -> list[np.ndarray]:
    """Return the pairs that are too close for a smooth density of the data's intrinsic dimension.

    In `d` dimensions, the nearest neighbour lies within a fraction `r` of the distance to the k-th
    with a probability below `k * r**d`.
    """
    points = _convert_to_normal_scores(columns)
    row_count = len(points)
    if row_count < 2 * _REFERENCE_RANK:
        return []
    norms = (points**2).sum(axis=1, keepdims=True)
    ones = np.ones_like(norms)
    squared = np.hstack([-2 * points, norms, ones]) @ np.hstack([points, ones, norms]).T
    np.fill_diagonal(squared, np.inf)
    neighbours = squared.argmin(axis=1)
    rank = min(_REFERENCE_RANK, max(4, row_count // 10))
    outer_rank = 3 * rank
    squared.partition(outer_rank - 1, axis=1)
    distances = np.sqrt(np.sort(squared[:, :outer_rank], axis=1).clip(1e-6), dtype=float)
    # Levina and Bickel's estimate, from neighbours too distant to be the same person.
    log_ratio = np.log(distances[:, -1] / distances[:, rank - 1]).mean()
    expected_log_ratio = (1 / np.arange(rank, outer_rank)).sum()
    dimension = min(expected_log_ratio / max(log_ratio, 1e-9), points.shape[1])
    scales = distances[:, rank - 1]
    ratios = distances[:, 0] / np.minimum(scales, scales[neighbours])
    close = np.flatnonzero(ratios < _MAX_DISTANCE_RATIO)
    close = close[(close < neighbours[close]) | (neighbours[neighbours[close]] != close)]
    close = close[np.argsort(ratios[close])]
    # The dimension is discounted, because it varies between the rows of a real table.
    expected_counts = row_count * rank / 2 * ratios[close] ** (0.8 * dimension)
    significant = [
        count
        for count, expected in enumerate(expected_counts.tolist(), start=1)
        if expected < count / 5 and compute_poisson_tail(count, expected) < SIGNIFICANCE_LEVEL / 10
    ]
    first = np.sort(close[: max(significant, default=0)])
    return [np.sort([index, neighbours[index]]) for index in first]


def _convert_to_normal_scores(columns: np.ndarray) -> np.ndarray:
    """Return normal scores, of shape (people, columns), for the most complete columns.

    Missing and tied values get random ranks, so that two people are never close for lack of data.
    """
    random = np.random.default_rng(0)
    row_count = columns.shape[1]
    ordered = np.sort(columns, axis=1)
    is_limit = (columns == ordered[:, :1]) | (columns == np.fmax.reduce(columns, axis=1)[:, None])
    unknown_fractions = ((np.isnan(columns) | is_limit).sum(axis=1) - 2) / row_count
    order = np.argsort(unknown_fractions, kind="stable")[:_MAX_COLUMN_COUNT]
    max_fraction = max(0.1, unknown_fractions[order[:_MIN_MEASUREMENT_COUNT]].max())
    order = order[unknown_fractions[order] <= max_fraction]
    ranks = random.random((len(order), row_count), np.float32)
    for rank, column, reference in zip(ranks, columns[order], ordered[order], strict=True):
        is_known = ~np.isnan(column)
        values = column[is_known]
        first, last = reference.searchsorted(values), reference.searchsorted(values, "right")
        rank[is_known] = (first + rank[is_known] * (last - first)) / max(len(values), 1)
    # Tukey's approximation of the normal quantile keeps extreme people apart.
    return (ranks**0.14 - (1 - ranks) ** 0.14).T
