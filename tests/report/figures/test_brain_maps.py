import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import prodromal
from prodromal.imaging.atlas import load_atlas
from prodromal.report.figures.brain_maps import get_install_hint, plot_brain_map, plot_brain_maps
from prodromal.report.figures.rendering import embed_figure


def find_overlay_pixels(figure):
    """Return each slice's axes, and the row and column indices of its overlay."""
    slices = (axes for axes in figure.axes if axes.images)
    return [(axes, *np.nonzero(~axes.images[1].get_array().mask)) for axes in slices]


@pytest.mark.parametrize("region", ["hippocampus_left", "precuneus_right", "cerebellum_left"])
def test_a_region_is_painted_on_the_side_that_carries_its_letter(region):
    figure, sides = plot_brain_map(pd.Series({region: 1.0})), []
    figure.draw_without_rendering()
    for axes, rows, columns in find_overlay_pixels(figure):
        letters = {text.get_text(): text.get_window_extent().x0 for text in axes.texts}
        assert letters["L"] < letters["R"]
        x = axes.transData.transform(np.c_[columns, rows])[:, 0]
        sides += list(abs(x - letters["L"]) < abs(x - letters["R"]))
    assert len(sides) > 500
    assert np.mean(np.equal(sides, region.endswith("left"))) > 0.9  # some cross the midline


def test_every_region_of_a_scattered_dozen_is_on_some_slice():
    names = np.random.default_rng(0).choice(load_atlas().names, 12, replace=False)
    frequencies = pd.Series(np.arange(1, 13) / 16, names)
    slices = [
        axes.images[1].get_array() for axes, *_ in find_overlay_pixels(plot_brain_map(frequencies))
    ]
    assert set(np.ma.concatenate(slices).compressed()) == set(frequencies)


def test_maps_are_drawn_for_atlas_regions_and_nothing_else():
    simulated = prodromal.simulate_table().table.filter(regex=r"^(pet|csf)\.").columns
    frequencies = pd.Series(0.5, [*load_atlas().get_column_names("mri"), *simulated])
    maps = {name: embed_figure(figure) for name, figure in plot_brain_maps(frequencies).items()}
    assert list(maps) == ["mri", "pet"] and maps["mri"] == maps["pet"]
    assert maps["mri"].startswith("data:image/png") and not get_install_hint(frequencies)
    assert not plot_brain_maps(frequencies * 0)
    assert not plot_brain_maps(pd.Series(1.0, ["mri.hippocampus_left", "mri.etiv", "mri.nwbv"]))


def test_a_missing_imaging_extra_gives_a_hint_and_no_error():
    script = """
import sys; sys.modules["nilearn"] = None
import pandas as pd
from prodromal.report.figures.brain_maps import plot_brain_maps, get_install_hint
frequencies = pd.Series({"mri.hippocampus_left": 1.0})
tau_hint = get_install_hint(pd.Series({"csf.tau": 1.0}))
print(plot_brain_maps(frequencies), repr(tau_hint), get_install_hint(frequencies))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.startswith("{} '' Brain maps") and "pip install '.[imaging]'" in output
