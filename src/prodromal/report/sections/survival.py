"""The report's section on time to conversion."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from prodromal.evaluation.result import Evaluation
from prodromal.evaluation.statistics.metrics import MIN_CLASS_SIZE
from prodromal.report.figures.rendering import BLUE, VERMILION, label_axes
from prodromal.report.rendering import format_count

_RISK_GROUP_STYLES: dict[str, dict[str, Any]] = {
    "high": {"color": VERMILION, "linestyle": "-"},
    "middle": {"color": "#5b6573", "linestyle": "--"},
    "low": {"color": BLUE, "linestyle": "-."},
}
_MAX_TICK_COUNT = 7


def build_survival_sections(result: Evaluation) -> list[dict[str, object]]:
    """Return the values of `survival.html` for each method that predicts event times."""
    risks = _split_by_method(result.survival_risks)
    return [
        {
            "method": method,
            "rows": metrics.to_dict("records"),
            "event_counts": np.bincount(
                risks[method].query("repeat == 1")["converted"], minlength=3
            ).tolist(),
        }
        for method, metrics in _split_by_method(result.survival).items()
    ]


def plot_survival_figures(result: Evaluation) -> dict[str, Figure]:
    return {
        f"survival_{method}": _plot_incidence(curves)
        for method, curves in _split_by_method(result.survival_curves).items()
        if result.has_enough_events
    }


def _split_by_method(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    methods = dict.fromkeys(table.get("method", ()))
    return {method: table[table["method"] == method] for method in methods}


def _plot_incidence(curves: pd.DataFrame) -> Figure:
    """Plot the cumulative incidence by risk group, above a table of the numbers at risk."""
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes, table = figure.subplots(2, sharex=True, height_ratios=[4, 1])
    ticks = _select_ticks(curves["months"].unique())
    groups = [group for group in _RISK_GROUP_STYLES if group in set(curves["risk_group"])]
    for row, group in enumerate(groups):
        curve = curves[curves["risk_group"] == group].set_index("months")
        style = _RISK_GROUP_STYLES[group]
        incidence = curve["incidence"][
            curve["at_risk"].shift(fill_value=MIN_CLASS_SIZE) >= MIN_CLASS_SIZE
        ]
        axes.step(incidence.index, incidence, where="post", label=f"{group} risk", **style)
        for month, count in curve["at_risk"][ticks].items():
            table.text(
                month, row, format_count(count), ha="center", va="center", color=style["color"]
            )
    label_axes(axes, "Months", "Converted", xticks=ticks, ylim=(0, None))
    axes.set_xlim(-0.05 * ticks[-1], 1.04 * curves["months"].max())
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.tick_params(labelbottom=True)
    axes.legend(loc="upper left", frameon=False)
    table.set_title("Still at risk", loc="left", fontsize="medium")
    table.set(ylim=(len(groups) - 0.5, -0.5), yticks=range(len(groups)), yticklabels=groups)
    table.tick_params(length=0, labelbottom=False)
    table.spines[:].set_visible(False)
    return figure


def _select_ticks(months: np.ndarray) -> np.ndarray:
    """Subsample the time grid: a monthly one by quarters, half years or years."""
    strides = (1, 2, 3, 6, *range(12, len(months) + 12, 12))
    return next(months[::stride] for stride in strides if len(months[::stride]) <= _MAX_TICK_COUNT)
