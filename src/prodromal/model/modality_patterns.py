"""Offsets to the log-odds for frequent patterns of absent modalities.

A test that is ordered for sicker people predicts the outcome through its absence too.
"""

import numpy as np
import pandas as pd
from msgspec import Struct, field

MIN_PATTERN_SIZE = 20


class ModalityPattern(Struct, frozen=True, forbid_unknown_fields=True):
    """Each `name=` is a key of `model.json`."""

    #: Whether its people had each modality.
    tested: dict[str, bool] = field(name="tested")
    offset: float = field(name="offset")
    standard_error: float = field(name="error")
    #: Its rounded fraction of all people without the outcome.
    fraction: float = field(name="fraction")


def find_frequent_patterns(tested: pd.DataFrame) -> tuple[list[dict[str, bool]], np.ndarray]:
    """Return the frequent rows of `tested`, and the mask (people, patterns) of who has each."""
    tested = tested.dropna(axis="columns")
    rows, indices, counts = np.unique(
        tested.to_numpy(bool), axis=0, return_inverse=True, return_counts=True
    )
    frequent = np.flatnonzero(counts >= MIN_PATTERN_SIZE)
    patterns = [dict(zip(tested.columns, row, strict=True)) for row in rows[frequent].tolist()]
    return patterns, indices[:, np.newaxis] == frequent


def estimate_offset_variance(offsets: np.ndarray, precisions: np.ndarray) -> float:
    """Return the variance of the true offsets (DerSimonian and Laird), or 0 if chance suffices."""
    if (degrees := len(offsets) - 1) < 1:
        return 0.0
    excess = precisions @ (offsets - np.average(offsets, weights=precisions)) ** 2 - degrees
    if excess < np.sqrt(2 * degrees):  # one standard deviation of Cochran's Q
        return 0.0
    return float(excess / (precisions.sum() - precisions @ precisions / precisions.sum()))


def compute_pattern_offsets(
    patterns: list[ModalityPattern], tested: pd.DataFrame
) -> tuple[np.ndarray, np.ndarray]:
    """Return each person's offset and its standard error, or 0 if no pattern matches.

    NaN in `tested` matches both values. The mean of the matching patterns' odds ratios is exact if
    testing depends on the outcome alone.
    """
    odds, variances, totals = np.zeros((3, len(tested)))
    for pattern in patterns:
        differences = tested[list(pattern.tested)].to_numpy(float) - list(pattern.tested.values())
        weights = pattern.fraction * ~(np.abs(differences) == 1).any(axis=1)
        odds += weights * np.exp(pattern.offset)
        variances += weights * pattern.standard_error**2
        totals += weights
    is_matched = totals > 0
    totals[~is_matched] = 1
    return np.log(np.where(is_matched, odds / totals, 1)), np.sqrt(variances / totals)
