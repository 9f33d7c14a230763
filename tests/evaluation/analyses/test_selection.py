"""The ranking of features in `strongest`."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import prodromal


def test_the_ranking_has_no_ties_and_discounts_features_without_signal(make_table):
    table = make_table({"pMCI": 80, "sMCI": 80}, features={"csf": 12}, signal=1.2)
    rng, positive = np.random.default_rng(1), table["group"] == "pMCI"
    # f2 cancels the noise of f0, and so has a large weight but no signal alone.
    table["csf.f0"] += 1.5 * (table["csf.f2"] - 20)
    table["csf.f1"] = 40 - table["csf.f1"]
    table["genetics.carrier"] = np.where(rng.random(160) < 0.25 + 0.5 * positive, "yes", "no")
    result = prodromal.evaluate(table, methods=["auto"], folds=3, repeats=1, quiet=True, jobs=1)
    assert result.strongest["importance"].is_unique
    first = result.strongest.head(3).set_index("feature")
    directions = {"csf.f0": "higher", "csf.f1": "lower", "genetics.carrier": "yes"}
    assert first["direction"].to_dict() == directions
    assert (first[["auto", "direction_stability"]] == 1).all(axis=None)
    assert first["auc"]["csf.f1"] == pytest.approx(roc_auc_score(positive, -table["csf.f1"]))
