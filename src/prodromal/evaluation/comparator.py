"""An existing score as a method of the runner. Only its risks and thresholds are learned."""

from dataclasses import dataclass

import numpy as np

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.eligibility import FEATURE_INPUTS, RequiredInputs
from prodromal.cohort.participants import Participants
from prodromal.execution.options import ExecutionOptions
from prodromal.methods.base import FitResult, Method, Predictor
from prodromal.methods.encoding import FeatureEncoder
from prodromal.methods.feature_statistics import FeatureStatistics
from prodromal.methods.training_config import TrainingConfig
from prodromal.methods.training_record import FitRecord
from prodromal.model.calibration import fit_logistic

#: The only feature of the cohort on which a comparator runs.
COMPARATOR_FEATURE = "comparator.score"


@dataclass(frozen=True)
class ComparatorMethod(Method):
    """Its `name` is the header of the column."""

    #: -1 if low values mean high risk, and otherwise 1.
    sign: int = 1

    def fit(
        self, participants: Participants, config: TrainingConfig, execution: ExecutionOptions
    ) -> FitResult:
        """Select the scale on which the risks fit better: the values, or their normal scores.

        A logistic curve in a skewed marker would understate the comparator's net benefit.
        """
        from scipy.special import ndtri

        target = participants.target
        values = participants.cohort.features[[COMPARATOR_FEATURE]].to_numpy()[target]
        knots, indices, counts = np.unique(
            self.sign * values[:, 0], return_inverse=True, return_counts=True
        )
        z_scores = (knots - knots.mean()) / (knots.std() or 1)
        scale = min(
            [z_scores, ndtri((counts.cumsum() - counts / 2) / len(values))],
            key=lambda scale: _compute_log_loss(scale[indices], participants.positive[target]),
        )
        encoder = FeatureEncoder([COMPARATOR_FEATURE], {})
        statistics = FeatureStatistics.from_values(values)
        return FitResult(
            ComparatorPredictor(encoder, statistics, self.sign, knots, scale),
            np.arange(len(values)),
            scale[indices],
            FitRecord(parameters={}, selected_features=None, warnings=[]),
        )


def _compute_log_loss(scores: np.ndarray, positive: np.ndarray) -> float:
    design, targets = np.c_[scores, np.ones(len(scores))], np.where(positive, 0.999, 0.001)
    log_odds = design @ fit_logistic(design, targets, np.ones(len(scores)))
    return float((np.logaddexp(0, log_odds) - targets * log_odds).sum())


@dataclass(frozen=True)
class ComparatorPredictor(Predictor):
    """A monotonic function of the column, which maps `knots` to `knot_scores`."""

    sign: int
    #: The distinct training values times `sign`, in ascending order.
    knots: np.ndarray
    knot_scores: np.ndarray

    @property
    def required_inputs(self) -> RequiredInputs:
        return FEATURE_INPUTS

    def compute_scores(self, cohort: Cohort) -> np.ndarray:
        values = self.sign * cohort.features[COMPARATOR_FEATURE].to_numpy()
        return np.interp(values, self.knots, self.knot_scores)

    def invert_score(self, score: float) -> float:
        """Return the value of the column that has this `score`."""
        return self.sign * float(np.interp(score, self.knot_scores, self.knots))

    def compute_fingerprint(self, cohort: Cohort) -> bytes:
        return np.sort(self.compute_scores(cohort)).tobytes()
