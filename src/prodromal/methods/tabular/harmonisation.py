"""Remove each site's shift and scale from the features, after ComBat (Johnson et al. 2007).

    value = centre + covariates × effects + site shift + site scale × noise

A site with many patients must not be mistaken for one that measures low. Auxiliary labels are
therefore covariates. Target labels are not: each site's conversion rate, times the error of the
label's effect, would remain in its rows, and a classifier could exploit it in pure noise. They
instead give each site's case mix, which is preserved only if the features predict the label within
sites. `transform` needs only one subject's values and site.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from prodromal.methods.tabular.training_set import Standardiser, TrainingSet

#: A site's feature is adjusted only if at least this many training subjects have a value.
MIN_SITE_SIZE = 5
#: These modalities do not depend on the scanner. Their effects are preserved.
COVARIATE_MODALITIES = ("demographics", "clinical", "cognition", "cognitive", "genetics")
# In subjects. It attributes a difference to the site where site and covariate are confounded.
_RIDGE = 1.0
# In features: the prior weight that shrinks a site's variance of effects toward that of all sites.
_POOLING_WEIGHT = 10
# Added to 2 ln(feature count), for a χ² limit that pure noise exceeds in about 1% of fits.
_SIGNAL_MARGIN = 6.0
# In standard deviations within sites: how far a site's mean severity can lie from the average.
_MAX_SEVERITY_OFFSET = 1.5


@dataclass(frozen=True)
class Harmonisation:
    """`shift` and `scale` are (sites, features). Rows from other sites are left unchanged."""

    sites: list[str]
    shift: np.ndarray
    scale: np.ndarray
    centre: np.ndarray
    #: The covariates' column indices, and their slopes as (covariates, features).
    covariates: np.ndarray
    effects: np.ndarray

    @classmethod
    def fit(cls, training_set: TrainingSet) -> Self:
        assert training_set.site is not None
        features = training_set.features
        standardiser, observed = Standardiser.fit(features), ~np.isnan(features)
        z = standardiser.transform(features)
        modality_names = np.take(training_set.modality_names, training_set.modality)
        is_covariate = np.isin(modality_names, COVARIATE_MODALITIES)
        is_binary = np.all(np.isin(features, (0, 1)) | ~observed, axis=0)
        adjusted = ~is_covariate & ~is_binary & (standardiser.gain > 0)
        # The effect of a rare category would store the rows of its few members in the model.
        effective_counts = (z**2).sum(axis=0) ** 2 / np.maximum((z**4).sum(axis=0), 1e-12)
        is_covariate &= effective_counts >= MIN_SITE_SIZE
        groups = training_set.labels * (training_set.auxiliary & ~training_set.target)
        classes = groups[:, np.newaxis] == np.unique(groups)
        design = np.c_[z[:, is_covariate], classes - classes.mean(axis=0)]

        sites, site_indices = np.unique(training_set.site, return_inverse=True)
        membership = (site_indices == np.arange(len(sites))[:, np.newaxis]).astype(float)
        counts = membership @ observed
        effects, leverage = _fit_within_site_effects(z, observed, design, membership)
        effects *= adjusted
        residuals = (z - design @ effects) * observed
        means = membership @ residuals / np.maximum(counts, 1)
        noise = (residuals - means[site_indices]) * observed
        case_mix = _estimate_case_mix(training_set, noise * adjusted, design, membership)
        case_mix = membership @ (case_mix * observed) / np.maximum(counts, 1)
        squares, dof = membership @ noise**2, np.maximum(counts - 1, 0)
        std = np.sqrt(squares.sum(axis=0) / np.maximum(dof.sum(axis=0), 1)) + 1e-9
        dof = np.maximum(dof, 1)
        # Half the log of a variance estimate is biased by about −1 / (2 × degrees of freedom).
        log_ratios = np.log(np.maximum(squares / dof / std**2, 0.01)) / 2 + 0.5 / dof

        usable = (counts >= MIN_SITE_SIZE) & adjusted & (sites != "")[:, np.newaxis]
        shift, log_scale = np.zeros((2, *counts.shape))
        for columns in (c[adjusted[c]] for c in training_set.get_modality_columns()):
            if usable[:, columns].any():
                precision = (dof * usable)[:, columns]
                mean_noise = (noise[:, columns] / std[columns]).mean(axis=1)
                correlation = np.minimum(np.mean(mean_noise**2), 1)
                shift[:, columns] = _shrink_estimates(
                    ((means - case_mix) / std)[:, columns],
                    precision / (1 + precision * leverage[:, columns]),
                    correlation,
                )
                log_scale[:, columns] = _shrink_estimates(
                    log_ratios[:, columns], 2 * precision, correlation**2
                )
        # The scale acts around the site's mixture of classes, which is not a site effect.
        covariate_count = is_covariate.sum()
        mixture = membership @ (design[:, covariate_count:] @ effects[covariate_count:] * observed)
        shift = shift * std - (mixture / np.maximum(counts, 1) + case_mix) * np.expm1(log_scale)
        unit, retained = 1 / np.where(adjusted, standardiser.gain, 1), usable.any(axis=1)
        return cls(
            sites[retained].tolist(),
            (shift * unit)[retained],
            np.exp(log_scale)[retained],
            standardiser.centre,
            np.flatnonzero(is_covariate),
            effects[:covariate_count] * standardiser.gain[is_covariate, np.newaxis] * unit,
        )

    def take(self, mask: np.ndarray) -> Self:
        """Keep the features of `mask`, which must include the covariates."""
        return replace(
            self,
            shift=self.shift[:, mask],
            scale=self.scale[:, mask],
            centre=self.centre[mask],
            covariates=np.flatnonzero(mask).searchsorted(self.covariates),
            effects=self.effects[:, mask],
        )

    def transform(self, features: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """Return each row as the average site would have measured it."""
        result = features.copy()
        for site, shift, scale in zip(self.sites, self.shift, self.scale, strict=True):
            rows = features[sites == site]
            expected = np.tile(self.centre, (len(rows), 1))
            for column, effect in zip(self.covariates, self.effects, strict=True):
                expected += np.outer(np.nan_to_num(rows[:, column] - self.centre[column]), effect)
            result[sites == site] = rows - shift + (rows - shift - expected) * (1 / scale - 1)
        return result


def _estimate_case_mix(
    training_set: TrainingSet, noise: np.ndarray, design: np.ndarray, membership: np.ndarray
) -> np.ndarray:
    """Return (subjects, features): the offset that the site's rate of positive labels implies.

    Severity is a sum of the features that predict the label within sites. A site's offset is the
    difference in severity that explains its rate, beyond what the covariates in `design` explain.
    `noise` holds the features' residuals within sites.
    """
    known = training_set.target & (training_set.labels != 0)
    sites, offsets = membership[:, known], np.zeros(noise.shape)
    positive, sizes = 1.0 * (training_set.labels[known, np.newaxis] > 0), sites.sum(axis=1)
    if np.count_nonzero(sizes) < 2 or not np.ptp(positive):
        return offsets
    covariates = design[known] - design[known].mean(axis=0)
    effects, _ = _fit_within_site_effects(positive, positive >= 0, covariates, sites)
    outcomes = np.c_[positive - covariates @ effects, noise[known]]
    site_means = sites @ outcomes / np.maximum(sizes, 1)[:, np.newaxis]
    observed = ~np.isnan(np.c_[positive, training_set.features[known]])
    centred = (outcomes - sites.T @ site_means) * observed
    residuals, values, dof = centred[:, 0], centred[:, 1:], known.sum() - np.count_nonzero(sizes)
    norms = np.maximum(np.linalg.norm(centred, axis=0), 1e-9)
    correlations = residuals @ values / norms[0] / norms[1:]
    limit = 2 * np.log(values.shape[1]) + _SIGNAL_MARGIN
    evidence = np.clip(dof * correlations**2 / limit - 1, 0, 1)
    if not evidence.any():
        return offsets
    severity = values @ (evidence * correlations / norms[1:])
    severity /= severity.std()
    prevalence, precision = positive.mean(), sizes[:, np.newaxis] / residuals.var()
    rates = prevalence + _shrink_estimates(site_means[:, :1] - prevalence, precision, 1.0)[:, 0]
    rates = np.clip(rates, prevalence / 10, 1 - (1 - prevalence) / 10)
    log_odds = np.log(rates / (1 - rates))
    slope = np.mean(residuals * severity) / np.average(rates * (1 - rates), weights=sizes)
    site_severity = (log_odds - np.average(log_odds, weights=sizes)) / slope
    site_severity = np.clip(site_severity, -_MAX_SEVERITY_OFFSET, _MAX_SEVERITY_OFFSET)
    loadings = evidence.max() * (severity @ values) / np.maximum(observed[:, 1:].sum(axis=0), 1)
    return np.outer(site_severity @ membership * training_set.target, loadings)


def _fit_within_site_effects(
    values: np.ndarray, observed: np.ndarray, design: np.ndarray, membership: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Regress each feature on `design`, with an intercept for each site.

    Returns the effects (covariates, features), and the variance that their errors add to the
    intercepts (sites, features).
    """
    leverage = np.zeros((len(membership), values.shape[1]))
    effects = np.zeros((design.shape[1], values.shape[1]))
    columns_by_mask: dict[bytes, list[int]] = {}
    for column, rows in enumerate(observed.T):
        columns_by_mask.setdefault(rows.tobytes(), []).append(column)
    for columns in columns_by_mask.values():
        rows = observed[:, columns[0]]
        sites = membership[:, rows]
        means = sites @ design[rows] / np.maximum(sites.sum(axis=1, keepdims=True), 1)
        centred = design[rows] - sites.T @ means
        gram = centred.T @ centred + _RIDGE * np.eye(design.shape[1])
        effects[:, columns] = np.linalg.solve(gram, centred.T @ values[rows][:, columns])
        leverage[:, columns] = (means * np.linalg.solve(gram, means.T).T).sum(axis=1, keepdims=True)
    return effects, leverage


def _shrink_estimates(
    estimates: np.ndarray, precision: np.ndarray, correlation: float
) -> np.ndarray:
    """Shrink `estimates` (sites, features) toward the site's mean, and that mean toward zero.

    This is empirical Bayes. Errors have variance 1 / `precision`, and `correlation` between the
    features of a site. Estimates with zero `precision` are ignored and become zero.
    """
    used = precision > 0
    sizes = used.sum(axis=1, keepdims=True)
    error = np.divide(1, precision, out=np.zeros(precision.shape), where=used)

    def average_by_site(values: np.ndarray) -> np.ndarray:
        return (values * used).sum(axis=1, keepdims=True) / np.maximum(sizes, 1)

    mean, mean_error = average_by_site(estimates), correlation * average_by_site(error)
    between = max(np.sum(mean**2 - mean_error) / np.count_nonzero(sizes), 1e-12)
    deviation, deviation_error = estimates - mean, (1 - correlation) * error
    excess = average_by_site(deviation**2 - deviation_error)
    prior = _POOLING_WEIGHT * (np.sum(excess * sizes) / sizes.sum())
    within = np.maximum((sizes * excess + prior) / (sizes + _POOLING_WEIGHT), 1e-12)
    shrunken_mean = mean * between / (between + mean_error)
    return used * (shrunken_mean + deviation * within / (within + deviation_error))
