"""Refit a model's calibration and threshold on a labelled cohort that it has not seen."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from msgspec import structs

from prodromal.cohort.follow_up import estimate_event_times, get_horizon
from prodromal.cohort.incidence import CONVERTED
from prodromal.cohort.run_config import CohortSource, to_cohort
from prodromal.errors import InputError
from prodromal.methods.base import MIN_EVENTS_PER_PARAMETER, SupportsHorizons
from prodromal.model import storage
from prodromal.model.calibration import calibrate_to_incidence, find_youden_threshold
from prodromal.model.class_statistics import compute_class_profile
from prodromal.model.cohort_sketch import compute_cohort_sketch
from prodromal.model.enrolment import enrol_validation_cohort
from prodromal.model.input_schema import InputSchema
from prodromal.model.model import Model
from prodromal.model.provenance import compute_digests

_MIN_SLOPE_EVENT_COUNT = 2 * MIN_EVENTS_PER_PARAMETER


def recalibrate(model: Model, cohort: CohortSource, *, hide: Sequence[str] = ()) -> Model:
    """Fit a model's risks to another cohort, as far as its events allow, keeping its ranking.

    With 10 events it updates the level of the risks, and with 20 also their slope and the
    threshold. A Cox model is updated at every horizon, from the times of the events.

    Parameters
    ----------
    model
        A trained model. It is not modified.
    cohort
        A `Cohort`, a DataFrame or the path of a table, with one row for each person. It must not
        overlap the model's training people.
    hide
        Modalities to treat as missing.

    Returns
    -------
    Model
        Its risks refer to the window of `cohort`, if that table states one.

    Raises
    ------
    InputError
        If a class has fewer than 10 people, or fewer than 20 for a model without risks.
    """
    cohort = to_cohort(cohort)
    participants = enrol_validation_cohort(model, cohort, hide, allow_circular=True)
    predictor, record = model.predictor.adapt_to_cohort(participants.cohort), model.training
    event_count = class_size = min(participants.get_class_sizes(participants.target))
    slope, is_calibrated = model.calibration.slope if model.calibration else None, False
    if class_size < (min_size := MIN_EVENTS_PER_PARAMETER if slope else _MIN_SLOPE_EVENT_COUNT):
        raise cohort.table.build_error(
            f"it has {class_size} people with the rarer outcome, and recalibrating this model "
            f"needs {min_size}. Fewer would add more error than they remove. Omit `recalibrate`, "
            "or add people."
        )
    if participants.window is not None and isinstance(predictor, SupportsHorizons):
        predictor.validate_horizons([participants.window], "The table's window")
        predictor = predictor.replace_horizon(participants.window)
    if isinstance(predictor, SupportsHorizons) and get_horizon(participants) is not None:
        times, is_calibrated = estimate_event_times(participants), True
        is_within_range = times.midpoints <= predictor.max_horizon
        event_count = int(np.sum((times.events == CONVERTED) & is_within_range))
        fits_slope = event_count >= _MIN_SLOPE_EVENT_COUNT
        predictor = predictor.update_hazards(participants.at_risk, times, fits_slope=fits_slope)
    parameters = ["level"]
    if event_count >= _MIN_SLOPE_EVENT_COUNT:
        slope, parameters = None, ["level", "slope"]
    scores = predictor.compute_scores(participants.cohort)
    calibration, scores = calibrate_to_incidence(
        participants,
        predictor,
        np.arange(len(scores)),
        scores,
        slope=slope,
        is_calibrated=is_calibrated,
    )
    if class_size >= _MIN_SLOPE_EVENT_COUNT:
        threshold = find_youden_threshold(scores, participants.positive)
        parameters.append("threshold")
    else:  # as many people are predicted positive as before
        previous_scores = np.sort(model.predictor.compute_scores(participants.cohort))
        threshold = float(np.interp(model.threshold, previous_scores, np.sort(scores)))
    record = structs.replace(
        record,
        threshold_rule="youden" if "threshold" in parameters else record.threshold_rule,
        recalibrated_parameters=parameters,
        recalibration_sizes=participants.get_class_sizes(participants.target),
        recalibration_profile=compute_class_profile(participants, predictor.encoder),
        digests=record.digests + compute_digests(participants, predictor),
        sketches=[*record.sketches, compute_cohort_sketch(participants, predictor.encoder.numeric)],
        simulated=record.simulated or cohort.is_simulated,
    )
    sites = sorted({*model.input_schema.sites, *InputSchema.from_cohort(participants.cohort).sites})
    recalibrated = replace(
        model,
        input_schema=structs.replace(model.input_schema, sites=sites),
        predictor=predictor,
        calibration=calibration,
        threshold=threshold,
        window=participants.window or model.window,
        training=record,
    )
    rule = record.threshold_rule  # a threshold that the user gave as a risk stays that risk
    return recalibrated.replace_threshold(rule if isinstance(rule, float) else None)


def validate_recalibration_directory(
    model: Model, model_directory: Path, *, inputs: Iterable[Path]
) -> None:
    """Raise unless `model_directory` holds no model, or an earlier recalibration of `model`."""
    storage.validate_model_directory(model_directory, inputs=inputs, keyword="recalibrate")
    if not (model_directory / storage.METADATA_FILE).exists():
        return
    metadata, _ = storage.read_model_files(model_directory)
    previous_record = msgspec.convert(metadata, storage.StoredModel).training
    # The first digest identifies the training people, so a retrained model matches too.
    has_same_origin = previous_record.digests[:1] == model.training.digests[:1]
    if not (previous_record.recalibration_sizes and has_same_origin):
        raise InputError(
            f"{model_directory} holds a model that is not a recalibration of this one. "
            "Choose another `recalibrate`, or remove it."
        )
