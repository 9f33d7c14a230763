"""The report's methods section, generated from the evaluation that ran."""

from collections import Counter
from collections.abc import Iterator

from prodromal.cohort.columns import get_modality
from prodromal.cohort.eligibility import FEATURE_INPUTS
from prodromal.cohort.incidence import COMPETING
from prodromal.cohort.tasks import format_class_name
from prodromal.errors import format_list
from prodromal.evaluation.analyses.added_value import REFERENCE_NAME
from prodromal.evaluation.analyses.associations import summarise_associations
from prodromal.evaluation.analyses.sites import PERMUTATION_COUNT
from prodromal.evaluation.result import Evaluation
from prodromal.evaluation.statistics.uncertainty import (
    BOOTSTRAP_SAMPLE_COUNT,
    CROSS_VALIDATION_ERROR_FACTOR,
)
from prodromal.model.provenance import get_versions
from prodromal.report.rendering import format_count
from prodromal.report.text import method_descriptions
from prodromal.report.text.panels import describe_panels_and_permutations


def build_methods_paragraphs(result: Evaluation) -> list[str]:
    """Return the study's setting, a paragraph for each family of methods, and the analysis."""
    topics = describe_topics(result)
    setting = (topics[name] for name in ("data", "design", "learning", "harmonisation", "missing"))
    analysis = (topics[name] for name in ("risks", "statistics", "groups", "sites"))
    further = ("comparators", "thresholds", "associations", "software")
    first, last = (" ".join(filter(None, texts)) for texts in (setting, analysis))
    return [
        first,
        *method_descriptions.describe_methods(result),
        last,
        " ".join(filter(None, map(topics.get, further))),
    ]


def describe_topics(result: Evaluation) -> dict[str, str]:
    """Return the text of each topic, which is "" if the topic does not apply."""
    sentences = {
        "data": _describe_data(result),
        "design": [*_describe_design(result), *describe_panels_and_permutations(result)],
        "learning": method_descriptions.describe_learning(result),
        "harmonisation": method_descriptions.describe_harmonisation(result),
        "missing": method_descriptions.describe_imputation(result),
        "risks": _describe_calibration(result),
        "statistics": _describe_statistics(result),
        "groups": _describe_group_analyses(result),
        "comparators": _describe_comparators(result),
        "thresholds": _describe_thresholds(result),
        "associations": _describe_associations(result),
        "sites": _describe_site_test(result),
        "software": [f"We used prodromal {get_versions()['prodromal']}, with seed {result.seed}."],
    }
    return {topic: " ".join(parts) for topic, parts in sentences.items()}


def _describe_data(result: Evaluation) -> Iterator[str]:
    tested, (positive, negative) = result.tested, result.tested.task.class_names
    positives, negatives = tested.get_class_sizes(tested.target)
    predictors = [fold_result.model.predictor for fold_result in result.fold_results]
    required = {name for predictor in predictors for name in predictor.required_inputs}
    inputs = [f"their {role.upper()} image" for role in sorted(required - FEATURE_INPUTS)]
    features = {name for method in result.methods for name in result.get_input_features(method)}
    counts = Counter(map(get_modality, sorted(features)))
    if result.simulated:
        yield "The data were simulated."
    if features:
        parts = ", ".join(f"{count} {name}" for name, count in counts.items())
        inputs.append(f"{len(features)} features ({parts})")
    subjects = f"{positives} {positive} and {negatives} {negative} people"
    conjunction = " or from " if required & FEATURE_INPUTS else " and "
    yield f"We scored {subjects}, from {conjunction.join(inputs)}."
    if tested.window:
        yield f"The outcome was {tested.task.outcome} within {tested.window:g} months."
    if result.hidden_modalities:
        yield f"We withheld {format_list(result.hidden_modalities)} from the people being scored."


def _describe_design(result: Evaluation) -> Iterator[str]:
    last, task = result.fold_results[-1], result.tested.task
    auxiliary_sizes = max(fold.model.training.auxiliary_sizes for fold in result.fold_results)
    uses_auxiliary = sum(auxiliary_sizes) > 0
    if result.design == "cross-validation":
        repetition = f", repeated {last.repeat} times" if last.repeat > 1 else ""
        pairing = ", with the same folds for every method" * (len(result.prediction_arrays) > 1)
        if result.held_out_sites:
            yield (
                f"We held out each of {last.fold} sites in turn. Everyone of that site left the "
                "training data, whatever their group, and its target people were scored."
            )
        else:
            yield f"We used stratified {last.fold}-fold cross-validation{repetition}{pairing}."
        auxiliary_sizes = result.tested.get_class_sizes(result.tested.auxiliary)
    else:
        positives, negatives = last.model.training.target_sizes
        yield (
            "They were scored once, after training on a separate cohort with "
            f"{positives} positive and {negatives} negative target people."
        )
    if uses_auxiliary:
        yield (
            f"The auxiliary domain held {auxiliary_sizes[0]} positive "
            f"({format_class_name(task.aux_positive)}) "
            f"and {auxiliary_sizes[1]} negative ({format_class_name(task.aux_negative)}) people."
        )
        yield from method_descriptions.describe_auxiliary_studies(result)
        if (result.tested.auxiliary & result.tested.target).any():
            yield "People who were held out left the auxiliary domain too."
    else:
        yield "No auxiliary people took part, so nothing was transferred."


def _describe_calibration(result: Evaluation) -> Iterator[str]:
    training, follow_up = result.fold_results[0].model.training, result.follow_up
    source = "a further cohort" if training.recalibration_sizes else "the inner predictions"
    calibrated = [
        name for name in result.methods if result.prediction_arrays[name].risks is not None
    ]
    survival_methods = [
        name
        for name in calibrated
        if result.methods[name].requires_event_times and not training.recalibration_sizes
    ]
    if len(calibrated) > len(survival_methods):
        exception = f", except those of {format_list(survival_methods)}" if survival_methods else ""
        yield f"Scores became risks by Platt scaling on {source}{exception}."
    if training.recalibrated_parameters == ["level"]:
        yield "That cohort had few events, so only the level of the risks was updated."
    if result.has_pattern_offsets:
        yield (
            "Frequent patterns of missing modalities had their own intercepts, shrunk by empirical "
            "Bayes. These risks rest on who gets each test."
        )
    if training.recalibrated_parameters and "threshold" not in training.recalibrated_parameters:
        source = "the people of the previous calibration"
    thresholds = {fold.model.training.threshold_rule for fold in result.fold_results}
    if "youden" in thresholds:
        yield f"The threshold maximised Youden's index on {source}."
    if 0 in thresholds:
        yield "In fits with too few people for inner folds, the threshold was a score of 0."
    for risk in thresholds - {"youden", 0}:
        yield f"The threshold was a risk of {risk:g}."
    if follow_up.is_corrected:
        estimator = "Aalen-Johansen" if follow_up.death_count else "one minus Kaplan-Meier"
        if follow_up.times and (follow_up.times.lower < follow_up.times.upper).any():
            estimator += ", with conversions between two visits spread evenly over that interval"
        yield (
            f"The cumulative incidence at {follow_up.horizon:.0f} months was "
            f"{follow_up.incidence:.0%} ({estimator})."
        )
    if count := follow_up.death_count:
        yield f"A competing event by then ({format_count(count)} people) counted as no conversion."
    if count := follow_up.dropout_count:
        yield (
            f"Since {format_count(count)} people dropped out, calibration, the Brier score and the "
            "decision curve were weighted by the inverse probability of censoring."
        )


def _describe_statistics(result: Evaluation) -> Iterator[str]:
    is_cross_validated = result.design == "cross-validation"
    if is_cross_validated:
        yield "Metrics were computed over all held-out people of a repeat, then averaged."
    yield (
        f"Standard errors come from {BOOTSTRAP_SAMPLE_COUNT} bootstrap samples of people within "
        "each class, and 95% intervals from Wilson's formula at that error."
    )
    if is_cross_validated:
        yield (
            f"Each person was drawn with all their repeats, and errors were multiplied by "
            f"{CROSS_VALIDATION_ERROR_FACTOR} to allow for the variation of training."
        )
    if result.auc_strata is not None:
        yield (
            "The main measure was the AUC over pairs of people from the same site. Its errors, and "
            "those of its differences, come from each person's influence on it."
        )
    elif len(result.prediction_arrays) > 1:
        caveat = ", which is only approximate in cross-validation" if is_cross_validated else ""
        yield f"AUCs were compared on the same samples, and by DeLong's test{caveat}."
    if len(result.calibration):
        yield (
            "Calibration was judged by its slope, by its intercept at a slope of 1, by the ratio "
            "of observed to expected events, and by the observed risk in quantiles of predicted "
            "risk."
        )
    if not result.survival.empty:
        yield (
            "For time to conversion we give Harrell's C-index, and the cumulative/dynamic AUC with "
            "inverse probability of censoring weights, with errors from each person's influence."
        )
        if (result.survival_risks["converted"] == COMPETING).any():
            yield "A competing event is censoring in the first, and no conversion in the second."
        if unresolved_count := len(result.tested.unresolved):
            count_text = format_count(unresolved_count)
            yield f"These measures include {count_text} people who had a time and no label."


def _describe_group_analyses(result: Evaluation) -> Iterator[str]:
    if result.reference:
        features = format_list(sorted(result.reference.get_input_features(REFERENCE_NAME)), 12)
        yield f"The reference was a blend of linear discriminants on {features}, fitted alike."
    if result.reference or len(result.subgroups) or len(result.missing_patterns):
        yield (
            "For groups of people and for gains in AUC, errors come from DeLong's placements, "
            "averaged over each person's predictions."
        )


def _describe_comparators(result: Evaluation) -> Iterator[str]:
    if result.comparators:
        yield (
            f"The methods were compared with {format_list(result.comparators)}, unfitted, in the "
            "same people. People without such a score were not scored. For its risks and net "
            "benefit, a logistic curve in its values or their normal scores, whichever fitted "
            "better, was learned from the training people alone."
        )


def _describe_thresholds(result: Evaluation) -> Iterator[str]:
    if (table := result.thresholds).empty:
        return
    if table["threshold_rule"].str.startswith(("sensitivity", "specificity")).any():
        yield "Cut-offs for a given sensitivity or specificity came from the inner predictions."
    if table["threshold_rule"].str.startswith("two_cutoff").any():
        yield "With two cut-offs, those rates exclude the intermediate results."
    yield (
        f"Predictive values follow from Bayes' rule at a fixed prevalence of "
        f"{table['prevalence'].iloc[0]:.1%}, with MOVER intervals (Donner and Zou 2012)."
    )


def _describe_associations(result: Evaluation) -> Iterator[str]:
    table, measure, adjustments = summarise_associations(result)
    if table.empty:
        return
    model = "logistic regression"
    if measure == "hazard ratio":
        model = "a Cox model of the cause-specific hazard, with Efron's rule for ties,"
    covariates = format_list(name for name in adjustments if name != "site")
    yield (
        f"Each feature was tested alone by {model} in the people who had it"
        f"{f', adjusted for {covariates}' * bool(covariates)}"
        f"{', stratified by site' * ('site' in adjustments)}. Wald's p-values were "
        "corrected by Benjamini and Hochberg's method."
    )
    if (table["per"] == "SD of log").any():
        yield "Right-skewed features were log-transformed for this."
    if table["penalised"].any():
        yield "Under separation we used a normal prior (SD 2.5) and the score test."


def _describe_site_test(result: Evaluation) -> Iterator[str]:
    if (result.site_check["sites"] > 1).any():
        yield (
            f"Site was tested against the label by chi-square, with {PERMUTATION_COUNT} shuffles "
            "of the labels, and its AUC was found by leaving out each pair of people."
        )
