import pickle
from pathlib import Path

import pandas as pd
import pytest

import prodromal
from prodromal.evaluation import runner
from prodromal.execution import result_cache
from prodromal.execution.result_cache import ResultCache


@pytest.fixture
def run_evaluation(tmp_path, monkeypatch):
    """Evaluate with a checkpoint. Returns the predictions, and how many models were fitted."""
    calls, fit_model = [], runner.fit_model
    monkeypatch.setattr(
        runner, "fit_model", lambda *arguments: calls.append(1) or fit_model(*arguments)
    )

    def evaluate_table(table, **options):
        calls.clear()
        defaults = {"methods": ["svm"], "folds": 3, "repeats": 1, "jobs": 1, "quiet": True}
        cohort = prodromal.read_cohort(table)
        result = prodromal.evaluate(
            cohort, checkpoint=tmp_path / "checkpoint", **defaults | options
        )
        return result.predictions, len(calls)

    return evaluate_table


def test_only_missing_or_truncated_folds_are_refitted(run_evaluation, make_table, tmp_path):
    expected, fit_count = run_evaluation(make_table())
    assert fit_count == 3 and run_evaluation(make_table(), jobs=2, quiet=False)[1] == 0
    deleted_path, truncated_path, _ = sorted((tmp_path / "checkpoint").glob("*.kept"))
    deleted_path.unlink()
    truncated_path.write_bytes(truncated_path.read_bytes()[:-1])
    resumed, fit_count = run_evaluation(make_table())
    assert fit_count == 2
    pd.testing.assert_frame_equal(resumed, expected, check_exact=True)


def test_folds_of_other_data_options_or_code_are_not_reused(
    run_evaluation, make_table, monkeypatch
):
    table = make_table()
    run_evaluation(table)
    changed = table.copy()
    changed.loc[4, "mri.f3"] += 1e-4
    assert run_evaluation(changed)[1] == 3
    for options in ({"seed": 1}, {"preset": "paper"}, {"hide": ["csf"]}, {"modalities": ["mri"]}):
        assert run_evaluation(table, **options)[1] == 3
    monkeypatch.setattr(result_cache, "get_software_versions", lambda: ["another release"])
    assert run_evaluation(table)[1] == 3


def test_a_file_not_signed_by_this_user_for_this_job_is_never_unpickled(tmp_path, monkeypatch):
    class TouchOnLoad:
        def __reduce__(self):
            return Path.touch, (tmp_path / "opened",)

    cache = ResultCache(tmp_path, "key")
    cache.save_result("a", 1)
    (path,) = tmp_path.glob("*.kept")
    signed_content = path.read_bytes()
    path.write_bytes(signed_content[:32] + pickle.dumps(TouchOnLoad()))
    assert cache.load_results(["a"]) == {}
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    ResultCache(tmp_path, "key").save_result("a", TouchOnLoad())
    assert cache.load_results(["a"]) == {} and not (tmp_path / "opened").exists()
    cache.save_result("b", 2)
    (other_path,) = set(tmp_path.glob("*.kept")) - {path}
    other_path.replace(path)
    assert cache.load_results(["a", "b"]) == {}
    path.write_bytes(signed_content)
    assert cache.load_results(["b", "a"]) == {1: 1}


def test_a_key_that_others_can_read_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(result_cache.tempfile, "tempdir", str(tmp_path))
    ResultCache(tmp_path, "key").save_result("a", 1)
    assert ResultCache(tmp_path, "key").load_results(["a"]) == {0: 1}
    (tmp_path / "prodromal").chmod(0o755)
    assert ResultCache(tmp_path, "key").load_results(["a"]) == {}
