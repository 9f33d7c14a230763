"""Select and validate the people on whom a model is trained, tested or recalibrated."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.eligibility import FEATURE_INPUTS, RequiredInputs, enrol_participants
from prodromal.cohort.features import (
    MIN_SUBJECT_COUNT,
    drop_features,
    resolve_modalities,
    select_features,
)
from prodromal.cohort.follow_up import build_follow_up_notes
from prodromal.cohort.issues import (
    ValidationIssue,
    capture_errors,
    convert_error,
    format_acceptance,
)
from prodromal.cohort.participants import Participants
from prodromal.cohort.sites import validate_harmonisation
from prodromal.cohort.validation.duplicates import validate_disjoint_cohorts
from prodromal.cohort.validation.registry import include_cohort_issues, validate_participants
from prodromal.cohort.validation.training_cohort import find_training_issues
from prodromal.errors import InputError
from prodromal.methods.base import SupportsHorizons
from prodromal.methods.image_config import parse_context_modalities
from prodromal.methods.tabular.harmonisation import COVARIATE_MODALITIES, MIN_SITE_SIZE
from prodromal.methods.training_config import TrainingConfig
from prodromal.model.applicability import ApplicabilityDomain
from prodromal.model.cohort_sketch import matches_cohort_sketch
from prodromal.model.model import Model
from prodromal.model.provenance import compute_digests
from prodromal.model.training_overlap import (
    matches_class_profile,
    matches_feature_statistics,
)

_OVERLAP_CHECK = "training-overlap"


def enrol_training_cohort(
    cohort: Cohort,
    config: TrainingConfig,
    required_inputs: RequiredInputs = FEATURE_INPUTS,
    *,
    uses_event_times: bool = False,
) -> tuple[Participants, list[str]]:
    """Return the validated people and features to train on, and notes about them."""
    try:
        cohort = _select_training_features(cohort, config, required_inputs)
    except InputError as error:
        # Validate the labels too, so that one error lists all problems. Nobody now has features.
        feature_issues = convert_error(error, "features")
        cohort = replace(drop_features(cohort), issues=(*cohort.issues, *feature_issues))
        required_inputs = frozenset()
    with include_cohort_issues(cohort):
        participants = enrol_participants(
            cohort, config.task, required_inputs=required_inputs, uses_event_times=uses_event_times
        )
    notes = [*participants.cohort.notes, *participants.notes]
    issues = find_training_issues(
        participants, config.task, required_inputs, uses_event_times=uses_event_times
    )
    if config.harmonise and len(cohort.features.columns):
        with capture_errors(issues, "site"):
            notes += validate_harmonisation(
                participants.cohort, MIN_SITE_SIZE, COVARIATE_MODALITIES
            )
    notes += validate_participants(
        cohort, participants, issues, training=True, allow_circular=config.allow_circular
    )
    if len(participants.unlabelled):
        notes.append(f"{len(participants.unlabelled)} of those left out still train the synthesis.")
    notes += build_follow_up_notes(participants)
    if participants.task.aux_positive and not participants.auxiliary.any():
        notes.append("There are no auxiliary people of both classes, so nothing is transferred.")
    return participants, notes


def enrol_validation_cohort(
    model: Model, cohort: Cohort, hide: Sequence[str], *, allow_circular: bool
) -> Participants:
    """Return the validated target people of `cohort` whom a saved model can score."""
    model_cohort = model.apply_schema(cohort, hide=hide)
    test_people = _enrol_for_model(model, model_cohort)
    digests = compute_digests(test_people, model.predictor)
    with suppress(InputError):  # the hidden columns need not be there, or be readable
        if hide:
            digests += compute_digests(
                _enrol_for_model(model, model.apply_schema(cohort)), model.predictor
            )
    issues = list(_find_overlap_issues(model, model_cohort, test_people, digests))
    return _validate_test_people(
        model_cohort,
        test_people,
        model.applicability_domain,
        model.get_exclusion_reasons,
        issues,
        allow_circular=allow_circular,
    )


def enrol_test_cohort(
    training: Participants,
    cohort: Cohort,
    required_inputs: RequiredInputs,
    hidden: Sequence[str],
    *,
    allow_circular: bool,
) -> Participants:
    """Return the validated target people of `cohort`, none of whom may be in `training`."""
    domain = ApplicabilityDomain.from_cohort(training.task, training.cohort)
    cohort = domain.input_schema.apply(
        cohort, domain.encoder, required_inputs=required_inputs, hidden=hidden
    )
    with include_cohort_issues(cohort):
        test_people = enrol_participants(
            cohort,
            training.task,
            required_inputs=required_inputs,
            use_auxiliary=False,
            uses_event_times=training.uses_event_times,
            window=training.window,
        )
    validate_disjoint_cohorts(training.used_cohort, test_people.used_cohort)
    return _validate_test_people(
        cohort, test_people, domain, domain.get_exclusion_reasons, allow_circular=allow_circular
    )


def _select_training_features(
    cohort: Cohort, config: TrainingConfig, required_inputs: RequiredInputs
) -> Cohort:
    """Keep the features for the table methods, or else those that `context` gives a network."""
    context = parse_context_modalities(config.method_options)
    context_modalities = resolve_modalities(cohort, context, "context")
    uses_features = bool(required_inputs & FEATURE_INPUTS)
    has_table_options = config.modalities or config.harmonise
    if uses_features or (context_modalities and not has_table_options):
        task = config.task.resolve_diagnostic(has_event_times=cohort.has_event_times)
        return select_features(
            cohort,
            modalities=config.modalities if uses_features else context_modalities,
            diagnostic_scores=config.keep_diagnostic_scores or not task.diagnostic,
        )
    if has_table_options or config.keep_diagnostic_scores or config.allow_circular:
        raise InputError(
            "`modalities`, `keep_diagnostic_scores`, `allow_circular` and `harmonise` apply "
            "only to methods that learn from table features. Omit them."
        )
    return drop_features(cohort)


def _enrol_for_model(model: Model, cohort: Cohort, *, use_auxiliary: bool = False) -> Participants:
    with include_cohort_issues(cohort):
        return enrol_participants(
            cohort,
            model.task,
            required_inputs=model.predictor.required_inputs,
            use_auxiliary=use_auxiliary,
            uses_event_times=isinstance(model.predictor, SupportsHorizons),
            window=model.window,
        )


def _find_overlap_issues(
    model: Model, cohort: Cohort, test_people: Participants, digests: list[str]
) -> Iterator[ValidationIssue]:
    resolution = "Use another cohort, or `prodromal evaluate` on this one."
    if set(digests) & set(model.training.digests):
        cause = (
            "the model was trained or calibrated on these people, so it would look better than "
            "it is."
        )
        yield ValidationIssue(_OVERLAP_CHECK, cause, resolution, leakage=True, acceptable=False)
        return
    sketches, names = model.training.sketches, model.predictor.encoder.numeric
    if _matches_stored_moments(model, cohort, test_people):
        cause = (
            "most of these people seem to be those that the model was trained or calibrated on: "
            "their means and standard deviations agree far more closely than those of two samples "
            "can."
        )
    elif any(matches_cohort_sketch(test_people, names, sketch) for sketch in sketches):
        cause = "many of these rows are among those that the model was trained or calibrated on."
    else:
        return
    yield ValidationIssue(
        _OVERLAP_CHECK,
        f"{cause} The model would look better than it is.",
        f"{resolution} If they are other people, add {format_acceptance(_OVERLAP_CHECK)} to "
        "study.toml.",
        leakage=True,
    )


def _matches_stored_moments(model: Model, cohort: Cohort, test_people: Participants) -> bool:
    record, numeric_names = model.training, model.predictor.encoder.numeric
    profiles = []
    if record.class_profile and min(record.target_sizes) >= MIN_SUBJECT_COUNT:
        profiles.append((record.class_profile, record.target_sizes))
    has_target_profile = bool(profiles)
    if record.recalibration_profile and record.recalibration_sizes:
        profiles.append((record.recalibration_profile, record.recalibration_sizes))
    features, positive = test_people.cohort.features, test_people.positive
    if any(matches_class_profile(features, positive, *profile) for profile in profiles):
        return True
    if has_target_profile or not numeric_names:
        return False
    people = _enrol_for_model(model, cohort, use_auxiliary=any(record.auxiliary_sizes)).cohort
    values = people.features[numeric_names].to_numpy(float)
    training_count = sum(record.target_sizes) + sum(record.auxiliary_sizes)
    return matches_feature_statistics(values, model.predictor.feature_statistics, training_count)


def _validate_test_people(
    cohort: Cohort,
    test_people: Participants,
    domain: ApplicabilityDomain,
    get_exclusion_reasons: Callable[[Cohort], pd.Series],
    issues: Sequence[ValidationIssue] = (),
    *,
    allow_circular: bool,
) -> Participants:
    """Raise all errors as one, and exclude the people to whom `predict` would give no risk."""
    issues = [*issues, *domain.find_column_issues(test_people.used_cohort)]
    notes = validate_participants(cohort, test_people, issues, allow_circular=allow_circular)
    reasons = get_exclusion_reasons(test_people.cohort)
    unresolved_reasons = get_exclusion_reasons(test_people.unresolved)
    excluded = pd.concat(
        [reasons, unresolved_reasons] if test_people.uses_event_times else [reasons]
    )
    excluded = excluded[excluded != ""]
    if len(excluded):
        people = test_people.used_cohort.people.loc[excluded.index, ["subject", "group"]]
        test_people = replace(
            test_people.take((reasons == "").to_numpy()),
            excluded=pd.concat([test_people.excluded, people.assign(reason=excluded)]).sort_index(),
            unresolved=test_people.unresolved.take(
                ~test_people.unresolved.people.index.isin(excluded.index)
            ),
        )
    test_people.validate_class_sizes(2)
    return replace(
        test_people, cohort=replace(test_people.cohort, notes=(*test_people.cohort.notes, *notes))
    )
