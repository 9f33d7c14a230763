"""The factor model that imputes missing cells."""

import numpy as np
import pytest

from prodromal.methods.tabular.feature_distribution import MAX_LEVERAGE, FeatureDistribution


def fit_distribution(values, weights=None):
    return FeatureDistribution.fit(values, np.zeros(values.shape[1], int), weights)


def get_covariance(distribution):
    return distribution.loadings @ distribution.loadings.T + np.diag(distribution.noise_variances)


@pytest.mark.parametrize("rank", [0, 3])
def test_conditional_moments_equal_those_of_the_full_covariance_matrix(rank):
    rng = np.random.default_rng(0)
    distribution = FeatureDistribution(
        rng.normal(size=12), rng.normal(size=(12, rank)), rng.uniform(0.1, 2, 12)
    )
    values = np.where(rng.random((20, 12)) < 0.3, np.nan, rng.normal(size=(20, 12)))
    values[0], values[1] = 1, np.nan
    weights, covariance = rng.normal(size=(2, 12)), get_covariance(distribution)
    results = distribution.impute(values), distribution.compute_covariances(values, weights)
    for row, imputed, sum_covariance in zip(values, *results, strict=True):
        present = ~np.isnan(row)
        slopes = np.linalg.solve(covariance[np.ix_(present, present)], covariance[present]).T
        expected = distribution.mean + slopes @ (row - distribution.mean)[present]
        residual = covariance - slopes @ covariance[present]
        np.testing.assert_allclose(imputed, expected, atol=1e-9)
        np.testing.assert_allclose(sum_covariance, weights @ residual @ weights.T, atol=1e-9)
        np.testing.assert_array_equal(distribution.impute(row[np.newaxis])[0], imputed)


def test_recovers_the_moments_when_gaps_depend_on_another_column():
    covariance = np.array([[1, 9, 0.3], [9, 100, 0], [0.3, 0, 1]])
    values = np.random.default_rng(0).multivariate_normal([0, 50, 5], covariance, 3000)
    values[values[:, 0] > 0.3, 1] = np.nan  # the mean of the remaining values is 44
    distribution, scale = fit_distribution(values), np.sqrt(np.diag(covariance))
    np.testing.assert_allclose((distribution.mean - [0, 50, 5]) / scale, 0, atol=0.06)
    errors = (get_covariance(distribution) - covariance) / np.outer(scale, scale)
    np.testing.assert_allclose(errors, 0, atol=0.08)


def test_the_variance_is_right_for_a_correlated_pair_among_many_columns():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1200, 1000))
    values[:, 1] = 0.9 * values[:, 0] + np.sqrt(0.19) * values[:, 1]
    weights = np.r_[-1, 1, 0.5, np.zeros(997)]
    distribution, complete = fit_distribution(values[:200], weights), values[200:]
    assert distribution.loadings.shape == (1000, 20)
    for column, true_variance in ((1, 0.19), (2, 0.25)):
        incomplete = np.where(np.arange(1000) == column, np.nan, complete)
        error = np.mean(((distribution.impute(incomplete) - complete) @ weights) ** 2)
        variance = distribution.compute_covariances(incomplete[:1], weights[np.newaxis]).item()
        assert error < 1.4 * true_variance and 0.7 < variance / error < 1.6


@pytest.mark.parametrize("outlier_scale", [1, 3, 30])
@pytest.mark.parametrize("row_count", [12, 60])
def test_no_training_row_lies_in_the_span_of_the_loadings(row_count, outlier_scale):
    values = np.random.default_rng(0).normal(size=(row_count, 600))
    values[0] *= outlier_scale
    distribution = fit_distribution(values)
    centred = (values - distribution.mean).T
    fitted = distribution.loadings @ np.linalg.lstsq(distribution.loadings, centred)[0]
    assert ((fitted**2).sum(axis=0) / (centred**2).sum(axis=0)).max() < 1.5 * MAX_LEVERAGE


def test_constant_and_empty_columns_and_the_order_of_rows_change_nothing():
    values = np.random.default_rng(0).normal(size=(40, 5)).cumsum(axis=1)
    values[:, 0], values[:, 1], values[::3, 2] = 7, np.nan, np.nan
    imputed = fit_distribution(values).impute(values)
    assert np.isfinite(imputed).all()
    np.testing.assert_allclose(fit_distribution(values[::-1]).impute(values), imputed, atol=1e-8)


def test_imputed_values_stay_in_range_with_many_columns_and_gaps_by_site():
    rng, sites = np.random.default_rng(0), np.arange(120) % 3
    values = rng.normal(size=(120, 600)) + rng.normal(size=(3, 600))[sites]
    values += rng.normal(size=(120, 4)) @ rng.normal(size=(4, 600)) / 2
    missing_fractions = rng.beta(0.3, 0.9, (3, 600)).clip(0, 0.95)
    incomplete = np.where(rng.random(values.shape) < missing_fractions[sites], np.nan, values)
    distribution = fit_distribution(incomplete, rng.standard_t(2, 600))
    assert np.abs(distribution.impute(incomplete)).max() < 1.5 * np.abs(values).max()
    assert (np.diag(get_covariance(distribution)) < 1.5 * np.nanvar(incomplete, axis=0)).all()
