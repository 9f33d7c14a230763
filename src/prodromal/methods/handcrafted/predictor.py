"""A linear score on handcrafted features of a T1 and of its synthetic PET."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
import numpy as np

from prodromal.cohort.cohort import Cohort
from prodromal.errors import format_list
from prodromal.methods.base import Arrays, Metadata
from prodromal.methods.handcrafted.features import extract_subject_features, render_locations
from prodromal.methods.jsrl.image_loading import read_image
from prodromal.methods.jsrl.predictor import ImagePredictor

#: The keys in `weights.safetensors`. Each is also a field of `LocationWeights`.
_WEIGHT_KEYS = ("centre", "weights", "intercept", "influence")


class LocationWeights(NamedTuple):
    """score = Σ weights × (features − centre) + intercept, over (images, locations, values)."""

    centre: np.ndarray
    weights: np.ndarray
    intercept: np.ndarray
    #: For each location, the standard deviation of its term in the training people's scores.
    influence: np.ndarray

    def compute_score(self, features: np.ndarray) -> float:
        return float(((features - self.centre) * self.weights).sum() + self.intercept.item())


@dataclass(frozen=True, kw_only=True)
class HandcraftedPredictor(ImagePredictor):
    """Its network, if any, only synthesises the PET."""

    location_weights: LocationWeights
    #: Whether it reads the grey-matter map that `preprocess` wrote beside the T1.
    uses_grey_matter_map: bool

    def compute_sensitivity_map(self, image: np.ndarray) -> np.ndarray:
        """Return each location's influence, which does not depend on `image`."""
        influence = self.location_weights.influence
        return render_locations(self.config.classifier, influence, self.config.resolution)

    def get_state(self) -> tuple[Metadata, Arrays]:
        metadata, arrays = super().get_state()
        arrays |= {key: getattr(self.location_weights, key) for key in _WEIGHT_KEYS}
        return metadata | {"segmented": self.uses_grey_matter_map}, arrays

    @classmethod
    def from_state(cls, metadata: Metadata, arrays: Arrays, device: str, precision: str) -> Self:
        weights = LocationWeights(**{key: arrays.pop(key) for key in _WEIGHT_KEYS})
        return cls(
            **vars(ImagePredictor.from_state(metadata, arrays, device, precision)),
            location_weights=weights,
            uses_grey_matter_map=msgspec.convert(metadata["segmented"], bool),
        )

    def _score_row(
        self, cohort: Cohort, row: int, path: Path, covariates: Sequence[float]
    ) -> float:
        kind, resolution = self.config.classifier, self.config.resolution
        t1, grey_matter = read_image(cohort, row, path, "t1", resolution), None
        if self.uses_grey_matter_map:
            grey_matter = read_image(cohort, row, path, "grey", resolution)
        pet = self.synthesise_image(t1) if self.config.synthesises else None
        features = extract_subject_features(kind, resolution, t1, grey_matter, pet)
        return self.location_weights.compute_score(features)

    def _describe_options(self) -> Iterator[str]:
        yield from super()._describe_options()
        kind = self.config.classifier
        if self.uses_grey_matter_map:
            yield "Grey matter came from modulated maps."
        elif kind != "llep":
            yield "Grey matter was estimated from the brightness of the affinely aligned T1."
        locations = {"roi": [], "pbm": ["the patches"], "llep": ["the landmarks"]}[kind]
        weights = ["the weight of each image"] * self.config.synthesises
        yield f"Inner folds chose {format_list([*locations, 'C', *weights])}."
