"""Ridge Cox models for conversion and for competing events, tuned on inner folds.

The conversion weights are γ × direction + δ, where the direction is the auxiliary subjects' linear
discriminant. The inner folds select the ridge penalty on δ, and whether to use the direction.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import RidgeCV

from prodromal.methods.survival.cox import RiskSets, solve_cox
from prodromal.methods.tabular.inner_folds import PanelMask
from prodromal.methods.tabular.training_set import Standardiser, TrainingSet

#: Multipliers of ½‖δ‖², which is added to the summed loss, for features with a total variance of 1.
STRENGTHS = (100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)
INNER_FOLD_COUNT = 5
# γ is a log hazard ratio per standard deviation, which is seldom far above 1.
_GAMMA_PENALTY = 1.0
# Coarse, because inner fits only rank the candidates.
_INNER_TOLERANCE = 1e-4
_DISCRIMINANT_PENALTIES = np.geomspace(0.01, 1000, 11)

#: Maps the indices of held-out target subjects to the direction fitted without them.
type DirectionFitter = Callable[[np.ndarray], np.ndarray]


class CoxHyperparameters(NamedTuple):
    strength: float
    transfer: bool


@dataclass(frozen=True)
class CauseSpecificHazard:
    """The log hazard ratio of one cause, as a linear function of the features."""

    weights: np.ndarray
    hyperparameters: CoxHyperparameters
    inner_fold_count: int
    #: Each subject's held-out score, or the fitted score if there were no inner folds.
    scores: np.ndarray


def fit_competing_risks(
    training_set: TrainingSet,
    months: np.ndarray,
    events: np.ndarray,
    seed: int,
    panels: Sequence[PanelMask] = (),
) -> tuple[Standardiser, CauseSpecificHazard, CauseSpecificHazard]:
    """Return the standardiser, and on its output the hazards of conversion and of competing events.

    `months` and `events` (0 censored, 1 conversion, 2 competing) describe the target rows. If there
    are `panels`, the first gives the columns of both hazards, and the others the inner folds.
    """
    target_features, converted = training_set.features[training_set.target], events == 1
    unit_variance, fits = Standardiser.fit(target_features), []
    for gains in _list_modality_gains(training_set.modality):
        standardiser = Standardiser(unit_variance.centre, unit_variance.gain * gains)
        features = standardiser.transform(training_set.features)
        fit_direction = _make_direction_fitter(training_set, features)
        hazard = fit_hazard(
            features[training_set.target], months, converted, fit_direction, seed, panels
        )
        fits.append((standardiser, hazard))
    risk_sets = RiskSets(months, converted)
    standardiser, conversion = min(
        fits, key=lambda fit: fit[1].inner_fold_count and risk_sets.compute_loss(fit[1].scores)
    )
    if panels:
        standardiser = Standardiser(standardiser.centre, standardiser.gain * panels[0].columns)
    competing = fit_hazard(standardiser.transform(target_features), months, events == 2, None, seed)
    return standardiser, conversion, competing


def _list_modality_gains(modality: np.ndarray) -> list[np.ndarray]:
    """Return gains that divide a total variance of 1 equally by feature, and by modality."""
    sizes = np.bincount(modality)
    by_feature = 1 / np.sqrt(np.full(len(modality), len(modality)))
    by_modality = 1 / np.sqrt(sizes[modality] * len(sizes))
    return [by_feature, by_modality] if np.ptp(sizes) else [by_feature]


def _make_direction_fitter(
    training_set: TrainingSet, features: np.ndarray
) -> DirectionFitter | None:
    """A held-out subject who is also auxiliary is excluded from the direction too."""
    auxiliary, positive = training_set.auxiliary, training_set.labels > 0
    if not auxiliary.any():
        return None

    def fit_discriminant(rows: np.ndarray) -> np.ndarray:
        """Ridge regression on the class, which is a shrunken linear discriminant."""
        if min(np.bincount(positive[rows], minlength=2)) == 0:
            return np.zeros(features.shape[1])
        return RidgeCV(_DISCRIMINANT_PENALTIES).fit(features[rows], 1.0 * positive[rows]).coef_

    def fit_direction(held_out: np.ndarray) -> np.ndarray:
        rows = auxiliary.copy()
        rows[np.flatnonzero(training_set.target)[held_out]] = False
        return full_direction if (rows == auxiliary).all() else fit_discriminant(rows)

    full_direction = fit_discriminant(auxiliary)
    return fit_direction


class _RegularisationPath:
    """Ridge Cox fits to one set of rows, each warm-started from the previous strength."""

    def __init__(self, features: np.ndarray, months: np.ndarray, event: np.ndarray) -> None:
        self._features, self._risk_sets = features, RiskSets(months, event)
        # δ lies in the row space, which can have the lower dimension.
        is_wide = features.shape[1] > len(features)
        self._basis = np.linalg.qr(features.T)[0] if is_wide else np.eye(features.shape[1])

    def solve_weights(
        self, strengths: Sequence[float], direction: np.ndarray | None, tolerance: float = 1e-10
    ) -> Iterator[np.ndarray]:
        basis = self._basis
        if direction is not None:
            basis = np.c_[basis, direction / ((self._features @ direction).std() or 1)]
        design, solution = self._features @ basis, np.zeros(basis.shape[1])
        for strength in strengths:
            penalties = np.full(len(solution), _GAMMA_PENALTY)
            penalties[: self._basis.shape[1]] = strength
            solution = solve_cox(design, self._risk_sets, penalties, solution, tolerance)
            yield basis @ solution


def fit_hazard(
    features: np.ndarray,
    months: np.ndarray,
    event: np.ndarray,
    fit_direction: DirectionFitter | None = None,
    seed: int = 0,
    panels: Sequence[PanelMask] = (),
) -> CauseSpecificHazard:
    """Fit the candidate whose pooled held-out scores have the highest partial likelihood.

    With fewer events than inner folds there is no search, and the penalty is strong.
    """
    best, scores = CoxHyperparameters(10.0, fit_direction is not None), None
    full, *folds = _split_folds(event, features.shape[1], seed, panels)
    if fold_count := len(folds) * bool(event.sum() >= INNER_FOLD_COUNT):
        results = _cross_validate_candidates(features, months, event, fit_direction, folds)
        _, best, scores = min(results, key=lambda result: result[0])
    direction = fit_direction(np.empty(0, int)) if fit_direction and best.transfer else None
    features = features * full.columns
    path = _RegularisationPath(features, months, event)
    (weights,) = path.solve_weights([best.strength], direction)
    scores = features @ weights if scores is None else scores
    return CauseSpecificHazard(weights, best, fold_count, scores)


def _split_folds(
    event: np.ndarray, column_count: int, seed: int, panels: Sequence[PanelMask]
) -> list[PanelMask]:
    """Return the fold that holds out nobody, and then the inner folds."""
    if not panels:
        order = np.lexsort([np.random.default_rng(seed).random(len(event)), event])
        splits = [order[:0], *(order[start::INNER_FOLD_COUNT] for start in range(INNER_FOLD_COUNT))]
        return [PanelMask(rows, np.ones(column_count, bool)) for rows in splits]
    # The last rows have no label, so no panel was selected with them.
    full, *inner = panels
    unlabelled = np.arange(sum(len(panel.held_out) for panel in inner), len(event))
    return [full] + [
        PanelMask(np.r_[rows, unlabelled[index :: len(inner)]], columns)
        for index, (rows, columns) in enumerate(inner)
    ]


def _cross_validate_candidates(
    features: np.ndarray,
    months: np.ndarray,
    event: np.ndarray,
    fit_direction: DirectionFitter | None,
    folds: Sequence[PanelMask],
) -> Iterator[tuple[float, CoxHyperparameters, np.ndarray]]:
    """Yield loss, candidate and held-out scores. Each path stops two steps past its minimum."""
    paths = [
        _RegularisationPath(
            *(np.delete(a, rows, axis=0) for a in (features * columns, months, event))
        )
        for rows, columns in folds
    ]
    risk_sets = RiskSets(months, event)
    for fitter in dict.fromkeys([None, fit_direction]):
        solutions = [
            path.solve_weights(STRENGTHS, fitter(rows) if fitter else None, _INNER_TOLERANCE)
            for path, (rows, _) in zip(paths, folds, strict=True)
        ]
        losses = []
        for strength in STRENGTHS:
            scores = np.empty(len(event))
            for (rows, columns), solution in zip(folds, solutions, strict=True):
                scores[rows] = features[rows] * columns @ next(solution)
            losses.append(risk_sets.compute_loss(scores))
            yield losses[-1], CoxHyperparameters(strength, fitter is not None), scores
            if len(losses) - np.argmin(losses) > 2:
                break
