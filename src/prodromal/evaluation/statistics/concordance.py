"""Concordance of pairs of subjects: the weighted AUC and Harrell's C, with intervals.

Pair counts are (2, subjects): the weight of each subject's concordant pairs, and of all their
pairs. With `strata`, both subjects of a pair have the same one. Repeats are averaged, and ties
count half.
"""

import numpy as np

from prodromal.cohort.incidence import CONVERTED
from prodromal.evaluation.statistics.metrics import MIN_CLASS_SIZE
from prodromal.evaluation.statistics.uncertainty import compute_auc_interval

_PAIRS_PER_BATCH = 4_000_000


def count_auc_pairs(
    rankings: np.ndarray, cases: np.ndarray, controls: np.ndarray, strata: np.ndarray | None = None
) -> np.ndarray:
    """Count the pairs of a case and a control, for `rankings` of (repeats, subjects).

    `cases` and `controls` are each subject's weight in that class.
    """
    if strata is not None:
        totals = np.zeros((2, len(strata)))
        for stratum in set(strata):
            mask = strata == stratum
            totals[:, mask] = count_auc_pairs(rankings[:, mask], cases[mask], controls[mask])
        return totals
    counts = []
    for ranking in rankings:
        _, levels = np.unique(ranking, return_inverse=True)
        case_sums, control_sums = np.bincount(levels, cases), np.bincount(levels, controls)
        controls_below = (control_sums.cumsum() - control_sums / 2)[levels]
        cases_above = (case_sums.sum() - case_sums.cumsum() + case_sums / 2)[levels]
        concordant = cases * controls_below + controls * cases_above
        counts.append([concordant, cases * control_sums.sum() + controls * case_sums.sum()])
    return np.mean(counts, axis=0)


def count_c_index_pairs(
    risks: np.ndarray, months: np.ndarray, events: np.ndarray, strata: np.ndarray | None = None
) -> np.ndarray:
    """Count the pairs of a converter and a subject who stayed event-free for longer.

    `risks` is (repeats, subjects), and `events` holds the codes of `cohort.incidence`.
    """
    converters, counts = np.flatnonzero(events == CONVERTED), np.zeros((2, len(months)))
    for rows in np.array_split(converters, len(converters) * len(months) // _PAIRS_PER_BATCH + 1):
        onsets = months[rows, np.newaxis]
        is_comparable = (months > onsets) | ((months == onsets) & (events != CONVERTED))
        if strata is not None:
            is_comparable &= strata == strata[rows, np.newaxis]
        mean_signs = sum(np.sign(risk[rows, np.newaxis] - risk) for risk in risks) / len(risks)
        concordant = is_comparable * (1 + mean_signs) / 2
        for totals, pairs in zip(counts, (concordant, is_comparable), strict=True):
            totals += pairs.sum(axis=0)
            totals[rows] += pairs.sum(axis=1)
    return counts


def count_smaller_class(counts: np.ndarray, observed: np.ndarray) -> int:
    """Return the size of the smaller class among subjects with a pair. `observed` is 0 to 1."""
    paired = observed[counts[1] > 0]
    return round(min(paired.sum(), len(paired) - paired.sum()))


def estimate_auc(
    rankings: np.ndarray,
    observed: np.ndarray,
    standard_error_factor: float,
    strata: np.ndarray | None = None,
    weights: np.ndarray | float = 1.0,
) -> tuple[float, float, float]:
    """Return the AUC and its 95% interval. `observed` holds labels, or their probabilities."""
    counts = count_auc_pairs(rankings, weights * observed, weights * (1.0 - observed), strata)
    class_size = count_smaller_class(counts, observed)
    return estimate_concordance(counts, class_size, standard_error_factor)


def estimate_concordance(
    counts: np.ndarray, min_class_size: int, standard_error_factor: float
) -> tuple[float, float, float]:
    """Return the concordant fraction and its 95% interval, from each subject's influence.

    All three are NaN if `min_class_size` is below `MIN_CLASS_SIZE`.
    """
    concordant, pairs = counts
    if min_class_size < MIN_CLASS_SIZE:
        return np.nan, np.nan, np.nan
    fraction = min(concordant.sum() / pairs.sum(), 1.0)
    error = np.linalg.norm(concordant - fraction * pairs) / (pairs.sum() / 2)
    return fraction, *compute_auc_interval(fraction, standard_error_factor * error, min_class_size)
