"""Risks for rows with empty cells, and for patterns of absent modalities."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import prodromal

QUIET = {"jobs": 1, "quiet": True}


def add_outcome(features, log_odds, rng):
    """Proportional hazards, under which the risk at 36 months is near expit(`log_odds`)."""
    hazard = np.log(2) * np.exp(0.7 * log_odds)
    months = 36 * rng.exponential(1 / hazard)
    table = pd.DataFrame(features).assign(
        subject=[f"P{number}" for number in rng.choice(10**9, len(months), replace=False)],
        months=np.clip(months, 0.1, 48),
        converted=1 * (months < 48),
        group=np.where(months <= 36, "pMCI", "sMCI"),
        window=36,
    )
    return table, 1 - np.exp(-hazard)


def make_ratio_table(row_count, seed):
    """The outcome depends on the difference of two markers that correlate by 0.9."""
    rng = np.random.default_rng(seed)
    common, specific, age = rng.normal(size=(3, row_count))
    features = {"csf.a": 20 + common, "csf.b": 20 + common - specific / 2, "clinical.x": 20 + age}
    return add_outcome(features, 2 * specific + 0.7 * age - 1, rng)


def make_referral_table(row_count, seed, tested_fractions=(0.8, 0.3)):
    """CSF is measured in `tested_fractions` of the converters and of the others."""
    rng = np.random.default_rng(seed)
    mri, csf = rng.normal(size=(2, row_count))
    table, _ = add_outcome({"mri.a": 20 + mri, "csf.b": 20 + csf}, mri + csf - 0.7, rng)
    is_tested = rng.random(row_count) < np.where(table["group"] == "pMCI", *tested_fractions)
    return table.assign(**{"csf.b": table["csf.b"].where(is_tested)})


def assert_calibrated(risks, true_risks, tolerance):
    for rows in np.array_split(np.argsort(np.asarray(risks)), 5):
        assert np.asarray(risks)[rows].mean() == pytest.approx(
            true_risks[rows].mean(), abs=tolerance
        )


@pytest.mark.parametrize("method", ["auto", "logistic", "cox"])
@pytest.mark.parametrize("training_gap_fraction", [0, 0.4])
def test_risks_are_conditional_on_the_values_present(method, training_gap_fraction):
    table, _ = make_ratio_table(1000, 0)
    table.loc[: 1000 * training_gap_fraction - 1, "csf.b"] = np.nan
    model = prodromal.train(table, method=method, **QUIET)
    new, true_risks = make_ratio_table(1000, 1)
    assert_calibrated(model.predict(new)["risk"], true_risks, 0.07)
    incomplete = new.assign(**{"csf.b": np.nan})
    predictions = model.predict(incomplete)
    assert_calibrated(predictions["risk"], true_risks, 0.1)  # mean imputation errs by over 0.3
    assert predictions["note"].str.contains("estimated from the other values: csf.b").all()
    (low, high), (complete_low, complete_high) = (
        model.compute_risk_intervals(model.apply_schema(prodromal.read_cohort(rows)))
        for rows in (incomplete, new)
    )
    assert (high - low).min() > (complete_high - complete_low).mean()
    assert np.mean((low < true_risks) & (true_risks < high)) > 0.85


def test_a_held_out_fold_does_not_change_its_models_distribution():
    table = make_referral_table(150, 0)
    options = {"methods": ["auto", "cox"], "folds": 3, "repeats": 1} | QUIET
    before = prodromal.evaluate(table, **options).fold_results[:2]
    is_held_out = table["subject"].isin(before[0].predictions["subject"])
    table.loc[is_held_out, "mri.a"] += 1
    table.loc[is_held_out, "csf.b"] = np.nan
    for old, new in zip(before, prodromal.evaluate(table, **options).fold_results, strict=False):
        np.testing.assert_equal(old.model.predictor.get_state(), new.model.predictor.get_state())
        assert old.model.calibration == new.model.calibration


@pytest.mark.parametrize("method", ["auto", "cox"])
def test_frequent_patterns_are_calibrated_separately(method, tmp_path):
    table = make_referral_table(1000, 0)
    prodromal.train(table, method=method, **QUIET).save(tmp_path)
    model, new = prodromal.load_model(tmp_path), table
    positive, is_tested = new["group"] == "pMCI", new["csf.b"].notna()
    for hide in ([], ["csf"], ["mri"]):
        predictions = model.predict(new, hide=hide)
        for rows in (is_tested, ~is_tested) if hide != ["mri"] else (is_tested,):
            assert predictions["risk"][rows].mean() == pytest.approx(
                positive[rows].mean(), abs=0.03
            )
    risks = model.predict(new.drop(columns="csf.b"), hide=["csf"])["risk"]
    assert risks.mean() == pytest.approx(positive.mean(), abs=0.05)
    predictions = model.predict(new)
    assert predictions["note"].str.contains("tests are ordered").equals(~is_tested)
    threshold = expit(model.calibration.slope * model.threshold + model.calibration.intercept)
    assert (predictions["predicted"] == (predictions["risk"] > threshold)).all()


def test_an_optional_modality_without_a_column_gets_no_pattern_offset():
    table = make_referral_table(400, 0)
    model = prodromal.train(table, **QUIET)
    coefficients = model.predictor.coefficients
    weights = coefficients.weights * (np.array(model.predictor.encoder.features) != "csf.b")
    predictor = replace(model.predictor, coefficients=replace(coefficients, weights=weights))
    model, narrow = replace(model, predictor=predictor), table.drop(columns="csf.b")
    assert model.calibration.patterns
    pd.testing.assert_frame_equal(model.predict(narrow), model.predict(narrow, hide=["csf"]))


def test_the_auc_does_not_use_the_pattern_and_the_report_explains_the_risks(tmp_path):
    table = make_referral_table(400, 0)
    table["mri.a"] = np.random.default_rng(1).normal(20, 1, 400)
    result = prodromal.evaluate(table, methods=["auto"], hide=["csf"], folds=3, repeats=1, **QUIET)
    assert result.metrics["auc"][0] < 0.6  # the pattern alone has 0.75
    prodromal.write_report(result, tmp_path)
    assert "rest on who gets" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_patterns_that_are_unrelated_to_the_outcome_seldom_get_offsets():
    tables = (make_referral_table(200, seed, (0.5, 0.5)) for seed in range(8))
    models = [prodromal.train(table, method="cox", **QUIET) for table in tables]
    assert sum(bool(model.calibration.patterns) for model in models) <= 3
