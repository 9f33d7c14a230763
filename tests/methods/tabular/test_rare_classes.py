import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC

import prodromal
from prodromal.methods.tabular.dtl.dtsvm import TransferSvm
from prodromal.methods.tabular.search import _compute_gain_bounds
from prodromal.methods.tabular.training_set import TrainingSet

SVMS = [prodromal.MultiKernelSVC, prodromal.DomainTransferClassifier, prodromal.LaplacianSVC]


def draw_rare_outcome(count, seed):
    """Return weak, overlapping features and labels of which about 10% are positive."""
    rng = np.random.default_rng(seed)
    severity = rng.normal(size=count)
    features = severity[:, np.newaxis] + rng.normal(0, 1.5, (count, 4))
    return features, rng.random(count) < expit(1.2 * severity - 2.7)


@pytest.mark.parametrize("estimator_type", SVMS)
def test_an_svm_ranks_a_rare_outcome_as_well_as_logistic_regression(estimator_type):
    training, (features, labels) = draw_rare_outcome(200, 0), draw_rare_outcome(3000, 1)
    actual, expected = (
        roc_auc_score(labels, cls(folds=3).fit(*training).decision_function(features))
        for cls in (estimator_type, prodromal.PooledLogisticRegression)
    )
    assert actual > expected - 0.03


def test_the_class_weights_equal_those_of_scikit_learn():
    features, positive = draw_rare_outcome(200, 0)
    rows, labels = np.ones(200, bool), 2.0 * positive - 1
    training_set = TrainingSet(
        features, labels, rows, ~rows, np.zeros(4, int), balances_classes=True
    )
    actual = TransferSvm(training_set).fit((1,), np.ones(4, bool), rows, 0.1)
    expected = SVC(kernel="linear", C=0.1, class_weight="balanced", tol=1e-6)
    np.testing.assert_allclose(actual.weights, expected.fit(features, labels).coef_[0], atol=1e-4)


def test_the_accuracy_criterion_keeps_the_papers_cost_and_loss():
    features, labels = draw_rare_outcome(100, 0)
    estimator = prodromal.DomainTransferClassifier(criterion="accuracy", folds=2)
    assert "C" not in estimator.fit(features, labels).best_params_
    assert estimator.predict(features).mean() < 0.2


def test_the_gain_bound_is_positive_only_for_a_real_gain():
    rng = np.random.default_rng(0)
    positive = np.arange(200) < 20
    scores = np.r_[rng.normal(size=(4, 200)), [rng.normal(size=200) + 2 * positive]]
    bounds = _compute_gain_bounds(scores, positive)
    assert np.sign(bounds).tolist() == [0, -1, -1, -1, 1]
    np.testing.assert_allclose(_compute_gain_bounds(-scores, ~positive), bounds)


def test_svm_matches_logistic_regression_on_paquid(real_data):
    visits = pd.read_csv(real_data / "tables/paquid_longitudinal.csv")
    people = visits.sort_values("age").groupby("ID").head(1).query("agedem > age")
    progresses = (people["dem"] == 1) & (people["agedem"] - people["age"] <= 8)
    table = people[["MMSE", "BVRT", "IST", "CESD"]].add_prefix("cognition.")
    table["group"] = np.where(progresses, "pMCI", "sMCI")
    result = prodromal.evaluate(
        table, methods=["svm", "logistic"], folds=3, repeats=1, jobs=1, quiet=True
    )
    aucs = result.metrics.set_index("method")["auc"]
    assert aucs["svm"] > aucs["logistic"] - 0.03
