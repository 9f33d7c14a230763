import numpy as np
import pytest
from nibabel.affines import apply_affine
from scipy import ndimage

from prodromal.imaging.registration.deformable import Warp
from prodromal.imaging.registration.normalisation import fit_affine
from prodromal.imaging.registration.similarity import ExplainedVariance, LocalCorrelation
from prodromal.imaging.volume import Grid, Volume


@pytest.mark.parametrize("local", [True, False])
def test_similarity_gradient_matches_finite_differences(local):
    rng = np.random.default_rng(0)
    fixed, noise, change = ndimage.gaussian_filter(rng.normal(size=(3, 24, 24, 24)), (0, 1, 1, 1))
    if local:
        similarity = LocalCorrelation(fixed, np.pad(np.ones((10, 10, 10)), 7), 1.5)
    else:
        fixed, noise, change = fixed.ravel(), noise.ravel(), change.ravel()
        similarity = ExplainedVariance(np.stack([fixed, fixed**2]))
    moving, change = fixed + noise, 0.01 * (change + noise)
    finite_difference = (similarity(moving + change)[0] - similarity(moving - change)[0]) / 2
    assert np.vdot(similarity(moving)[1], change) == pytest.approx(finite_difference, rel=0.01)


def test_sinusoidal_warp_has_the_analytic_jacobian_and_an_inverse():
    grid = Grid.from_bounds((-40,) * 3, (40,) * 3, 2)
    points = grid.get_points()
    warp, interior = Warp(6 * np.sin(points / 10), grid), (..., *[slice(6, -6)] * 3)
    expected = (1 + 0.6 * np.cos(points / 10)).prod(axis=0)
    assert warp.compute_jacobian_determinant().data[interior] == pytest.approx(
        expected[interior], rel=0.04
    )
    assert abs(warp(warp.invert()(points)) - points)[interior].max() < 0.2


@pytest.mark.parametrize("degrees", [(-35, 0, 0), (25, 15, 0), (0, -15, 20)])
def test_a_tilted_head_is_found_far_from_the_origin(phantom, make_rigid, degrees):
    image, transform = phantom.make_t1(), make_rigid(degrees, (200, -300, 150))
    upright, tilted = (
        fit_affine(Volume(image.get_fdata(dtype="f4") / 700, affine))
        for affine in (image.affine, transform @ image.affine)
    )
    assert abs(apply_affine(tilted - transform @ upright, 60 * np.eye(3))).max() < 1


def test_the_known_deformation_is_recovered(phantom, healthy_subject):
    t1, _ = healthy_subject._t1_analysis
    parenchyma = (phantom.tissue_maps[1] + phantom.tissue_maps[2]) > 0.5
    actual = t1.affine[:3, :3] @ t1.warp(phantom.template_points[parenchyma].T)
    expected = apply_affine(phantom.make_t1().affine, np.argwhere(parenchyma)) - t1.affine[:3, 3]
    assert np.linalg.norm(actual.T - expected, axis=1).mean() < 0.7
    assert t1.warp.compute_jacobian_determinant().data.min() > 0
