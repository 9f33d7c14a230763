import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine
from scipy import ndimage

from prodromal.imaging.volume import Volume, smooth_array

shapes = st.tuples(*[st.integers(2, 14)] * 3)
seeds = st.integers(0, 999)


def make_random_volume(shape, rng):
    affine = np.eye(4)
    affine[:3] += rng.uniform(-0.2, 0.2, (3, 4))
    return Volume(rng.random(shape, np.float32), affine)


@given(shapes, seeds)
def test_interpolation_equals_scipy(shape, seed):
    rng = np.random.default_rng(seed)
    volume = make_random_volume(shape, rng)
    voxels = rng.uniform(-2, np.add(shape, 1), (50, 3))
    points = apply_affine(volume.affine, voxels).T
    expected = ndimage.map_coordinates(volume.data, voxels.T, order=1, mode="nearest")
    inside = ((voxels >= -0.5) & (voxels <= np.subtract(shape, 0.5))).all(axis=1)
    assert volume.sample(points, extend=True) == pytest.approx(expected, abs=1e-4)
    assert volume.sample(points) == pytest.approx(expected * inside, abs=1e-4)
    assert (volume.contains_points(points) == inside).all()
    nearest = ndimage.map_coordinates(volume.data, voxels.T, order=0, mode="nearest")
    assert volume.sample_nearest(points) == pytest.approx(nearest * inside)


def test_gradient_of_a_ramp_is_in_world_coordinates():
    grid = make_random_volume((9, 9, 9), np.random.default_rng(0)).grid
    ramp = Volume(np.tensordot([1, -2, 3], grid.get_points(), 1), grid.affine)
    _, gradient = ramp.sample_with_gradient(grid.get_points()[:, 3, 3, 3:5] + 0.1, np.eye(4))
    assert pytest.approx(np.array([[1, -2, 3]] * 2), abs=1e-3) == gradient.T


def test_smoothing_equals_scipy_away_from_the_edge():
    data = np.random.default_rng(0).random((30, 31, 32), np.float32)
    interior = (slice(9, -9),) * 3
    expected = ndimage.gaussian_filter(data, [1, 2, 0.6])
    assert smooth_array(data, np.array([1, 2, 0.6]))[interior] == pytest.approx(
        expected[interior], abs=1e-3
    )


@given(shapes, seeds, st.floats(1, 5))
def test_downsampling_preserves_the_total_and_the_centre(shape, seed, spacing):
    fine = make_random_volume(shape, np.random.default_rng(seed))
    coarse = fine.downsample(spacing)
    totals = [volume.data.sum() * volume.grid.voxel_ml for volume in (fine, coarse)]
    centres = [volume.grid.get_points().mean(axis=(1, 2, 3)) for volume in (fine, coarse)]
    assert totals[1] == pytest.approx(totals[0], rel=1e-4)
    assert centres[1] == pytest.approx(centres[0], abs=1e-3)
