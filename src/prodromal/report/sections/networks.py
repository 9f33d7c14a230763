"""The report's section on each image method: learning curves, synthesis and attention."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from prodromal.evaluation.images.diagnostics import ImageDiagnostics
from prodromal.evaluation.images.synthesis_metrics import QUALITY_COLUMNS
from prodromal.evaluation.predictions import FoldResult
from prodromal.evaluation.result import Evaluation
from prodromal.evaluation.statistics.metrics import MIN_CLASS_SIZE
from prodromal.imaging.network_grid import build_network_grid, load_template_mask
from prodromal.imaging.volume import smooth_array, transform_points
from prodromal.methods.base import SupportsImages
from prodromal.methods.image_config import JsrlConfig
from prodromal.report.figures.rendering import BLUE, REFERENCE_LINE_STYLE, label_axes

_CURVE_TITLES = {
    "reconstruction": "Synthesis error",
    "discriminator": "Discriminator's loss",
    "classification": "Classification loss",
    "auc": "AUC of kept-out people",
}
# (axis, mm): through the hippocampus, and through the posterior cingulate and ventricles.
_SYNTHESIS_PLANES = ((1, -20), (2, 28))
_ATTENTION_PLANES = ((1, -8), (1, -24), (2, -18), (2, 16), (0, -26))


def build_network_sections(result: Evaluation) -> list[dict[str, object]]:
    """Return the values of `network.html` for each image method."""
    sections: list[dict[str, object]] = []
    for method, config in _get_image_configs(result).items():
        is_handcrafted = config.is_handcrafted
        quality = result.synthesis.query("method == @method")
        sections.append(
            {
                "method": method,
                "title": result.methods[method].title,
                "target": config.roles[1].upper(),
                "is_handcrafted": is_handcrafted,
                "step_count": config.synthesises + (not is_handcrafted),
                "paired_count": quality["subject"].nunique(),
                "quality": quality[QUALITY_COLUMNS].mean(),
            }
        )
    return sections


def plot_network_figures(result: Evaluation) -> dict[str, Figure]:
    figures = {}
    for method, config in _get_image_configs(result).items():
        histories = [pd.DataFrame(model.training.history) for model in result.get_models(method)]
        folds = result.get_fold_results(method)
        diagnostics = [fold.image_diagnostics for fold in folds if fold.image_diagnostics]
        if len(histories[0]):
            figures[f"learning_curves_{method}"] = _plot_learning_curves(histories)
        if (images := _average_synthesis(folds)) is not None:
            figures[f"synthesis_{method}"] = _plot_synthesis(images, config)
        if len(result.scored_cohort) >= MIN_CLASS_SIZE:  # the background is their mean image
            figures[f"attention_{method}"] = _plot_attention(diagnostics, config)
    return figures


def _average_synthesis(folds: list[FoldResult]) -> np.ndarray | None:
    """Return the mean source, synthetic and, if enough subjects have one, real image."""
    for image_count in (3, 2):
        totals, subject_count = [], 0
        for fold in folds:
            diagnostics = fold.image_diagnostics
            sums = diagnostics.image_sums if diagnostics and fold.repeat == 1 else None
            if diagnostics and sums is not None and len(sums) >= image_count:
                totals.append(sums[:image_count])
                subject_count += len(diagnostics.quality) or len(fold.predictions)
        if subject_count >= MIN_CLASS_SIZE:
            return np.sum(totals, axis=0) / subject_count
    return None


def _get_image_configs(result: Evaluation) -> dict[str, JsrlConfig]:
    return {
        method: predictor.config
        for method in result.methods
        if isinstance(predictor := result.get_models(method)[0].predictor, SupportsImages)
    }


def _plot_learning_curves(histories: list[pd.DataFrame]) -> Figure:
    """Plot a panel for each recorded quantity, with a line for each fit's history of epochs."""
    columns = [column for column in _CURVE_TITLES if column in histories[0]]
    figure = Figure(figsize=(10, 2.6), layout="constrained")
    (panels,) = figure.subplots(1, len(columns), squeeze=False)
    for axes, column in zip(panels, columns, strict=True):
        for history in histories:
            axes.plot(history.index + 1, history[column], ".-", color=BLUE, alpha=0.8)
        if history["step"].nunique() > 1:
            axes.axvline((history["step"] == 1).sum() + 0.5, **REFERENCE_LINE_STYLE)
        label_axes(axes, "Epoch", _CURVE_TITLES[column], xlim=(0.5, len(history) + 0.5))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    return figure


def _plot_synthesis(images: np.ndarray, config: JsrlConfig) -> Figure:
    """Plot the mean source and synthetic images, and the real one and the error if known."""
    source, target = (role.upper() for role in config.roles)
    target_style = {"cmap": "magma" if target == "PET" else "gray", "vmin": 0, "vmax": 1}
    panels: dict[str, tuple[np.ndarray, dict[str, Any]]] = {}
    source_image, synthetic, *real = images
    panels[source] = source_image, {"cmap": "gray"}
    if real:
        panels[f"Real {target}"] = real[0], target_style
    panels[f"Synthetic {target}"] = synthetic, target_style
    if real:
        error_style = {"cmap": "RdBu_r", "vmin": -0.3, "vmax": 0.3}
        panels["Synthetic − real"] = synthetic - real[0], error_style
    figure = Figure(figsize=(2.3 * len(panels), 5.6), layout="constrained")
    columns = figure.subplots(2, len(panels), height_ratios=[144, 176]).T
    for column, (title, (volume, style)) in zip(columns, panels.items(), strict=True):
        column[0].set_title(title, fontsize="medium")
        for axes, plane in zip(column, _SYNTHESIS_PLANES, strict=True):
            image = _draw_slice(axes, volume, plane, config.resolution, **style)
        figure.colorbar(image, ax=column, location="bottom", shrink=0.8, pad=0.02)
    return figure


def _plot_attention(diagnostics: list[ImageDiagnostics], config: JsrlConfig) -> Figure:
    """Plot the score's smoothed sensitivity to each voxel, averaged over the folds."""
    resolution = config.resolution
    background = np.mean([fold.background for fold in diagnostics], axis=0)
    sensitivity = np.mean([fold.sensitivity for fold in diagnostics], axis=0)
    sensitivity = smooth_array(sensitivity, 4 / resolution) * load_template_mask(resolution)
    sensitivity /= np.abs(sensitivity).max() or 1
    overlay = np.where(np.abs(sensitivity) > 0.25, sensitivity, np.nan)
    is_signed = not config.is_handcrafted
    style = {"cmap": "coolwarm", "vmin": -1} if is_signed else {"cmap": "YlOrRd", "vmin": 0}
    figure = Figure(figsize=(10, 2.7), layout="constrained")
    panels = figure.subplots(1, len(_ATTENTION_PLANES))
    for axes, plane in zip(panels, _ATTENTION_PLANES, strict=True):
        _draw_slice(axes, background, plane, resolution, cmap="gray")
        image = _draw_slice(axes, overlay, plane, resolution, vmax=1, alpha=0.85, **style)
        axes.set_title(f"{'xyz'[plane[0]]} = {plane[1]} mm", fontsize="medium")
    figure.colorbar(image, ax=panels, shrink=0.7, pad=0.01, ticks=[-1, 0, 1])
    return figure


def _draw_slice(
    axes: Axes, volume: np.ndarray, plane: tuple[int, int], resolution: int, **style: Any
) -> AxesImage:
    axis, position_mm = plane
    world_to_voxel = np.linalg.inv(build_network_grid(resolution).affine)
    index = round(float(transform_points(world_to_voxel, np.full((3, 1), position_mm))[axis, 0]))
    axes.set_axis_off()
    return axes.imshow(volume.take(index, axis).T, origin="lower", **style)
