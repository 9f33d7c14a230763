"""A Gaussian factor model of the feature columns, to condition a score on the values present.

`predict` imports this module, so it imports only NumPy.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

_MAX_RANK, _MIN_ROWS_PER_FACTOR = 20, 10
#: No combination of the factors takes more than this fraction of its variance from one row.
MAX_LEVERAGE = 0.2
_POWER_ITERATION_COUNT, _MAX_ITERATION_COUNT, _TOLERANCE = 6, 40, 0.003
#: As a fraction of a column's variance.
_MIN_NOISE_VARIANCE = 1e-3


@dataclass(frozen=True)
class FeatureDistribution:
    """row = mean + loadings × factors + noise, with independent standard normal factors.

    A full covariance matrix would be large, and with fewer rows than columns it would span the
    training rows.
    """

    mean: np.ndarray
    #: Shape (columns, factors).
    loadings: np.ndarray
    noise_variances: np.ndarray

    @classmethod
    def fit(
        cls, values: np.ndarray, modality: np.ndarray, weights: np.ndarray | None = None
    ) -> Self:
        """Fit `values` (rows, columns), with NaN where missing, by expectation-maximisation.

        The factors are weighted principal components. Each index in `modality` counts equally, and
        columns with large `weights` in the score count more. A few factors then cover a small
        modality, and also two markers among thousands whose ratio carries the score.
        """
        missing_mask = np.isnan(values)
        counts = np.maximum((~missing_mask).sum(axis=0), 1)
        centre = np.nansum(values, axis=0) / counts
        scale = np.sqrt(np.nansum((values - centre) ** 2, axis=0) / counts)
        scale[scale <= 1e-12 * np.abs(centre)] = 1
        filled = np.nan_to_num((values - centre) / scale)
        row_count, column_count = values.shape
        rank = min(_MAX_RANK, column_count, row_count // _MIN_ROWS_PER_FACTOR)
        importance = 1 / (np.bincount(modality)[modality] * (modality.max() + 1))
        if weights is not None and weights.any():
            importance += (weights * scale) ** 2 / np.sum((weights * scale) ** 2)
        root_importance = np.sqrt(importance)[:, np.newaxis]
        axes = root_importance * np.random.default_rng(0).normal(size=(column_count, rank))
        model = cls(np.zeros(column_count), np.zeros_like(axes), np.ones(column_count))
        row_weights = np.ones(row_count)
        # In standard errors. The more columns per row, the more loadings are large by chance.
        squared_threshold = 1 + 2 * np.log1p(column_count / row_count)
        shrinkage = rank / (2 * row_count) + 1e-9
        # With more columns than rows, the factors can reproduce the imputed cells. Without this
        # bound on each column's mean square, those cells would amplify themselves.
        max_variance = 1 + 2 * (row_count / (row_count + column_count)) ** 2
        for iteration in range(_MAX_ITERATION_COUNT):
            posterior = _Posterior(model, np.where(missing_mask, np.nan, filled))
            change = np.sum((posterior.values - filled) ** 2) / max(missing_mask.sum(), 1)
            if iteration >= _POWER_ITERATION_COUNT and change < _TOLERANCE**2:
                break
            filled = posterior.values
            row_weights = _limit_leverage(filled @ axes, row_weights)
            fractions = row_weights / row_weights.sum()
            mean = fractions @ filled
            centred = filled - mean
            products, variances = posterior.sum_covariances(axes, fractions)
            products += centred.T @ (centred @ axes * fractions[:, np.newaxis])
            variances += fractions @ centred**2
            products = (1 - shrinkage) * products + shrinkage * axes
            loadings = products @ np.linalg.inv(np.linalg.cholesky(axes.T @ products)).T
            variances = (1 - shrinkage) * variances + shrinkage
            noise = np.maximum(variances - (loadings**2).sum(axis=1), 0)
            limits = (squared_threshold * noise / row_count)[:, np.newaxis]
            loadings *= np.maximum(1 - limits / (loadings**2 + 1e-12), 0)
            noise = np.maximum(variances - (loadings**2).sum(axis=1), _MIN_NOISE_VARIANCE)
            contraction = np.sqrt(np.minimum(max_variance / (variances + mean**2), 1))
            model = cls(mean, loadings, noise).rescale(contraction)
            if iteration < _POWER_ITERATION_COUNT:
                axes = root_importance * np.linalg.qr(root_importance * products)[0]
        return model.rescale(scale, centre)

    def rescale(self, scale: np.ndarray, shift: np.ndarray | float = 0) -> Self:
        """Return the distribution of `row × scale + shift`."""
        loadings = self.loadings * scale[:, np.newaxis]
        return type(self)(self.mean * scale + shift, loadings, self.noise_variances * scale**2)

    def take(self, columns: np.ndarray) -> Self:
        """Return the marginal distribution of `columns`."""
        return type(self)(*(array[columns] for array in vars(self).values()))

    def recentre(self, values: np.ndarray) -> Self:
        """Fit only the mean to `values`. An empty column follows those that it correlates with."""
        model, is_empty = self, np.isnan(values).all(axis=0)
        for _ in range(_MAX_ITERATION_COUNT // 4):
            mean = np.where(is_empty, np.nan, model.impute(values).mean(axis=0))
            model = replace(self, mean=self.impute(mean[np.newaxis])[0])
        return model

    def impute(self, values: np.ndarray) -> np.ndarray:
        """Replace each NaN by its mean given the rest of its row. Rows are independent."""
        return _Posterior(self, values).values

    def compute_covariances(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return (rows, sums, sums): the covariance of the sums `weights @ row` given each row."""
        posterior = _Posterior(self, values)
        covariances = np.zeros((len(posterior.masks), len(weights), len(weights)))
        for index, mask in enumerate(posterior.masks):
            missing_weights = weights[:, mask]
            loadings = missing_weights @ self.loadings[mask]
            covariances[index] = loadings @ posterior.covariances[index] @ loadings.T
            covariances[index] += missing_weights * self.noise_variances[mask] @ missing_weights.T
        result = np.zeros((len(values), *covariances.shape[1:]))
        result[posterior.rows] = covariances[posterior.mask_indices]
        return result


def compute_attenuation(variances: np.ndarray) -> np.ndarray:
    """Return k such that sigmoid(mean / k) is within 0.01 of the mean risk of normal log-odds."""
    return np.sqrt(1 + 0.35 * variances)


class _Posterior:
    """The distribution of the factors, and so of the missing cells, in each incomplete row."""

    def __init__(self, model: FeatureDistribution, values: np.ndarray) -> None:
        self._model, missing_mask = model, np.isnan(values)
        self.rows = np.flatnonzero(missing_mask.any(axis=1))
        missing_mask, loadings = missing_mask[self.rows], model.loadings
        # The distinct masks, and the index of each incomplete row's mask.
        keys = np.array(list(map(bytes, np.packbits(missing_mask, axis=1))), bytes)
        _, first_rows, self.mask_indices = np.unique(keys, return_index=True, return_inverse=True)
        self.masks = missing_mask[first_rows]
        scaled, rank = loadings / model.noise_variances[:, np.newaxis], loadings.shape[1]
        # `take` from C-ordered arrays is several times faster than indexing by a mask.
        self._missing_columns = [mask.nonzero()[0] for mask in self.masks]
        whitened = np.ascontiguousarray(loadings / np.sqrt(model.noise_variances)[:, np.newaxis])
        precisions = np.tile(np.eye(rank) + scaled.T @ loadings, (len(self.masks), 1, 1))
        for precision, columns in zip(precisions, self._missing_columns, strict=True):
            missing_loadings = whitened.take(columns, axis=0)
            precision -= missing_loadings.T @ missing_loadings
        #: The factors' covariance under each mask.
        self.covariances = np.linalg.inv(precisions)
        # One product for each row: the rounding of a single product would depend on the other rows.
        centred = np.where(missing_mask, 0, values[self.rows] - model.mean)
        factors = np.ascontiguousarray(centred)[:, np.newaxis] @ scaled
        expected = model.mean + (factors @ self.covariances[self.mask_indices] @ loadings.T)[:, 0]
        #: `values` with conditional means in the missing cells.
        self.values = values.copy()
        self.values[self.rows] = np.where(missing_mask, expected, values[self.rows])

    def sum_covariances(
        self, axes: np.ndarray, row_weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `C @ axes` and the diagonal of C, the weighted sum of the rows' covariances."""
        loadings, rank = self._model.loadings, axes.shape[1]
        weights = self.masks.T * np.bincount(self.mask_indices, row_weights[self.rows])
        noise = weights.sum(axis=1) * self._model.noise_variances
        products = np.zeros_like(self.covariances)
        pairs = np.hstack([loadings, axes]).copy(order="C")
        for product, columns in zip(products, self._missing_columns, strict=True):
            missing_pairs = pairs.take(columns, axis=0)
            product += missing_pairs[:, :rank].T @ missing_pairs[:, rank:]
        sums = []
        for matrices in (self.covariances @ products, self.covariances):
            totals = weights @ matrices.reshape(len(matrices), rank**2)
            sums.append(np.vecmat(loadings, totals.reshape(*loadings.shape, rank)))
        return sums[0] + noise[:, np.newaxis] * axes, (sums[1] * loadings).sum(axis=1) + noise


def _limit_leverage(scores: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    """Lower `row_weights` until no row's leverage on `scores` exceeds `MAX_LEVERAGE`.

    An outlier would otherwise become a factor, whose loadings are that person's values.
    """
    target_odds = 0.9 * MAX_LEVERAGE / (1 - MAX_LEVERAGE)
    for _ in range(_MAX_ITERATION_COUNT):
        weighted = scores * np.sqrt(row_weights)[:, np.newaxis]
        variances, axes = np.linalg.eigh(weighted.T @ weighted)
        is_nonzero = variances > 1e-12 * variances.max(initial=0)
        leverage = ((weighted @ axes) ** 2)[:, is_nonzero] @ (1 / variances[is_nonzero])
        leverage = leverage.clip(1e-9, 1 - 1e-9)
        if leverage.max() <= MAX_LEVERAGE:
            break
        row_weights = row_weights * np.minimum(target_odds * (1 - leverage) / leverage, 1)
    return row_weights
