import numpy as np
import pytest

from prodromal.imaging.atlas import load_atlas
from prodromal.imaging.network_grid import build_network_grid, load_template_t1
from prodromal.methods.handcrafted.features import (
    estimate_grey_matter,
    extract_features,
    render_locations,
)

KINDS = ["roi", "pbm", "llep"]


def make_hippocampus_mask(resolution, radius_mm):
    points = build_network_grid(resolution).get_points()
    return radius_mm > np.linalg.norm(points.T - [-26, -20, -14], axis=-1).T


@pytest.mark.parametrize("kind", KINDS)
def test_features_are_invariant_to_image_scale(kind):
    image = load_template_t1(4)
    np.testing.assert_allclose(
        extract_features(kind, 0.3 * image, 4), extract_features(kind, image, 4), atol=1e-4
    )


@pytest.mark.parametrize("resolution", [2, 4])
@pytest.mark.parametrize("kind", KINDS)
def test_the_location_that_changes_most_overlaps_the_lesion(kind, resolution):
    image, lesion = load_template_t1(resolution), make_hippocampus_mask(resolution, 7)
    healthy, lesioned = (
        extract_features(kind, volume, resolution) for volume in (image, image * ~lesion)
    )
    change = np.abs(healthy - lesioned).sum(axis=1)
    assert (render_locations(kind, change == change.max(), resolution) * lesion).any()
    assert healthy.shape == extract_features(kind, load_template_t1(4), 4).shape
    if kind == "roi":
        assert load_atlas().names[change.argmax()] == "hippocampus_left"


def test_each_histogram_sums_to_one():
    histograms = extract_features("llep", load_template_t1(4), 4).reshape(-1, 6, 4)
    np.testing.assert_allclose(histograms.sum(axis=-1), 1, atol=1e-5)


def test_a_dark_lesion_lowers_grey_matter_only_inside_it():
    t1, lesion = load_template_t1(4), make_hippocampus_mask(4, 7)
    healthy, lesioned = (
        estimate_grey_matter(volume, 4) for volume in (t1, np.where(lesion, 0.6 * t1, t1))
    )
    assert lesioned[lesion].sum() < 0.6 * healthy[lesion].sum()
    np.testing.assert_allclose(lesioned[~lesion], healthy[~lesion], atol=0.02)
