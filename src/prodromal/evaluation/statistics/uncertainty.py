"""Confidence intervals and paired tests, from one stratified bootstrap over subjects.

A subject is drawn with all their repeats, and every method gets the same samples.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import combinations
from statistics import NormalDist

import numpy as np
import pandas as pd

from prodromal.evaluation.statistics.delong import compute_two_sided_p
from prodromal.evaluation.statistics.metrics import (
    PredictionArrays,
    compute_brier_score,
    compute_calibration_slope,
    compute_metrics,
)

BOOTSTRAP_SAMPLE_COUNT = 2000
#: Resampling predictions omits the variance from the training set. In cross-validation, standard
#: errors are multiplied by this. See docs/benchmarks.md.
CROSS_VALIDATION_ERROR_FACTOR = 1.2
DIFFERENCE_COLUMNS = ("auc_difference", "low", "high", "p_value")
COMPARISON_COLUMNS = ["method", "against", *DIFFERENCE_COLUMNS, "delong_p"]
DELONG_COLUMNS = ["method", "against", "repeat", "p_value"]

_LEADING_COLUMNS = [
    *("method", "auc", "auc_low", "auc_high", "accuracy", "balanced_accuracy"),
    *("sensitivity", "specificity", "f1", "brier"),
]
_Z = NormalDist().inv_cdf(0.975)
_COUNTS_PER_BATCH = 2_000_000


def summarise_predictions(
    arrays_by_method: dict[str, PredictionArrays], *, cross_validated: bool, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the table of metrics with 95% intervals, and the table of paired AUC comparisons."""
    error_factor = CROSS_VALIDATION_ERROR_FACTOR if cross_validated else 1.0
    samples = _bootstrap_metrics(arrays_by_method, seed)
    metrics = pd.DataFrame(
        {"method": method, **_summarise_method(arrays, samples[method], error_factor)}
        for method, arrays in arrays_by_method.items()
    )
    metrics = metrics[[*_LEADING_COLUMNS, *metrics.columns.drop(_LEADING_COLUMNS)]]
    aucs, rows = dict(zip(metrics["method"], metrics["auc"], strict=True)), []
    for first, second in combinations(arrays_by_method, 2):
        error = (samples[first]["auc"] - samples[second]["auc"]).to_numpy().std(ddof=1)
        difference = summarise_difference(
            aucs[first] - aucs[second], error_factor * error, arrays_by_method[first].min_class_size
        )
        p_values = arrays_by_method[first].compute_delong_p(arrays_by_method[second])
        rows.append((first, second, *difference, np.median(p_values)))
    return metrics, pd.DataFrame(rows, columns=COMPARISON_COLUMNS)


def build_delong_table(
    arrays: dict[str, PredictionArrays], pairs: Iterable[tuple[str, str]]
) -> pd.DataFrame:
    """Return DeLong's p-value for each pair of method names in `pairs`, and each repeat."""
    rows = [
        (first, second, repeat, p_value)
        for first, second in pairs
        for repeat, p_value in enumerate(arrays[first].compute_delong_p(arrays[second]), 1)
    ]
    return pd.DataFrame(rows, columns=DELONG_COLUMNS)


def summarise_difference(
    value: float, error: float, class_size: float = np.inf
) -> tuple[float, float, float, float]:
    """Return the `DIFFERENCE_COLUMNS` of `value`, whose standard error is `error`.

    `class_size` is that of the smaller class. The error is widened so that the interval is
    Student's, to within 1% from 5 subjects on, without the slow import of SciPy.
    """
    error /= np.sqrt(1 - 2.5 / max(class_size, 3))
    p_value = compute_two_sided_p(np.asarray(value), np.asarray(error))
    return float(value), float(value - _Z * error), float(value + _Z * error), float(p_value)


def compute_wilson_interval(value: float, error: float, sample_size: float) -> tuple[float, float]:
    """Return Wilson's 95% interval at the sample size that would give the standard error `error`.

    `sample_size` is used if `error` is 0, as it is in the bootstrap of a perfect result.
    """
    if error > 1e-12:
        sample_size = value * (1 - value) / error**2
    shrinkage = _Z**2 / sample_size
    half_width = np.sqrt(shrinkage * value * (1 - value) + shrinkage**2 / 4)
    limits = (value + shrinkage / 2 + np.array([-half_width, half_width])) / (1 + shrinkage)
    low, high = np.clip(limits, 0, 1)
    return min(low, value), max(high, value)


def compute_auc_interval(auc: float, error: float, class_size: float) -> tuple[float, float]:
    """Return the 95% interval of a concordance, where the smaller class has `class_size` subjects.

    A few subjects who all rank well give a high AUC with a small `error`. The variance therefore
    includes two more subjects, each with half of the largest variance that `auc` allows.
    """
    variance = (class_size * error**2 + auc * (1 - auc) / class_size) / (class_size + 2)
    return compute_wilson_interval(auc, np.sqrt(variance), class_size)


def _bootstrap_metrics(
    arrays_by_method: dict[str, PredictionArrays], seed: int
) -> dict[str, pd.DataFrame]:
    """Return each method's metrics, with one row for each bootstrap sample."""
    batches: dict[str, list[pd.DataFrame]] = {method: [] for method in arrays_by_method}
    for counts in _draw_bootstrap_counts(next(iter(arrays_by_method.values())).positive, seed):
        for method, arrays in arrays_by_method.items():
            batches[method].append(pd.DataFrame(compute_metrics(arrays, counts)))
    return {method: pd.concat(tables, ignore_index=True) for method, tables in batches.items()}


def _draw_bootstrap_counts(positive: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Yield batches of (samples, subjects): how often each subject is drawn within their class.

    Each class's counts are scaled by a random factor, so that the prevalence varies too.
    """
    rng = np.random.default_rng(seed)
    batch_size = max(1, _COUNTS_PER_BATCH // len(positive))
    for start in range(0, BOOTSTRAP_SAMPLE_COUNT, batch_size):
        counts = np.empty((min(batch_size, BOOTSTRAP_SAMPLE_COUNT - start), len(positive)))
        for mask in (positive, ~positive):
            size = mask.sum()
            counts[:, mask] = rng.multinomial(size, np.full(size, 1 / size), len(counts))
            counts[:, mask] *= rng.gamma(size, 1 / size, (len(counts), 1))
        yield counts


def _summarise_method(
    arrays: PredictionArrays, samples: pd.DataFrame, error_factor: float
) -> dict[str, float]:
    """Return one row of the table of metrics, from the bootstrap `samples` of each metric."""
    positive = arrays.positive
    class_sizes = {"sensitivity": positive.sum(), "specificity": (~positive).sum()}
    row: dict[str, float] = {}
    for name, (value,) in compute_metrics(arrays, np.ones((1, len(positive)))).items():
        compute_interval = compute_auc_interval if name == "auc" else compute_wilson_interval
        sample_size = class_sizes.get(name, arrays.min_class_size)
        low, high = compute_interval(value, error_factor * samples[name].std(), sample_size)
        row |= {name: value, f"{name}_low": low, f"{name}_high": high}
    # Newcombe's combination of two intervals, which holds also if one rate is 0 or 1.
    for limit, sign in (("low", -1), ("high", 1)):
        margin = math.hypot(*(row[f"{name}_{limit}"] - row[name] for name in class_sizes)) / 2
        row[f"balanced_accuracy_{limit}"] = row["balanced_accuracy"] + sign * margin
    brier, error = compute_brier_score(arrays)
    brier_low, brier_high = compute_wilson_interval(brier, error_factor * error, len(positive))
    slope, error = compute_calibration_slope(arrays)
    _, low, high, _ = summarise_difference(slope, error_factor * error, arrays.min_class_size)
    return row | {
        "brier": brier,
        "brier_low": brier_low,
        "brier_high": brier_high,
        "calibration_slope": slope,
        "calibration_slope_low": low,
        "calibration_slope_high": high,
        "mean_risk": arrays.mean_risk,
        "observed_risk": np.average(positive, weights=arrays.weights),
        "positives": class_sizes["sensitivity"],
        "negatives": class_sizes["specificity"],
    }
