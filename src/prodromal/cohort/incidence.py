"""The estimand of every risk: the cumulative incidence of conversion by a horizon.

Each event is weighted by the inverse probability of still being followed, and is spread evenly over
the interval in which it can have occurred. With exact times this is the Aalen-Johansen estimator.
Dropout is assumed to be independent of risk.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

CENSORED, CONVERTED, COMPETING = 0, 1, 2

# A weight is excessive if it exceeds both limits: 5 people, and 2.5% of all people at risk.
_MAX_WEIGHT, _MAX_WEIGHT_FRACTION = 5.0, 0.025


@dataclass(frozen=True)
class WeightedOutcomes:
    """Each person's outcome at one horizon, and the number of people that it represents."""

    #: The probability of conversion by the horizon: 0 or 1 unless the interval contains it.
    observed: np.ndarray
    #: 0 for a dropout.
    weights: np.ndarray

    @property
    def incidence(self) -> float:
        return float(np.mean(self.weights * self.observed))

    @property
    def is_complete(self) -> bool:
        """Whether the weights represent everyone. They do not if nobody reaches the horizon."""
        return bool(np.isclose(self.weights.mean(), 1))

    @property
    def is_supported(self) -> bool:
        """Whether enough people are followed that no single one determines the incidence."""
        limit = max(_MAX_WEIGHT, _MAX_WEIGHT_FRACTION * len(self.weights))
        return self.is_complete and bool(self.weights.max() <= limit)


@dataclass(frozen=True)
class EventTimes:
    """Each person's first event, which occurred after `lower` and by `upper`, in months.

    The limits are equal for an exact time, and for a censored person.
    """

    lower: np.ndarray
    upper: np.ndarray
    #: CENSORED, CONVERTED or COMPETING.
    events: np.ndarray

    def __len__(self) -> int:
        return len(self.events)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def midpoints(self) -> np.ndarray:
        """The times that define risk sets.

        A conversion then lies after the dropouts of the previous visit and before those of the
        visit that found it, whichever of them came a few weeks early or late.
        """
        return (self.lower + self.upper) / 2

    @cached_property
    def _inverse_probabilities(self) -> np.ndarray:
        return 1 / estimate_censoring_survival(self.midpoints, self.events == CENSORED)

    def compute_elapsed_fractions(self, horizon: float) -> np.ndarray:
        """Return the fraction of each person's interval that lies at or before `horizon`."""
        widths, is_complete = self.upper - self.lower, 1.0 * (self.upper <= horizon)
        return np.divide(horizon - self.lower, widths, out=is_complete, where=widths > 0).clip(0, 1)

    def estimate_outcomes(self, horizon: float, tolerance: float = 0) -> WeightedOutcomes:
        """Return the outcomes at `horizon`, whose weighted mean is the cumulative incidence.

        People who are event-free until `horizon - tolerance` share the weight that the events
        leave. `tolerance` therefore does not change the incidence.
        """
        fractions = self.compute_elapsed_fractions(horizon)
        has_event = (self.events != CENSORED) & (fractions > 0)
        is_event_free = ~has_event & (self.upper >= horizon - tolerance)
        weights = np.where(has_event, self._inverse_probabilities, 0.0)
        weights[is_event_free] = max(len(self) - weights.sum(), 0) / max(is_event_free.sum(), 1)
        return WeightedOutcomes(fractions * (self.events == CONVERTED), weights)


def estimate_censoring_survival(times: np.ndarray, is_censored: np.ndarray) -> np.ndarray:
    """Return the Kaplan-Meier probability of no censoring before each time. Events win ties."""
    _, indices = np.unique(times, return_inverse=True)
    censored = np.bincount(indices, is_censored)
    remaining = len(times) - np.bincount(indices).cumsum()
    hazard = np.divide(
        censored, censored + remaining, out=np.zeros_like(censored), where=censored > 0
    )
    return np.r_[1, np.cumprod(1 - hazard)][indices]
