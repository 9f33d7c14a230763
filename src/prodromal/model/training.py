"""Fit a model: its predictor, calibration and threshold, all from the training people."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.columns import get_modality
from prodromal.cohort.config import Config
from prodromal.cohort.features import retain_features, select_features
from prodromal.cohort.participants import Participants
from prodromal.cohort.run_config import CohortSource, accept_config, to_cohort
from prodromal.cohort.tasks import Groups, Task
from prodromal.errors import InputError, format_list
from prodromal.execution import log_notes
from prodromal.execution.options import ExecutionOptions
from prodromal.execution.progress import accept_quiet
from prodromal.methods.base import NOT_STORABLE_MESSAGE, FitResult, Method
from prodromal.methods.registry import (
    DEFAULT_METHOD,
    prepare_execution,
    resolve_methods,
    resolve_panel_sizes,
)
from prodromal.methods.training_config import TrainingConfig
from prodromal.methods.training_record import TrainingRecord
from prodromal.model.calibration import calibrate_to_incidence
from prodromal.model.class_statistics import compute_class_profile
from prodromal.model.cohort_sketch import compute_cohort_sketch
from prodromal.model.enrolment import enrol_training_cohort
from prodromal.model.input_schema import InputSchema
from prodromal.model.model import NO_RISK_MESSAGE, Model
from prodromal.model.provenance import compute_digests, get_versions
from prodromal.model.thresholds import find_rule_thresholds


@accept_config("train")
@accept_quiet
def train(
    cohort: CohortSource | None = None,
    task: str | Task | None = None,
    method: str = DEFAULT_METHOD,
    *,
    config: Config = None,
    panel_size: int | Sequence[int] | None = None,
    positive: Groups = (),
    negative: Groups = (),
    aux_positive: Groups = (),
    aux_negative: Groups = (),
    outcome_name: str | None = None,
    modalities: Sequence[str] = (),
    keep_diagnostic_scores: bool = False,
    allow_circular: bool = False,
    harmonise: bool = False,
    preset: str = "default",
    threshold: float | None = None,
    seed: int = 0,
    search_rounds: int | None = None,
    resolution: int | None = None,
    direction: str | None = None,
    epochs: int | None = None,
    synthesis_epochs: int | None = None,
    joint_epochs: int | None = None,
    batch: int | None = None,
    augment: bool | None = None,
    conditional: bool | None = None,
    context: str | Sequence[str] | None = None,
    precision: str | None = None,
    device: str = "auto",
    checkpoint: str | Path | None = None,
    jobs: int | None = None,
    quiet: bool = False,
) -> Model:
    """Train one method on a whole cohort, to predict for new people.

    Parameters
    ----------
    cohort
        A `Cohort`, a DataFrame or the path of a table, with one row for each person.
    task
        A task's name or a `Task`. The default is "mci".
    method
        A name that `prodromal methods` lists.
    config
        A study.toml, or its options. It supplies the arguments that are omitted.
    panel_size
        Select this many features. The model then requires only those columns.
    positive, negative
        The group labels of the two target classes, in place of a named task.
    aux_positive, aux_negative
        The group labels of the two auxiliary classes.
    outcome_name
        What reports call the event, such as "dementia".
    modalities
        The modalities to learn from. The default is all.
    keep_diagnostic_scores
        In a diagnostic task, keep the test scores on which the diagnosis may rest.
    allow_circular
        Continue although one feature nearly reproduces the label.
    harmonise
        Remove site effects, as estimated from the training people.
    preset
        "default", or "paper" for the published settings.
    threshold
        The risk, between 0 and 1, above which a person is predicted positive. The default
        maximises Youden's index on held-out scores.
    seed
        Fixes the inner folds and the networks' initial weights.
    search_rounds
        For domain transfer learning: how often its search is repeated.
    resolution
        For image methods, as are the options down to `precision`: the voxel size in mm.
    direction
        "mri-to-pet" or "pet-to-mri".
    epochs, synthesis_epochs, joint_epochs
        The epochs of both training steps, of the first, and of the second.
    batch
        The people, or pairs of people, in one update.
    augment
        Vary the source images in training, as they vary between scanners.
    conditional
        Give the discriminator the source image too.
    context
        Modalities of table features that the classifier receives beside the image.
    precision
        "auto", "float32" or "bfloat16".
    device
        Where a network runs: "auto", "cpu", "cuda" or "cuda:N".
    checkpoint
        A directory in which an image method saves its progress, and from which it resumes.
    jobs
        The number of CPU cores to use. The default is all.
    quiet
        Suppress notes and progress bars.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If the table or an option is invalid. Leakage raises its subclass `LeakageError`.
    """
    training_config = TrainingConfig.from_options(
        task,
        positive=positive,
        negative=negative,
        aux_positive=aux_positive,
        aux_negative=aux_negative,
        outcome_name=outcome_name,
        modalities=modalities,
        keep_diagnostic_scores=keep_diagnostic_scores,
        allow_circular=allow_circular,
        harmonise=harmonise,
        preset=preset,
        threshold=threshold,
        seed=seed,
        search_rounds=search_rounds,
        resolution=resolution,
        direction=direction,
        epochs=epochs,
        synthesis_epochs=synthesis_epochs,
        joint_epochs=joint_epochs,
        batch=batch,
        augment=augment,
        conditional=conditional,
        context=context,
        precision=precision,
    )
    (resolved_method,) = resolve_methods([method], training_config)
    if not resolved_method.is_storable:
        raise InputError(
            f"{resolved_method.name} {NOT_STORABLE_MESSAGE}. "
            "Use `prodromal evaluate --test`, or choose another method."
        )
    participants, notes = enrol_training_cohort(
        to_cohort(cohort),
        training_config,
        resolved_method.get_required_inputs(training_config),
        uses_event_times=resolved_method.requires_event_times,
    )
    if sizes := resolve_panel_sizes(panel_size, [resolved_method], participants.cohort):
        if len(sizes) > 1:
            raise InputError(f"A model has one `panel_size`, not {format_list(map(str, sizes))}.")
        resolved_method = replace(resolved_method, panel_size=sizes[0])
    log_notes(notes)
    execution = ExecutionOptions(
        device=device, checkpoint_directory=Path(checkpoint) if checkpoint else None, jobs=jobs
    )
    cohorts = [participants.classifier_cohort]
    with prepare_execution(execution, [resolved_method], training_config, cohorts) as execution:
        model = fit_model(participants, resolved_method, training_config, execution)
    log_notes([*model.training.warnings, *[NO_RISK_MESSAGE] * (model.calibration is None)])
    record = structs.replace(
        model.training,
        seed=seed,
        versions=get_versions(),
        digests=compute_digests(participants, model.predictor),
        class_profile=compute_class_profile(participants, model.predictor.encoder),
        sketches=[compute_cohort_sketch(participants, model.predictor.encoder.numeric)],
    )
    return replace(model, training=record)


def has_target_classes(participants: Participants) -> bool:
    """Return whether the target people suffice for tuning, or there are no others to use."""
    min_class_size = min(participants.get_class_sizes(participants.target))
    return min_class_size >= 2 or not participants.auxiliary.any()


def fit_model(
    participants: Participants, method: Method, config: TrainingConfig, execution: ExecutionOptions
) -> Model:
    """Fit a model to `participants`, which must hold no person on whom it will be tested."""
    if method.modalities:
        cohort = select_features(participants.cohort, modalities=method.modalities)
        participants = replace(participants, cohort=cohort)
    has_target = has_target_classes(participants) or method.requires_event_times
    if not method.uses_auxiliary:
        if not min(participants.get_class_sizes(participants.target)):
            raise InputError(
                f"{method.name} learns from target people alone, and the training cohort lacks a "
                "class of them. Choose a method that transfers, such as dtl or logistic."
            )
        participants, has_target = participants.take(participants.target), True
    # Without target classes, the method treats all people as target people.
    training_people = replace(
        participants,
        target=participants.target | (not has_target),
        auxiliary=participants.auxiliary & has_target & method.uses_auxiliary,
    )
    result = method.fit(training_people, config, execution)
    result = _drop_unused_features(result, participants.cohort, is_panel=bool(method.panel_size))
    if result.record.reduced_modalities:
        cohort = retain_features(participants.cohort, result.predictor.encoder.features)
        participants = replace(participants, cohort=cohort)
    indices, scores = result.held_out_indices, result.held_out_scores
    calibration, thresholds = None, {}
    if scores is not None:
        positive = training_people.positive[training_people.target][indices]
        if has_target:
            calibration, scores = calibrate_to_incidence(
                participants, result.predictor, indices, scores, is_calibrated=result.is_calibrated
            )
        thresholds = find_rule_thresholds(scores, positive)
    record = TrainingRecord(
        **structs.asdict(result.record),
        target_sizes=participants.get_class_sizes(participants.target),
        auxiliary_sizes=participants.get_class_sizes(
            participants.auxiliary & method.uses_auxiliary
        ),
        options=method.select_options(config),
        threshold_rule=0 if scores is None else "youden",
        recalibration_sizes=None,
        digests=[],
        simulated=participants.cohort.is_simulated,
    )
    model = Model(
        method=method.name,
        task=participants.task,
        input_schema=InputSchema.from_cohort(participants.cohort),
        predictor=result.predictor,
        calibration=calibration,
        threshold=thresholds.get("youden", 0.0),
        rule_thresholds=thresholds,
        window=participants.window,
        training=record,
    )
    return model.replace_threshold(config.threshold)


def _drop_unused_features(result: FitResult, cohort: Cohort, *, is_panel: bool) -> FitResult:
    """Reduce a sparse predictor to the features that it uses.

    If those have missing values in `cohort`, the other features help to impute them, as they did in
    the held-out scores. They are then retained as optional inputs, except in a panel.
    """
    used = result.predictor.used_features
    modalities = sorted(set(map(get_modality, used)))
    if not is_panel and (
        len(used) == len(result.predictor.encoder.features)
        or cohort.features[used].isna().any(axis=None)
    ):
        return result
    record, dropped = result.record, set(cohort.features.columns.tolist()).difference(used)
    record = structs.replace(
        record,
        reduced_modalities=sorted(set(map(get_modality, dropped))),
        uncalibrated_modalities=[
            name for name in record.uncalibrated_modalities if name in modalities
        ],
    )
    return replace(result, predictor=result.predictor.drop_unused_features(), record=record)
