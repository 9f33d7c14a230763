import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import prodromal
from prodromal import InputError, LeakageError, read_cohort


def run_evaluation(table, methods=("logistic",), test=None, **options):
    folds = {"folds": 3, "repeats": 1} if test is None else {"test": read_cohort(test)}
    options = {"jobs": 1, "quiet": True} | folds | options
    return prodromal.evaluate(read_cohort(table), methods=methods, **options)


def test_each_target_subject_is_scored_once_per_repeat_in_the_same_fold_by_every_method(make_table):
    table = make_table()
    result = run_evaluation(table, ["svm", "logistic"], repeats=2)
    rows, targets = result.predictions, table["subject"][table["group"].str.endswith("MCI")]
    for _, repeat_rows in rows.groupby(["method", "repeat"]):
        assert repeat_rows["subject"].tolist() == targets.tolist()
        assert repeat_rows.groupby("fold")["label"].sum().tolist() == [5, 5, 5]
    assert (rows.groupby(["subject", "repeat"])["fold"].nunique() == 1).all()
    aucs = rows.groupby(["method", "repeat"]).apply(
        lambda repeat_rows: roc_auc_score(repeat_rows["label"], repeat_rows["risk"])
    )
    assert result.metrics["auc"].tolist() == pytest.approx(
        [aucs[method].mean() for method in ("svm", "logistic")]
    )


def test_results_depend_on_the_seed_and_not_on_the_job_count(make_table):
    serial, parallel, reseeded = (
        run_evaluation(make_table(), (), jobs=jobs, seed=seed)
        for jobs, seed in [(1, 5), (2, 5), (1, 6)]
    )
    pd.testing.assert_frame_equal(serial.predictions, parallel.predictions, check_exact=True)
    pd.testing.assert_frame_equal(serial.metrics, parallel.metrics, check_exact=True)
    assert not serial.predictions.equals(reseeded.predictions)


def test_three_converters_cannot_fill_ten_folds_and_get_scores_but_no_risks(make_table):
    table = make_table({"pMCI": 3, "sMCI": 30, "AD": 10, "CN": 10})
    with pytest.raises(InputError, match=r"3 pMCI cannot fill 10 folds\. Use `folds=3`"):
        run_evaluation(table, folds=10)
    result = run_evaluation(table, (), folds=None)
    assert result.predictions["fold"].max() == 3
    assert result.predictions["risk"].isna().all() and result.metrics["brier"].isna().all()
    assert result.metrics[["auc", "auc_low", "sensitivity"]].isna().all(axis=None)
    assert result.metrics["specificity"].notna().all() and result.predictions["score"].notna().all()
    assert "--recalibrate" in result.notes[-1]


def test_constant_and_empty_columns_and_an_empty_modality_are_handled_and_reported(make_table):
    table = make_table().assign(**{"mri.flat": 0.1, "pet.empty": np.nan})
    table.loc[:5, ["csf.f0", "csf.f1"]] = np.nan
    result = run_evaluation(table, ())
    assert len(result.predictions) == 4 * 35 and result.predictions["risk"].notna().all()
    notes = " ".join(result.notes)
    assert all(text in notes for text in ("mri.flat", "pet.empty", "6 have no csf"))


def test_an_external_test_equals_training_and_then_validating(make_table):
    training, test = make_table(), make_table(seed=1, prefix="T")
    external = run_evaluation(training, ["auto"], test=test)
    model = prodromal.train(read_cohort(training), quiet=True)
    validated = prodromal.validate(model, read_cohort(test), quiet=True)
    pd.testing.assert_frame_equal(external.metrics, validated.metrics)
    assert set(external.left_out["group"]) == {"AD", "CN"}


def test_an_auxiliary_training_subject_in_the_test_cohort_raises(make_table):
    training, test = make_table(), make_table(seed=1, prefix="T")
    auxiliary_id = training["subject"][training["group"] == "AD"].iloc[0]
    test.loc[(test["group"] == "pMCI").idxmax(), "subject"] = auxiliary_id
    with pytest.raises(LeakageError, match=auxiliary_id):
        run_evaluation(training, test=test)


def test_label_transfer_without_target_subjects_gives_scores_and_no_risks(make_table):
    training, test = make_table({"AD": 20, "CN": 20}), make_table(seed=1, prefix="T", signal=1.5)
    result = run_evaluation(training, (), test=test)
    assert result.metrics["method"].tolist() == ["auto", "dtl", "logistic"]
    assert (result.metrics["auc"] > 0.8).all() and result.predictions["risk"].isna().all()
    with pytest.raises(InputError, match="svm learns from target people alone"):
        run_evaluation(training, ["svm"], test=test)


def test_the_absence_of_auxiliary_subjects_is_noted(make_table):
    result = run_evaluation(make_table({"pMCI": 15, "sMCI": 15}, signal=1.5), ["dtl"])
    assert result.metrics["auc"][0] > 0.8
    assert "nothing is transferred" in result.notes[0]


def test_a_hidden_modality_is_used_in_training_and_not_in_scoring(make_table):
    training, test = make_table(), make_table(seed=1, prefix="T")
    hidden = run_evaluation(training, test=test, hide=["csf"])
    absent = run_evaluation(training, test=test.drop(columns=["csf.f0", "csf.f1"]), hide=["csf"])
    pd.testing.assert_frame_equal(hidden.predictions, absent.predictions)
    assert not np.allclose(
        hidden.predictions["score"], run_evaluation(training, test=test).predictions["score"]
    )
    full, withheld = run_evaluation(training), run_evaluation(training, hide=["csf"])
    np.testing.assert_array_equal(
        full.fold_results[0].model.predictor.coefficients.weights,
        withheld.fold_results[0].model.predictor.coefficients.weights,
    )
    assert not np.allclose(full.predictions["score"], withheld.predictions["score"])


def test_modalities_and_threshold_are_applied(make_table):
    result = run_evaluation(make_table(), modalities=["CSF"], threshold=0.3)
    assert result.fold_results[0].model.predictor.encoder.features == ["csf.f0", "csf.f1"]
    assert (result.predictions["predicted"] == (result.predictions["risk"] > 0.3)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"search_rounds": 2}, "`search_rounds` does not apply to logistic"),
        ({"methods": ["forest"]}, "no method 'forest'"),
        ({"modalities": ["pet"]}, "`modalities` names pet, but the modalities are csf and mri"),
        ({"hide": ["csf", "mri"]}, "nothing is left"),
        ({"threshold": 30}, "between 0 and 1"),
        ({"preset": "fast"}, "no preset 'fast'"),
        ({"folds": 1}, "at least 2"),
        ({"task": "scd"}, r"0 usable pSCD.*Its groups are sMCI \(20\)"),
    ],
)
def test_an_invalid_option_raises(make_table, options, message):
    with pytest.raises(InputError, match=message):
        run_evaluation(make_table(), **options)


def test_folds_do_not_apply_to_an_external_test(make_table):
    with pytest.raises(InputError, match="do not apply with `test`"):
        run_evaluation(make_table(), test=make_table(seed=1, prefix="T"), folds=5)


def test_a_mistyped_label_raises(make_table):
    for labels in (
        {"positive": "pMCI", "negative": ["sMCI", "Foo"]},
        {"aux_positive": "Foo", "aux_negative": "CN"},
    ):
        with pytest.raises(InputError, match="nobody is labelled Foo"):
            run_evaluation(make_table(), **labels)


def test_the_columns_named_for_training_are_read_in_the_test_table_too(make_table):
    def add_decoy_columns(table, ids):
        renamed = table.rename(columns={"group": "Dx36", "subject": "Code"})
        return renamed.assign(group=table["group"].to_numpy()[::-1], RID=ids, PTID=ids + 5000)

    tables = make_table(), make_table(seed=1, prefix="T")
    column_options = {"subject_column": "Code", "group_column": "Dx36"}
    training = read_cohort(add_decoy_columns(tables[0], np.arange(55)), **column_options)
    test = add_decoy_columns(tables[1], np.arange(55) + 100)
    result = prodromal.evaluate(training, methods=["logistic"], test=read_cohort(test), quiet=True)
    pd.testing.assert_frame_equal(
        result.predictions, run_evaluation(tables[0], test=tables[1]).predictions
    )
    with pytest.raises(LeakageError, match="both hold P0"):
        prodromal.evaluate(training, test=read_cohort(test.assign(Code=tables[0]["subject"])))


def test_a_dataframe_and_a_path_give_the_same_result_as_a_cohort(make_table, tmp_path):
    training, test = make_table().round(4), make_table(seed=1, prefix="T").round(4)
    test.to_csv(path := tmp_path / "test.csv", index=False)
    expected = run_evaluation(training, test=test).predictions
    model = prodromal.train(read_cohort(training), method="logistic", quiet=True)
    for result in (
        prodromal.evaluate(training, methods=["logistic"], test=path, quiet=True),
        prodromal.validate(model, test, quiet=True),
        prodromal.validate(model, path, quiet=True),
    ):
        pd.testing.assert_frame_equal(result.predictions, expected)


def test_a_misspelt_keyword_raises(make_table):
    with pytest.raises(TypeError, match="harmonize"):
        run_evaluation(make_table(), harmonize=True)
