import numpy as np
import pytest

from prodromal import DomainTransferClassifier
from prodromal.methods.tabular.dtl.dtl import (
    DtlHyperparameters,
    TransferLearner,
    split_into_batches,
)
from prodromal.methods.tabular.feature_selection import PENALTIES
from prodromal.methods.tabular.search import HyperparameterSearch
from prodromal.methods.tabular.training_set import TrainingSet


@pytest.fixture
def search_steps(monkeypatch):
    """The candidates of each step of a search."""
    steps, best = [], HyperparameterSearch.select_best
    monkeypatch.setattr(
        HyperparameterSearch, "select_best", lambda s, c, f: (steps.append(c), best(s, c, f))[1]
    )
    return steps


def fit_dtl(table, **parameters):
    domain = np.where(table["group"].isin(["AD", "CN"]), "auxiliary", "target")
    labels = table["group"].isin(["AD", "pMCI"])
    return DomainTransferClassifier(folds=3, **parameters).fit(
        table.filter(like="."), labels, domain
    )


def test_the_search_covers_the_papers_whole_grid_in_its_order(make_table, search_steps):
    fit_dtl(make_table(features={"mri": 8, "pet": 8, "csf": 3}))
    penalties, bandwidths, weights = search_steps
    assert len({(s.beta, s.lam) for s in penalties}) == 17 * 17
    assert {(s.sigma, s.weights) for s in penalties} == {(2, (0.3, 0.4, 0.3))}  # csf, mri, pet
    assert sorted(s.sigma for s in bandwidths) == [2, 4, 8, 16, 32, 64, 128]
    assert len({s.weights for s in weights}) == 66


def test_each_round_repeats_all_three_steps(make_table, search_steps):
    fit_dtl(make_table(), search_rounds=2)
    assert [len(step) for step in search_steps] == [289, 7, 12] * 2


def test_six_modalities_need_few_candidates_and_the_informative_one_dominates(
    make_table, search_steps
):
    table = make_table({"pMCI": 40, "sMCI": 40}, features=dict.fromkeys("abcdef", 2), signal=0)
    table[["c.f0", "c.f1"]] += (table["group"] == "pMCI").to_numpy()[:, np.newaxis] * 1.5
    effects = np.abs(fit_dtl(table).coef_[0]).reshape(6, 2).sum(axis=1)
    assert sum(map(len, search_steps[2:])) < 600
    assert effects.argmax() == 2


def test_sharing_work_between_candidates_changes_no_fit():
    rng = np.random.default_rng(0)
    labels, auxiliary = np.tile([1.0, -1.0], 35), np.arange(70) < 30
    x = rng.normal(size=(70, 23)) + 0.3 * labels[:, np.newaxis]
    training_set = TrainingSet(x, labels, ~auxiliary, auxiliary, np.repeat([0, 1], [20, 3]))
    grid = [
        DtlHyperparameters(beta, lam, 2.0, (0.6, 0.4))
        for beta in PENALTIES[::3]
        for lam in PENALTIES[::2]
    ]
    for params, shared in zip(grid, TransferLearner(training_set, "dtfs")(grid), strict=True):
        (separate,) = TransferLearner(training_set.select_rows(slice(None)), "dtfs")([params])
        assert (separate is None) == (shared is None)
        if separate:
            np.testing.assert_allclose(shared.weights, separate.weights, atol=1e-5)


def test_a_large_cohort_is_selected_in_even_batches_whatever_its_row_order():
    rng = np.random.default_rng(0)
    labels, auxiliary = np.tile([1.0, -1.0], 50), np.arange(100) < 40
    training_set = TrainingSet(
        rng.normal(size=(100, 4)), labels, ~auxiliary, auxiliary, np.zeros(4, int)
    )
    batches = split_into_batches(training_set, 30)
    assert sorted(np.concatenate([rows for rows, _ in batches])) == list(range(100))
    assert all(len(batch.labels) == 25 and abs(batch.labels.sum()) <= 1 for _, batch in batches)
    original, shuffled = (
        TransferLearner(rows, None, 30)([DtlHyperparameters(0.0, 0.05, 2.0, (1.0,))])[0]
        for rows in (training_set, training_set.select_rows(rng.permutation(100)))
    )
    np.testing.assert_allclose(original.weights, shuffled.weights, atol=1e-5)
