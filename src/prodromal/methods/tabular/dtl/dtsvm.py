"""The domain transfer SVM (DTSVM): an SVM on the auxiliary domain, adapted to both domains."""

import numpy as np

from prodromal.methods.solvers.convergence import check_convergence
from prodromal.methods.solvers.svm import solve_transfer_svm
from prodromal.methods.tabular.kernel_weights import KernelWeights
from prodromal.methods.tabular.training_set import DecisionFunction, TrainingSet

#: The search grid for C.
COSTS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)


def get_initial_cost(training_set: TrainingSet) -> float:
    """Return the paper's C, or a smaller one that does not overfit the few rows of a rare class."""
    return 0.01 if training_set.has_rare_class(training_set.target) else 1.0


class TransferSvm:
    """Fits Eq. 5 to 7 to subsets of one training set, warm-starting each fit from the previous.

    `loss_weights` scales each auxiliary subject's hinge loss.
    """

    def __init__(self, training_set: TrainingSet, loss_weights: np.ndarray | float = 1.0) -> None:
        labels, count = training_set.labels, len(training_set.labels)
        self._features, self._modality = training_set.features, training_set.modality
        self._modality_columns = training_set.get_modality_columns()
        target_weights, auxiliary_weights = map(
            training_set.compute_class_weights, (training_set.target, training_set.auxiliary)
        )
        self._auxiliary_labels = labels * training_set.auxiliary * auxiliary_weights * loss_weights
        self._labels = np.where(
            training_set.target, labels * target_weights, self._auxiliary_labels
        )
        self._duals = np.zeros((2, count))
        self._grams = np.zeros((len(self._modality_columns), count, count))
        self._feature_mask = np.zeros(len(self._modality), bool)

    def fit(
        self,
        weights: KernelWeights,
        feature_mask: np.ndarray,
        row_mask: np.ndarray,
        cost: float = 1,
    ) -> DecisionFunction | None:
        """Fit with the kernel `weights` cₘ. Return None without features or with only one class.

        Unless `row_mask` includes auxiliary subjects of both classes, this is an ordinary SVM.
        """
        kernel_weights = np.array(weights, float)
        feature_weights = kernel_weights[self._modality] * feature_mask
        labels, auxiliary_labels = self._labels * row_mask, self._auxiliary_labels * row_mask
        if not (feature_weights.any() and labels.min() < 0 < labels.max()):
            return None
        if not auxiliary_labels.min() < 0 < auxiliary_labels.max():
            auxiliary_labels[:] = 0
        if feature_mask is not self._feature_mask:
            self._update_grams(feature_mask)
        coefficients, intercept, converged = solve_transfer_svm(
            self._grams, kernel_weights, auxiliary_labels, labels, float(cost), self._duals
        )
        check_convergence(converged, "SVM")
        direction = (coefficients @ self._features) * feature_weights  # Eq. 6
        return DecisionFunction(direction, intercept, selected=feature_weights > 0)

    def _update_grams(self, feature_mask: np.ndarray) -> None:
        for gram, columns in zip(self._grams, self._modality_columns, strict=True):
            if (feature_mask[columns] != self._feature_mask[columns]).any():
                features = self._features[:, columns[feature_mask[columns]]]
                np.matmul(features, features.T, out=gram)
        self._feature_mask = feature_mask
