"""The interfaces between a family of methods and the rest of the program.

The command line imports this module to list the methods, so it imports no numerical library.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, runtime_checkable

from prodromal.errors import InputError

if TYPE_CHECKING:
    from pathlib import Path

    import numpy as np
    import pandas as pd

    from prodromal.cohort.cohort import Cohort
    from prodromal.cohort.eligibility import RequiredInputs
    from prodromal.cohort.incidence import EventTimes
    from prodromal.cohort.participants import Participants
    from prodromal.execution.options import ExecutionOptions
    from prodromal.methods.encoding import FeatureEncoder
    from prodromal.methods.feature_statistics import FeatureStatistics
    from prodromal.methods.image_config import JsrlConfig
    from prodromal.methods.training_config import TrainingConfig
    from prodromal.methods.training_record import FitRecord

#: Calibration needs held-out scores of this many target people in each class.
MIN_CLASS_SIZE = 5
#: Recalibration updates one parameter for each this many events.
MIN_EVENTS_PER_PARAMETER = 10
DEFAULT_HORIZONS = (12.0, 24.0, 36.0, 60.0, 120.0)
NOT_STORABLE_MESSAGE = (
    "is for evaluation only: it cannot be saved without its training rows or its code"
)

#: A predictor's entry in `model.json`, and its arrays in `weights.safetensors`.
type Metadata = dict[str, Any]
type Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Method(ABC):
    """A named way to fit a `Predictor`. Each family of methods has a subclass."""

    name: str
    title: str
    #: Completes the sentence "<title> ..." in the report's methods paragraph.
    description: str
    _: KW_ONLY
    uses_auxiliary: bool = True
    #: Whether `preset` changes how the hyperparameters are chosen.
    uses_preset: bool = True
    #: False if predicting needs the training rows or the user's code.
    is_storable: bool = True
    #: Whether it wraps the user's classifier.
    is_custom: bool = False
    #: The keywords of `train` that apply to this method and not to all.
    options: tuple[str, ...] = ()
    #: The arguments that distinguish this method within its family.
    fixed_options: dict[str, Any] = field(default_factory=dict)
    #: The modalities to which it is restricted, if any.
    modalities: tuple[str, ...] = ()
    #: The inputs that `prodromal methods` lists.
    input_description: str = "table features"
    #: The number of features to select in each fit, or None to give the method all of them.
    panel_size: int | None = None

    #: Whether it learns from `months` and `converted`, including those of unresolved people.
    requires_event_times: ClassVar[bool] = False
    #: Whether one fit occupies all cores or the GPU for long, and writes its own checkpoints.
    is_long_running: ClassVar[bool] = False

    @property
    def full_name(self) -> str:
        """The name of the method from which this panel is derived, or else its own."""
        return self.name.removesuffix(f" (panel of {self.panel_size})")

    def create_panel(self, size: int) -> Self:
        return replace(self, name=f"{self.name} (panel of {size})", panel_size=size)

    @abstractmethod
    def fit(
        self, participants: Participants, config: TrainingConfig, execution: ExecutionOptions
    ) -> FitResult:
        """Fit a predictor to `participants`, which holds the training people only."""

    def get_required_inputs(self, config: TrainingConfig) -> RequiredInputs:
        """Return the inputs that a person must have to be scored."""
        return frozenset({"features"})

    def select_options(self, config: TrainingConfig) -> dict[str, Any]:
        """Return those of the user's method options that apply to this method."""
        options = config.method_options
        return {name: value for name, value in options.items() if name in self.options}

    def create_variant(
        self, name: str, *, modalities: Sequence[str] = (), **fixed_options: Any
    ) -> Self:
        """Return a copy called `name`, restricted to `modalities` or with other fixed options."""
        fixed_options = self.fixed_options | fixed_options
        return replace(self, name=name, modalities=tuple(modalities), fixed_options=fixed_options)


@dataclass(frozen=True)
class Predictor(ABC):
    """The fitted part of a model, which maps a person to an uncalibrated score."""

    #: The table features that it reads, if any, and their moments in training.
    encoder: FeatureEncoder
    feature_statistics: FeatureStatistics

    @property
    @abstractmethod
    def required_inputs(self) -> RequiredInputs:
        """The inputs that a person must have to be scored."""

    @property
    def imputes_conditionally(self) -> bool:
        """Whether a missing value is estimated from the person's other values."""
        return False

    @property
    def used_features(self) -> list[str]:
        """The features that affect the score of a person who has all of them."""
        return self.encoder.features

    def drop_unused_features(self) -> Self:
        """Return a newly fitted predictor without the features that are not in `used_features`."""
        return self

    @abstractmethod
    def compute_scores(self, cohort: Cohort) -> np.ndarray:
        """Return one score for each person, which does not depend on the other people."""

    def compute_missing_variances(self, cohort: Cohort) -> np.ndarray:
        """Return the variance of each score over the values that the person's gaps could hold."""
        import numpy as np

        return np.zeros(len(cohort))

    def compute_unmodelled_errors(self, cohort: Cohort) -> np.ndarray:
        """Return the typical size of each score's missing terms, if they count as zero."""
        import numpy as np

        return np.zeros(len(cohort))

    def adapt_to_cohort(self, cohort: Cohort) -> Self:
        """Return a copy that estimates missing values from the distribution in `cohort`."""
        return self

    def compute_readable_scores(self, cohort: Cohort) -> tuple[np.ndarray, dict[int, str]]:
        """Return the scores, NaN where a person's file is unreadable, and those errors by row."""
        return self.compute_scores(cohort), {}

    @abstractmethod
    def compute_fingerprint(self, cohort: Cohort) -> bytes:
        """Return the predictor's inputs for `cohort` as bytes that do not depend on row order."""

    def describe_training(self, record: FitRecord) -> Iterator[str]:
        """Yield the sentences that this fit adds to `Method.description` in the report."""
        return iter(())

    def get_state(self) -> tuple[Metadata, Arrays]:
        """Return what is saved. The metadata's "kind" is a key of `registry.PREDICTORS`."""
        raise InputError(f"This model {NOT_STORABLE_MESSAGE}.")

    @classmethod
    def from_state(cls, metadata: Metadata, arrays: Arrays, device: str, precision: str) -> Self:
        """Invert `get_state`. `device` and `precision` are those of `load_model`."""
        raise NotImplementedError


@dataclass(frozen=True)
class FitResult:
    """The result of `Method.fit`, before calibration."""

    predictor: Predictor
    #: Indices among the target people, and their scores from a fit that excluded them. The scores
    #: are None if there are too few target people.
    held_out_indices: np.ndarray
    held_out_scores: np.ndarray | None
    record: FitRecord
    #: Whether the scores are the log-odds of the risk already.
    is_calibrated: bool = False


@runtime_checkable
class SupportsExplanation(Protocol):
    """A predictor whose score is a sum over its features."""

    def compute_contributions(self, cohort: Cohort) -> pd.DataFrame:
        """Return (people, features): each term of the score, relative to the training mean."""

    def compute_score_errors(self, cohort: Cohort) -> np.ndarray:
        """Return each score's standard error across training sets, or NaN if it is unknown."""

    def compute_effects(self) -> pd.Series:
        """Return, by column name, the change in the linear score for one standard deviation."""

    def tabulate_terms(self) -> tuple[pd.DataFrame, float]:
        """Return a row of `Model.coefficients` for each column, and the intercept, uncalibrated."""


@runtime_checkable
class SupportsHorizons(Protocol):
    """A predictor of the risk at any time up to `max_horizon`. Times are in months."""

    @property
    def horizon(self) -> float:
        """The time to which its scores refer."""

    @property
    def max_horizon(self) -> float: ...

    def compute_log_odds(self, cohort: Cohort, horizons: Sequence[float]) -> np.ndarray:
        """Return (people, horizons): the scores, which are log-odds of the cumulative incidence.

        With missing values, a score is the mean of log-odds with `compute_missing_variances`.
        """

    def update_hazards(self, cohort: Cohort, times: EventTimes, *, fits_slope: bool) -> Predictor:
        """Return a copy whose risks match the events in `cohort` at every horizon."""

    def validate_horizons(self, horizons: Sequence[float], label: str) -> None:
        """Raise an `InputError` that starts with `label` for a horizon out of range."""

    def replace_horizon(self, horizon: float) -> Predictor:
        """Return a copy whose scores refer to `horizon`."""

    def convert_score(self, score: float, horizon: float) -> float:
        """Return the score at `horizon` of a person with `score` and the mean competing hazard."""


@runtime_checkable
class SupportsImages(Protocol):
    """A predictor that reads images, and synthesises the other one if `config.synthesises`.

    Images are on the network's grid, with values from 0 to 1.
    """

    @property
    def config(self) -> JsrlConfig: ...

    @property
    def tracer(self) -> str | None: ...

    @property
    def mean_target(self) -> np.ndarray | None:
        """The mean of the training targets, which is the baseline for any synthesis."""

    def get_image_paths(self, cohort: Cohort, role: str) -> dict[int, Path]:
        """Return the paths in the column `role` by row. Raise for PET of another tracer."""

    def read_images(self, cohort: Cohort, role: str) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the row and the image of each person who has one."""

    def synthesise_image(self, image: np.ndarray) -> np.ndarray: ...

    def compute_sensitivity_map(self, image: np.ndarray) -> np.ndarray:
        """Return the influence of each voxel of `image` on the score."""


def get_default_horizons(window: float, max_horizon: float) -> list[float]:
    return sorted(months for months in {*DEFAULT_HORIZONS, window} if months <= max_horizon)


def format_risk_column(months: float) -> str:
    return f"risk_{months:g}m"


def validate_cpu_options(device: str, precision: str = "auto") -> None:
    """Raise for a `device` or a `precision` that only networks support."""
    if device not in ("auto", "cpu") or precision != "auto":
        option = f"precision={precision!r}" if device in ("auto", "cpu") else f"device={device!r}"
        raise InputError(
            f"`{option}` is not supported: table methods run on the CPU, in one precision. "
            "Omit that option."
        )
