import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import prodromal

OPTIONS = {"methods": ["auto"], "jobs": 1, "quiet": True}
FOLD_OPTIONS = OPTIONS | {"folds": 3, "repeats": 2}
SIZES = {"pMCI": 40, "sMCI": 60, "AD": 10, "CN": 10}


def add_score(table, seed=0):
    """Add a whole-number test score, on which converters do worse. Only MCI people have it."""
    noise = np.random.default_rng(seed).normal(size=len(table))
    score = (26 - 2 * (table["group"] == "pMCI") + 2 * noise).round()
    return table.assign(**{"Test Score": score.where(table["group"].str.endswith("MCI"))})


def test_a_comparator_is_unfitted_and_paired_and_changes_no_method(make_table, tmp_path):
    table = add_score(make_table(SIZES))
    result = prodromal.evaluate(table, comparator_column="test score:low", **FOLD_OPTIONS)
    scored = table.dropna()
    metrics = result.metrics.set_index("method")
    expected = roc_auc_score(scored["group"] == "pMCI", -scored["Test Score"])
    assert metrics.loc["Test Score", "auc"] == pytest.approx(expected)
    (pair,) = result.comparisons.itertuples()
    assert (pair.method, pair.against) == ("auto", "Test Score") and 0 < pair.p_value < 1
    assert pair.auc_difference == pytest.approx(metrics.loc["auto", "auc"] - expected)
    plain = prodromal.evaluate(table, **FOLD_OPTIONS)
    pd.testing.assert_frame_equal(result.predictions.query("method == 'auto'"), plain.predictions)
    cutoffs = result.thresholds.set_index(["method", "threshold_rule"]).loc["Test Score"]
    assert (
        cutoffs.loc["specificity_90", "threshold"] < 25 < cutoffs.loc["sensitivity_90", "threshold"]
    )
    assert result.ranked_methods == ["auto"] and "Test Score" in set(result.net_benefit["method"])
    page = prodromal.write_report(result, tmp_path).read_text(encoding="utf-8")
    assert f"Test Score alone ({expected:.2f})" in page and "is not among the features" in page


def test_people_without_the_score_leave_every_method(make_table):
    table = add_score(make_table(SIZES)).assign(window=36)
    table["months"] = np.where(table["group"] == "pMCI", 20, 40) + np.arange(120) % 11
    stable = table.index[table["group"] == "sMCI"]
    table.loc[stable[:10], ["group", "months"]] = ["MCI", 14]
    table.loc[stable[7:14], "Test Score"] = np.nan
    options = FOLD_OPTIONS | {"methods": ["cox", "auto"], "comparator_column": "Test Score:low"}
    result = prodromal.evaluate(table, **options)
    assert result.left_out["subject"].tolist() == table["subject"][stable[7:14]].tolist()
    assert result.metrics["negatives"].tolist() == [46] * 3
    assert any("Only 93 of 100" in note for note in result.notes)
    assert result.metrics["observed_expected"].between(0.9, 1.1).all()


def test_risks_come_from_training_people_and_suit_a_skewed_marker(make_table):
    def build_cohort(seed):
        table = make_table({"pMCI": 200, "sMCI": 300}, signal=1.5, seed=seed, prefix=f"P{seed}")
        return table.assign(tau=np.exp(1.2 * (table.pop("csf.f0") - 20)))

    test = build_cohort(1)
    tests = [test, test.assign(group=test["group"].to_numpy()[::-1])]
    result, other = prodromal.evaluate(
        build_cohort(0), test=tests, comparator_column="tau", **OPTIONS
    )
    risks = result.predictions.query("method == 'tau'")["risk"].to_numpy()
    np.testing.assert_array_equal(risks, other.predictions.query("method == 'tau'")["risk"])
    true_risks = 1 / (1 + 1.5 * np.exp(-1.5 * np.log(test["tau"]) / 1.2))
    assert np.abs(risks - true_risks).mean() < 0.04


def test_a_reversed_comparator_is_not_reported_as_beaten(make_table, tmp_path):
    table = make_table(SIZES)
    result = prodromal.evaluate(table, comparator_column=["mri.f0:low"], **FOLD_OPTIONS)
    page = prodromal.write_report(result, tmp_path).read_text(encoding="utf-8")
    assert "use --comparator-column mri.f0." in page and "did better than" not in page
    assert "is also a feature" in page


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("Test Scor", "Did you mean 'Test Score'"),
        ("group", "has the role 'group'"),
        ("auto", "name of another comparator or method"),
        ("constant", "has 1 distinct values"),
        ("empty", "in 0 pMCI and 0 sMCI"),
        ("text", "not a number"),
        ("coded", "-999"),
    ],
)
def test_an_unusable_comparator_raises(make_table, column, message):
    table = add_score(make_table(SIZES)).assign(auto=1, constant=1, empty=np.nan, text="high")
    table["coded"] = table["Test Score"].mask(np.arange(120) % 9 == 0, -999)
    with pytest.raises(prodromal.InputError, match=message):
        prodromal.evaluate(table, comparator_column=column, **FOLD_OPTIONS)


def test_the_options_work_on_the_command_line_and_repeat_from_study_toml(cli, make_table, tmp_path):
    add_score(make_table(SIZES)).to_csv(path := tmp_path / "cohort.csv", index=False)
    first = cli(
        *("evaluate", path, "-o", tmp_path / "a", "--comparator-column", "Test Score:low"),
        *("--base-features", "csf,mri.f2", "--prevalence", 0.2, "--method", "auto"),
        *("--folds", 2, "--repeats", 1, "--jobs", 1),
    )
    assert first.status == 0 and "Test Score" in first.out
    prodromal.write_report(prodromal.evaluate(config=tmp_path / "a/study.toml"), tmp_path / "b")
    for name in ("metrics.csv", "thresholds.csv", "added_value.csv"):
        assert (tmp_path / "a" / name).read_text() == (tmp_path / "b" / name).read_text()
