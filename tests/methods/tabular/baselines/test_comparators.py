"""Each comparator against an independent implementation or a closed form."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy.sparse.csgraph import laplacian
from scipy.stats import ttest_ind
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct
from sklearn.impute import KNNImputer
from sklearn.linear_model import LogisticRegression, MultiTaskLasso
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from prodromal.methods.registry import METHODS
from prodromal.methods.tabular import feature_selection
from prodromal.methods.tabular.baselines import gaussian_process
from prodromal.methods.tabular.baselines.knn_imputation import KnnImputer
from prodromal.methods.tabular.baselines.laplacian import LaplacianHyperparameters, LaplacianLearner
from prodromal.methods.tabular.training_set import Standardiser, TrainingSet


def make_training_set(sizes=(8, 7), subject_count=50, names=("mri", "pet"), seed=0):
    rng = np.random.default_rng(seed)
    labels, auxiliary = np.tile([1.0, -1.0], subject_count // 2), np.arange(subject_count) >= 30
    x = rng.normal(size=(subject_count, sum(sizes))) + np.outer(labels, rng.random(sum(sizes)) ** 3)
    modality = np.repeat(np.arange(len(sizes)), sizes)
    return TrainingSet(
        Standardiser.fit(x).transform(x), labels, ~auxiliary, auxiliary, modality, names
    )


def test_the_t_test_is_scipys_on_the_target_rows():
    training_set, levels = make_training_set(), [0.001, 0.05, 0.4]
    x, positive = (
        training_set.features[training_set.target],
        training_set.labels[training_set.target] > 0,
    )
    p_values = ttest_ind(x[positive], x[~positive]).pvalue
    np.testing.assert_allclose(feature_selection.compute_p_values(x, positive), p_values, rtol=1e-6)
    selected = feature_selection.select_by_t_test(training_set, levels)
    assert selected.tolist() == [(p_values < level).tolist() for level in levels]


@pytest.mark.parametrize("fraction", [0.6, 0.2, 0.05])
def test_slr_selects_as_scikit_learns_lasso_on_the_target_rows(fraction):
    training_set = make_training_set(sizes=(15,))
    x, y = training_set.features[training_set.target], training_set.labels[training_set.target] > 0
    max_penalty = np.abs(x.T @ (y - y.mean())).max()
    lasso = LogisticRegression(
        C=1 / (fraction * max_penalty), l1_ratio=1, solver="saga", tol=1e-9, max_iter=10**5
    )
    (selected,) = feature_selection.select_by_lasso(training_set, [fraction])
    assert selected.tolist() == (lasso.fit(x, y).coef_[0] != 0).tolist()


@pytest.mark.parametrize("fraction", [0.6, 0.3])
def test_m3t_selects_as_the_multi_task_lasso_and_never_a_score(fraction):
    training_set = make_training_set(sizes=(20, 2), names=("mri", "scores"))
    x, outcomes = (
        training_set.features[:, :20],
        np.c_[training_set.labels, training_set.features[:, 20:]],
    )
    alpha = fraction * np.linalg.norm(x.T @ outcomes, axis=1).max() / len(x)
    expected_fit = MultiTaskLasso(alpha, tol=1e-10).fit(x, outcomes).coef_.any(axis=0)
    (selected,) = feature_selection.select_by_m3t(training_set, [fraction])
    assert selected.tolist() == [*expected_fit, False, False] and 0 < expected_fit.sum() < 20


def test_m3t_warns_without_clinical_scores():
    with pytest.warns(UserWarning, match="no clinical scores"):
        feature_selection.select_by_m3t(make_training_set(), [0.5])


@pytest.mark.parametrize("sizes", [(8, 7, 6), (40, 30, 6)])
def test_imtfs_matches_cvxpy(sizes):
    training_set, closeness, fractions = make_training_set(sizes), 0.7, [0.5, 0.05]
    x, y, w = training_set.features, training_set.labels, cp.Variable(sum(sizes))
    a, b, c = (x[:, block] @ w[block] for block in training_set.get_modality_columns())
    loss = sum(cp.sum_squares(fitted - y) for fitted in (a, b, c))
    loss += closeness * sum(map(cp.sum_squares, (a - b, a - c, b - c)))
    path = feature_selection.solve_imtfs_path(x, y, training_set.modality, closeness, fractions)
    for fraction, weights in zip(fractions, path, strict=True):
        beta = fraction * np.abs(y @ x).max()
        cp.Problem(cp.Minimize(loss / 2 + beta * cp.norm1(w))).solve(cp.CLARABEL)
        np.testing.assert_allclose(weights, w.value, atol=1e-4)


@pytest.mark.parametrize(("sizes", "weights"), [((8, 7), (0.3, 0.7)), ((70, 3), (1.0, 0.0))])
def test_the_laplacian_svm_is_an_svc_on_the_deformed_kernel(sizes, weights):
    training_set = make_training_set(sizes)
    x, target = training_set.features, training_set.target
    graph = kneighbors_graph(x, 4).toarray()
    graph = np.maximum(graph, graph.T)
    smoothing = 2.0 * laplacian(graph) / (graph.sum() / 2)
    kernel = x * np.take(weights, training_set.modality) @ x.T
    kernel -= kernel @ np.linalg.solve(np.eye(len(x)) + smoothing @ kernel, smoothing @ kernel)
    svc = SVC(C=0.1, kernel="precomputed", tol=1e-9).fit(
        kernel[target][:, target], training_set.labels[target]
    )
    relabelled = replace(training_set, labels=np.where(target, training_set.labels, 1.0))
    (function,) = LaplacianLearner(relabelled)([LaplacianHyperparameters(4, 2.0, weights, 0.1)])
    expected = svc.decision_function(kernel[:, target])
    np.testing.assert_allclose(x @ function.weights + function.intercept, expected, atol=1e-4)


@pytest.mark.parametrize("features", [6, 70])
def test_the_gaussian_process_finds_scikit_learns_scale_and_mean(features):
    training_set = make_training_set(sizes=(features,))
    training_set = replace(
        training_set, labels=training_set.labels * np.where(np.arange(50) % 5, 1, -1)
    )
    kernel = ConstantKernel(0.1) * DotProduct(1e-9, "fixed") + ConstantKernel(
        gaussian_process.INTERCEPT_VARIANCE, "fixed"
    )
    expected_fit = GaussianProcessClassifier(kernel).fit(training_set.features, training_set.labels)
    function, (scale,) = gaussian_process.fit_gaussian_process(training_set)
    assert np.log(scale) == pytest.approx(expected_fit.kernel_.theta[0], abs=0.03)
    mean, _ = expected_fit.latent_mean_and_variance(training_set.features)
    np.testing.assert_allclose(
        training_set.features @ function.weights + function.intercept, mean, atol=0.03
    )


def test_knn_imputes_whole_modalities_as_scikit_learn_does():
    training_set, rng = make_training_set((5, 4, 3)), np.random.default_rng(1)
    missing_mask = ((rng.random((50, 3)) < 0.4) & [False, True, True])[:, training_set.modality]
    training_set = replace(
        training_set, features=training_set.features * ~missing_mask, missing_mask=missing_mask
    )
    values = np.where(missing_mask, np.nan, training_set.features)
    imputed = KnnImputer(training_set.select_rows(np.arange(35)), 3).impute(
        training_set.features[35:], missing_mask[35:]
    )
    np.testing.assert_allclose(
        imputed, KNNImputer(n_neighbors=3).fit(values[:35]).transform(values[35:])
    )


@pytest.mark.parametrize("name", ["zero", "knn", "slr-svm", "m3t", "imtfs"])
@pytest.mark.filterwarnings("ignore:There are no clinical scores")
def test_after_its_selector_a_method_is_scikit_learns_svc(name, make_table):
    table = make_table(features={"mri": 9})
    x, y = table.filter(like="."), table["group"].isin(["AD", "pMCI"])
    auxiliary = table["group"].isin(["AD", "CN"]).to_numpy()
    training_set = TrainingSet.from_arrays(
        x.to_numpy(), y.to_numpy(), target=~auxiliary, auxiliary=auxiliary, modalities=["mri"] * 9
    )
    fitted = METHODS[name].build_classifier(folds=3).fit_training_set(training_set)
    rows = ~auxiliary | METHODS[name].uses_auxiliary
    selected = x.loc[:, x.notna().all() if fitted.selected is None else fitted.selected]
    z = StandardScaler().fit(selected[rows]).transform(selected)
    svc = SVC(kernel="linear", C=fitted.parameters["C"], tol=1e-9).fit(z[rows], y[rows])
    difference = fitted.compute_scores(training_set.features, None) - svc.decision_function(z)
    # With every support vector at its bound, the intercept is not unique.
    assert np.ptp(difference) < 1e-4
