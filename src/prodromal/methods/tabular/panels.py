"""Select a panel of features by forward ridge regression, for a training set and its inner folds.

Step k adds the feature that most reduces a ridge regression's loss on the labels. The penalty grows
with k, as it does for a prior that divides a fixed signal among k features. Early steps therefore
prefer complementary features, and later ones also admit correlated features that average out noise.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from prodromal.cohort.features import retain_features
from prodromal.cohort.participants import Participants
from prodromal.cohort.sites import get_sites
from prodromal.methods.encoding import FeatureEncoder
from prodromal.methods.tabular.inner_folds import PanelMask, split_inner_folds

#: The ridge penalty per feature in the panel, for features of unit variance and a mean loss.
RIDGE_PER_FEATURE = 0.05
_AUXILIARY_WEIGHT = 0.3
_INNER_FOLD_COUNT = 10


@dataclass(frozen=True)
class PanelFolds:
    """A panel for each fold, selected without its held-out labels. Fold 0 holds out nobody."""

    #: Indices among the target subjects.
    held_out: list[np.ndarray]
    panels: list[list[str]]

    def restrict_participants(self, participants: Participants) -> Participants:
        """Drop the features that are in no fold's panel."""
        names = {name for panel in self.panels for name in panel}
        cohort = retain_features(participants.cohort, names)
        return replace(participants, cohort=cohort)

    def build_masks(self, encoder: FeatureEncoder) -> list[PanelMask]:
        names = encoder.column_features
        masks = (np.array([name in panel for name in names]) for panel in map(set, self.panels))
        return list(map(PanelMask, self.held_out, masks))

    @classmethod
    def select(
        cls,
        participants: Participants,
        size: int,
        fold_cache: dict[Hashable, Any],
        *,
        seed: int,
        within_sites: bool,
    ) -> Self:
        """All sizes and methods that share `fold_cache` extend one selection path."""
        cohort, masks = participants.cohort, (participants.target, participants.positive)
        key = cls, seed, within_sites, *cohort.features.columns.tolist(), *map(bytes, masks)
        if key not in fold_cache:
            splits = split_inner_folds(masks[1][masks[0]], _INNER_FOLD_COUNT, seed)
            held_out = [np.zeros(0, int), *splits]
            fold_cache[key] = held_out, _generate_steps(participants, held_out, within_sites), []
        held_out, path, steps = fold_cache[key]
        steps += islice(path, max(size - len(steps), 0))
        return cls(held_out, np.transpose(steps[:size]).tolist())


def _generate_steps(
    participants: Participants, held_out: list[np.ndarray], within_sites: bool
) -> Iterator[list[str]]:
    """Yield the next feature of each fold.

    Features and labels are centred in each domain, and in each site if `within_sites`.
    """
    cohort, target = participants.cohort, participants.target
    encoder = FeatureEncoder.from_training_cohort(cohort)
    strata = 2 * pd.factorize(get_sites(cohort))[0] * within_sites + target
    membership = 1.0 * (strata == np.unique(strata)[:, np.newaxis])
    values = compute_normal_scores(encoder.encode(cohort))
    is_known = ~np.isnan(values)
    values[~is_known] = 0
    values -= membership.T @ (membership @ values / np.maximum(membership @ is_known, 1)) * is_known
    weights = np.tile(np.where(target, 1, _AUXILIARY_WEIGHT), (len(held_out), 1))
    for fold_weights, indices in zip(weights, held_out, strict=True):
        fold_weights[np.flatnonzero(target)[indices]] = 0
    weights /= weights.sum(axis=1, keepdims=True)
    totals = np.maximum(weights @ membership.T, 1e-12)
    means = (weights * participants.positive) @ membership.T / totals @ membership
    codes, names = pd.factorize(np.array(encoder.column_features, object))
    for columns in select_forward(values, participants.positive - means, weights, codes):
        yield names[codes[columns]].tolist()


def compute_normal_scores(values: np.ndarray) -> np.ndarray:
    """Return each column's normal quantiles of its mid-ranks, at unit variance. NaN stays NaN.

    The selection then depends on neither the scale of a feature nor its outliers.
    """
    columns = np.where(np.isnan(values), np.inf, values).T.copy()
    order = np.argsort(columns, axis=1)
    ordered = np.take_along_axis(columns, order, axis=1)
    is_first = np.c_[np.ones(len(columns), bool), ordered[:, 1:] != ordered[:, :-1]]
    starts = np.flatnonzero(is_first)
    tie_sizes, counts = np.diff(starts, append=columns.size), np.isfinite(columns).sum(axis=1)
    column_indices, ranks = np.divmod(starts, len(values))
    # The missing values are the last tie of their column, whose level exceeds 1.
    quantiles = ndtri((ranks + tie_sizes / 2) / counts[column_indices])
    np.put_along_axis(columns, order, np.repeat(quantiles, tie_sizes).reshape(order.shape), axis=1)
    return columns.T / np.nanstd(columns, axis=1)


def select_forward(
    values: np.ndarray, responses: np.ndarray, weights: np.ndarray, feature_codes: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield each fold's next column, until every feature is selected.

    `values` is (subjects, columns). `responses` and `weights` are (folds, subjects). Columns with
    equal `feature_codes` encode one feature, and only the best of them is yielded.
    """
    covariances, variances = (weights * responses) @ values, weights @ values**2
    # The selected columns as (folds, steps), and their rows of each fold's Gram matrix.
    selected, gram = np.zeros((len(weights), 0), int), np.zeros((len(weights), 0, values.shape[1]))
    is_used = np.zeros(variances.shape, bool)
    for count in range(feature_codes.max() + 1):
        ridge = RIDGE_PER_FEATURE * (count + 1)
        block = np.take_along_axis(gram, selected[:, np.newaxis], axis=2) + ridge * np.eye(count)
        projections = np.linalg.inv(block) @ gram
        explained = np.take_along_axis(covariances, selected, axis=1)[:, np.newaxis] @ projections
        residual_variances = variances + ridge - np.einsum("fkc,fkc->fc", projections, gram)
        gains = (covariances - explained[:, 0]) ** 2 / residual_variances
        columns = np.where(is_used, -1, gains).argmax(axis=1)
        yield columns
        is_used |= feature_codes == feature_codes[columns, np.newaxis]
        selected = np.c_[selected, columns]
        gram = np.hstack([gram, ((weights * values[:, columns].T) @ values)[:, np.newaxis]])
