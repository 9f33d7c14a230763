"""DeLong's placement values, and the standard errors and p-values that follow from them."""

import math

import numpy as np
import pandas as pd


def compute_placements(ranking: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Return the fraction of the other class that each subject is correctly ranked against.

    `ranking` and the result are (repeats, subjects). The mean over either class is the AUC.
    """
    ranks, fractions = _rank_rows(ranking), np.empty(ranking.shape)
    for mask in (positive, ~positive):
        fractions[:, mask] = (ranks[:, mask] - _rank_rows(ranking[:, mask])) / (~mask).sum()
    return np.where(positive, fractions, 1 - fractions)


def _rank_rows(values: np.ndarray) -> np.ndarray:
    return pd.DataFrame(values).rank(axis="columns").to_numpy()  # SciPy is slow to import


def compute_auc_and_error(
    placements: np.ndarray, positive: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the AUC and its standard error. A difference of placements gives the paired ones."""
    variance = sum(
        placements[..., mask].var(axis=-1, ddof=1) / mask.sum() for mask in (positive, ~positive)
    )
    return placements[..., positive].mean(axis=-1), np.sqrt(variance)


def compute_two_sided_p(difference: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Return the normal p-value. With no error it is 0 for a difference, and 1 for none."""
    magnitude = np.abs(difference)
    z_score = np.divide(magnitude, error, out=np.where(magnitude, np.inf, 0), where=error != 0)
    return np.vectorize(math.erfc, [float])(z_score / math.sqrt(2))
