"""The record of how a model was trained: the entry "training" of `model.json`.

Each `name=` is a stored key, which must not change. A field that has its default is not stored.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import UNSET, Struct, UnsetType, field


class ClassProfile(Struct, frozen=True):
    """Rounded summaries of the two classes, the positive class first."""

    class_names: list[str] = field(name="classes")
    #: For each numeric feature, the two means and then the two standard deviations.
    moments: dict[str, list[float]] = field(name="numeric")
    #: For each categorical feature and level, its fraction in each class.
    category_fractions: dict[str, dict[str, list[float]]] = field(name="categories")


class HardwareRecord(Struct, frozen=True):
    device: str = field(name="device")
    mixed_precision: bool = field(name="mixed_precision")


class FitRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The part of the record that `Method.fit` supplies."""

    #: None for a method without inner folds, and 0 if there were too few people for them.
    inner_fold_count: int | None = field(name="inner_folds", default=None)
    criterion: str | None = field(name="criterion", default=None)
    #: The chosen hyperparameters, as JSON values.
    parameters: dict[str, Any] = field(name="parameters")
    #: None for a method that keeps all features.
    selected_features: list[str] | None = field(name="selected")
    #: The modalities with features that the fit did not select, and that the model does not read.
    reduced_modalities: Sequence[str] = field(name="reduced", default=())
    warnings: list[str] = field(name="warnings")
    #: None without `harmonise`, and unset for a method that cannot harmonise.
    harmonised_sites: list[str] | UnsetType | None = field(name="harmonised", default=UNSET)
    #: The modalities that too few target people had for the calibration to cover them.
    uncalibrated_modalities: Sequence[str] = field(name="uncalibrated", default=())
    unresolved_count: int | None = field(name="unresolved", default=None)
    #: For image methods: the people held out for calibration, and those with both images.
    validation_count: int | None = field(name="validation_people", default=None)
    pair_count: int | None = field(name="pairs", default=None)
    hardware: HardwareRecord | None = field(name="hardware", default=None)
    #: The losses of each epoch.
    history: Sequence[dict[str, Any]] = field(name="history", default=())


class TrainingRecord(FitRecord, frozen=True, kw_only=True):
    """Sizes are the numbers of positive and of negative people."""

    target_sizes: tuple[int, int] = field(name="target")
    auxiliary_sizes: tuple[int, int] = field(name="auxiliary")
    #: The user's options for this method.
    options: dict[str, Any] = field(name="options")
    #: "youden", the risk that the user chose, or 0 if there were no held-out scores.
    threshold_rule: int | float | str = field(name="threshold")
    recalibration_sizes: tuple[int, int] | None = field(name="recalibrated_on")
    #: Checksums of the training cohort, and then of each recalibration cohort.
    digests: list[str] = field(name="digests")
    simulated: bool = field(name="simulated")

    # The models of an evaluation's folds lack the remaining fields.
    seed: int | None = field(name="seed", default=None)
    versions: dict[str, str] | None = field(name="versions", default=None)
    class_profile: ClassProfile | UnsetType | None = field(name="profile", default=UNSET)
    sketches: Sequence[str] = field(name="sketches", default=())
    #: What the last recalibration updated, among "level", "slope" and "threshold".
    recalibrated_parameters: Sequence[str] = field(name="recalibrated_parameters", default=())
    recalibration_profile: ClassProfile | UnsetType | None = field(
        name="recalibration_profile", default=UNSET
    )


@contextmanager
def capture_warnings() -> Iterator[list[str]]:
    """Yield a list for `FitRecord.warnings`, which receives each distinct message on exit."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield messages
    messages += sorted({str(warning.message) for warning in caught})
