"""ROC, calibration and decision curves."""

from collections.abc import Iterable
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from prodromal.evaluation.statistics.curves import compute_roc_curve
from prodromal.evaluation.statistics.metrics import PredictionArrays
from prodromal.report.figures.rendering import COLOURS, REFERENCE_LINE_STYLE, label_axes

#: The keywords of `Axes.plot` for each method.
type LineStyles = dict[str, dict[str, Any]]

_DASH_PATTERNS = ("-", "--", "-.", ":")  # for greyscale printing
_MAX_LABEL_LENGTH = 28
_LEGEND_STYLE: dict[str, Any] = {"frameon": False, "fontsize": "small"}


def assign_line_styles(methods: Iterable[str]) -> LineStyles:
    """Give each method a label, colour and dash pattern to use in every figure."""
    return {
        name: {"label": format_label(name), "color": colour, "linestyle": dashes}
        for name, colour, dashes in zip(methods, cycle(COLOURS), cycle(_DASH_PATTERNS))
    }


def plot_roc_curves(
    predictions: dict[str, PredictionArrays], styles: LineStyles, strata: np.ndarray | None = None
) -> Figure:
    scope = "" if strata is None else ", within sites"
    figure, axes = _create_axes(f"1 − specificity{scope}", f"Sensitivity{scope}")
    axes.plot([0, 1], [0, 1], **REFERENCE_LINE_STYLE)
    for method, arrays in predictions.items():
        axes.plot(*compute_roc_curve(arrays, strata), **styles[method])
    axes.legend(loc="lower right", **_LEGEND_STYLE)
    return figure


def plot_calibration_curves(bins: pd.DataFrame, styles: LineStyles, best_method: str) -> Figure:
    """Plot rows of `Evaluation.calibration`. Only `best_method` has intervals, for legibility."""
    figure, axes = _create_axes("Predicted risk", "Observed risk")
    axes.plot([0, 1], [0, 1], **REFERENCE_LINE_STYLE)
    for method, rows in bins.groupby("method", sort=False):
        style = styles[str(method)]
        axes.plot(rows["mean_risk"], rows["observed_risk"], marker="o", markersize=4, **style)
    best = bins[bins["method"] == best_method]
    limits = best["observed_low"], best["observed_high"]
    axes.vlines(best["mean_risk"], *limits, styles[best_method]["color"], linewidth=1, alpha=0.6)
    limit = min(1.05 * max([*bins["mean_risk"], *bins["observed_risk"], *limits[1]]), 1)
    axes.set(xlim=(-0.02 * limit, 1.02 * limit), ylim=(-0.02 * limit, 1.02 * limit))
    axes.legend(loc="upper left", **_LEGEND_STYLE)
    return figure


def plot_decision_curves(curves: pd.DataFrame, styles: LineStyles) -> Figure:
    """Plot rows of `Evaluation.net_benefit`, as far as any method has a benefit."""
    figure, axes = _create_axes("Risk at which one would act", "Net benefit")
    for method, rows in curves.groupby("method", sort=False):
        axes.plot(rows["risk_threshold"], rows["net_benefit"], **styles[str(method)])
    thresholds, treat_all = rows["risk_threshold"], rows["net_benefit_all"]
    axes.plot(thresholds, treat_all, label="act on all", **REFERENCE_LINE_STYLE)
    axes.axhline(0, label="act on none", linestyle=":", **REFERENCE_LINE_STYLE)
    height = max(curves["net_benefit"].max(), abs(treat_all.iloc[0]), 0.01)
    end = max([0.1, *curves["risk_threshold"][curves["net_benefit"] > 0]])
    axes.set(xlim=(0, min(1.2 * end, thresholds.max())), ylim=(-0.15 * height, 1.25 * height))
    axes.legend(loc="upper right", **_LEGEND_STYLE)
    return figure


def _create_axes(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(3.6, 3.5))
    axes = figure.add_axes((0.21, 0.14, 0.76, 0.83))
    label_axes(axes, x_label, y_label, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return figure, axes


def format_label(name: str) -> str:
    """Shorten and escape `name`: Matplotlib parses $ as mathtext, and hides a leading _."""
    if len(name) > _MAX_LABEL_LENGTH:
        name = f"{name[: _MAX_LABEL_LENGTH // 2]}…{name[-_MAX_LABEL_LENGTH // 2 :]}"
    return " " * name.startswith("_") + name.replace("$", r"\$")
