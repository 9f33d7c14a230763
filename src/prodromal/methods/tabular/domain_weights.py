"""Weights of the auxiliary domains, from how well each predicts the target labels."""

import numpy as np

from prodromal.methods.tabular.training_set import TrainingSet


def compute_domain_weights(training_set: TrainingSet) -> np.ndarray:
    """Return a weight for each of `training_set.get_domain_masks()`, with a maximum of 1.

    It is proportional to the squared correlation between the target labels and the projection of
    the target rows on the domain's difference of class means. Negative correlations count as zero.
    """
    features, labels, target = training_set.features, training_set.labels, training_set.target
    correlations = []
    for mask in training_set.get_domain_masks():
        positive, negative = (features[mask & (labels == label)] for label in (1, -1))
        scores = features[target] @ (positive.mean(axis=0) - negative.mean(axis=0))
        covariance = np.mean((scores - scores.mean()) * labels[target])
        correlations.append(max(covariance / (scores.std() or 1), 1e-6))
    return (np.array(correlations) / max(correlations, default=1)) ** 2


def compute_subject_weights(training_set: TrainingSet) -> np.ndarray:
    """Return the weight of each row's domain, or zero if that domain lacks a class."""
    masks = np.reshape(training_set.get_domain_masks(), (-1, len(training_set.labels)))
    return compute_domain_weights(training_set) @ masks


def describe_study_weights(
    training_set: TrainingSet, subject_weights: np.ndarray
) -> dict[str, dict[str, float]]:
    """Return the "studies" entry of a fit's parameters, if there are several auxiliary domains."""
    if training_set.domain is None:
        return {}
    rows, names = training_set.auxiliary, training_set.domain_names
    weights = dict(zip(training_set.domain[rows], subject_weights[rows].round(2), strict=True))
    return {"studies": {name: float(weights[index]) for index, name in enumerate(names)}}
