import numpy as np
import pandas as pd
import pytest

import prodromal

QUICK_OPTIONS = {"methods": ["svm"], "jobs": 1, "quiet": True}
FOLD_OPTIONS = {"folds": 3, "repeats": 2}
FEATURES = {"mri": 4, "demographics": 2, "clinical": 1}
REFERENCE_OPTIONS = {
    **QUICK_OPTIONS,
    "methods": ["auto"],
    "modalities": ["demographics", "clinical"],
}


@pytest.mark.parametrize("modalities", [(), ["mri"]])
def test_the_reference_equals_a_run_on_clinical_features_and_is_not_in_metrics(
    make_table, modalities
):
    cohort = prodromal.read_cohort(make_table(features=FEATURES))
    result = prodromal.evaluate(cohort, modalities=modalities, **QUICK_OPTIONS, **FOLD_OPTIONS)
    clinical_result = prodromal.evaluate(cohort, **REFERENCE_OPTIONS, **FOLD_OPTIONS)
    pd.testing.assert_frame_equal(
        result.reference.predictions.drop(columns="method"),
        clinical_result.predictions.drop(columns="method"),
    )
    (row,) = result.added_value.itertuples()
    assert row.auc_difference == pytest.approx(
        result.metrics["auc"][0] - clinical_result.metrics["auc"][0]
    )
    assert row.nested == (not modalities) and clinical_result.reference is None
    assert {*result.metrics["method"], *result.predictions["method"]} == {"svm"}


def test_a_test_cohort_is_scored_by_a_reference_from_the_training_cohort(make_table, tmp_path):
    cohort = prodromal.read_cohort(make_table(features=FEATURES))
    table = make_table(features=FEATURES, seed=1, prefix="T")
    test = prodromal.read_cohort(table)
    result = prodromal.evaluate(cohort, test=test, **QUICK_OPTIONS)
    expected = prodromal.evaluate(cohort, test=test, **REFERENCE_OPTIONS).metrics["auc"][0]
    assert result.added_value["auc_without"][0] == pytest.approx(expected)

    without_clinical = prodromal.read_cohort(table.drop(columns="clinical.f0"))
    result = prodromal.evaluate(cohort, test=without_clinical, modalities=["mri"], **QUICK_OPTIONS)
    assert result.added_value.empty and "no reference model" in result.notes[-1]

    result = prodromal.validate(prodromal.train(cohort, method="svm", quiet=True), test, quiet=True)
    page = prodromal.write_report(result, tmp_path).read_text(encoding="utf-8")
    assert "a saved model holds no training data" in page


def test_the_reference_excludes_diagnostic_scores_and_hidden_modalities(make_table):
    table = make_table(features=FEATURES).assign(**{"clinical.mmse": np.arange(55) % 7})
    cohort = prodromal.read_cohort(table)
    result = prodromal.evaluate(
        cohort, "mci-vs-cn", hide=["demographics"], **QUICK_OPTIONS, **FOLD_OPTIONS
    )
    assert result.reference.get_input_features("reference") == {"clinical.f0"}


@pytest.mark.slow
def test_an_image_method_is_compared_with_the_reference(scans):
    cohort = prodromal.read_cohort(scans.rename(columns={"age": "demographics.age"}))
    result = prodromal.evaluate(cohort, methods=["jsrl"], folds=2, epochs=1, jobs=1, quiet=True)
    assert result.reference.get_input_features("reference") == {"demographics.age"}
    assert result.added_value[["method", "people"]].to_numpy().tolist() == [["jsrl", 8]]


def test_the_reference_resumes_from_the_checkpoint(make_table, tmp_path, monkeypatch):
    table = make_table(features=FEATURES)
    options = QUICK_OPTIONS | {"folds": 3, "repeats": 1, "checkpoint": tmp_path}
    expected = prodromal.evaluate(table, **options).reference.predictions
    monkeypatch.setattr("prodromal.evaluation.runner.fit_model", None)
    resumed = prodromal.evaluate(table, **options)
    pd.testing.assert_frame_equal(resumed.reference.predictions, expected, check_exact=True)


def test_base_features_take_modalities_features_and_other_columns(make_table):
    table = make_table(features=FEATURES).assign(Age=np.arange(55) + 40)
    names = ["demographics", "mri.f0", "age"]
    result = prodromal.evaluate(table, base_features=names, **QUICK_OPTIONS, **FOLD_OPTIONS)
    base_table = table[["subject", "group", "demographics.f0", "demographics.f1", "mri.f0", "Age"]]
    base_table = base_table.rename(columns={"Age": "clinical.age"})
    expected = prodromal.evaluate(base_table, **QUICK_OPTIONS | {"methods": "auto"}, **FOLD_OPTIONS)
    np.testing.assert_allclose(result.reference.predictions["risk"], expected.predictions["risk"])
    assert result.added_value["nested"].item() and "clinical.age" in result.get_input_features(
        "svm"
    )

    test = make_table(features=FEATURES, seed=1, prefix="T").assign(Age=np.arange(55) + 41)
    assert len(
        prodromal.evaluate(table, test=test, base_features=names, **QUICK_OPTIONS).added_value
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base_features": "demografics"}, "Did you mean 'demographics'"),
        ({"base_features": "mmse_m24"}, "later visit"),
        ({"base_features": "mmse_m24", "modalities": "mri"}, "later visit"),
        ({"base_features": "clinical", "hide": ["clinical"]}, "`hide`"),
    ],
)
def test_unusable_base_features_raise(make_table, options, message):
    table = make_table(features=FEATURES).assign(mmse_m24=np.arange(55) % 9 + 20)
    with pytest.raises(prodromal.InputError, match=message):
        prodromal.evaluate(table, **options, **QUICK_OPTIONS, **FOLD_OPTIONS)
