"""A Gaussian-process classifier with a linear kernel for each modality.

The likelihood is logistic, and the posterior is Laplace's approximation. Linear kernels are
equivalent to a normal prior on the weights, so all computation is in weight space.
"""

from typing import Any

import numpy as np
from scipy.linalg import blas, cho_solve, lapack
from scipy.optimize import minimize
from scipy.special import expit

from prodromal.methods.solvers.convergence import check_convergence
from prodromal.methods.tabular.base import TabularMethod
from prodromal.methods.tabular.baselines.basis import ReducedBasis
from prodromal.methods.tabular.search import HyperparameterSearch, Learner
from prodromal.methods.tabular.training_set import DecisionFunction, TrainingSet

INTERCEPT_VARIANCE = 100.0
# The range of the prior variance that one modality adds to the log-odds.
_VARIANCE_BOUNDS = (1e-3, 1e3)


class Posterior:
    """The Laplace posterior of the weights. Each evaluation warm-starts from the last mode."""

    def __init__(self, features: np.ndarray, labels: np.ndarray, modality: np.ndarray) -> None:
        self._design, self._labels = np.c_[features, np.ones(len(labels))], labels
        self._modality = modality
        #: The last entry is the intercept.
        self.mode = np.zeros(self._design.shape[1])

    def compute_negative_log_evidence(self, log_scales: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the value and its gradient in `log_scales`, the log scale of each kernel."""
        precision = 1 / np.append(np.exp(log_scales)[self._modality], INTERCEPT_VARIANCE)
        loss, factor = self._find_mode(precision)
        value = loss + np.log(factor.diagonal()).sum() - np.log(precision).sum() / 2
        root, _ = lapack.dtrtri(factor)  # the posterior covariance is root rootᵀ
        risks = expit(self._design @ self.mode)
        variance = (blas.dtrmm(1.0, root, self._design, side=1) ** 2).sum(axis=1)
        # The implicit term: the mode depends on the scales, and the Hessian on the mode.
        implicit = root @ ((variance * risks * (1 - risks) * (1 - 2 * risks)) @ self._design @ root)
        gradient = 1 - precision * (self.mode * (self.mode - implicit) + (root**2).sum(axis=1))
        return float(value), np.bincount(self._modality, gradient[:-1], len(log_scales)) / 2

    def _find_mode(self, precision: np.ndarray) -> tuple[float, np.ndarray]:
        """Run Newton's method. Return the minimum loss and the Hessian's upper Cholesky factor."""

        def compute_loss(weights: np.ndarray) -> float:
            margins = self._labels * (self._design @ weights)
            return float(np.logaddexp(0, -margins).sum() + precision @ weights**2 / 2)

        for _ in range(100):
            loss, risks = compute_loss(self.mode), expit(self._design @ self.mode)
            weighted = self._design * np.sqrt(risks * (1 - risks))[:, np.newaxis]
            hessian = blas.dsyrk(1.0, weighted.T)
            hessian[np.diag_indices_from(hessian)] += precision
            factor, _ = lapack.dpotrf(hessian, overwrite_a=True)
            gradient = (risks - (self._labels > 0)) @ self._design + precision * self.mode
            step = cho_solve((factor, False), gradient, check_finite=False)
            if converged := gradient @ step < 1e-9:
                break
            while compute_loss(self.mode - step) > loss:
                step /= 2
            self.mode = self.mode - step
        check_convergence(converged, "Gaussian-process")
        return loss, factor


def fit_gaussian_process(training_set: TrainingSet) -> tuple[DecisionFunction, np.ndarray]:
    """Return the posterior mean, and the kernel scales that maximise the marginal likelihood."""
    basis, sizes = ReducedBasis.from_training_set(training_set), np.bincount(training_set.modality)
    posterior = Posterior(basis.features, training_set.labels, basis.modality)
    optimum = minimize(
        posterior.compute_negative_log_evidence,
        -np.log(sizes),
        jac=True,
        method="L-BFGS-B",
        bounds=np.log(np.outer(1 / sizes, _VARIANCE_BOUNDS)),
        options={"gtol": 0.01},
    )
    check_convergence(optimum.success, "marginal-likelihood")
    posterior.compute_negative_log_evidence(optimum.x)  # moves the mode to the optimum
    weights, intercept = posterior.mode[:-1], posterior.mode[-1]
    return DecisionFunction(basis.directions @ weights, intercept), np.exp(optimum.x)


class LinearGaussianProcess(TabularMethod[None]):
    """Fits to both domains pooled. The inner folds only provide scores for calibration."""

    def _make_learner(self, training_set: TrainingSet) -> Learner[None]:
        return lambda candidates: [_get_fit(training_set)[0] for _ in candidates]

    def _select_hyperparameters(self, search: HyperparameterSearch[None]) -> None:
        return search.select_best([None], None)

    def _describe_hyperparameters(self, params: None, training_set: TrainingSet) -> dict[str, Any]:
        return {"scales": training_set.label_by_modality(_get_fit(training_set)[1].tolist())}


def _get_fit(training_set: TrainingSet) -> tuple[DecisionFunction, np.ndarray]:
    return training_set.get_or_compute(_get_fit, lambda: fit_gaussian_process(training_set))
