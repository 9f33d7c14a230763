"""The style that all figures share, and their encoding for a page."""

import base64
import io
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

#: The Okabe-Ito palette, which colour-blind readers can distinguish.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
BLUE, VERMILION = COLOURS[:2]
REFERENCE_LINE_STYLE: dict[str, Any] = {"color": "#8b95a3", "linewidth": 1}


def label_axes(axes: Axes, x_label: str, y_label: str, **properties: object) -> None:
    """Label the axes and hide the top and right spines. `properties` go to `Axes.set`."""
    axes.set(xlabel=x_label, ylabel=y_label, **properties)
    axes.spines[["top", "right"]].set_visible(False)


def select_figures(figures: dict[str, Figure], prefix: str) -> dict[str, Figure]:
    """Return the figures whose names start with `prefix`, by the rest of their names."""
    return {
        name.removeprefix(prefix): figure
        for name, figure in figures.items()
        if name.startswith(prefix)
    }


def embed_figure(figure: Figure) -> str:
    """Return `figure` as a reproducible data URI: PNG if it has raster images, or else SVG."""
    is_raster = any(axes.images for axes in figure.axes)
    file_format, media_type = ("png", "png") if is_raster else ("svg", "svg+xml")
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "prodromal"}):
        figure.savefig(buffer, format=file_format, dpi=110, metadata={"Date": None})
    return f"data:image/{media_type};base64,{base64.b64encode(buffer.getvalue()).decode()}"
