"""Average linear discriminants, each weighted by its likelihood on held-out target subjects.

Each member minimises  ½ wᵀΣw − δᵀw + a penalty. Σ is the within-class covariance, and δ the
difference of the class means: the target's, plus `domain_weight` times the auxiliary domains'. Each
domain is centred on its class means, so a shifted or easier domain contributes only a direction.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from prodromal.methods.solvers.least_squares import solve_sparse_path
from prodromal.methods.tabular.base import TabularMethod
from prodromal.methods.tabular.domain_weights import (
    compute_domain_weights,
    compute_subject_weights,
    describe_study_weights,
)
from prodromal.methods.tabular.search import HyperparameterSearch, Learner
from prodromal.methods.tabular.training_set import DecisionFunction, TrainingSet

#: At 1 an auxiliary subject counts as much as a target subject. At 0 it contributes only to Σ.
DOMAIN_WEIGHTS = (0.0, 0.3, 1.0, 3.0)
#: "balanced" is a ridge that gives each modality the same prior variance, whatever its size.
#: Lasso strengths are fractions of the smallest penalty that zeroes every weight.
STRENGTHS = {
    "ridge": (100.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03),
    "balanced": (10.0, 3.0, 1.0, 0.3, 0.1),
    "lasso": (0.8, 0.6, 0.45, 0.33, 0.24, 0.17, 0.11, 0.06),
}
# Added to the diagonal of Σ, so that no feature or direction has zero variance.
_VARIANCE_FLOOR = 0.05
# To bound its cost, the lasso sees only this many features, those with the largest |δ|.
_MAX_LASSO_FEATURES = 500
# At 1 the members' weights are their likelihoods. Higher values flatten the weights.
_TEMPERATURE = 1.5


class EnsembleMember(NamedTuple):
    #: None ignores the auxiliary domains.
    domain_weight: float | None
    penalty: str
    strength: float


#: Each member with its weight and the standard deviation of its held-out scores.
Ensemble = tuple[tuple[EnsembleMember, float, float], ...]


class DiscriminantEnsemble(TabularMethod[Ensemble]):
    """Averages ridge and lasso discriminants over several domain weights. Ignores `criterion`."""

    _clip_limit = 2.5

    def _make_learner(self, training_set: TrainingSet) -> Learner[Ensemble]:
        return partial(_combine_members, training_set)

    def _select_hyperparameters(self, search: HyperparameterSearch[Ensemble]) -> Ensemble:
        if not search.folds.inner:
            return ((EnsembleMember(1.0, "ridge", 1.0), 1.0, 1.0),)
        members, scores, stds = _compute_member_scores(search)
        weights = _compute_member_weights(scores, search.folds.positive)
        return tuple(zip(members, weights.tolist(), stds.tolist(), strict=True))

    def _compute_inner_scores(
        self, search: HyperparameterSearch[Ensemble], best: Ensemble
    ) -> np.ndarray | None:
        """Score each fold with member weights that are estimated on the other folds."""
        if not search.folds.inner:
            return None
        _, scores, _ = _compute_member_scores(search)
        nested, positive = np.empty(scores.shape[1]), search.folds.positive
        for rows in (fold.held_out for fold in search.folds.inner):
            weights = _compute_member_weights(np.delete(scores, rows, 1), np.delete(positive, rows))
            nested[rows] = weights @ scores[:, rows]
        return nested

    def _describe_hyperparameters(
        self, params: Ensemble, training_set: TrainingSet
    ) -> dict[str, Any]:
        domain_weight = sum(weight * (member.domain_weight or 0) for member, weight, _ in params)
        totals = dict.fromkeys(STRENGTHS, 0.0)
        for member, weight, _ in params:
            totals[member.penalty] += weight
        return {
            "trust": round(domain_weight * bool(training_set.get_domain_masks()), 1),
            "shares": {penalty: round(total, 2) for penalty, total in totals.items()},
            **describe_study_weights(training_set, compute_subject_weights(training_set)),
        }


def _combine_members(
    training_set: TrainingSet, ensembles: Sequence[Ensemble]
) -> list[DecisionFunction]:
    members = _get_members(training_set)
    centre, functions = training_set.features[training_set.target].mean(axis=0), []
    for ensemble in ensembles:
        weights = np.zeros(len(centre))
        for member, weight, std in ensemble:
            # An inner fold can have no auxiliary domain with both classes.
            fallback = members[member._replace(domain_weight=None)]
            weights += weight / std * members.get(member, fallback)
        functions.append(DecisionFunction(weights, -float(centre @ weights)))
    return functions


def _get_members(training_set: TrainingSet) -> dict[EnsembleMember, np.ndarray]:
    return training_set.get_or_compute(fit_members, lambda: fit_members(training_set))


def _compute_member_scores(
    search: HyperparameterSearch[Ensemble],
) -> tuple[list[EnsembleMember], np.ndarray, np.ndarray]:
    """Return the members, their held-out scores at unit variance, and the standard deviations."""
    members = list(_get_members(search.training_set))
    scores = search.compute_scores([((member, 1.0, 1.0),) for member in members])
    stds = np.maximum(scores.std(axis=1), 1e-3)
    return members, scores / stds[:, np.newaxis], stds


def _compute_member_weights(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Weight each row of `scores` by its tempered likelihood, assuming normal classes."""
    scores, labels = scores - scores.mean(axis=1, keepdims=True), positive - positive.mean()
    norms = np.linalg.norm(scores, axis=1) * np.linalg.norm(labels)
    correlations = np.clip(scores @ labels / np.maximum(norms, 1e-12), 0, 0.999)
    log_likelihoods = -len(labels) / 2 * np.log1p(-(correlations**2)) / _TEMPERATURE
    weights = np.exp(log_likelihoods - log_likelihoods.max())
    return weights / weights.sum()


class ClassContrast(NamedTuple):
    """The difference of the class means in one domain, and the within-class residuals."""

    difference: np.ndarray
    residuals: np.ndarray
    #: 1 / variance of `difference`, for features of unit variance.
    precision: float

    @classmethod
    def from_labels(cls, features: np.ndarray, labels: np.ndarray) -> Self:
        positive, negative = features[labels > 0], features[labels < 0]
        means = positive.mean(axis=0), negative.mean(axis=0)
        residuals = np.concatenate([positive - means[0], negative - means[1]])
        return cls(means[0] - means[1], residuals, len(positive) * len(negative) / len(labels))


def fit_members(training_set: TrainingSet) -> dict[EnsembleMember, np.ndarray]:
    """Return each member's feature weights, scaled to give the target scores unit variance."""
    features, modality = training_set.features, training_set.modality
    target, *contrasts = (
        ClassContrast.from_labels(features[mask], training_set.labels[mask])
        for mask in (training_set.target, *training_set.get_domain_masks())
    )
    members = dict(_solve_members([(1.0, target)], {None: target.difference}, modality))
    if auxiliary := list(zip(compute_domain_weights(training_set), contrasts, strict=True)):
        auxiliary_difference = sum(
            weight * contrast.precision / target.precision * contrast.difference
            for weight, contrast in auxiliary
        )
        differences: dict[float | None, np.ndarray] = {
            weight: target.difference + weight * auxiliary_difference for weight in DOMAIN_WEIGHTS
        }
        members.update(_solve_members([(1.0, target), *auxiliary], differences, modality))
    stds = (np.array(list(members.values())) @ features[training_set.target].T).std(axis=1)
    return {
        member: weights / std if std > 1e-9 else 0 * weights
        for (member, weights), std in zip(members.items(), stds, strict=True)
    }


def _solve_members(
    contrasts: list[tuple[float, ClassContrast]],
    differences: dict[float | None, np.ndarray],
    modality: np.ndarray,
) -> Iterator[tuple[EnsembleMember, np.ndarray]]:
    """Solve all members that share one Σ = rootᵀ root, on features scaled by its diagonal.

    `contrasts` are the weighted domains, and `differences` maps each domain weight to δ.
    """
    count = sum(weight * len(contrast.residuals) for weight, contrast in contrasts)
    root = np.concatenate([np.sqrt(w / count) * contrast.residuals for w, contrast in contrasts])
    std = np.sqrt((root**2).sum(axis=0) + _VARIANCE_FLOOR)
    root /= std
    sizes = np.bincount(modality)
    prior_scales = {"ridge": np.ones(len(std))}
    if np.ptp(sizes):
        prior_scales["balanced"] = np.sqrt(sizes.mean() / sizes)[modality]
    for penalty, scale in prior_scales.items():
        variances, axes = _compute_principal_axes(root * scale)
        for domain_weight, strength in product(differences, STRENGTHS[penalty]):
            delta = differences[domain_weight] / std * scale
            solution = delta - axes @ (delta @ axes * variances / (variances + strength))
            yield EnsembleMember(domain_weight, penalty, strength), solution * scale / std
    effect_sizes = np.abs(np.array(list(differences.values()))) / std
    ranks = np.argsort(np.argsort(-effect_sizes, kind="stable")).min(axis=0)
    columns = np.sort(np.argsort(ranks, kind="stable")[:_MAX_LASSO_FEATURES])
    root = root[:, columns]
    gram = root.T @ root
    gram.flat[:: len(gram) + 1] += _VARIANCE_FLOOR
    for domain_weight, difference in differences.items():
        path = solve_sparse_path(gram, (difference / std)[np.newaxis, columns], STRENGTHS["lasso"])
        for strength, (solution,) in zip(STRENGTHS["lasso"], path, strict=True):
            weights = np.zeros(len(std))
            weights[columns] = solution
            yield EnsembleMember(domain_weight, "lasso", strength), weights / std


def _compute_principal_axes(root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues and eigenvectors of rootᵀ root, from the smaller Gram matrix."""
    if root.shape[1] <= len(root):
        return np.linalg.eigh(root.T @ root)
    variances, vectors = np.linalg.eigh(root @ root.T)
    nonzero = variances > 1e-9
    return variances[nonzero], root.T @ (vectors[:, nonzero] / np.sqrt(variances[nonzero]))
