import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import prodromal

QUICK = {"folds": 3, "repeats": 1, "jobs": 1, "quiet": True}


@pytest.mark.parametrize("pooled", [False, True])
def test_it_is_fitted_to_the_training_fold_alone_and_can_pick_columns_by_name(pooled, make_table):
    table, names = make_table(), ["mri.f0", "csf.f1"]
    pipeline = make_pipeline(
        make_column_transformer(("passthrough", names)), LogisticRegression(tol=1e-9)
    )
    method = prodromal.own_method(pipeline, name="mine", pooled=pooled)
    fit = prodromal.evaluate(prodromal.read_cohort(table), methods=[method], **QUICK).fold_results[
        0
    ]
    held_out = table["subject"].isin(fit.predictions["subject"])
    training = table[~held_out & (pooled | table["group"].str.endswith("MCI"))]
    reference = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-9))
    reference.fit(training[names], training["group"].isin(["AD", "pMCI"]))
    expected = reference.decision_function(table.loc[held_out, names])
    np.testing.assert_allclose(fit.predictions["score"], expected, atol=1e-6)


def test_an_unseeded_forest_is_reproducible_and_named_in_the_report(make_table, tmp_path):
    cohort, forest = prodromal.read_cohort(make_table()), RandomForestClassifier(3)
    first, second = (prodromal.evaluate(cohort, methods=["svm", forest], **QUICK) for _ in range(2))
    assert first.predictions.equals(second.predictions) and forest.random_state is None
    assert (
        "RandomForestClassifier(n_estimators=3)"
        in prodromal.write_report(first, tmp_path).read_text()
    )


def test_duplicate_names_classes_and_training_raise(make_table):
    cohort = prodromal.read_cohort(make_table())
    with pytest.raises(prodromal.InputError, match="Two methods are called 'LogisticRegression'"):
        prodromal.evaluate(cohort, methods=[LogisticRegression(), LogisticRegression(C=2)])
    with pytest.raises(prodromal.InputError, match="neither a method's name nor"):
        prodromal.evaluate(cohort, methods=[LogisticRegression])
    for method in ("knn", LogisticRegression()):
        with pytest.raises(prodromal.InputError, match="evaluation only"):
            prodromal.train(cohort, method=method)
