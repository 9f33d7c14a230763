import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

import prodromal
from prodromal.evaluation.statistics.rates import estimate_predictive_value, estimate_rate
from prodromal.model.thresholds import find_rule_thresholds

OPTIONS = {"methods": ["auto"], "jobs": 1, "quiet": True}
SIZES = {"pMCI": 60, "sMCI": 90}


@pytest.mark.parametrize("decimal_places", [0, 6])
def test_a_rule_reaches_its_rate_in_new_people_also_with_ties(decimal_places):
    rng, positive = np.random.default_rng(0), np.arange(58) < 19
    scores = (rng.normal(size=(600, 2, 58)) + positive).round(decimal_places)
    rates = []
    for training, new in scores:
        thresholds = find_rule_thresholds(training, positive)
        sensitivity = (new[positive] > thresholds["sensitivity_90"]).mean()
        rates.append([sensitivity, (new[~positive] <= thresholds["specificity_95"]).mean()])
    excess = np.mean(rates, axis=0) - [0.9, 0.95]
    assert excess.min() > -0.005 and excess.max() < (0.02 if decimal_places else 0.08)
    assert "sensitivity_95" not in find_rule_thresholds(scores[0, 0, 1:], positive[1:])


@pytest.mark.parametrize(("true_count", "false_count"), [(45, 9), (30, 20), (20, 0)])
def test_intervals_match_statsmodels(true_count, false_count):
    rates = [
        estimate_rate(np.tile(np.arange(size) < count, (3, 1)), np.ones(size, bool), 1.0)
        for count, size in ((true_count, 50), (false_count, 80))
    ]
    assert rates[0][1:] == pytest.approx(proportion_confint(true_count, 50, method="wilson"))
    value, *limits = estimate_predictive_value(*rates, 0.2)
    assert value == pytest.approx(true_count / (true_count + 4 * false_count * 50 / 80))
    if not false_count:
        assert 0.5 < limits[0] < 0.8 and limits[1] == 1
        return
    ratios = confint_proportions_2indep(true_count, 50, false_count, 80, "score", "ratio")
    assert limits == pytest.approx([ratio / (ratio + 4) for ratio in ratios], abs=0.01)


def test_cut_offs_ignore_the_test_cohort_and_its_rates_are_counts(make_table):
    training = make_table(SIZES, signal=0.7)
    tests = [make_table(SIZES, signal=signal, seed=1, prefix="T") for signal in (0.7, -0.7)]
    result, other = prodromal.evaluate(training, test=tests, **OPTIONS)
    pd.testing.assert_frame_equal(
        result.thresholds.filter(like="threshold"), other.thresholds.filter(like="threshold")
    )
    risks, positive = result.predictions["risk"], result.predictions["label"] == 1
    assert len(result.thresholds) == 7 and result.thresholds["intermediate"].max() > 0.2
    for row in result.thresholds.itertuples():
        high, low = risks > row.threshold, risks <= row.negative_threshold
        assert row.sensitivity == pytest.approx(high[positive & (high | low)].mean())
        assert row.specificity == pytest.approx(low[~positive & (high | low)].mean())
        assert row.ppv == pytest.approx(positive[high].mean())
        assert row.npv == pytest.approx(1 - positive[low].mean())
        assert row.intermediate == pytest.approx(1 - (high | low).mean())
        assert row.prevalence == 0.4 and row.ppv_low < row.ppv <= row.ppv_high


def test_prevalence_changes_only_the_predictive_values(make_table, tmp_path):
    options = OPTIONS | {"folds": 3, "repeats": 2, "threshold": 0.3}
    result = prodromal.evaluate(make_table(SIZES), prevalence=0.05, **options)
    rows = result.thresholds.set_index("threshold_rule")
    chosen, metrics = rows.loc["chosen"], result.metrics.iloc[0]
    assert chosen["threshold"] == pytest.approx(0.3) and "youden" in rows.index
    assert chosen["sensitivity_low"] == metrics["sensitivity_low"]
    true, false = 0.05 * metrics["sensitivity"], 0.95 * (1 - metrics["specificity"])
    assert chosen["ppv"] == pytest.approx(true / (true + false))
    assert 0.85 < rows.loc["sensitivity_90", "sensitivity"] < 0.97
    page = prodromal.write_report(result, tmp_path).read_text(encoding="utf-8")
    assert "prevalence of <b>5%</b>" in page
    with pytest.raises(prodromal.InputError, match="`prevalence` must be a fraction"):
        prodromal.evaluate(make_table(), prevalence=5, **options)


def test_validation_has_only_the_saved_threshold(make_table):
    model = prodromal.train(make_table(SIZES), method="auto", quiet=True)
    test = make_table(SIZES, seed=1, prefix="T")
    thresholds = prodromal.validate(model, test, prevalence=0.1, quiet=True).thresholds
    assert thresholds[["threshold_rule", "prevalence"]].to_numpy().tolist() == [["youden", 0.1]]
