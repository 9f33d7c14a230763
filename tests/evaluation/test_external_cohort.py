import numpy as np
import pandas as pd
import pytest

import prodromal
from prodromal import read_cohort

QUIET_OPTIONS = {"jobs": 1, "quiet": True}


def make_cohort(seed, window, end=80):
    """Return a cohort with a constant hazard of conversion and `end` months of follow-up."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(600, 3))).add_prefix("mri.f")
    onset = rng.exponential(60 * np.exp(-table["mri.f0"]))
    table = table.assign(months=np.minimum(onset, end), converted=1 * (onset < end), window=window)
    return read_cohort(table.assign(group=np.where(onset <= min(window, end), "pMCI", "sMCI")))


@pytest.fixture(scope="module")
def model():
    return prodromal.train(make_cohort(0, 60), method="cox", **QUIET_OPTIONS)


def test_cox_gives_the_risk_at_the_test_cohorts_window_and_predicts_the_same_classes(model):
    test_cohort = make_cohort(1, 12)
    external = prodromal.evaluate(
        make_cohort(0, 60), methods=["cox", "logistic"], test=test_cohort, **QUIET_OPTIONS
    )
    predicted, true_risks = (
        model.predict(test_cohort),
        1 - np.exp(-12 / 60 * np.exp(test_cohort.features["mri.f0"])),
    )
    for result in (external, prodromal.validate(model, test_cohort, quiet=True)):
        rows = result.predictions.query("method == 'cox'")
        np.testing.assert_allclose(rows["risk"], predicted["risk_12m"])
        assert np.abs(rows["risk"] - true_risks.to_numpy()).mean() < 0.03
        assert list(rows["predicted"]) == list(predicted["predicted"])
        assert any("cox: Its risks are for the test cohort's" in note for note in result.notes)
    assert any("the risks of logistic are for 60 months" in note for note in external.notes)


def test_a_threshold_that_is_a_risk_stays_that_risk(model):
    rows = prodromal.validate(model, make_cohort(1, 12), threshold=0.3, quiet=True).predictions
    assert list(rows["predicted"]) == list(rows["risk"] > 0.3)


def test_a_window_beyond_the_training_follow_up_is_noted(model):
    test_cohort = make_cohort(1, 120, end=130)
    result = prodromal.validate(model, test_cohort, quiet=True)
    np.testing.assert_allclose(result.predictions["risk"], model.predict(test_cohort)["risk"])
    assert any("the risks of cox are for 60 months" in note for note in result.notes)
