"""Meaningful colours are distinguishable for colour-blind readers (Machado's simulation)."""

import re
from importlib.resources import files
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from colorspacious import cspace_convert
from matplotlib.colors import to_rgb

from prodromal.report.figures.brain_maps import plot_brain_map
from prodromal.report.figures.curves import assign_line_styles

#: In CAM02-UCS, where about 1 is just noticeable.
MIN_DISTANCE = 10

pytestmark = pytest.mark.parametrize("deficiency", ["protanomaly", "deuteranomaly", "tritanomaly"])


def simulate_vision(colours, deficiency):
    vision = {"name": "sRGB1+CVD", "cvd_type": deficiency, "severity": 100}
    simulated = cspace_convert([to_rgb(colour) for colour in colours], vision, "sRGB1").clip(
        0.001, 1
    )
    return cspace_convert(simulated, "sRGB1", "CAM02-UCS")


def compute_min_distance(colours, deficiency):
    return min(
        np.linalg.norm(first - second)
        for first, second in combinations(simulate_vision(colours, deficiency), 2)
    )


def test_curve_colours_are_distinguishable(deficiency):
    colours = [style["color"] for style in assign_line_styles("abcdefg").values()]
    assert compute_min_distance(colours, deficiency) > MIN_DISTANCE
    if deficiency == "deuteranomaly":
        assert (
            compute_min_distance(["tab:red", "tab:green"], deficiency) < MIN_DISTANCE
        )  # the check can fail


@pytest.mark.parametrize(
    ("template", "pattern"),
    [
        ("subject.html", r"\.(?:positive|negative|subject) \{ stroke: (#\w+)"),
        ("quality.html", r"\.(?:fail|check|pass) \{.*background: (#\w+)"),
    ],
)
def test_class_and_verdict_colours_are_distinguishable(deficiency, template, pattern):
    text = files("prodromal.report").joinpath("templates", template).read_text(encoding="utf-8")
    colours = re.findall(pattern, text)
    assert len(colours) == 3 and compute_min_distance(colours, deficiency) > MIN_DISTANCE


def test_brain_map_lightness_increases_with_frequency(deficiency):
    palette = plot_brain_map(pd.Series({"insula_left": 1.0})).axes[0].images[1].cmap
    assert (np.diff(simulate_vision(palette(np.linspace(0, 1, 6)), deficiency)[:, 0]) > 5).all()
