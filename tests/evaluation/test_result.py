import pickle

import numpy as np
import pandas as pd
import pytest

import prodromal
from prodromal.evaluation.analyses.registry import ANALYSES


@pytest.fixture
def result(make_table):
    """A run with unresolved subjects, missing CSF, a Cox model and a reference model."""
    sizes = {"pMCI": 24, "sMCI": 30, "MCI": 9}
    table = make_table(sizes, features={"mri": 2, "csf": 2, "clinical": 1})
    months = table["group"].map({"pMCI": 12, "sMCI": 30, "MCI": 9}) + np.arange(63) % 7
    table.loc[::4, ["csf.f0", "csf.f1"]] = np.nan
    table = table.assign(months=months, window=24)
    return prodromal.evaluate(table, methods=["cox"], folds=3, repeats=1, jobs=1, quiet=True)


def test_no_attribute_runs_a_model_and_all_survive_pickling(result, monkeypatch):
    restored = pickle.loads(pickle.dumps(result))
    for fold_result in (result.fold_results[0], result.reference.fold_results[0]):
        for name in ("compute_scores", "compute_log_odds"):
            monkeypatch.setattr(type(fold_result.model.predictor), name, None, raising=False)
    for name in ANALYSES:
        if isinstance(value := getattr(result, name), pd.DataFrame):
            pd.testing.assert_frame_equal(value, getattr(restored, name))
    for table in (result.modality_gains, result.added_value, result.survival):
        assert not table.empty


def test_the_bootstrap_runs_only_when_read_and_only_once(result):
    assert "bootstrap_tables" not in vars(result)
    assert result.metrics is result.metrics
    assert result.comparisons is result.bootstrap_tables[1]
