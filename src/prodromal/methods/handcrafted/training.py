"""Fit a linear SVM to handcrafted features of a cohort's images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from prodromal.methods.base import FitResult
from prodromal.methods.handcrafted.classifier import fit_location_svm
from prodromal.methods.handcrafted.features import extract_subject_features
from prodromal.methods.handcrafted.predictor import HandcraftedPredictor, LocationWeights
from prodromal.methods.image_config import GREY_MATTER_KINDS
from prodromal.methods.jsrl.dataset import TrainingExample
from prodromal.methods.jsrl.image_loading import get_grey_matter_path
from prodromal.methods.jsrl.image_split import ImageTrainingSplit
from prodromal.methods.jsrl.trainer import Network, synthesise_image
from prodromal.methods.training_record import capture_warnings

_LOCATION_COUNTS = (25, 50, 100)


def fit_handcrafted(split: ImageTrainingSplit) -> FitResult:
    """Train on real PET where it exists. Score the validation people with synthetic PET."""
    config = split.config
    example_sets = [split.training_examples, *[split.examples] * config.tuned]
    grey_matter_names, notes = _find_grey_matter_maps(split)
    with split.open_trainer(example_sets, joint_epochs=0) as trainer:
        results = [trainer.train(examples, [], rate=0, epochs=0) for examples in example_sets]

    def extract_features(
        example: TrainingExample, network: Network, *, use_real_pet: bool
    ) -> np.ndarray:
        t1 = split.store.read(example.source).astype(np.float32)
        pet = split.store.read(example.target) if use_real_pet and example.target else None
        if pet is None and network.generator is not None:
            pet = synthesise_image(network.generator, t1, split.device)
        grey_matter = None
        if grey_matter_names:
            grey_matter = split.store.read(grey_matter_names[example.source])
        return extract_subject_features(config.classifier, config.resolution, t1, grey_matter, pet)

    fitted_weights = []
    with capture_warnings() as warnings:
        for examples, result in zip(example_sets, results, strict=True):
            labelled = [example for example in examples if example.label is not None]
            features = [
                extract_features(example, result.network, use_real_pet=True) for example in labelled
            ]
            positive = [example.label == 1 for example in labelled]
            weights, parameters = _fit_location_weights(split, np.array(features), positive)
            fitted_weights.append(weights)
    validation_features = (
        extract_features(example, results[0].network, use_real_pet=False)
        for example in split.validation_examples
    )
    scores = np.array(list(map(fitted_weights[0].compute_score, validation_features)))
    record = split.build_record(example_sets[-1], parameters, results[0].history, notes + warnings)
    predictor = HandcraftedPredictor(
        **vars(split.build_predictor(results[-1].network, example_sets[-1])),
        location_weights=fitted_weights[-1],
        uses_grey_matter_map=bool(grey_matter_names),
    )
    return FitResult(predictor, split.validation_indices, scores, record)


def _fit_location_weights(
    split: ImageTrainingSplit, features: np.ndarray, positive: Sequence[bool]
) -> tuple[LocationWeights, dict[str, Any]]:
    """`features` has the shape (people, images, locations, values). ROI keeps all its regions."""
    counts = [features.shape[2]] if split.config.classifier == "roi" else _LOCATION_COUNTS
    svm = fit_location_svm(features, np.array(positive), counts, split.seed)
    influence = np.std([(row * svm.weights).sum(axis=(0, 2)) for row in features], axis=0)
    weights = LocationWeights(svm.centre, svm.weights, np.array([svm.intercept]), influence)
    return weights, svm.parameters


def _find_grey_matter_maps(split: ImageTrainingSplit) -> tuple[dict[str, str], list[str]]:
    """Return each T1's grey-matter map by stored name, if all people have one, and warnings."""
    names = split.execution.image_names
    t1_paths = filter(None, split.participants.cohort.get_image_paths("t1"))
    map_paths = {path: get_grey_matter_path(path) for path in t1_paths}
    existing_paths = [path for path in map_paths.values() if path.is_file()]
    if split.config.classifier not in GREY_MATTER_KINDS or not existing_paths:
        return {}, []
    if existing_paths[0] in names:
        return {names[t1_path]: names[map_path] for t1_path, map_path in map_paths.items()}, []
    return {}, [
        "Some T1 images lack the grey-matter map that `preprocess` writes beside them, so grey "
        "matter was estimated from brightness for everyone."
    ]
