import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from prodromal.evaluation.statistics.curves import (
    compute_net_benefit,
    compute_roc_curve,
)
from prodromal.evaluation.statistics.metrics import (
    PredictionArrays,
    compute_brier_score,
    compute_calibration_slope,
    compute_metrics,
)
from prodromal.evaluation.statistics.uncertainty import summarise_difference, summarise_predictions


def make_arrays(seed, subject_count=80, repeats=1, noise=0.0):
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(0, 1.5, subject_count)
    positive = rng.random(subject_count) < expit(log_odds)
    risks = (
        expit(log_odds + noise * rng.normal(size=(repeats, subject_count)))
        .round(2)
        .clip(0.01, 0.99)
    )
    return PredictionArrays(positive, np.ones(subject_count), logit(risks), risks > 0.4, risks)


@given(st.integers(0, 10_000))
def test_metrics_of_a_resample_match_scikit_learn(seed):
    arrays, rng = make_arrays(seed, repeats=2, noise=0.5), np.random.default_rng(seed)
    counts = rng.integers(0, 3, 80)
    labels, predictions, risks = (
        np.repeat(array, counts, -1) for array in (arrays.positive, arrays.predicted, arrays.risks)
    )
    expected = {
        "auc": [metrics.roc_auc_score(labels, risk) for risk in risks],
        "accuracy": [metrics.accuracy_score(labels, predicted) for predicted in predictions],
        "balanced_accuracy": [
            metrics.balanced_accuracy_score(labels, predicted) for predicted in predictions
        ],
        "sensitivity": [metrics.recall_score(labels, predicted) for predicted in predictions],
        "specificity": [metrics.recall_score(~labels, ~predicted) for predicted in predictions],
        "f1": [metrics.f1_score(labels, predicted) for predicted in predictions],
    }
    actual = {
        name: value for name, (value,) in compute_metrics(arrays, counts[np.newaxis] * 1.0).items()
    }
    assert actual == pytest.approx({name: np.mean(values) for name, values in expected.items()})


def test_the_brier_score_matches_scikit_learn():
    arrays = make_arrays(0, repeats=2, noise=0.5)
    expected = [metrics.brier_score_loss(arrays.positive, risks) for risks in arrays.risks]
    assert compute_brier_score(arrays)[0] == pytest.approx(np.mean(expected))


def test_intervals_cover_with_few_events(monkeypatch):
    monkeypatch.setattr("prodromal.evaluation.statistics.uncertainty.BOOTSTRAP_SAMPLE_COUNT", 100)
    rng, prevalence, shift = np.random.default_rng(0), 0.08, 2.0

    def simulate_arrays(subject_count):
        positive = rng.random(subject_count) < prevalence
        scores = rng.normal(size=(1, subject_count)) + shift * positive
        risks = expit(logit(prevalence) + shift * (scores - shift / 2))
        return PredictionArrays(positive, np.ones(subject_count), scores, scores > 1, risks)

    population, accuracy = simulate_arrays(100_000), stats.norm.cdf(1)
    expected = dict.fromkeys(["accuracy", "balanced_accuracy", "sensitivity"], accuracy) | {
        "auc": stats.norm.cdf(shift / np.sqrt(2)),
        "brier": metrics.brier_score_loss(population.positive, population.risks[0]),
        "calibration_slope": 1,
    }
    table = pd.concat(
        summarise_predictions({"a": arrays}, cross_validated=False, seed=0)[0]
        for arrays in map(simulate_arrays, [100] * 200)
        if arrays.min_class_size >= 5
    ).dropna()
    for name, value in expected.items():
        assert ((table[f"{name}_low"] < value) & (value < table[f"{name}_high"])).mean() > 0.9, name


@pytest.mark.parametrize("class_size", [5, 8, 30, 1000])
def test_the_interval_of_a_difference_is_students(class_size):
    _, _, high, _ = summarise_difference(0, 1, class_size)
    assert high == pytest.approx(stats.t.ppf(0.975, class_size - 1), rel=0.01)


def test_the_calibration_slope_matches_scikit_learn():
    arrays = make_arrays(0, subject_count=300, noise=1.0)
    reference = LogisticRegression(C=1e12, tol=1e-10).fit(logit(arrays.risks.T), arrays.positive)
    assert compute_calibration_slope(arrays)[0] == pytest.approx(reference.coef_[0, 0], abs=1e-5)


def test_repeats_of_the_same_subjects_do_not_narrow_an_interval():
    once, tenfold = (
        summarise_predictions({"a": make_arrays(1, repeats=repeats)}, cross_validated=True, seed=0)[
            0
        ]
        for repeats in (1, 10)
    )
    np.testing.assert_allclose(once.drop(columns="method"), tenfold.drop(columns="method"))


def test_a_proportions_interval_is_wilsons_and_a_perfect_result_is_still_uncertain():
    arrays = make_arrays(2, subject_count=200)
    row = summarise_predictions({"a": arrays}, cross_validated=False, seed=0)[0].iloc[0]
    true_positives = (arrays.predicted[0] & arrays.positive).sum()
    wilson = stats.binomtest(true_positives, arrays.positive.sum()).proportion_ci(method="wilson")
    assert (row["sensitivity_low"], row["sensitivity_high"]) == pytest.approx(wilson, abs=0.005)
    labels = np.arange(12) < 4
    perfect = PredictionArrays(
        labels, np.ones(12), labels[np.newaxis] * 1.0, labels[np.newaxis], None
    )
    row = summarise_predictions({"a": perfect}, cross_validated=False, seed=0)[0].iloc[0]
    assert row["auc"] == 1 and row["auc_low"] < 0.7


def test_delong_matches_its_definition_and_the_paired_bootstrap():
    first, second = make_arrays(3, subject_count=250), make_arrays(3, subject_count=250, noise=0.6)
    labels = first.positive
    concordances = [
        (np.sign(arrays.risks[0, labels][:, None] - arrays.risks[0, ~labels]) + 1) / 2
        for arrays in (first, second)
    ]
    differences = concordances[0] - concordances[1]
    error = np.sqrt(
        differences.mean(1).var(ddof=1) / labels.sum()
        + differences.mean(0).var(ddof=1) / (~labels).sum()
    )
    expected = 2 * stats.norm.sf(abs(differences.mean()) / error)
    assert first.compute_delong_p(second)[0] == pytest.approx(expected)
    pair = summarise_predictions({"a": first, "b": second}, cross_validated=False, seed=0)[1].iloc[
        0
    ]
    assert (pair["high"] - pair["low"]) / 2 / 1.96 == pytest.approx(error, rel=0.06)


def test_a_method_does_not_differ_from_itself():
    pair = summarise_predictions(
        {"a": make_arrays(4), "b": make_arrays(4)}, cross_validated=True, seed=0
    )[1].iloc[0]
    assert (pair["p_value"], pair["delong_p"]) == (1, 1)


def test_the_curves_of_true_risks():
    arrays = make_arrays(5, subject_count=20_000)
    false_positive_rates, sensitivities = compute_roc_curve(arrays)
    assert np.trapezoid(sensitivities, false_positive_rates) == pytest.approx(
        metrics.roc_auc_score(arrays.positive, arrays.risks[0]), abs=0.002
    )
    is_treated = arrays.risks[0] >= 0.2
    expected = (is_treated & arrays.positive).mean() - (is_treated & ~arrays.positive).mean() / 4
    assert compute_net_benefit(arrays, np.array([0.2]))[0] == pytest.approx(expected)
