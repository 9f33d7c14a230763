"""Score a cohort other than the training one, and report how the two differ."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.features import hide_modalities
from prodromal.cohort.follow_up import build_follow_up_notes
from prodromal.cohort.participants import Participants
from prodromal.cohort.validation.feature_usability import build_missing_value_notes
from prodromal.errors import format_list
from prodromal.evaluation.predictions import FoldResult, score_held_out, select_unresolved
from prodromal.methods.base import SupportsHorizons
from prodromal.methods.feature_statistics import UNUSUAL_LIMITS
from prodromal.model.model import Model
from prodromal.model.prediction_warnings import (
    NOT_HARMONISED_MESSAGE,
    find_unharmonised_rows,
    find_unseen_sites,
)


def score_test_cohort(
    model: Model,
    tested: Participants,
    hidden_modalities: Sequence[str],
    *,
    apply_schema: bool = False,
) -> FoldResult:
    """Score `tested` once, at its own window if the model gives risks by horizon."""
    cohort = tested.cohort
    if apply_schema:
        cohort = model.apply_schema(hide_modalities(cohort, hidden_modalities))
    unresolved = select_unresolved(tested, hidden_modalities)
    return score_held_out(_adapt_to_window(model, tested.window), cohort, unresolved)


def _adapt_to_window(model: Model, window: float | None) -> Model:
    """Return a model whose horizon is `window`, or `model` itself if it cannot have that one."""
    predictor = model.predictor
    if not isinstance(predictor, SupportsHorizons):
        return model
    if not window or window == predictor.horizon or window > predictor.max_horizon:
        return model
    threshold = model.threshold  # a threshold that the user gave as a risk stays that risk
    if model.training.threshold_rule == "youden":
        # It separates the same subjects, among those with an average competing hazard.
        threshold = predictor.convert_score(threshold, window)
    note = (
        f"Its risks are for the test cohort's window of {window:g} months, and not for its own "
        f"of {predictor.horizon:g}."
    )
    return replace(
        model,
        predictor=predictor.replace_horizon(window),
        threshold=threshold,
        rule_thresholds={
            rule: predictor.convert_score(score, window)
            for rule, score in model.rule_thresholds.items()
        },
        window=window,
        training=structs.replace(model.training, warnings=[*model.training.warnings, note]),
    )


def build_test_cohort_notes(fold_results: list[FoldResult], tested: Participants) -> list[str]:
    """Return notes on `tested`, and on how it differs from the models' training data."""
    cohort, window = tested.cohort, tested.window
    notes = [
        *cohort.notes,
        *tested.notes,
        *build_missing_value_notes(cohort, f"people in {cohort.table.name}"),
        *build_follow_up_notes(tested),
    ]
    models = (result.model for result in fold_results)
    if mismatched := [model for model in models if window and model.window not in (None, window)]:
        notes.append(
            f"The windows differ: the risks of {format_list(model.method for model in mismatched)} "
            f"are for {mismatched[0].window:g} months, and {cohort.table.name} is labelled at "
            f"{window:g}. Expect them to be off."
        )
    for result in fold_results:
        notes += _describe_distribution_shift(result.model, cohort)
        if result.image_diagnostics and (errors := result.image_diagnostics.read_errors):
            rows = cohort.people.index[cohort.people["subject"].isin(list(errors))]
            notes.append(
                "Scored as usual, but their real image for the comparison with the synthetic one "
                f"cannot be read: rows {format_list(rows)}. "
                "`prodromal synthesize` gives each reason."
            )
    return notes


def _describe_distribution_shift(model: Model, cohort: Cohort) -> Iterator[str]:
    """Yield notes on the values, categories and sites of `cohort` that training did not have."""
    outliers = model.applicability_domain.find_outliers(cohort, UNUSUAL_LIMITS)
    unknown_categories = model.predictor.encoder.find_unknown_categories(cohort)
    for heading, cell_mask in (
        ("Far outside the training data (check the units)", outliers),
        ("Unknown categories, counted as missing", unknown_categories),
    ):
        counts = cell_mask.sum().loc[lambda count: count > 0].sort_values(ascending=False)
        if len(counts):
            items = (f"{name} in {count} of {len(cohort)}" for name, count in counts.items())
            yield f"{heading}: {format_list(items)}."
    if count := find_unseen_sites(cohort, model.input_schema).sum():
        yield f"{count} of {len(cohort)} people come from sites not seen in training."
    if count := find_unharmonised_rows(cohort, model.training).sum():
        yield f"{count} of {len(cohort)} people were {NOT_HARMONISED_MESSAGE}."
