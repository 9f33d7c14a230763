import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import prodromal

QUICK_OPTIONS = {"methods": ["logistic"], "folds": 3, "repeats": 2, "jobs": 1, "quiet": True}


@pytest.fixture
def table(make_table):
    """Only CSF has a signal. A third of the subjects lack CSF, and three lack MRI."""
    table = make_table({"pMCI": 45, "sMCI": 45, "AD": 10, "CN": 10}, signal=2)
    mri = table.filter(like="mri").columns
    table[mri] = np.random.default_rng(1).normal(size=(110, len(mri)))
    table.loc[::3, ["csf.f0", "csf.f1"]] = np.nan
    table.loc[[1, 2, 4], mri] = np.nan
    return table


def compute_mean_auc(predictions, subjects):
    rows = predictions[predictions["subject"].isin(subjects)]
    return np.mean(
        [roc_auc_score(repeat["label"], repeat["risk"]) for _, repeat in rows.groupby("repeat")]
    )


def test_patterns_and_gains_match_a_run_that_hides_the_modality(table):
    result = prodromal.evaluate(prodromal.read_cohort(table), **QUICK_OPTIONS)
    hidden = prodromal.evaluate(prodromal.read_cohort(table), hide=["csf"], **QUICK_OPTIONS)
    complete = table.dropna()["subject"]
    patterns = result.missing_patterns.set_index("missing")
    assert list(patterns.index) == ["nothing", "csf", "mri"] and patterns["people"].sum() == 90
    assert patterns["auc"]["nothing"] == pytest.approx(
        compute_mean_auc(result.predictions, complete)
    )
    gains = result.modality_gains.set_index("modality")
    assert gains["auc_with"]["csf"] == pytest.approx(patterns["auc"]["nothing"])
    assert gains["auc_without"]["csf"] == pytest.approx(
        compute_mean_auc(hidden.predictions, complete)
    )
    assert gains["low"]["csf"] > 0.1 and gains["low"]["mri"] <= 0
    assert "nothing" not in set(hidden.missing_patterns["missing"]) and hidden.modality_gains.empty
