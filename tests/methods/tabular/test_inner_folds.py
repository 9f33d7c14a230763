import numpy as np
import pytest

from prodromal.methods.tabular.inner_folds import split_inner_folds


def test_a_seed_gives_the_same_folds_as_in_released_versions():
    folds = split_inner_folds(np.arange(12) % 3 == 0, 3, 7)
    assert [held_out.tolist() for held_out in folds] == [[1, 3, 5, 6], [0, 4, 7, 10], [2, 8, 9, 11]]


@pytest.mark.parametrize(("converter_count", "fold_count"), [(1, 0), (3, 3), (12, 10)])
def test_every_inner_fold_has_both_classes(converter_count, fold_count):
    positive = np.arange(30) < converter_count
    folds = split_inner_folds(positive, 10, 0)
    assert [np.ptp(1 * positive[held_out]) for held_out in folds] == [1] * fold_count
