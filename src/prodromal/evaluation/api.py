"""The public functions `evaluate` and `validate`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.config import Config
from prodromal.cohort.features import normalise_modalities
from prodromal.cohort.participants import Participants
from prodromal.cohort.run_config import CohortSource, accept_config, to_cohort, to_cohorts
from prodromal.cohort.tasks import Groups, Task
from prodromal.evaluation.analyses.added_value import (
    add_reference,
    resolve_base_features,
    validate_base_features,
)
from prodromal.evaluation.analyses.comparators import (
    add_comparators,
    exclude_unscored,
    resolve_comparators,
)
from prodromal.evaluation.analyses.missing_modalities import add_withheld_predictions
from prodromal.evaluation.analyses.panels import add_panels
from prodromal.evaluation.analyses.permutations import add_permutations, validate_permutation_count
from prodromal.evaluation.analyses.registry import ANALYSES
from prodromal.evaluation.analyses.survival import add_survival_risks
from prodromal.evaluation.comparator import ComparatorMethod
from prodromal.evaluation.external_cohort import build_test_cohort_notes, score_test_cohort
from prodromal.evaluation.predictions import FoldResult
from prodromal.evaluation.result import Evaluation
from prodromal.evaluation.runner import Runner
from prodromal.evaluation.splits import (
    Split,
    build_site_splits,
    build_stratified_splits,
    validate_split_options,
)
from prodromal.evaluation.statistics.rates import validate_prevalence
from prodromal.execution import log_notes
from prodromal.execution.options import ExecutionOptions
from prodromal.execution.progress import accept_quiet
from prodromal.methods.registry import (
    DEFAULT_COMPARISON,
    METHODS,
    MethodSource,
    get_required_inputs,
    resolve_methods,
    resolve_panel_sizes,
)
from prodromal.methods.training_config import TrainingConfig
from prodromal.model.enrolment import (
    enrol_test_cohort,
    enrol_training_cohort,
    enrol_validation_cohort,
)
from prodromal.model.input_schema import validate_hidden_modalities
from prodromal.model.model import Model
from prodromal.model.training import has_target_classes


@accept_config("evaluate")
@accept_quiet
def evaluate(
    cohort: CohortSource | None = None,
    task: str | Task | None = None,
    methods: Sequence[MethodSource] = (),
    *,
    config: Config = None,
    folds: int | None = None,
    repeats: int | None = None,
    split: str = "random",
    test: CohortSource | Sequence[CohortSource] | None = None,
    hide: Sequence[str] = (),
    comparator_column: str | Sequence[str] = (),
    base_features: str | Sequence[str] = (),
    prevalence: float | None = None,
    panel_size: int | Sequence[int] | None = None,
    permutations: int | None = None,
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
    context: Sequence[str] | None = None,
    device: str = "auto",
    precision: str | None = None,
    checkpoint: str | Path | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    quiet: bool = False,
) -> Evaluation | Any:  # Any stands for the list, so that a single result needs no narrowing
    """Estimate each method's performance on held-out subjects.

    The default design is repeated, stratified, nested cross-validation.

    Parameters
    ----------
    cohort : Cohort, DataFrame or path
        One row for each subject. By default, the `table` of `config`.
    task : str or Task, optional
        The classes to separate, such as "mci" (the default) or "ad-vs-mci".
    methods : sequence
        Method names, scikit-learn classifiers or results of `own_method`. By default, the
        standard comparison of tabular methods.
    config : path or mapping, optional
        A study.toml, which supplies the omitted arguments.
    folds, repeats : int, optional
        By default 10 and 10, or 5 and 1 with an image method.
    split : {"random", "site"}
        "site" holds out each site once, in place of `folds` and `repeats`.
    test : Cohort, DataFrame, path, or a list of these, optional
        Train once on `cohort` and score this, in place of cross-validation.
    hide : sequence of str
        Modalities to withhold from the scored subjects. Training still uses them.
    comparator_column : str or sequence of str
        A column with an existing score, to compare unfitted. "COLUMN:low" says that low values mean
        high risk. Scored subjects who lack it are left out for every method.
    base_features : str or sequence of str
        The modalities or columns of the reference model in `added_value`. By default, demographics
        and clinical. A column that is no feature becomes one.
    prevalence : float, optional
        The prevalence, between 0 and 1, of the predictive values in `thresholds`. By default, the
        incidence among the scored subjects.
    panel_size : int or sequence of int, optional
        Also evaluate each table method on this many features, selected within each training fold.
    permutations : int, optional
        Test against chance, by rerunning one repeat this many times on data shuffled within sites.
    positive, negative, aux_positive, aux_negative : str or sequence of str
        The groups of each target class and each auxiliary class, in place of the task's.
    outcome_name : str, optional
        The name of the event in reports, such as "dementia".
    modalities : sequence of str
        The modalities to use. By default, all.
    keep_diagnostic_scores : bool
        Use scores such as CDR and MMSE even in a task that separates diagnoses.
    allow_circular : bool
        Continue although one feature almost reproduces the label.
    harmonise : bool
        Remove each site's shift and scale, estimated within each training fold.
    preset : {"default", "paper"}
        "paper" selects the published settings.
    threshold : float, optional
        The risk, between 0 and 1, above which a subject is predicted positive. By default,
        Youden's threshold on the training subjects.
    seed : int
        Seeds the splits, the methods and the bootstrap.
    search_rounds : int, optional
        The number of hyperparameter search rounds of dtl.
    resolution : {1, 2, 4}, optional
        The voxel size of image methods, in mm.
    direction : {"mri-to-pet", "pet-to-mri"}, optional
        Which image is synthesised from which.
    epochs, synthesis_epochs, joint_epochs : int, optional
        Epochs of both network training steps, of the first, and of the second.
    batch : int, optional
        Subjects in each network update.
    augment, conditional : bool, optional
        Augment the training images; give the discriminator both images.
    context : sequence of str, optional
        Table modalities that JSRL reads in addition to the image.
    device : {"auto", "cpu", "cuda", "cuda:N"}
        Where networks run.
    precision : {"auto", "float32", "bfloat16"}, optional
        The floating-point precision of networks.
    checkpoint : path, optional
        A directory for finished folds. The same call resumes from it.
    jobs : int, optional
        The number of cores. By default, all.
    scheduler : str, optional
        The address of a Dask scheduler that runs the folds.
    quiet : bool
        Log no progress or notes.

    Returns
    -------
    Evaluation
        If `test` is a list, a list with one evaluation for each test cohort.
    """
    cohort, base_names = resolve_base_features(to_cohort(cohort), base_features)
    validate_prevalence(prevalence)
    validate_split_options(split, folds=folds, repeats=repeats, has_test=test is not None)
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
    execution = ExecutionOptions(
        device=device,
        checkpoint_directory=None if checkpoint is None else Path(checkpoint),
        jobs=jobs,
        scheduler=scheduler,
    )
    runner, notes = _build_runner(cohort, methods, training_config, hide)
    validate_base_features(runner, cohort, base_names)
    comparators = resolve_comparators(cohort, comparator_column, runner)
    sizes = resolve_panel_sizes(panel_size, runner.methods, runner.participants.cohort)
    validate_permutation_count(permutations or 0, runner, has_test=test is not None)
    if test is None:
        runner = replace(runner, participants=exclude_unscored(runner.participants, comparators))
        evaluations = [_cross_validate(runner, notes, execution, split, folds, repeats)]
    else:
        evaluations = _test_externally(runner, notes, execution, to_cohorts(test), comparators)
    evaluations = [
        _add_extra_predictions(
            add_reference(evaluation, cohort, training_config, execution, base_names)
        )
        for evaluation in evaluations
    ]
    evaluations = [add_panels(item, sizes, runner, execution) for item in evaluations]
    if permutations:
        evaluations = [add_permutations(evaluations[0], permutations, runner, execution)]
    evaluations = [
        replace(add_comparators(evaluation, comparators, training_config), prevalence=prevalence)
        for evaluation in evaluations
    ]
    log_notes(note for evaluation in evaluations for note in evaluation.notes if note not in notes)
    return evaluations if isinstance(test, list) else evaluations[0]


@accept_config("validate")
@accept_quiet
def validate(
    model: Model,
    cohort: CohortSource | None = None,
    *,
    config: Config = None,
    hide: Sequence[str] = (),
    threshold: float | None = None,
    prevalence: float | None = None,
    outcome_name: str | None = None,
    allow_circular: bool = False,
    seed: int = 0,
    quiet: bool = False,
) -> Evaluation:
    """Score a labelled cohort once with a trained model, which is not refitted.

    Parameters
    ----------
    model : Model
        From `train` or `load_model`.
    cohort : Cohort, DataFrame or path
        One row for each subject, none of whom trained `model`. By default, the `table` of `config`.
    config : path or mapping, optional
        A study.toml, which supplies the omitted arguments.
    hide : sequence of str
        Modalities to treat as missing.
    threshold : float, optional
        The risk, between 0 and 1, above which a subject is predicted positive. By default, the
        model's threshold.
    prevalence : float, optional
        The prevalence, between 0 and 1, of the predictive values in `thresholds`. By default, the
        incidence among the scored subjects.
    outcome_name : str, optional
        The name of the event in reports, such as "dementia".
    allow_circular : bool
        Continue although one feature almost reproduces the label.
    seed : int
        Seeds the bootstrap.
    quiet : bool
        Log no notes.

    Returns
    -------
    Evaluation
    """
    validate_prevalence(prevalence)
    model = model.replace_threshold(threshold).replace_outcome_name(outcome_name)
    tested = enrol_validation_cohort(model, to_cohort(cohort), hide, allow_circular=allow_circular)
    hidden_modalities = normalise_modalities(hide)
    fold_results = [score_test_cohort(model, tested, hidden_modalities)]
    overlap_note = (
        "A model holds no IDs, so only a large overlap with its training people is detected. "
        "Make sure that none of these people were in its training."
    )
    evaluation = Evaluation(
        design="validation",
        tested=tested,
        methods={model.method: METHODS[model.method]},
        fold_results=fold_results,
        seed=seed,
        prevalence=prevalence,
        hidden_modalities=hidden_modalities,
        input_notes=[*build_test_cohort_notes(fold_results, tested), overlap_note],
        analyses=ANALYSES,
    )
    evaluation = _add_extra_predictions(evaluation)
    log_notes(evaluation.notes)
    return evaluation


def _build_runner(
    cohort: Cohort, methods: Sequence[MethodSource], config: TrainingConfig, hide: Sequence[str]
) -> tuple[Runner, list[str]]:
    """Resolve the methods, and enrol and validate `cohort`. Also return the notes on it."""
    requested = resolve_methods(methods)
    selected = resolve_methods(requested or DEFAULT_COMPARISON, config)
    required_inputs = get_required_inputs(selected, config)
    uses_event_times = any(method.requires_event_times for method in selected)
    participants, notes = enrol_training_cohort(
        cohort, config, required_inputs, uses_event_times=uses_event_times
    )
    if not requested and not has_target_classes(participants):
        selected = [method for method in selected if method.uses_auxiliary]
    hidden = validate_hidden_modalities(hide, participants.cohort.features, required_inputs)
    return Runner(participants, selected, config, hidden), notes


def _cross_validate(
    runner: Runner,
    notes: list[str],
    execution: ExecutionOptions,
    split: str,
    folds: int | None,
    repeats: int | None,
) -> Evaluation:
    """Build the splits and run them. Notes on the splits are appended to `notes`."""
    if split == "site":
        participants, splits, site_notes = build_site_splits(runner.participants)
        runner = replace(runner, participants=participants)
        notes += site_notes
    else:
        splits = build_stratified_splits(
            runner.participants,
            folds=folds,
            repeats=repeats,
            seed=runner.config.seed,
            is_long_running=any(method.is_long_running for method in runner.methods),
        )
    log_notes(notes)
    fold_results = runner.cross_validate(splits, execution)
    return _build_evaluation(runner, fold_results, notes, splits=splits)


def _test_externally(
    runner: Runner,
    notes: list[str],
    execution: ExecutionOptions,
    cohorts: list[Cohort],
    comparators: list[ComparatorMethod],
) -> list[Evaluation]:
    """Train once, and return an evaluation for each of `cohorts`."""
    trained, config, hidden = runner.participants, runner.config, runner.hidden_modalities
    inputs = get_required_inputs(runner.methods, config)
    tests = [
        enrol_test_cohort(trained, cohort, inputs, hidden, allow_circular=config.allow_circular)
        for cohort in cohorts
    ]
    tests = [exclude_unscored(tested, comparators) for tested in tests]
    log_notes(notes)
    return [
        _build_evaluation(runner, results, notes + build_test_cohort_notes(results, tested), tested)
        for tested, results in zip(tests, runner.test(tests, execution), strict=True)
    ]


def _build_evaluation(
    runner: Runner,
    fold_results: list[FoldResult],
    notes: list[str],
    external: Participants | None = None,
    splits: Sequence[Split] = (),
) -> Evaluation:
    """Wrap the results of `runner` on the test cohort `external`, or else on `splits`."""
    return Evaluation(
        design="cross-validation" if external is None else "external test",
        tested=runner.participants if external is None else external,
        trained=None if external is None else runner.participants,
        splits=splits,
        methods={method.name: method for method in runner.methods},
        fold_results=fold_results,
        seed=runner.config.seed,
        hidden_modalities=runner.hidden_modalities,
        input_notes=notes,
        analyses=ANALYSES,
    )


def _add_extra_predictions(evaluation: Evaluation) -> Evaluation:
    """Run the fitted models for the analyses that need more than one prediction per subject."""
    return add_withheld_predictions(add_survival_risks(evaluation))
