"""Simulated tables of many shapes, each with a large test set, and plain models to compare with."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

TEST_SUBJECT_COUNT = 2000


class Shape(NamedTuple):
    features: int
    signal: str
    auxiliary: str
    #: "effect": features follow the disease. "cause": the disease follows the features.
    link: str


SHAPES = [
    Shape(*values)
    for values in product(
        (12, 60, 300), ("sparse", "diffuse"), ("near", "distant"), ("effect", "cause")
    )
]


class Table(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    domain: np.ndarray
    modalities: np.ndarray
    test_x: np.ndarray
    test_y: np.ndarray


def draw_table(shape, seed):
    """Each seed draws sizes, prevalence, strength, correlation, skew and modalities anew."""
    rng = np.random.default_rng([seed, SHAPES.index(shape)])
    count = shape.features
    target_count, auxiliary_count = (
        int(np.exp(rng.uniform(np.log(60), np.log(300)))),
        rng.integers(30, 200),
    )
    prevalence, separation = rng.uniform(0.2, 0.5), np.sqrt(2) * ndtri(rng.uniform(0.8, 0.95))
    loadings = rng.normal(size=(count, 6)) * rng.uniform(0, 1) / np.arange(1, 7) ** 0.5
    loadings[:, 0] += rng.choice([0, 0.7])
    covariance = loadings @ loadings.T + np.eye(count)
    covariance /= np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    modalities = np.searchsorted(
        np.sort(rng.integers(1, count, rng.integers(3))), range(count), "right"
    )

    def draw_direction():
        values = rng.normal(rng.choice([0, 1]), 1, count)
        if shape.signal == "sparse":
            values[rng.permutation(count)[rng.integers(2, 7) :]] = 0
        return values / np.linalg.norm(values)

    def compute_shift(values):
        shift = values if shape.link == "effect" else covariance @ values
        return shift / np.sqrt(shift @ np.linalg.solve(covariance, shift)) * separation

    target_direction = draw_direction()
    similarity = rng.uniform(0.85, 1) if shape.auxiliary == "near" else rng.uniform(0, 0.5)
    auxiliary_direction = (
        similarity * target_direction + np.sqrt(1 - similarity**2) * draw_direction()
    )
    offset = rng.normal(0, 0.1 if shape.auxiliary == "near" else 0.5, count)
    skew = rng.choice([0, 0.4, 0.9]) * rng.random(count) + 1e-6
    binary = rng.random(count) < 0.05
    root = np.linalg.cholesky(covariance)

    def draw_subjects(size, prevalence, shift, level):
        y = np.arange(size) < round(prevalence * size)
        x = rng.normal(size=(size, count)) @ root.T + np.outer(y - 0.5, shift) + level
        return np.where(binary, x > 0.5, np.expm1(skew * x) / skew), y

    x, y = draw_subjects(target_count, prevalence, compute_shift(target_direction), 0)
    auxiliary = draw_subjects(
        auxiliary_count,
        rng.uniform(0.3, 0.6),
        compute_shift(auxiliary_direction) * rng.uniform(1, 2.5),
        offset,
    )
    domain = np.repeat(["target", "auxiliary"], [target_count, auxiliary_count])
    test = draw_subjects(TEST_SUBJECT_COUNT, prevalence, compute_shift(target_direction), 0)
    return Table(np.r_[x, auxiliary[0]], np.r_[y, auxiliary[1]], domain, modalities, *test)


def compute_baseline_scores(table, seed):
    """Each plain model's test scores. Pooled ones too are tuned by the AUC of target people."""
    for pooled in (False, True):
        rows = np.flatnonzero((table.domain == "target") | pooled)
        x, y, target = table.x[rows], table.y[rows], np.flatnonzero(table.domain == "target")
        splits = StratifiedKFold(5, shuffle=True, random_state=seed).split(target, y[target])
        folds = [(np.setdiff1d(rows, held_out), held_out) for _, held_out in splits]
        models = {
            "ridge": (LogisticRegression(max_iter=500), np.logspace(-4, 1, 6)),
            "lasso": (
                LogisticRegression(l1_ratio=1, solver="liblinear", random_state=0),
                np.logspace(-1.7, 0.3, 6),
            ),
            "linear SVM": (SVC(kernel="linear"), np.logspace(-4, 0, 5)),
            "RBF SVM": (SVC(), [0.1, 1, 10]),
        }
        suffix = ", pooled" * pooled
        for name, (model, costs) in models.items():
            search = GridSearchCV(model, {"C": costs}, scoring="roc_auc", cv=folds)
            fitted = make_pipeline(StandardScaler(), search).fit(x, y)
            yield name + suffix, fitted.decision_function(table.test_x)
        forest = RandomForestClassifier(300, min_samples_leaf=2, random_state=seed).fit(x, y)
        yield "forest" + suffix, forest.predict_proba(table.test_x)[:, 1]
