"""Trilinear interpolation, JIT-compiled: the inner loop of every registration."""

from functools import partial

import numpy as np

from prodromal.jit import jit_compile

_jit_fastmath = partial(jit_compile, fastmath=True)
_ZERO, _HALF = np.float32(0), np.float32(0.5)


@_jit_fastmath
def _locate_cell(matrix: np.ndarray, axis: int, x: float, y: float, z: float, size: int) -> tuple:
    """Return a point's lower voxel index on `axis`, its fractional part, and if it is inside."""
    coordinate = matrix[axis, 0] * x + matrix[axis, 1] * y + matrix[axis, 2] * z + matrix[axis, 3]
    clamped = min(max(coordinate, _ZERO), np.float32(size - 1))
    lower = max(min(int(clamped), size - 2), 0)
    return np.uint64(lower), clamped - np.float32(lower), abs(coordinate - clamped) <= _HALF


@_jit_fastmath
def _interpolate_cell(
    flat: np.ndarray,
    start: np.uint64,
    row: np.uint64,
    plane: np.uint64,
    u: float,
    v: float,
    w: float,
) -> tuple:
    """Return the value and gradient in one cell. `row` and `plane` are the strides of `flat`."""
    step = np.uint64(1)
    a, b, c, d = flat[start], flat[start + row], flat[start + plane], flat[start + plane + row]
    da, db = flat[start + step] - a, flat[start + row + step] - b
    dc, dd = flat[start + plane + step] - c, flat[start + plane + row + step] - d
    a, b, c, d = a + w * da, b + w * db, c + w * dc, d + w * dd
    near, far = a + v * (b - a), c + v * (d - c)
    d_near, d_far = da + v * (db - da), dc + v * (dd - dc)
    along_y = b - a + u * (d - c - b + a)
    return near + u * (far - near), far - near, along_y, d_near + u * (d_far - d_near)


@_jit_fastmath
def _interpolate_points(
    images: np.ndarray, matrix: np.ndarray, points: np.ndarray, extend: bool, out: np.ndarray
) -> None:
    """Sample one or three `images` (K, X, Y, Z) at `matrix` applied to `points` (3, N).

    `out` is (K, N), or (4, N) for one image's values and their gradient per voxel. Outside the
    images the value is 0, or that of the edge with `extend`.
    """
    _, nx, ny, nz = images.shape
    flat = images.reshape(-1)
    row, plane, size = np.uint64(nz), np.uint64(ny * nz), np.uint64(nx * ny * nz)
    row_count = len(out)
    for n in range(points.shape[1]):
        x, y, z = points[0, n], points[1, n], points[2, n]
        i, u, in_x = _locate_cell(matrix, 0, x, y, z, nx)
        j, v, in_y = _locate_cell(matrix, 1, x, y, z, ny)
        k, w, in_z = _locate_cell(matrix, 2, x, y, z, nz)
        start, gain = i * plane + j * row + k, np.float32(extend | (in_x & in_y & in_z))
        value, dx, dy, dz = _interpolate_cell(flat, start, row, plane, u, v, w)
        out[0, n] = gain * value
        if row_count == 3:
            out[1, n] = gain * _interpolate_cell(flat, start + size, row, plane, u, v, w)[0]
            out[2, n] = gain * _interpolate_cell(flat, start + size + size, row, plane, u, v, w)[0]
        elif row_count == 4:
            out[1, n], out[2, n], out[3, n] = gain * dx, gain * dy, gain * dz


def sample_trilinear(
    images: np.ndarray, to_voxels: np.ndarray, points: np.ndarray, *, extend: bool, row_count: int
) -> np.ndarray:
    """Interpolate at `points` (3, ...), converted to the one memory layout that is compiled."""
    images, matrix, flat = (
        np.ascontiguousarray(array, np.float32)
        for array in (images, to_voxels, points.reshape(3, -1))
    )
    out = np.empty((row_count, flat.shape[1]), np.float32)
    _interpolate_points(images, matrix, flat, extend, out)
    return out.reshape(row_count, *points.shape[1:])
