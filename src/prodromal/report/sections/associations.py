"""The report's section on each feature's association with the outcome."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from prodromal.evaluation.analyses.associations import is_within_sites, summarise_associations
from prodromal.evaluation.result import Evaluation
from prodromal.report.figures.curves import format_label
from prodromal.report.figures.rendering import BLUE, REFERENCE_LINE_STYLE, VERMILION, label_axes

FALSE_DISCOVERY_RATE = 0.05
#: With more features than this, a volcano plot replaces the forest plot.
_MAX_FOREST_COUNT = 30
_MAX_ROW_COUNT = 10
_GREY = "#8b95a3"


def build_association_section(result: Evaluation) -> dict[str, object]:
    """Return the values of `associations.html`, or none if no feature could be tested."""
    table, measure, covariates = summarise_associations(result)
    if table.empty:
        return {}
    return {
        "measure": measure,
        "rows": table.head(_MAX_ROW_COUNT).to_dict("records"),
        "tested_count": len(table),
        "significant_count": (table["q_value"] < FALSE_DISCOVERY_RATE).sum(),
        "covariates": covariates,
        "is_within_sites": is_within_sites(result),
        "is_forest": len(table) <= _MAX_FOREST_COUNT,
    }


def plot_association_figures(result: Evaluation) -> dict[str, Figure]:
    table, measure, _ = summarise_associations(result)
    if table.empty:
        return {}
    figure = _plot_forest(table) if len(table) <= _MAX_FOREST_COUNT else _plot_volcano(table)
    axes = figure.axes[0]
    axes.axvline(1, zorder=0, **REFERENCE_LINE_STYLE)
    axes.set_xscale("log")
    axes.set_xlabel(f"{measure.capitalize()} (log scale)")
    low, high = axes.get_xlim()
    axes.set_xlim(min(low, 0.45), max(high, 2.2))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 1000 else (1,)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    return {"associations": figure}


def _plot_forest(table: pd.DataFrame) -> Figure:
    table = table.sort_values("ratio")
    height = 0.7 + 0.22 * len(table)
    figure, positions = Figure(figsize=(6.4, height)), np.arange(len(table))
    axes = figure.add_axes((0.4, 0.55 / height, 0.57, 1 - 0.6 / height))
    is_significant = table["q_value"] < FALSE_DISCOVERY_RATE
    axes.hlines(positions, table["low"], table["high"], BLUE, linewidth=1.2)
    fills = np.where(is_significant, BLUE, "white")
    axes.scatter(table["ratio"], positions, 24, fills, edgecolors=BLUE, zorder=3)
    axes.set_yticks(positions, list(map(format_label, table["feature"])))
    label_axes(axes, "", "", ylim=(-0.7, len(table) - 0.3))
    return figure


def _plot_volcano(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(6.4, 4))
    axes = figure.add_axes((0.11, 0.13, 0.86, 0.84))
    heights = -np.log10(table["p_value"].clip(lower=1e-300))
    is_significant, is_raised = table["q_value"] < FALSE_DISCOVERY_RATE, table["ratio"] > 1
    for mask, colour in (
        (~is_significant, _GREY),
        (is_significant & is_raised, VERMILION),
        (is_significant & ~is_raised, BLUE),
    ):
        # As vectors, 20,000 points would take megabytes.
        axes.plot(
            table["ratio"][mask], heights[mask], ".", color=colour, alpha=0.7, rasterized=True
        )
    label_axes(axes, "", "−log₁₀ p", ylim=(0, None))
    return figure
