"""The figures of a reproduction. Each figure's label is its caption's title."""

import math
from itertools import batched

import pandas as pd
from matplotlib.figure import Figure

from prodromal.report.figures.brain_maps import plot_brain_maps
from prodromal.report.figures.curves import assign_line_styles, plot_roc_curves
from prodromal.report.figures.rendering import BLUE, COLOURS, label_axes
from prodromal.reproduce.result import Experiment, Reproduction
from prodromal.reproduce.tables import PaperTable

#: The DTL paper has no ROC curves for these tables.
_TABLES_WITHOUT_CURVES = {("dtl", "table4"), ("dtl", "other_studies")}


def plot_reproduction_figures(result: Reproduction) -> dict[str, Figure]:
    figures = {}
    for experiment in result.experiments:
        cohort = f"_{experiment.cohort}" if experiment.evaluation.trained else ""
        for name, figure in plot_experiment_figures(result.paper, experiment).items():
            figures[f"{experiment.task}{cohort}_{name}"] = figure
    return figures


def plot_experiment_figures(paper: str, experiment: Experiment) -> dict[str, Figure]:
    """Return the figures by the name under which `experiment.html` looks them up."""
    figures: dict[str, Figure] = {}
    for table in experiment.tables:
        if (paper, table.key) not in _TABLES_WITHOUT_CURVES:
            figures |= _plot_table_curves(experiment, table)
    if "table5" in experiment.frames:
        figures |= _plot_selection_maps(experiment.frames["table5"].set_index("feature"))
    if "search_rounds" in experiment.frames:
        figures["search_rounds"] = _plot_search_rounds(experiment.frames["search_rounds"])
    return figures


def _plot_table_curves(experiment: Experiment, table: PaperTable) -> dict[str, Figure]:
    """Plot the ROC curves of each block. A method has the same style in all blocks."""
    arrays, figures = experiment.evaluation.prediction_arrays, {}
    for modalities, rows in table.blocks.items():
        predictions, batches = {row.method: arrays[row.name] for row in rows}, _batch_methods(table)
        for number, methods in enumerate(batches, 1):
            curves = {method: predictions[method] for method in methods if method in predictions}
            figure = plot_roc_curves(curves, assign_line_styles(methods))
            figure.set_label(
                "ROC curves" + f", {' + '.join(modalities).upper()}" * bool(modalities)
            )
            suffix = [str(number)] if len(batches) > 1 else []
            figures["_".join([table.key, "roc", *modalities, *suffix])] = figure
    return figures


def _batch_methods(table: PaperTable) -> list[list[str]]:
    """Split the methods evenly so that each has its own colour. All batches have the reference."""
    reference, *others = dict.fromkeys([table.reference, *(row.method for row in table.rows)])
    batch_count = math.ceil(len(others) / (len(COLOURS) - 1))
    batch_size = math.ceil(len(others) / batch_count)
    return [[reference, *batch] for batch in batched(others, batch_size)]


def _plot_selection_maps(frequencies: pd.DataFrame) -> dict[str, Figure]:
    """Plot a map for each modality and selector. `frequencies` is features × selectors."""
    maps = [
        (modality, method, figure)
        for method, column in frequencies.items()
        for modality, figure in plot_brain_maps(column).items()
    ]
    figures = {}
    for modality, method, figure in sorted(maps, key=lambda item: item[0]):
        figure.set_label(f"{modality.upper()}, {method}")
        figures[f"brain_map_{modality}_{method}"] = figure
    return figures


def _plot_search_rounds(metrics: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(4.6, 3), layout="constrained")
    axes = figure.add_subplot()
    rounds, percentages = metrics["rounds"], 100 * metrics.filter(like="accuracy")
    limits = percentages["accuracy_low"], percentages["accuracy_high"]
    axes.fill_between(rounds, *limits, color=BLUE, alpha=0.12, linewidth=0)
    axes.plot(rounds, percentages["accuracy"], "o-", color=BLUE)
    label_axes(axes, "Rounds of the search", "Accuracy, %", xticks=rounds)
    return figure
