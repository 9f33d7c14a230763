"""The gain in AUC over a reference model of `base_features`: by default, demographics and clinical.

The reference is `auto` on those features, fitted to the same subjects in each fold. A weaker one,
such as a pooled model biased by auxiliary subjects, would inflate the gain from the biomarkers.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.columns import get_modality
from prodromal.cohort.config import to_list
from prodromal.cohort.eligibility import FEATURE_INPUTS
from prodromal.cohort.features import find_column, select_features
from prodromal.cohort.issues import ValidationIssue, raise_errors, resolve_issues
from prodromal.cohort.participants import Participants
from prodromal.cohort.reader import parse_feature
from prodromal.cohort.validation import label_leakage
from prodromal.cohort.validation.feature_usability import validate_feature_usability
from prodromal.cohort.validation.feature_values import validate_feature_values
from prodromal.errors import InputError, format_list
from prodromal.evaluation.analyses.sites import compute_within_site_difference
from prodromal.evaluation.result import Evaluation
from prodromal.evaluation.runner import Runner
from prodromal.evaluation.statistics.delong import compute_auc_and_error
from prodromal.evaluation.statistics.metrics import MIN_CLASS_SIZE, PredictionArrays
from prodromal.evaluation.statistics.uncertainty import DIFFERENCE_COLUMNS, summarise_difference
from prodromal.execution.options import ExecutionOptions
from prodromal.execution.progress import suppress_output
from prodromal.files.numbers import NumberReader
from prodromal.files.tables import get_header_key
from prodromal.methods.registry import METHODS, get_required_inputs
from prodromal.methods.training_config import TrainingConfig

#: The modalities of the reference model, which need no scan or sample.
CLINICAL_MODALITIES = ("demographics", "clinical")
REFERENCE_NAME = "reference"
_VALIDATORS = (
    validate_feature_values,
    label_leakage.validate_baseline_features,
    label_leakage.validate_diagnosis_features,
    label_leakage.validate_label_independence,
)
GAIN_COLUMNS = ("people", "positives", "auc_with", "auc_without", *DIFFERENCE_COLUMNS)


def resolve_base_features(cohort: Cohort, names: str | Sequence[str]) -> tuple[Cohort, list[str]]:
    """Return the features that the modalities and columns in `names` stand for.

    A column that is no feature becomes a clinical one of the returned cohort.
    """
    features = []
    for name in to_list(names):
        if (modality := get_header_key(name)) in cohort.modalities:
            features += [item for item in cohort.features if get_modality(item) == modality]
            continue
        header = find_column(cohort, name, "base_features")
        if header not in cohort.headers.values():
            cohort = _add_clinical_feature(cohort, header)
        features += [item for item in cohort.features if cohort.headers[item] == header]
    return cohort, sorted(set(features))


def _add_clinical_feature(cohort: Cohort, header: str) -> Cohort:
    name, issues = f"clinical.{get_header_key(header)}", list[ValidationIssue]()
    while name in cohort.features:
        name += "_"
    numbers = NumberReader(cohort.table, cohort.schema.decimal)
    column = parse_feature(numbers, header, cohort.schema.get_settings(header).type, issues)
    raise_errors(resolve_issues(issues, cohort.schema, cohort.table.name))
    values = pd.Series(column, cohort.table.cells.index)
    note = (
        f"`base_features` adds '{header}' to every method, as the feature {name}. To train the "
        "model that was evaluated, add it with `modality`."
    )
    return replace(
        cohort,
        features=cohort.features.assign(**{name: values}).sort_index(axis="columns"),
        headers=cohort.headers | {name: header},
        notes=(*cohort.notes, note),
    )


def validate_base_features(runner: Runner, cohort: Cohort, names: list[str]) -> None:
    """Raise, before any fit, unless the reference can learn from the features `names`."""
    if hidden := [name for name in names if get_modality(name) in runner.hidden_modalities]:
        raise InputError(f"`base_features` has {format_list(hidden)}, which `hide` withholds.")
    if names:
        _replace_features(runner.participants, cohort, names, runner.config)


def _list_default_features(
    evaluation: Evaluation, cohort: Cohort, config: TrainingConfig
) -> list[str]:
    """Return the demographics and clinical features, if the methods read any other input."""
    trained, hidden = evaluation.cohorts[0], evaluation.hidden_modalities
    used = trained.cohort.modalities
    available = [name for name in used if name in CLINICAL_MODALITIES] or cohort.modalities
    modalities = [name for name in available if name in CLINICAL_MODALITIES and name not in hidden]
    uses_images = get_required_inputs(evaluation.methods.values(), config) != FEATURE_INPUTS
    if not modalities or not (uses_images or set(used) - set(CLINICAL_MODALITIES)):
        return []
    keep_scores = config.keep_diagnostic_scores or not trained.task.diagnostic
    return list(
        select_features(cohort, modalities=modalities, diagnostic_scores=keep_scores).features
    )


def add_reference(
    evaluation: Evaluation,
    cohort: Cohort,
    config: TrainingConfig,
    execution: ExecutionOptions,
    base_features: list[str],
) -> Evaluation:
    """Set `reference`, if one applies. `cohort` is the training table before feature selection."""
    trained, hidden = evaluation.cohorts[0], evaluation.hidden_modalities
    method = METHODS["auto"].create_variant(REFERENCE_NAME)
    config = replace(config, threshold=None, harmonise=False, method_options={})
    execution = replace(execution, device="cpu")
    try:
        if not (names := base_features or _list_default_features(evaluation, cohort, config)):
            return evaluation
        participants = _replace_features(trained, cohort, names, config)
        runner = Runner(participants, [method], config, hidden)
        with suppress_output():
            if evaluation.trained is None:
                results = runner.cross_validate(evaluation.splits, execution)
            else:
                (results,) = runner.test([evaluation.tested], execution, apply_schema=True)
    except InputError as error:
        note = f"There is no reference model for what the biomarkers add: {error}"
        return replace(evaluation, input_notes=[*evaluation.input_notes, note])
    reference = replace(evaluation, methods={REFERENCE_NAME: method}, fold_results=results)
    return replace(evaluation, reference=reference)


def _replace_features(
    participants: Participants, cohort: Cohort, names: list[str], config: TrainingConfig
) -> Participants:
    """Return `participants` with the features `names` of `cohort`, which are validated."""
    is_validated = set(names) <= set(participants.cohort.features)
    headers = cohort.role_headers | {name: cohort.headers[name] for name in names}
    cohort = replace(cohort, features=cohort.features[names], headers=headers)
    participants = participants.replace_features(cohort.features, headers)
    issues = list(validate_feature_usability(cohort, participants))
    if not is_validated:
        issues += (issue for validate in _VALIDATORS for issue in validate(cohort, participants))
    issues = label_leakage.accept_circular_features(issues) if config.allow_circular else issues
    raise_errors(resolve_issues(issues, cohort.schema, cohort.table.name))
    return participants


def compute_added_value(evaluation: Evaluation) -> pd.DataFrame:
    """Compare each method with the reference. `nested`: it read all the reference's features."""
    rows = []
    if reference := evaluation.reference:
        baseline = reference.prediction_arrays[REFERENCE_NAME]
        features = reference.get_input_features(REFERENCE_NAME)
        error_factor, sites = evaluation.standard_error_factor, evaluation.auc_strata
        for method in evaluation.methods:
            arrays = evaluation.prediction_arrays[method]
            is_nested = features <= evaluation.get_input_features(method)
            gain = compute_auc_gain(arrays, baseline, error_factor, sites)
            rows.append((method, is_nested, *gain))
    return pd.DataFrame(rows, columns=["method", "nested", *GAIN_COLUMNS])


def compute_auc_gain(
    arrays: PredictionArrays,
    baseline: PredictionArrays,
    error_factor: float,
    sites: np.ndarray | None = None,
) -> tuple[float, ...]:
    """Return the `GAIN_COLUMNS` of `arrays` over `baseline`, which predict the same subjects.

    With each subject's site in `sites`, the AUCs are within sites.
    """
    positive = arrays.positive
    counts = len(positive), int(positive.sum())
    if arrays.min_class_size < MIN_CLASS_SIZE:
        return *counts, *[np.nan] * (len(GAIN_COLUMNS) - len(counts))
    if sites is None:
        first, second = arrays.placements.mean(axis=0), baseline.placements.mean(axis=0)
        auc, baseline_auc = first[positive].mean(), second[positive].mean()
        gain, error = map(float, compute_auc_and_error(first - second, positive))
    else:
        auc, baseline_auc, error = compute_within_site_difference(
            arrays.ranking, baseline.ranking, positive, sites
        )
        gain = auc - baseline_auc
    difference = summarise_difference(gain, error_factor * error, arrays.min_class_size)
    return *counts, auc, baseline_auc, *difference
