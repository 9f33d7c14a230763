import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import lmoment
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import prodromal
from prodromal.methods.skewness import (
    LogTransform,
    _compute_log_likelihoods,
    apply_log_transforms,
    fit_log_transforms,
)

MARKERS = {
    "log-normal": lambda z: np.exp(1.5 * z),
    "tiny unit": lambda z: 1e-12 * np.exp(z),
    "z-scored": lambda z: (np.exp(z) - 1.6) / 2.2,
    "left-skewed": lambda z: 100 - np.exp(z),
    "detection limit": lambda z: np.exp(np.maximum(z, -1)),
}


def fit_transform(values, labels=None):
    labels = np.zeros(len(values)) if labels is None else labels
    return fit_log_transforms(values[:, np.newaxis], labels).get(0)


def apply_transform(values, transform):
    return apply_log_transforms(values[:, np.newaxis], np.array([transform]))[:, 0]


def make_marker_table(count, seed):
    """Return a table with a log-normal marker, and each row's true risk of conversion."""
    rng = np.random.default_rng(seed)
    severity = rng.normal(size=count)
    rate = np.exp(1.2 * severity) / 70
    months = rng.exponential(1 / rate)
    columns = {
        "subject": [f"S{seed}-{index}" for index in range(count)],
        "group": np.where(months <= 36, "pMCI", "sMCI"),
        "months": np.minimum(months, 36),
        "converted": 1 * (months <= 36),
        "window": 36,
        "plasma.nfl": 20 * np.exp(1.8 * severity),
    }
    return pd.DataFrame(columns), -np.expm1(-36 * rate)


@pytest.mark.parametrize("marker", MARKERS)
def test_the_transform_is_symmetrising_and_increasing_for_all_values(marker):
    rng = np.random.default_rng(0)
    values = MARKERS[marker](rng.normal(size=400))
    transform = fit_transform(np.r_[values, [np.nan] * 100])
    transformed = apply_transform(values, transform)
    assert abs(lmoment(transformed, 3)) < abs(lmoment(values, 3)) / 8
    assert transformed.std() == pytest.approx(values.std(), rel=0.06)
    grid = values.mean() + values.std() * np.sinh(np.linspace(-200, 200, 4001))
    result = apply_transform(grid, transform)
    assert np.isfinite(result).all() and (np.diff(result) > 0).all()


def test_symmetric_discrete_constant_and_empty_columns_are_not_transformed():
    rng = np.random.default_rng(0)
    normal = rng.normal(size=300)
    columns = [normal, normal > 1, rng.poisson(0.5, 300), 0 * normal]
    assert not fit_log_transforms(np.array([*columns, np.nan * normal]).T, np.sign(normal))


def test_a_marker_whose_raw_values_give_linear_log_odds_is_not_transformed():
    rng = np.random.default_rng(0)
    values, uniform = np.exp(rng.normal(size=1000)), rng.random(1000)
    assert fit_transform(values, np.sign(expit(values - 2) - uniform)) is None
    assert fit_transform(values, np.sign(expit(np.log(values)) - uniform))


def test_the_log_likelihood_equals_that_of_scikit_learn():
    rng = np.random.default_rng(0)
    values = np.exp(1.5 * rng.normal(size=(300, 1)))
    positive = rng.random(300) < expit(np.log(values[:, 0]) - 2)
    risks = LogisticRegression(C=1e9, tol=1e-9).fit(values, positive).predict_proba(values)
    (actual,) = _compute_log_likelihoods(values, 2.0 * positive - 1)
    assert actual == pytest.approx(-log_loss(positive, risks, normalize=False), abs=0.01)


def test_the_parameters_do_not_identify_a_value():
    values = np.sort(np.exp(np.random.default_rng(0).normal(size=100)))
    changed = values + 1e-3 * np.r_[1, -1, np.zeros(97), 1]
    assert fit_transform(values) == fit_transform(changed)


def test_the_expression_names_the_parameters():
    expression = LogTransform(-2.0, 0.5, 3.0).format_expression("tau")
    assert expression == "3 × sign(tau + 2) × ln(1 + |tau + 2| / 0.5)"


@pytest.mark.parametrize("method", ["auto", "logistic", "svm", "cox"])
def test_a_stored_model_is_calibrated_in_each_fifth_of_a_skewed_marker(method, tmp_path):
    model = prodromal.train(make_marker_table(600, 0)[0], method=method, jobs=1, quiet=True)
    model.save(tmp_path)
    new, true_risks = make_marker_table(1000, 1)
    new = new[["subject", "plasma.nfl"]]
    risks = prodromal.load_model(tmp_path).predict(new)["risk"]
    assert risks.equals(model.predict(new)["risk"])
    errors = (risks - true_risks).groupby(pd.qcut(new["plasma.nfl"], 5)).mean()
    assert errors.abs().max() < 0.07


def test_the_paper_preset_does_not_transform():
    table = make_marker_table(100, 0)[0]
    model = prodromal.train(table, method="logistic", preset="paper", jobs=1, quiet=True)
    assert not model.predictor.encoder.transforms


def test_held_out_values_do_not_change_the_transform():
    table, options = make_marker_table(600, 0)[0], {"folds": 2, "repeats": 1, "jobs": 1}
    original = prodromal.evaluate(table, methods=["auto"], quiet=True, **options)
    held_out = original.predictions.query("fold == 1")["subject"]
    table.loc[table["subject"].isin(held_out), "plasma.nfl"] *= 2
    changed = prodromal.evaluate(table, methods=["auto"], quiet=True, **options)
    before, after = (
        [fold.model.predictor.encoder.transforms for fold in result.get_fold_results("auto")]
        for result in (original, changed)
    )
    assert before[0] and before[0] == after[0] and before[1] != after[1]
