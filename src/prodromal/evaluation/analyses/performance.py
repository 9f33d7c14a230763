"""The main tables of an evaluation: metrics, paired comparisons, image quality and notes."""

from itertools import combinations

import pandas as pd

from prodromal.cohort.sites import get_sites
from prodromal.errors import format_list
from prodromal.evaluation.analyses import sites
from prodromal.evaluation.analyses.calibration import compute_overall_calibration
from prodromal.evaluation.analyses.comparators import build_comparator_notes
from prodromal.evaluation.result import Evaluation
from prodromal.evaluation.statistics.concordance import estimate_auc
from prodromal.evaluation.statistics.metrics import MIN_CLASS_SIZE
from prodromal.evaluation.statistics.uncertainty import build_delong_table, summarise_predictions
from prodromal.model.model import NO_RISK_MESSAGE

#: If unlabelled subjects hold more of the incidence than this, the labelled ones flatter the AUC.
_MAX_UNLABELLED_FRACTION = 0.1
_AUC_COLUMNS = ["auc", "auc_low", "auc_high"]
_AT_RISK_COLUMNS = ["auc_at_risk", "auc_at_risk_low", "auc_at_risk_high"]


def compute_bootstrap_tables(evaluation: Evaluation) -> tuple[pd.DataFrame, pd.DataFrame]:
    cross_validated = evaluation.design == "cross-validation"
    return summarise_predictions(
        evaluation.prediction_arrays, cross_validated=cross_validated, seed=evaluation.seed
    )


def compute_metric_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return each method's metrics. `auc` is that within sites if `auc_strata` is set."""
    metrics = evaluation.bootstrap_tables[0].join(compute_overall_calibration(evaluation))
    if len(set(get_sites(evaluation.scored_cohort))) > 1:
        metrics = metrics.join(sites.compute_within_site_aucs(evaluation))
    if evaluation.auc_strata is not None:
        auc, low, high = (metrics[name] for name in sites.WITHIN_SITE_COLUMNS)
        metrics = metrics.assign(auc_all_sites=metrics["auc"], auc=auc, auc_low=low, auc_high=high)
    metrics = _add_at_risk_aucs(metrics, evaluation)
    if evaluation.has_enough_events:
        return metrics
    estimable_columns = ["method", "mean_risk", "observed_risk", "positives", "negatives"]
    for rate, class_name in (("sensitivity", "positives"), ("specificity", "negatives")):
        if metrics[class_name].min() >= MIN_CLASS_SIZE:
            estimable_columns += [rate, f"{rate}_low", f"{rate}_high"]
    return metrics[estimable_columns].reindex(columns=metrics.columns)


def _add_at_risk_aucs(metrics: pd.DataFrame, evaluation: Evaluation) -> pd.DataFrame:
    """Add the AUC of all subjects at risk, if unlabelled ones may have converted in the window.

    These converted close to the window's end, so the labelled subjects alone are easier to rank.
    If they are many, `auc` becomes the lower of the two, and `auc_labelled` keeps its value.
    """
    outcomes, labelled_count, rows = (
        evaluation.follow_up.outcomes,
        len(evaluation.scored_cohort),
        {},
    )
    if not outcomes or not outcomes.observed[labelled_count:].any():
        return metrics
    strata = evaluation.at_risk_strata
    for index, arrays in enumerate(evaluation.prediction_arrays.values()):
        if (risks := arrays.at_risk_risks) is not None and outcomes.is_complete:
            rows[index] = estimate_auc(
                risks, outcomes.observed, evaluation.standard_error_factor, strata, outcomes.weights
            )
    metrics = metrics.join(pd.DataFrame(rows.values(), list(rows), _AT_RISK_COLUMNS, float))
    events = outcomes.observed * outcomes.weights
    if events[labelled_count:].sum() > _MAX_UNLABELLED_FRACTION * events.sum():
        metrics["auc_labelled"] = metrics["auc"]
        is_lower = metrics["auc_at_risk"] < metrics["auc"]
        metrics.loc[is_lower, _AUC_COLUMNS] = metrics.loc[is_lower, _AT_RISK_COLUMNS].to_numpy()
    return metrics


def compare_methods(evaluation: Evaluation) -> pd.DataFrame:
    if evaluation.auc_strata is not None:
        return sites.compare_within_sites(evaluation)
    _, table = evaluation.bootstrap_tables
    if evaluation.has_enough_events:
        return table
    return table[["method", "against"]].reindex(columns=table.columns)


def compute_delong_tests(evaluation: Evaluation) -> pd.DataFrame:
    arrays = evaluation.prediction_arrays
    if evaluation.auc_strata is not None:
        return sites.compute_stratified_delong_tests(arrays, evaluation.auc_strata)
    return build_delong_table(
        arrays, combinations(arrays, 2) if evaluation.has_enough_events else []
    )


def collect_synthesis_quality(evaluation: Evaluation) -> pd.DataFrame:
    tables = [
        diagnostics.quality.assign(
            method=result.model.method, repeat=result.repeat, fold=result.fold
        )
        for result in evaluation.fold_results
        if (diagnostics := result.image_diagnostics)
    ]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=["subject"])


def collect_notes(evaluation: Evaluation) -> list[str]:
    """Return the notes on sites, on the input and from training, without duplicates."""
    methods_by_warning: dict[str, dict[str, None]] = {}
    for result in evaluation.fold_results:
        for warning in result.model.training.warnings:
            methods_by_warning.setdefault(warning, {})[result.model.method] = None
    notes = sites.build_site_notes(evaluation.site_check) + evaluation.input_notes
    notes += build_comparator_notes(evaluation)
    notes += (f"{format_list(methods)}: {text}" for text, methods in methods_by_warning.items())
    if evaluation.predictions["risk"].isna().any():
        notes.append(NO_RISK_MESSAGE)
    return list(dict.fromkeys(notes))
