import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from prodromal.methods.tabular.inner_folds import InnerFolds
from prodromal.methods.tabular.search import HyperparameterSearch, compute_auc
from prodromal.methods.tabular.training_set import DecisionFunction, TrainingSet

LABELS = np.tile([1.0, -1.0], 30)


def make_column_search(features, training_sets=None):
    """Return a search whose candidates are column indices. Negative ones are degenerate."""
    unit = np.eye(count := features.shape[1])

    def make_learner(training_set):
        if training_sets is not None:
            training_sets.append(training_set)
        return lambda candidates: [
            DecisionFunction(unit[s], 0.0) if s >= 0 else None for s in candidates
        ]

    all_rows = np.ones(60, bool)
    training_set = TrainingSet(features, LABELS, all_rows, all_rows, np.zeros(count, int))
    return HyperparameterSearch(
        InnerFolds.from_training_set(training_set, 10, 0), make_learner, criterion="auc"
    )


def test_the_auc_of_each_row_is_scikit_learns_with_ties():
    scores = np.random.default_rng(0).integers(5, size=(4, 60)) / 3
    expected = [roc_auc_score(LABELS, row) for row in scores]
    np.testing.assert_allclose(compute_auc(scores, LABELS > 0), expected)
    assert compute_auc(scores[0], LABELS > 0) == pytest.approx(expected[0])


def test_ties_go_to_the_lowest_index_and_degenerate_candidates_lose():
    search = make_column_search(np.c_[-LABELS, LABELS, LABELS])
    assert search.select_best([-1, 0, 2, 1], fallback=0) == 2
    assert search.select_best([-1], fallback=0) == 0


def test_held_out_subjects_are_excluded_from_both_domains_and_standardisation():
    training_sets = []
    make_column_search(np.arange(60.0)[:, np.newaxis], training_sets)
    assert [training_set.auxiliary.sum() for training_set in training_sets] == [54] * 10
    np.testing.assert_allclose(
        [training_set.features.mean() for training_set in training_sets], 0, atol=1e-12
    )


def test_nested_scores_have_no_selection_bias():
    biased_aucs, nested_aucs = [], []
    for seed in range(20):
        noise = np.random.default_rng(seed).normal(size=(60, 200))
        search = make_column_search(noise)
        winner = search.select_best(range(200), fallback=0)
        biased_aucs.append(roc_auc_score(LABELS, noise[:, winner]))
        nested_aucs.append(roc_auc_score(LABELS, search.compute_nested_scores(winner)))
    assert np.mean(biased_aucs) > 0.68
    assert abs(np.mean(nested_aucs) - 0.5) < 0.07
