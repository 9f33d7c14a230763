"""The permutation test of the whole procedure."""

from dataclasses import replace

import numpy as np
import pytest

import prodromal
from prodromal.evaluation.analyses.permutations import permute_features

OPTIONS = {"methods": ["auto"], "folds": 2, "repeats": 1, "quiet": True, "jobs": 1}


def test_a_planted_signal_gets_the_smallest_p_value(make_table):
    table = make_table({"pMCI": 25, "sMCI": 25}, signal=2)
    result = prodromal.evaluate(table, panel_size=2, permutations=9, **OPTIONS)
    tests = result.permutations
    np.testing.assert_allclose(tests["auc"], [*result.metrics["auc"], *result.panels["auc"]])
    assert (tests[["p_value", "adjusted_p_value"]] == 0.1).all(axis=None)
    assert tests["null_auc_mean"].between(0.4, 0.6).all()


def test_a_permutation_equals_an_evaluation_of_the_permuted_table(make_table):
    options = OPTIONS | {"panel_size": 3, "seed": 4}
    result = prodromal.evaluate(make_table(), permutations=2, **options)
    cohort = permute_features(result.tested, np.random.default_rng([4, 1])).cohort
    rerun = prodromal.evaluate(cohort.people[["subject", "group"]].join(cohort.features), **options)
    expected = [*rerun.metrics["auc"], *rerun.panels["auc"]]
    np.testing.assert_allclose(result.permuted_aucs.iloc[1], expected)


def test_rows_move_only_among_the_target_subjects_of_a_site(make_table):
    table = make_table().assign(site=np.resize(["a", "B", "b", "c"], 55))
    participants = prodromal.evaluate(table, **OPTIONS).tested
    cohort = participants.cohort
    numbered = replace(cohort, features=cohort.features.assign(row=np.arange(55)))
    permuted = permute_features(replace(participants, cohort=numbered), np.random.default_rng(0))
    rows, sites = permuted.cohort.features["row"].to_numpy(), table["site"].str.lower().to_numpy()
    has_moved = rows != np.arange(55)
    assert sorted(rows) == list(range(55)) and (sites[rows] == sites).all()
    assert has_moved.sum() > 25 and not has_moved[participants.auxiliary].any()


def test_features_that_only_reveal_the_site_are_not_significant(make_table):
    table = make_table({"pMCI": 40, "sMCI": 40}, signal=0)
    is_first_site = (table["group"] == "pMCI") ^ (table.index % 5 == 0)
    table["mri.f0"] += 4 * is_first_site
    table["site"] = np.where(is_first_site, "a", "b")
    result = prodromal.evaluate(table, permutations=19, **OPTIONS)
    assert result.metrics["auc_all_sites"].item() > 0.7
    assert result.permutations["auc"].item() == pytest.approx(result.metrics["auc"].item())
    assert result.permutations["p_value"].item() > 0.1


def test_invalid_options_raise(make_table):
    with pytest.raises(prodromal.InputError, match="`permutations` must be from 0"):
        prodromal.evaluate(make_table(), permutations=-1, **OPTIONS)
    with pytest.raises(prodromal.InputError, match="does not apply with `test`"):
        prodromal.evaluate(make_table(), permutations=9, test=make_table(seed=1, prefix="T"))
