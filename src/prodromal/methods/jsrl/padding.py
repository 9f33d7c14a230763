"""Reflection padding of channels-last volumes, as a gather of whole voxels.

On CUDA, PyTorch's padding changes the memory format, and its gradient is not deterministic.
Volumes are (batch, channels, depth, height, width), and `size` voxels are added on every side.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def pad_by_reflection(volumes: Tensor, size: int) -> Tensor:
    return _ReflectionPad.apply(volumes, size)


class _ReflectionPad(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, volumes: Tensor, size: int) -> Tensor:
        context.shape, context.size = volumes.shape[2:], size
        return gather_padded_slab(volumes, size, slice(None))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        copies, offsets = _invert_index(context.shape, context.size, gradient.device)
        sums = [
            functional.embedding_bag(copies, voxels.flatten(0, 2), offsets, mode="sum")
            for voxels in gradient.movedim(1, -1)
        ]
        total = torch.stack(sums) if len(sums) > 1 else sums[0][None]
        return total.unflatten(1, context.shape).movedim(-1, 1), None


def gather_padded_slab(volumes: Tensor, size: int, depths: slice) -> Tensor:
    """Return these `depths` of the padded volumes."""
    count, channels, *shape = volumes.shape
    index = _build_index(tuple(shape), size, volumes.device)[depths]
    voxels = volumes.movedim(1, -1).reshape(count, -1, channels)
    slabs = [rows.index_select(0, index.flatten()) for rows in voxels]
    padded = torch.stack(slabs) if count > 1 else slabs[0]
    return padded.view(count, *index.shape, channels).movedim(-1, 1)


def add_padded_slab(total: Tensor, slab: Tensor, start: int, size: int) -> None:
    """Add each voxel of `slab` to its source in `total`: the adjoint of `gather_padded_slab`.

    The slab begins at the padded depth `start`, and is overwritten.
    """
    for axis in (3, 4):
        end = slab.shape[axis] - size
        slab.narrow(axis, size + 1, size).add_(slab.narrow(axis, 0, size).flip(axis))
        slab.narrow(axis, end - size - 1, size).add_(slab.narrow(axis, end, size).flip(axis))
        slab = slab.narrow(axis, size, end - size)
    depth, first = total.shape[2], start - size
    low, high = max(first, 0), min(first + slab.shape[2], depth)
    if low < high:
        total[:, :, low:high].add_(slab[:, :, low - first : high - first])
    for index in range(first, first + slab.shape[2]):
        if not 0 <= index < depth:
            total[:, :, _reflect(index, depth)].add_(slab[:, :, index - first])


def _reflect(index: int, length: int) -> int:
    return length - 1 - abs(length - 1 - abs(index))


@cache
@torch.inference_mode(False)
def _build_index(shape: tuple[int, ...], size: int, device: torch.device) -> Tensor:
    """Return, for each padded voxel, the flat index of the voxel that it repeats."""
    index = torch.zeros((), dtype=torch.int32)
    for length in shape:
        sources = [_reflect(position, length) for position in range(-size, length + size)]
        index = index[..., None] * length + torch.tensor(sources, dtype=torch.int32)
    return index.to(device)


@cache
def _invert_index(shape: tuple[int, ...], size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the padded voxels sorted by their source, and each source's offset among them."""
    sources, copies = _build_index(shape, size, torch.device("cpu")).flatten().sort(stable=True)
    counts = sources.bincount()
    return copies.to(device), (counts.cumsum(0) - counts).to(device)
