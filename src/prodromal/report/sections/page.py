"""Assemble an evaluation's page and figures from its sections."""

import pandas as pd
from matplotlib.figure import Figure

from prodromal.evaluation.analyses.added_value import CLINICAL_MODALITIES, REFERENCE_NAME
from prodromal.evaluation.result import Evaluation
from prodromal.evaluation.statistics.metrics import MIN_CLASS_SIZE
from prodromal.report.figures import curves
from prodromal.report.figures.rendering import embed_figure, select_figures
from prodromal.report.rendering import render_page
from prodromal.report.sections.associations import (
    build_association_section,
    plot_association_figures,
)
from prodromal.report.sections.panels import build_panel_section, plot_panel_figures
from prodromal.report.sections.participants import compare_populations, describe_groups
from prodromal.report.sections.selection import build_selection_section, plot_selection_figures
from prodromal.report.sections.survival import build_survival_sections, plot_survival_figures
from prodromal.report.text.methods_paragraph import build_methods_paragraphs
from prodromal.report.text.summary import summarise_evaluation

#: With more methods than this, each has a row in the table of metrics instead of a column.
_MAX_METHOD_COLUMNS = 4
_MAX_CURVE_COUNT = 5


def plot_evaluation_figures(result: Evaluation) -> dict[str, Figure]:
    """Return every figure of the page, by the name under which its template looks it up."""
    figures = _plot_performance_figures(result)
    figures |= plot_survival_figures(result) | plot_selection_figures(result)
    figures |= plot_association_figures(result) | plot_panel_figures(result)
    if _has_image_diagnostics(result):
        from prodromal.report.sections.networks import plot_network_figures

        figures |= plot_network_figures(result)
    return figures


def render_evaluation_page(result: Evaluation) -> str:
    networks = []
    if _has_image_diagnostics(result):
        from prodromal.report.sections.networks import build_network_sections

        networks = build_network_sections(result)
    reference, modalities = result.reference, result.scored_cohort.modalities
    return render_page(
        "evaluation.html",
        result=result,
        summary=summarise_evaluation(result),
        cohorts=[(participants, describe_groups(participants)) for participants in result.cohorts],
        populations=compare_populations(result),
        associations=build_association_section(result),
        ranking=_rank_metrics(result).to_dict("records"),
        is_within_sites=result.auc_strata is not None,
        reference_features=reference and sorted(reference.get_input_features(REFERENCE_NAME)),
        clinical_modalities=[name for name in modalities if name in CLINICAL_MODALITIES],
        panels=build_panel_section(result),
        selection=build_selection_section(result),
        survival_sections=build_survival_sections(result),
        networks=networks,
        methods_paragraphs=build_methods_paragraphs(result),
        figures=plot_evaluation_figures(result),
        embed_figure=embed_figure,
        select_figures=select_figures,
        max_method_columns=_MAX_METHOD_COLUMNS,
        max_curve_count=_MAX_CURVE_COUNT,
        min_class_size=MIN_CLASS_SIZE,
    )


def _has_image_diagnostics(result: Evaluation) -> bool:
    """Return whether the section on networks applies. Importing it needs the optional extras."""
    return any(fold_result.image_diagnostics for fold_result in result.fold_results)


def _plot_performance_figures(result: Evaluation) -> dict[str, Figure]:
    if not result.has_enough_events:
        return {}
    best_methods = [*result.ranked_methods[:_MAX_CURVE_COUNT], *result.comparators]
    predictions = {
        method: arrays
        for method, arrays in result.prediction_arrays.items()
        if method in best_methods
    }
    styles = curves.assign_line_styles(predictions)
    figures = {}
    if result.metrics["auc"].notna().any():
        figures["roc"] = curves.plot_roc_curves(predictions, styles, result.auc_strata)
    if len(bins := result.calibration[result.calibration["method"].isin(best_methods)]):
        figures["calibration"] = curves.plot_calibration_curves(bins, styles, best_methods[0])
    if len(benefits := result.net_benefit[result.net_benefit["method"].isin(best_methods)]):
        figures["decision_curve"] = curves.plot_decision_curves(benefits, styles)
    return figures


def _rank_metrics(result: Evaluation) -> pd.DataFrame:
    """Return the headline metrics in rank order, with each AUC's difference from the best."""
    pairs, best = result.comparisons, result.ranked_methods[0]
    swapped = pairs.assign(method=pairs["against"], auc_difference=-pairs["auc_difference"])
    swapped = swapped.assign(low=-pairs["high"], high=-pairs["low"])
    differences = pd.concat([pairs[pairs["against"] == best], swapped[pairs["method"] == best]])
    rows = result.metrics.set_index("method").join(differences.set_index("method"))
    return rows.loc[[*result.ranked_methods, *result.comparators]].reset_index()
