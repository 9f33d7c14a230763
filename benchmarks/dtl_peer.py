"""DTL's three steps, composed from skglm and scikit-learn as a user of them would.

Solvers keep their default tolerances, and each path is warm-started.
"""

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial.distance import cdist
from skglm.datafits import LogisticGroup, QuadraticGroup, QuadraticSVC
from skglm.penalties import IndicatorBox, WeightedGroupL2
from skglm.solvers import AndersonCD, GroupBCD, GroupProxNewton
from sklearn.svm import SVC


class DomainLogistic(LogisticGroup):
    """The loss of Eq. 1. Each y is the label divided by the size of its domain."""

    def value(self, y, w, Xw):
        return np.sum(np.abs(y) * np.logaddexp(0, -np.sign(y) * Xw))

    def raw_grad(self, y, Xw):
        return -y / (1 + np.exp(np.sign(y) * Xw))

    def raw_hessian(self, y, Xw):
        risk = 1 / (1 + np.exp(-Xw))
        return np.abs(y) * risk * (1 - risk)


class AdaptiveDual(QuadraticSVC):
    """The dual of Eq. 7, which SVC cannot express. y holds each person's missing margin."""

    def value(self, y, w, yXTw):
        return (yXTw**2).sum() / 2 - (y * w).sum()

    def gradient_scalar(self, yXT, y, w, yXTw, j):
        return yXT[:, j].T @ yXTw - y[j]


def _build_row_groups(tasks, rows):
    """skglm's description of groups that take one coefficient from each task."""
    members = np.arange(tasks * rows, dtype=np.int32).reshape(tasks, rows).T.ravel()
    return np.arange(0, tasks * rows + 1, tasks, dtype=np.int32), members


def solve_dtfs_path(domains, betas):
    """W and the intercepts, for each absolute β."""
    design = np.asfortranarray(block_diag(*(np.c_[x, np.ones(len(x))] for x, _ in domains)))
    y = np.concatenate([labels / len(labels) for _, labels in domains])
    rows = domains[0][0].shape[1] + 1
    groups, penalised = _build_row_groups(len(domains), rows), np.r_[np.ones(rows - 1), 0]
    w = np.zeros(design.shape[1])
    for beta in betas:
        penalty = WeightedGroupL2(beta, penalised, *groups)
        w, *_ = GroupProxNewton().solve(design, y, DomainLogistic(*groups), penalty, w, design @ w)
        table = w.reshape(len(domains), rows).copy()
        yield table[:, :-1], table[:, -1]


def compute_kernels(blocks, sigma):
    return [np.exp(-cdist(block, block, "sqeuclidean") / sigma**2) for block in blocks]


def solve_dtss_path(matrices, labels, fractions):
    """λ and V, for each fraction of the largest λ."""
    design, y = np.asfortranarray(block_diag(*matrices)), np.tile(labels, len(matrices))
    groups = _build_row_groups(len(matrices), len(labels))
    max_penalty = np.linalg.norm([matrix @ labels for matrix in matrices], axis=0).max()
    w = np.zeros(len(y))
    for fraction in fractions:
        penalty = WeightedGroupL2(fraction * max_penalty / len(y), np.ones(len(labels)), *groups)
        w, *_ = GroupBCD().solve(design, y, QuadraticGroup(*groups), penalty, w, design @ w)
        yield fraction * max_penalty, w.reshape(len(matrices), -1).copy()


def fit_svm(features, labels):
    fitted = SVC(kernel="linear", C=1).fit(features, labels)
    return fitted.coef_[0], fitted.intercept_[0]


def fit_adaptive_svm(features, labels, offsets):
    """The h of Eq. 7."""
    design = np.asfortranarray((features * labels[:, np.newaxis]).T)
    solver = AndersonCD(fit_intercept=False)
    start, fitted = np.zeros(len(labels)), np.zeros(len(design))
    alpha, *_ = solver.solve(
        design, 1 - labels * offsets, AdaptiveDual(), IndicatorBox(1.0), start, fitted
    )
    return design @ alpha
