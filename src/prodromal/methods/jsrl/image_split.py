"""Split an image method's people into a training set and a validation set for calibration."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.columns import get_modality
from prodromal.cohort.features import get_common_tracer, resolve_modalities
from prodromal.cohort.groups import get_stage
from prodromal.cohort.participants import Participants
from prodromal.errors import InputError
from prodromal.execution import track_progress
from prodromal.execution.options import ExecutionOptions
from prodromal.methods.base import MIN_CLASS_SIZE
from prodromal.methods.encoding import FeatureEncoder
from prodromal.methods.feature_statistics import FeatureStatistics
from prodromal.methods.image_config import JsrlConfig
from prodromal.methods.jsrl import distributed
from prodromal.methods.jsrl.dataset import ImageStore, TrainingExample
from prodromal.methods.jsrl.device import TorchDevice
from prodromal.methods.jsrl.predictor import ImagePredictor, encode_covariates
from prodromal.methods.jsrl.trainer import Network, Trainer
from prodromal.methods.tabular.training_set import Standardiser
from prodromal.methods.training_config import TrainingConfig
from prodromal.methods.training_record import FitRecord, HardwareRecord

_VALIDATION_FRACTION = 0.2


class ImageTrainingSplit:
    """The examples of one fit. Target and auxiliary people are pooled: the paper's label transfer.

    All image methods of a run hold out the same target people, so that they can share step 1.
    """

    def __init__(
        self,
        method_name: str,
        config: JsrlConfig,
        participants: Participants,
        training_config: TrainingConfig,
        execution: ExecutionOptions,
    ) -> None:
        assert execution.checkpoint_directory is not None
        self.method_name, self.participants, self.execution = method_name, participants, execution
        self.config = _resolve_batch_size(config, training_config, execution.device)
        self.seed = training_config.seed
        self.store = ImageStore(execution.checkpoint_directory.absolute())
        positive = participants.positive[participants.target]
        #: Indices among the target people.
        self.validation_indices = _draw_validation_indices(positive, self.seed)
        validation_rows = np.flatnonzero(participants.target)[self.validation_indices]
        training_rows = np.delete(np.arange(len(participants.cohort)), validation_rows)
        self.encoder, self.feature_statistics, self.standardiser = _fit_covariates(
            participants.cohort.take(training_rows), config.context
        )
        #: One for each participant, and then for each unlabelled person.
        self.examples = self._build_examples()
        self.validation_examples = [self.examples[row] for row in validation_rows]
        self.training_examples = [
            self.examples[row] for row in np.delete(np.arange(len(self.examples)), validation_rows)
        ]
        self._validate_training_examples()
        self.device = TorchDevice.select(execution.device, training_config.precision)
        cohort = participants.classifier_cohort
        has_pet = (cohort.people["pet"] != "").to_numpy() & config.synthesises
        self.tracer = get_common_tracer(cohort.take(has_pet))

    @contextmanager
    def open_trainer(
        self, example_sets: Sequence[Sequence[TrainingExample]], joint_epochs: int
    ) -> Iterator[Trainer]:
        """Yield a trainer whose progress bar covers one run on each of `example_sets`."""
        step_count = sum(
            bool(example.target) * self.config.synthesis_epochs
            + (example.label is not None) * joint_epochs
            for examples in example_sets
            for example in examples
        )
        title = f"{self.execution.progress_title}, {self.method_name}"
        with track_progress(title, step_count) as advance:
            yield Trainer(self.config, self.store, self.device, self.seed, advance)

    def build_predictor(
        self, network: Network, examples: Sequence[TrainingExample]
    ) -> ImagePredictor:
        """Return the predictor for a `network` that was trained on `examples`."""
        targets = [example.target for example in examples if example.target]
        network.requires_grad_(False)
        return ImagePredictor(
            self.encoder,
            self.feature_statistics,
            self.standardiser,
            config=self.config,
            network=network,
            mean_target=self.store.compute_mean(targets) if targets else None,
            tracer=self.tracer,
            device=self.device,
        )

    def build_record(
        self,
        examples: Sequence[TrainingExample],
        parameters: dict[str, Any],
        history: list[dict[str, Any]],
        warnings: Sequence[str] = (),
    ) -> FitRecord:
        return FitRecord(
            parameters={"resolution": self.config.resolution, **parameters},
            selected_features=None,
            warnings=list(warnings),
            validation_count=len(self.validation_indices),
            pair_count=sum(example.target is not None for example in examples),
            hardware=HardwareRecord(self.device.device.type, self.device.mixed_precision),
            history=history,
        )

    def _build_examples(self) -> list[TrainingExample]:
        participants, config, names = self.participants, self.config, self.execution.image_names
        cohort, unlabelled_count = participants.classifier_cohort, len(participants.unlabelled)
        labels = [*map(float, participants.positive), *[None] * unlabelled_count]
        if config.labels == "stage":
            stages = (get_stage(group) or "" for group in cohort.people["group"])
            labels = [{"CN": 0.0, "MCI": 1.0}.get(stage) for stage in stages]
        is_auxiliary = [*participants.auxiliary.tolist(), *[False] * unlabelled_count]
        paths = map(cohort.get_image_paths, config.roles)
        covariates = encode_covariates(cohort, self.encoder, self.standardiser)
        return [
            TrainingExample(
                names[source], names[target] if target and config.synthesises else None, *fields
            )
            for source, target, *fields in zip(
                *paths, labels, covariates, is_auxiliary, strict=True
            )
        ]

    def _validate_training_examples(self) -> None:
        examples, config, name = self.training_examples, self.config, self.method_name
        table = self.participants.cohort.table
        if config.synthesises and sum(example.target is not None for example in examples) < 2:
            raise table.build_error(
                f"{name} needs training people with both images, and fewer than two have them."
            )
        if not {0.0, 1.0} <= {example.label for example in examples}:
            classes = "CN and MCI" if config.labels == "stage" else "both classes"
            raise table.build_error(f"{name} needs more training people of {classes}.")
        if config.batch > len(examples):
            raise table.build_error(
                f"a batch of {config.batch} exceeds its {len(examples)} training people."
            )


def _resolve_batch_size(
    config: JsrlConfig, training_config: TrainingConfig, device: str
) -> JsrlConfig:
    """Under torchrun, the default batch has one person for each process."""
    if (world_size := distributed.get_world_size()) == 1:
        return config
    if device.startswith("cuda:"):
        raise InputError("Under torchrun each process takes its own GPU. Use `device='cuda'`.")
    if (batch := training_config.method_options.get("batch", world_size)) % world_size:
        raise InputError(
            f"`batch={batch}` cannot be shared by {world_size} processes. Use a multiple."
        )
    return replace(config, batch=batch)


def _draw_validation_indices(positive: np.ndarray, seed: int) -> np.ndarray:
    """Draw a fifth of each class, or `MIN_CLASS_SIZE` people if that is more and at most half."""
    rng, indices = np.random.default_rng(seed), []
    for members in (np.flatnonzero(positive), np.flatnonzero(~positive)):
        min_count = MIN_CLASS_SIZE if len(members) >= 2 * MIN_CLASS_SIZE else 1
        count = max(round(_VALIDATION_FRACTION * len(members)), min_count)
        indices += rng.permutation(members)[:count].tolist()
    return np.sort(indices)


def _fit_covariates(
    cohort: Cohort, context: Sequence[str]
) -> tuple[FeatureEncoder, FeatureStatistics, Standardiser]:
    """Fit the encoding of the table features in the modalities `context`, which may be none."""
    modalities = resolve_modalities(cohort, context, "context")
    encoder = FeatureEncoder([], {})
    if modalities:
        names = [name for name in cohort.features if get_modality(name) in modalities]
        encoder = FeatureEncoder.from_cohort(replace(cohort, features=cohort.features[names]))
        if not encoder.features:
            raise cohort.table.build_error(
                "no feature of `context` differs between training people."
            )
    matrix = encoder.encode(cohort)
    statistics = FeatureStatistics.from_values(matrix[:, : len(encoder.numeric)])
    return encoder, statistics, Standardiser.fit(matrix)
