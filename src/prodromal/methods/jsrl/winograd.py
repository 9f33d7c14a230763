"""A 3³ convolution by Winograd's minimal filtering (Lavin and Gray 2016), in matrix products.

A tile of 4³ outputs takes 6³ multiplications for each pair of channels, in place of 4³ × 3³. The
transforms amplify rounding errors, so this is for float32 and not for bfloat16.
"""

import math
from functools import cache, reduce

import numpy as np
import torch
from torch import Tensor

#: The finite interpolation points. One more lies at infinity.
_POINTS = (0, 1, -1, 2, -0.5)


def convolve_reflected(volumes: Tensor, weight: Tensor) -> Tensor:
    """Convolve CPU volumes (batch, C, D, H, W) by weight (C, C, 3, 3, 3), padded by reflection."""
    to_input, to_kernel, to_output = _build_transforms(volumes.shape[2:])
    count, channels = volumes.shape[:2]
    tiled_shape = [size for matrix in to_input for size in matrix.shape[:2]]
    tiles = _multiply_axes(volumes.movedim(1, -1), [matrix.flatten(0, 1) for matrix in to_input])
    # From (batch, point, tile, point, tile, point, tile, channel) to the points first.
    tiles = tiles.view(count, *tiled_shape, channels).permute(1, 3, 5, 0, 2, 4, 6, 7)
    kernels = to_kernel @ weight.permute(2, 3, 4, 1, 0).reshape(27, -1)
    products = tiles.reshape(len(kernels), -1, channels) @ kernels.view(-1, channels, channels)
    products = products.view(tiles.shape).permute(3, 0, 4, 1, 5, 2, 6, 7)
    products = products.reshape(count, *(matrix.shape[1] for matrix in to_output), channels)
    return _multiply_axes(products, to_output).movedim(-1, 1)


def _multiply_axes(voxels: Tensor, matrices: list[Tensor]) -> Tensor:
    """Apply one matrix along each spatial axis of (batch, D, H, W, C)."""
    for axis, matrix in enumerate(matrices, 1):
        before, after = voxels.shape[:axis], voxels.shape[axis + 1 :]
        lines = voxels.reshape(before.numel(), -1, after.numel())
        voxels = torch.bmm(matrix.expand(len(lines), -1, -1), lines).view(*before, -1, *after)
    return voxels


@cache
@torch.inference_mode(False)
def _build_transforms(shape: tuple[int, ...]) -> tuple[list[Tensor], Tensor, list[Tensor]]:
    inputs, kernels, outputs = zip(*map(_build_axis_transforms, shape), strict=True)
    return list(inputs), reduce(torch.kron, kernels), list(outputs)


def _build_axis_transforms(length: int) -> list[Tensor]:
    """Return the transforms of the input, the kernel and the output along an axis of this length.

    Their shapes are (point, tile, length), (point, 3) and (length, point × tile). The first
    includes the padding.
    """
    tile_size = min((3, 4), key=lambda size: (size + 2) * math.ceil(length / size))
    point_count, tile_count = tile_size + 2, math.ceil(length / tile_size)

    def evaluate_powers(count: int) -> np.ndarray:
        finite = np.vander(_POINTS[: point_count - 1], count, increasing=True)
        return np.vstack([finite, np.eye(count)[-1]])

    padded = np.pad(np.eye(length), [(1, 1), (0, 0)], "reflect")
    padded = np.pad(padded, [(0, tile_size), (0, 0)])
    windows = padded[np.arange(point_count)[:, None] + tile_size * np.arange(tile_count)]
    to_input = np.tensordot(np.linalg.inv(evaluate_powers(point_count)).T, windows, 1)
    to_output = np.einsum("pi,st->sipt", evaluate_powers(tile_size), np.eye(tile_count))
    to_output = to_output.reshape(tile_count * tile_size, -1)[:length]
    return [torch.tensor(matrix).float() for matrix in (to_input, evaluate_powers(3), to_output)]
