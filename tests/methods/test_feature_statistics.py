import numpy as np
import pandas as pd
import pytest

from prodromal.methods.feature_statistics import (
    IMPLAUSIBLE_LIMITS,
    UNUSUAL_LIMITS,
    FeatureStatistics,
    compute_limit_factor,
    round_to_deviation,
)


def test_values_are_rounded_to_two_digits_of_their_standard_deviation():
    values = np.array([1234567.0, 0.0123456, -71.26, 5.4321, 5.4321, np.nan])
    deviations = np.array([54321.0, 0.00099, 1.0, 0.0, np.nan, 3.0])
    expected = [1235000.0, 0.01235, -71.3, 5.4321, 5.4321, np.nan]
    np.testing.assert_array_equal(round_to_deviation(values, deviations), expected)


def test_a_feature_that_can_be_negative_has_no_logarithm():
    ranges = FeatureStatistics.from_values(np.array([[1.0, -1.0], [np.e**2, 3.0], [np.nan, 1.0]]))
    np.testing.assert_array_equal([ranges.mean, ranges.log_mean], [[4.2, 1.0], [1.0, np.nan]])


def test_another_unit_marks_a_whole_column_and_a_typing_error_only_its_cell():
    training, new = np.random.default_rng(0).normal(size=(2, 40, 4))
    new *= [1, 1, 12, 1 / 12]
    new[7, 1] = 900
    statistics = FeatureStatistics.from_values(training)
    assert statistics.find_rescaled_columns(new).tolist() == [False, False, True, True]
    assert np.argwhere(statistics.find_outliers(new, UNUSUAL_LIMITS)[:, :2]).tolist() == [[7, 1]]


def test_another_unit_marks_a_column_of_mostly_zeros_or_with_a_long_tail():
    rng = np.random.default_rng(0)
    lesions = rng.lognormal(0, 0.7, (2, 300)) * (rng.random((2, 300)) < 0.15)
    tailed = rng.lognormal(0, 1.5, (2, 300))
    training, new = np.stack([lesions, tailed] * 2, axis=-1)
    new *= [1000, 15, 1, 1]
    new[7, 2:] = 1e6
    statistics = FeatureStatistics.from_values(training)
    assert statistics.find_rescaled_columns(new).tolist() == [True, True, False, False]
    outliers = statistics.find_outliers(new, IMPLAUSIBLE_LIMITS)[:, 2:]
    assert outliers[7].all() and outliers.sum() == 2


@pytest.mark.parametrize("feature_count", [10, 1500])
@pytest.mark.parametrize("distribution", ["lognormal", "gamma", "zeros", "uniform", "poisson"])
def test_held_out_people_from_the_training_distribution_are_in_range(distribution, feature_count):
    rng, shape = np.random.default_rng(0), (2, 200, feature_count)
    training, new = {
        "lognormal": lambda: rng.lognormal(3, 1.2, shape),
        "gamma": lambda: rng.gamma(1.5, 20, shape),
        "zeros": lambda: rng.lognormal(0, 1, shape) * (rng.random(shape) < 0.2),
        "uniform": lambda: rng.random(shape),
        "poisson": lambda: rng.poisson(0.4, shape).astype(float),
    }[distribution]()
    statistics, factor = (
        FeatureStatistics.from_values(training),
        compute_limit_factor(feature_count),
    )
    assert statistics.find_outliers(new, IMPLAUSIBLE_LIMITS, factor).any(axis=1).mean() <= 0.01
    for row_count in (1, 3, 10, 200):
        assert not statistics.find_rescaled_columns(new[:row_count], factor).any()


def test_almost_nobody_in_a_real_proteome_is_out_of_range(real_data):
    table = pd.read_excel(real_data / "tables" / "bader_csf_proteome.xlsx", engine="openpyxl")
    values = table.filter(regex="^[^_]").to_numpy(float)
    training, held_out = values[np.arange(210) % 3 > 0], values[::3]
    is_measured = (~np.isnan(training)).sum(axis=0) >= 5
    statistics = FeatureStatistics.from_values(training[:, is_measured])
    factor = compute_limit_factor(is_measured.sum())
    for people in (training[:, is_measured], held_out[:, is_measured]):
        assert statistics.find_outliers(people, UNUSUAL_LIMITS, factor).any(axis=1).sum() <= 3
        assert not statistics.find_rescaled_columns(people, factor).any()
