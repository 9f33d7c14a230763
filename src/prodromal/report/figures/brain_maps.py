"""Maps of the atlas regions that were selected most often."""

import re
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from prodromal.cohort.columns import get_modality
from prodromal.errors import InputError
from prodromal.simulate.table import PAIRED_REGIONS

if TYPE_CHECKING:  # needs the imaging extra
    from prodromal.imaging.atlas import Atlas

#: A map shows this many regions, and any that tie with the last.
MAX_REGION_COUNT = 12

#: The axial slices that a map may show, as voxel indices of the 1 mm template.
_CANDIDATE_SLICES = np.arange(24, 150, 2)
_AAL_FEATURE_PATTERN = re.compile(
    rf"[^.]+\.(({'|'.join(PAIRED_REGIONS)}|cerebelum_\w+)_(left|right)|vermis[\d_]*)"
)


def plot_brain_maps(frequencies: pd.Series) -> dict[str, Figure]:
    """Return a map for each modality of AAL regions, or none without the imaging extra.

    `frequencies` are between 0 and 1, and indexed by feature name.
    """
    if get_install_hint(frequencies):
        return {}
    top_regions = _find_top_regions(frequencies)
    return {modality: plot_brain_map(regions) for modality, regions in top_regions.items()}


def get_install_hint(frequencies: pd.Series) -> str:
    """Return how to install the imaging extra if the maps of `frequencies` lack it, or else ""."""
    try:
        if _find_top_regions(frequencies):
            import_module("prodromal.imaging")
    except InputError:
        return (
            "Brain maps of these regions need the 'imaging' extra. In prodromal's source "
            "directory, run: pip install '.[imaging]'"
        )
    return ""


def plot_brain_map(frequencies: pd.Series) -> Figure:
    """Plot six axial slices, coloured by `frequencies`, which are indexed by region name."""
    from prodromal.imaging.template import TEMPLATE_GRID

    atlas, t1, areas = _load_anatomy()
    # The simulated table has one value for each half of the cerebellum, and one for the vermis.
    parent_names = [
        re.sub(r"^cerebelum_\w+_|^(vermis).*", lambda match: match[1] or "cerebellum_", name)
        for name in atlas.names
    ]
    by_region = (frequencies.reindex(names).to_numpy() for names in (atlas.names, parent_names))
    by_label = np.r_[np.nan, np.fmax(*by_region)]  # label 0 is the background
    figure = Figure(figsize=(5, 4.7))
    margins = {"left": 0.01, "right": 0.99, "top": 0.95, "bottom": 0.14, "wspace": 0.02}
    panels = figure.subplots(2, 3, gridspec_kw=margins | {"hspace": 0.12}).ravel()
    for axes, z in zip(panels, _select_slices(areas, by_label > 0, len(panels)), strict=True):
        # The template's first axis runs from the subject's left to their right.
        brain = np.ma.masked_equal(t1[:, :, z].T, 0)
        axes.imshow(brain, cmap="gray", vmin=-70, vmax=245, origin="lower")
        overlay = by_label[atlas.labels[:, :, z]].T
        image = axes.imshow(overlay, cmap="plasma", vmin=0, vmax=1, origin="lower")
        title = f"z = {z + TEMPLATE_GRID.affine[2, 3]:.0f} mm".replace("-", "−")
        axes.set_title(title, size="small", y=1)
        axes.text(14, 190, "L", weight="bold", ha="left")
        axes.text(166, 190, "R", weight="bold", ha="right")
        axes.set(xlim=(10, 170), ylim=(10, 205))
        axes.set_axis_off()
    colorbar = figure.colorbar(image, figure.add_axes((0.2, 0.1, 0.6, 0.025)), location="bottom")
    colorbar.set_label("Share of fits")
    colorbar.ax.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


@cache
def _load_anatomy() -> tuple["Atlas", np.ndarray, np.ndarray]:
    """Return the atlas, the T1 template, and the regions' areas (candidate slices × labels)."""
    from prodromal.imaging.atlas import load_atlas
    from prodromal.imaging.template import read_template_image

    atlas = load_atlas()
    slices = (atlas.labels[:, :, z].ravel() for z in _CANDIDATE_SLICES)
    areas = [np.bincount(labels, minlength=len(atlas.names) + 1) for labels in slices]
    return atlas, read_template_image("t1"), np.array(areas)


def _find_top_regions(frequencies: pd.Series) -> dict[str, pd.Series]:
    """Return the most frequent regions of each modality whose features are mostly AAL regions."""
    top_regions = {}
    for modality, features in frequencies.groupby(get_modality):
        regions = features[[bool(_AAL_FEATURE_PATTERN.fullmatch(name)) for name in features.index]]
        largest = regions[regions > 0].nlargest(MAX_REGION_COUNT, keep="all")
        if len(largest) and len(regions) > len(features) / 2:
            top_regions[str(modality)] = largest.rename(lambda name: name.partition(".")[2])
    return top_regions


def _select_slices(areas: np.ndarray, label_mask: np.ndarray, count: int) -> list[int]:
    """Greedily select `count` slices, at least 6 mm apart, that cover the masked labels best."""
    visibility = np.sqrt(areas / areas.max(axis=0).clip(1))[:, label_mask]
    coverage, is_available, selected = np.zeros(visibility.shape[1]), np.ones(len(areas), bool), []
    for _ in range(count):
        gains = np.maximum(visibility, coverage).sum(axis=1) + 1e-3 * visibility.sum(axis=1)
        best = np.argmax(np.where(is_available, gains - 1e-6 * abs(_CANDIDATE_SLICES - 80), -1))
        coverage = np.maximum(coverage, visibility[best])
        is_available &= abs(_CANDIDATE_SLICES - _CANDIDATE_SLICES[best]) >= 6
        selected.append(int(_CANDIDATE_SLICES[best]))
    return sorted(selected)
