from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import prodromal
from prodromal.evaluation.analyses.sites import (
    compute_site_auc,
    compute_site_p_value,
    compute_within_site_aucs,
    compute_within_site_difference,
)
from prodromal.evaluation.statistics.metrics import PredictionArrays
from prodromal.report.text.summary import summarise_evaluation

QUICK_OPTIONS = {"methods": ["logistic"], "folds": 3, "repeats": 1, "jobs": 1, "quiet": True}


def count_by_site(sites, positive):
    return np.bincount(sites), np.bincount(sites, positive)


@given(st.integers(0, 10_000))
def test_the_auc_of_site_is_that_of_refitting_without_each_pair(seed):
    sites = pd.factorize(np.random.default_rng(seed).integers(0, 5, 16))[0]
    positive, concordances = np.arange(16) < 6, []
    for pair in product(range(6), range(6, 16)):
        is_training = ~np.isin(np.arange(16), pair)
        positive_rate, negative_rate = (
            (positive[mask].sum() + 2 * positive[is_training].mean()) / (mask.sum() + 2)
            for mask in (is_training & (sites == sites[subject]) for subject in pair)
        )
        concordances.append(
            0.5 if np.isclose(positive_rate, negative_rate) else positive_rate > negative_rate
        )
    assert compute_site_auc(*count_by_site(sites, positive)) == pytest.approx(np.mean(concordances))


@pytest.mark.parametrize("sizes", [[20] * 4, [40, 20] + [2] * 5 + [1] * 10])
def test_under_the_null_the_site_auc_is_a_half_and_the_test_keeps_its_level(sizes, monkeypatch):
    monkeypatch.setattr("prodromal.evaluation.analyses.sites.PERMUTATION_COUNT", 199)
    rng, sites = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    tables = [count_by_site(sites, rng.permutation(80) < 30) for _ in range(1000)]
    assert np.mean([compute_site_auc(*counts) for counts in tables]) == pytest.approx(
        0.5, abs=0.012
    )
    assert (
        np.mean([compute_site_p_value(*counts, seed) < 0.05 for seed, counts in enumerate(tables)])
        < 0.065
    )


def test_with_large_sites_the_p_value_matches_the_chi_square_test():
    sizes, positives = np.array([300, 400, 500]), np.array([110, 170, 220])
    expected = stats.chi2_contingency([positives, sizes - positives]).pvalue
    assert compute_site_p_value(sizes, positives, 0) == pytest.approx(expected, abs=0.015)


def test_the_auc_within_sites_counts_only_pairs_from_one_site(make_table):
    rng = np.random.default_rng(0)
    table = make_table({"pMCI": 40, "sMCI": 50})
    sites = np.r_[rng.choice(["a", "b", "c"], 88), ["d", "e"]]
    positive, scores = (table["group"] == "pMCI").to_numpy(), rng.normal(size=(2, 90)).round(1)
    arrays = PredictionArrays(positive, np.ones(90), scores, scores > 0, None)
    cohort = prodromal.read_cohort(table.assign(site=sites))
    evaluation = SimpleNamespace(
        scored_cohort=cohort, prediction_arrays={"a": arrays}, standard_error_factor=1
    )
    auc, low, high = compute_within_site_aucs(evaluation).iloc[0]
    concordances = (np.sign(scores[:, positive, None] - scores[:, None, ~positive]) + 1) / 2
    assert auc == pytest.approx(concordances[:, sites[positive, None] == sites[~positive]].mean())
    assert 0.1 < high - low < 0.25


def test_a_method_that_only_recognises_the_site_has_a_chance_auc_within_sites(make_table, tmp_path):
    table, rng = make_table({"pMCI": 60, "sMCI": 60}, signal=0), np.random.default_rng(0)
    north = rng.random(120) < np.where(table["group"] == "pMCI", 0.85, 0.15)
    table["mri.f0"] += 5 * north
    table["site"] = np.where(north, rng.choice(["North", "north"], 120), "South")
    result = prodromal.evaluate(prodromal.read_cohort(table), **QUICK_OPTIONS)
    assert result.site_check.loc[0, ["sites", "predicts"]].tolist() == [2, True]
    assert result.metrics["auc_all_sites"][0] > 0.7 and result.metrics["auc_low"][0] < 0.5
    page = prodromal.write_report(result, tmp_path).read_text(encoding="utf-8")
    assert page.index("Site alone predicts the label") < page.index("<h2>")


@pytest.mark.parametrize(
    ("sites", "expected_text"),
    [
        (lambda table: "one", "come from one site"),
        (lambda table: table["subject"], "Too few people share a site"),
        (lambda table: np.resize(["a", "b", ""], 55), "no clear sign that site alone"),
    ],
)
def test_uninformative_sites_give_no_note(make_table, tmp_path, sites, expected_text):
    result = prodromal.evaluate(
        prodromal.read_cohort(make_table().assign(site=sites)), **QUICK_OPTIONS
    )
    assert not result.notes
    assert expected_text in prodromal.write_report(result, tmp_path).read_text(encoding="utf-8")


def test_where_site_predicts_the_label_methods_are_compared_within_sites(make_table, tmp_path, cli):
    table, rng = make_table({"pMCI": 60, "sMCI": 60}, signal=0), np.random.default_rng(0)
    is_north = rng.random(120) < np.where(table["group"] == "pMCI", 0.85, 0.15)
    table["mri.f0"] += 5 * is_north
    table["demographics.age"] = rng.normal(70, 5, 120).round()
    table["site"] = np.where(is_north, "North", "South")
    options = {"methods": ["auto", "logistic"], "folds": 3, "repeats": 2, "jobs": 1, "quiet": True}
    result = prodromal.evaluate(prodromal.read_cohort(table), **options)
    aucs = result.metrics.set_index("method")["auc_within_sites"]
    assert result.ranked_methods[0] == aucs.idxmax() and result.metrics["auc_all_sites"].min() > 0.7
    assert result.comparisons["auc_difference"][0] == pytest.approx(aucs["auto"] - aucs["logistic"])
    assert result.added_value["auc_with"].tolist() == pytest.approx(aucs.tolist())
    headline = summarise_evaluation(result)[0]
    assert headline.startswith("There is no clear sign")
    assert f"an AUC within sites of {aucs.max():.2f}" in headline
    table.to_csv(tmp_path / "c.csv", index=False)
    arguments = ("--method", "auto", "--folds", 3, "--repeats", 2, "--jobs", 1)
    lines = cli("evaluate", tmp_path / "c.csv", "-o", tmp_path / "out", *arguments).out.splitlines()
    assert "auc within sites" in lines[0] and lines[1].split()[1] == f"{aucs['auto']:.3f}"


def test_no_auc_or_roc_curve_pools_confounded_sites(tmp_path):
    rng = np.random.default_rng(0)
    is_north = np.arange(400) % 2
    onset = rng.exponential(np.where(is_north, 20, 200))
    columns = {"months": onset.clip(1, 48), "converted": 1 * (onset < 48), "site": is_north}
    table = pd.DataFrame(columns | {"sex": rng.choice(["F", "M"], 400)})
    for name in ("mri.a", "csf.a"):
        table[name] = rng.normal(2 * is_north)
    table.loc[::3, "csf.a"] = np.nan
    cohort = prodromal.read_cohort(table, window=36)
    result = prodromal.evaluate(cohort, **QUICK_OPTIONS | {"methods": ["cox"]})
    assert result.metrics["auc_all_sites"][0] > 0.75
    for frame in (result.metrics, result.subgroups, result.missing_patterns, result.survival):
        assert frame["auc"].max() < 0.65
    assert result.survival["c_index"].max() < 0.6
    false_positive_rates, sensitivities = (
        prodromal.plot_figures(result)["roc"].axes[0].lines[1].get_data()
    )
    area = np.trapezoid(sensitivities, false_positive_rates)
    assert area == pytest.approx(result.metrics["auc"][0], abs=0.005)


def test_sites_of_one_class_each_give_no_auc(make_table, tmp_path):
    table = make_table({"pMCI": 20, "sMCI": 20}, features={"mri": 2, "demographics": 1})
    table["site"] = np.where(table["group"] == "pMCI", "North", "South")
    options = QUICK_OPTIONS | {"methods": ["auto", "logistic"]}
    result = prodromal.evaluate(prodromal.read_cohort(table), **options)
    for values in (result.metrics["auc"], result.delong["p_value"], result.added_value["low"]):
        assert values.isna().all()
    page = prodromal.write_report(result, tmp_path).read_text(encoding="utf-8")
    assert "cannot be told apart" in page and "<b>ROC" not in page and "nan%" not in page


def test_the_error_of_a_within_site_difference_matches_its_sampling_distribution():
    rng, sites = np.random.default_rng(0), np.repeat([0, 1, 2], [40, 60, 100])
    positive = rng.random(200) < np.array([0.7, 0.3, 0.5])[sites]
    samples = []
    for _ in range(300):
        first = positive + 2 * sites + rng.normal(size=(1, 200))
        second = first + rng.normal(size=(1, 200))
        samples.append(compute_within_site_difference(first, second, positive, sites))
    first_aucs, second_aucs, errors = np.transpose(samples)
    assert errors.mean() == pytest.approx((first_aucs - second_aucs).std(), rel=0.12)
