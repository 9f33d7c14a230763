"""The report's section on panels."""

import pandas as pd
from matplotlib.figure import Figure

from prodromal.evaluation.result import Evaluation
from prodromal.report.figures.rendering import BLUE, REFERENCE_LINE_STYLE, label_axes
from prodromal.report.text.panels import select_best_panels

_MAX_FEATURE_COUNT, _MAX_SIZE_COLUMNS, _MAX_TICK_COUNT = 20, 6, 10


def build_panel_section(result: Evaluation) -> dict[str, object]:
    """Return the values of `panels.html`, for the best method that has panels."""
    if result.panels.empty:
        return {}
    rows = select_best_panels(result)
    selection = result.panel_selection[result.panel_selection["method"] == rows["method"].iloc[0]]
    table = selection.pivot(index="feature", columns="panel_size", values="frequency").fillna(0)
    order = table.sum(axis="columns").nlargest(_MAX_FEATURE_COUNT).index
    return {
        "rows": rows.to_dict("records"),
        "frequencies": table.loc[order].iloc[:, :_MAX_SIZE_COLUMNS],
        "feature_count": len(table),
    }


def plot_panel_figures(result: Evaluation) -> dict[str, Figure]:
    if result.panels["auc"].isna().all():
        return {}
    rows = select_best_panels(result)
    full = result.metrics.set_index("method").loc[rows["method"].iloc[0]]
    return {"panels": _plot_auc_by_size(rows, full, is_within_sites=result.auc_strata is not None)}


def _plot_auc_by_size(rows: pd.DataFrame, full: pd.Series, *, is_within_sites: bool) -> Figure:
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes, sizes, aucs = figure.subplots(), rows["panel_size"], rows["auc"]
    axes.axhspan(full["auc_low"], full["auc_high"], color="#e4e8ed", linewidth=0)
    axes.axhline(full["auc"], label="all features", linestyle="--", **REFERENCE_LINE_STYLE)
    errors = [aucs - rows["auc_low"], rows["auc_high"] - aucs]
    axes.errorbar(sizes, aucs, errors, label="panel", color=BLUE, marker="o", capsize=3)
    y_label = "AUC within sites" if is_within_sites else "AUC"
    label_axes(axes, "Features in the panel", y_label, xscale="log")
    ticks = sizes.iloc[:: -(-len(sizes) // _MAX_TICK_COUNT)]
    axes.set_xticks(ticks, ticks)
    axes.minorticks_off()
    axes.set_ylim(min(0.5, axes.get_ylim()[0]), 1)
    axes.legend(loc="lower right", frameon=False)
    return figure
