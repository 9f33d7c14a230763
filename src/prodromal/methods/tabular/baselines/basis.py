"""Reduce each modality to at most as many columns as there are subjects, without loss."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from prodromal.methods.tabular.training_set import TrainingSet


@dataclass(frozen=True)
class ReducedBasis:
    """Reduced features that preserve each modality's linear kernel."""

    features: np.ndarray
    modality: np.ndarray
    #: Shape (original features, reduced features), with orthonormal columns.
    directions: np.ndarray

    @classmethod
    def from_training_set(cls, training_set: TrainingSet) -> Self:
        features, modality_columns = training_set.features, training_set.get_modality_columns()
        bases = [
            np.linalg.qr(features[:, columns].T)[0]
            if len(columns) > len(features)
            else np.eye(len(columns))
            for columns in modality_columns
        ]
        directions = block_diag(*bases)[np.argsort(np.concatenate(modality_columns))]
        modality = np.repeat(np.arange(len(bases)), [basis.shape[1] for basis in bases])
        return cls(features @ directions, modality, directions)
