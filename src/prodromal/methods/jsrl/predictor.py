"""A trained network as a predictor: scores, synthetic images and sensitivity maps."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import torch

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.eligibility import RequiredInputs
from prodromal.cohort.features import get_common_tracer
from prodromal.errors import InputError, format_list
from prodromal.files.checksums import compute_file_checksum
from prodromal.methods.base import Arrays, Metadata, Predictor
from prodromal.methods.encoding import FeatureEncoder
from prodromal.methods.feature_statistics import FeatureStatistics
from prodromal.methods.image_config import JsrlConfig
from prodromal.methods.jsrl.dataset import convert_to_tensor
from prodromal.methods.jsrl.device import GpuMemoryError, TorchDevice, limit_threads
from prodromal.methods.jsrl.image_loading import get_image_paths, read_image
from prodromal.methods.jsrl.serialization import (
    export_config,
    export_weights,
    load_config,
    load_weights,
)
from prodromal.methods.jsrl.trainer import (
    Network,
    build_network,
    compute_log_odds,
    score_image,
    synthesise_image,
)
from prodromal.methods.tabular.training_set import Standardiser
from prodromal.methods.training_record import FitRecord

#: The prefix of the covariates' arrays in `weights.safetensors`.
_COVARIATE_PREFIX = "table."


@dataclass(frozen=True)
class ImagePredictor(Predictor):
    """It implements `SupportsImages`. `encoder` and `standardiser` are for its covariates."""

    standardiser: Standardiser
    _: KW_ONLY
    config: JsrlConfig
    network: Network
    mean_target: np.ndarray | None
    tracer: str | None
    device: TorchDevice

    @property
    def required_inputs(self) -> RequiredInputs:
        return frozenset(self.config.roles[:1])

    def compute_scores(self, cohort: Cohort) -> np.ndarray:
        return self._score_rows(cohort, max_error_count=0)[0]

    def compute_readable_scores(self, cohort: Cohort) -> tuple[np.ndarray, dict[int, str]]:
        """This still raises if no image is readable."""
        return self._score_rows(cohort, max_error_count=len(cohort) - 1)

    def get_image_paths(self, cohort: Cohort, role: str) -> dict[int, Path]:
        paths = get_image_paths(cohort, role)
        if role == "pet":
            tracer = get_common_tracer(cohort.take(cohort.people.index.isin(paths)))
            if tracer not in (None, self.tracer):
                raise cohort.table.build_error(
                    f"its PET is {tracer}, and the model was trained on {self.tracer}. "
                    "Leave those images out."
                )
        return paths

    def read_images(self, cohort: Cohort, role: str) -> Iterator[tuple[int, np.ndarray]]:
        for row, path in self.get_image_paths(cohort, role).items():
            yield row, read_image(cohort, row, path, role, self.config.resolution)

    def synthesise_image(self, image: np.ndarray) -> np.ndarray:
        if self.network.generator is None:
            raise InputError("This model has no generator, and makes no images.")
        return synthesise_image(self.network.generator, image, self.device)

    def compute_sensitivity_map(self, image: np.ndarray) -> np.ndarray:
        """Return the gradient of the score with respect to `image`, at the mean covariates."""
        with self.device.activate():
            tensor = convert_to_tensor(image, self.device.device).requires_grad_()
            covariates = [0.0] * len(self.encoder.column_features)
            log_odds = compute_log_odds(self.network, tensor, covariates, self.device)
            return torch.autograd.grad(log_odds.sum(), tensor)[0][0, 0].cpu().numpy()

    def compute_fingerprint(self, cohort: Cohort) -> bytes:
        paths = filter(None, cohort.get_image_paths(self.config.roles[0]))
        return bytes.fromhex("".join(sorted(map(compute_file_checksum, paths))))

    def describe_training(self, record: FitRecord) -> Iterator[str]:
        config, (source, target) = self.config, map(str.upper, self.config.roles)
        is_network = not config.is_handcrafted
        is_mixed = record.hardware and record.hardware.mixed_precision
        steps = [f"{_format_epochs(config.synthesis_epochs)} of synthesis"] * config.synthesises
        steps += [f"{_format_epochs(config.joint_epochs)} of classification"] * is_network
        schedule = f", with {format_list(steps)}, in {'mixed precision' if is_mixed else 'float32'}"
        yield f"It worked at {config.resolution} mm{schedule if steps else ''}."
        if config.synthesises:
            yield f"It synthesised {target} from {source}."
            yield f"No scored person's {target} went into a score."
        yield from self._describe_options()
        yield (
            f"About {record.validation_count} training people were kept out of a fit, to give "
            "inner predictions."
        )
        if config.tuned:
            selection = "Their AUC chose the classifier's learning rate and epochs, and all"
            yield f"{selection if is_network else 'All'} people then trained anew."

    def get_state(self) -> tuple[Metadata, Arrays]:
        covariate_arrays = self.feature_statistics.get_state()
        covariate_arrays |= {"centre": self.standardiser.centre, "gain": self.standardiser.gain}
        arrays = {_COVARIATE_PREFIX + key: array for key, array in covariate_arrays.items()}
        arrays |= export_weights(self.network)
        if self.mean_target is not None:
            arrays["mean_target"] = self.mean_target
        metadata = {
            "kind": self.config.classifier,
            "settings": export_config(self.config),
            "tracer": self.tracer,
            "context": self.encoder.get_state(),
        }
        return metadata, arrays

    @classmethod
    def from_state(cls, metadata: Metadata, arrays: Arrays, device: str, precision: str) -> Self:
        config = load_config(metadata["settings"])
        torch_device = TorchDevice.select(device, precision)
        encoder, statistics, standardiser = _pop_covariates(metadata, arrays)
        mean_target = arrays.pop("mean_target", None)
        network = build_network(config, len(encoder.column_features)).requires_grad_(False)
        load_weights(network, arrays)
        with torch_device.activate():
            network.to(torch_device.device)
        return cls(
            encoder,
            statistics,
            standardiser,
            config=config,
            network=network,
            mean_target=mean_target,
            tracer=msgspec.convert(metadata["tracer"], str | None),
            device=torch_device,
        )

    @limit_threads()
    def _score_rows(
        self, cohort: Cohort, max_error_count: int
    ) -> tuple[np.ndarray, dict[int, str]]:
        paths = self.get_image_paths(cohort, self.config.roles[0])
        covariates = encode_covariates(cohort, self.encoder, self.standardiser)
        scores, read_errors = np.full(len(cohort), np.nan), dict[int, str]()
        for index, (row, row_covariates) in enumerate(zip(paths, covariates, strict=True)):
            try:
                scores[index] = self._score_row(cohort, row, paths[row], row_covariates)
            except GpuMemoryError:
                raise
            except InputError as error:
                if len(read_errors) == max_error_count:
                    raise
                read_errors[row] = f"{paths[row].name}: {error.__cause__}"
        return scores, read_errors

    def _score_row(
        self, cohort: Cohort, row: int, path: Path, covariates: Sequence[float]
    ) -> float:
        image = read_image(cohort, row, path, self.config.roles[0], self.config.resolution)
        return score_image(self.network, image, covariates, self.device)

    def _describe_options(self) -> Iterator[str]:
        config, source = self.config, self.config.roles[0].upper()
        if config.linear_path and config.classifier == "jsrl":
            yield (
                "Unlike in the paper, the score added a quarter of the classifier's log-odds to "
                "stacked ridge regressions on the local fraction and intensity of three tissues in "
                f"the {source}."
            )
        if config.batch > 1:
            yield f"The batch size was {config.batch}."
        if config.augment:
            yield f"The contrast, bias, sharpness and noise of each {source} varied in training."
        if config.conditional:
            yield f"The discriminator also saw the {source}."
        if self.encoder.features:
            features = format_list(self.encoder.features, 10)
            yield f"The classifier also took {features}, z-scored, with gaps as the mean."


def encode_covariates(
    cohort: Cohort, encoder: FeatureEncoder, standardiser: Standardiser
) -> list[tuple[float, ...]]:
    """Return each person's z-scores, with 0 for a missing value or an unknown category."""
    return list(map(tuple, standardiser.transform(encoder.encode(cohort)).tolist()))


def _pop_covariates(
    metadata: Metadata, arrays: Arrays
) -> tuple[FeatureEncoder, FeatureStatistics, Standardiser]:
    """Rebuild the covariates' encoding, and remove its arrays from `arrays`."""
    if "context" not in metadata:  # format 1
        statistics = FeatureStatistics.from_values(np.empty((0, 0)))
        return FeatureEncoder([], {}), statistics, Standardiser(np.empty(0), np.empty(0))
    keys = [key for key in arrays if key.startswith(_COVARIATE_PREFIX)]
    state = {key.removeprefix(_COVARIATE_PREFIX): arrays.pop(key) for key in keys}
    return (
        FeatureEncoder.from_state(metadata["context"]),
        FeatureStatistics.from_state(state),
        Standardiser(centre=state["centre"], gain=state["gain"]),
    )


def _format_epochs(count: int) -> str:
    return f"{count} epoch{'s' * (count > 1)}"
