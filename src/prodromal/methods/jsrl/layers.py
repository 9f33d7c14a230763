"""PyTorch's 3D layers, rearranged for speed. Each has its parent's weights and gives its numbers.

A convolution with one input or one output channel leaves the vector units nearly empty. These
fold neighbouring voxels into the channels, which costs nothing in channels-last memory.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.backends import mkldnn
from torch.nn import functional
from torch.nn.grad import conv3d_weight

from prodromal.methods.jsrl.padding import add_padded_slab, gather_padded_slab, pad_by_reflection
from prodromal.methods.jsrl.winograd import convolve_reflected

CHANNELS_LAST = torch.channels_last_3d
_SLAB_VALUES = 6_200_000
#: Up to this channels × depth × height, PyTorch convolves one float32 volume with a fallback that
#: is up to five times as slow as oneDNN, unless the volume has oneDNN's own layout.
_MAX_FALLBACK_SIZE = 20_480


class InstanceNorm(nn.InstanceNorm3d):
    """Batch norm of one volume at a time, which has fast channels-last kernels."""

    def forward(self, volumes: Tensor) -> Tensor:
        normalised = [
            functional.batch_norm(volume, None, None, self.weight, self.bias, True, eps=self.eps)
            for volume in (volumes.split(1) if len(volumes) > 1 else [volumes])
        ]
        return torch.cat(normalised) if len(normalised) > 1 else normalised[0]


class ReflectedConv3d(nn.Conv3d):
    """3³ with reflection padding, between equal numbers of channels."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 3, padding=1, padding_mode="reflect", bias=False)

    def forward(self, volumes: Tensor) -> Tensor:
        if _is_cpu_float32(volumes):
            return convolve_reflected(volumes, self.weight)
        return _convolve(pad_by_reflection(volumes, 1), self.weight)


class Conv3d(nn.Conv3d):
    """A zero-padded convolution that uses oneDNN for small volumes too."""

    def forward(self, volumes: Tensor) -> Tensor:
        return _convolve(volumes, self.weight, self.bias, self.stride, self.padding)


class ConvTranspose3d(nn.ConvTranspose3d):
    """3³ with stride 2, to half as many channels. It uses oneDNN for small volumes too."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels // 2, 3, 2, 1, output_padding=1, bias=False)

    def forward(self, volumes: Tensor) -> Tensor:  # type: ignore[override]
        return _convolve(volumes, self.weight, None, 2, 1, 1, function=functional.conv_transpose3d)


class SingleInputConv3d(nn.Conv3d):
    """7³ from one channel, with reflection padding. It makes two neighbouring voxels at once."""

    def __init__(self, channels: int) -> None:
        super().__init__(1, channels, 7, padding=3, padding_mode="reflect", bias=False)

    def forward(self, volumes: Tensor) -> Tensor:
        windows = _unfold_windows(pad_by_reflection(volumes, 3))
        return _regroup_channels(
            _convolve(windows, _build_window_kernel(self.weight[:, 0])), self.out_channels
        )


class SingleOutputConv3d(nn.Conv3d):
    """7³ to one channel, with reflection padding.

    Each of the kernel's seven planes gets output channels of its own, for two neighbouring voxels.
    The planes' results are then shifted and added.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(channels, 1, 7, padding=3, padding_mode="reflect", bias=False)

    def forward(self, volumes: Tensor) -> Tensor:
        # An eighth plane of zeros makes 16 output channels, which fill the vector units.
        kernel = functional.pad(self.weight[0].detach(), [0, 0, 0, 0, 0, 1])
        # From (position, channel, plane, row, pair of columns, column in the pair).
        planes = _shift_kernel_pair(kernel).unflatten(-1, (4, 2)).permute(0, 2, 5, 1, 3, 4)
        kernels = (
            planes.reshape(16, -1, 1, 7, 4),
            _build_window_kernel(self.weight[0].flip(1, 2, 3)),
        )
        return _PlaneSum.apply(
            volumes.contiguous(memory_format=CHANNELS_LAST),
            *(kernel.to(volumes.dtype, memory_format=CHANNELS_LAST) for kernel in kernels),
        )


class _PlaneSum(torch.autograd.Function):
    """out[d] = Σₖ plane k of the kernel, applied to padded slice d + k.

    The backward pass is a convolution from one channel by the `mirrored` kernel, which therefore
    takes the weights' gradient. On a CPU both passes work in slabs, because allocating the whole
    padded volume and its gradient costs as much as the arithmetic.
    """

    @staticmethod
    def forward(context: Any, volumes: Tensor, kernel: Tensor, mirrored: Tensor) -> Tensor:
        context.save_for_backward(volumes, mirrored)
        slabs = [
            _regroup_channels(functional.conv3d(pairs, kernel), 8)
            for _, pairs in _iterate_slabs(volumes)
        ]
        planes = (torch.cat(slabs, dim=2) if len(slabs) > 1 else slabs[0])[:, :7]
        shifted = planes.unfold(2, 7, 1).diagonal(dim1=1, dim2=5)
        return shifted.sum(dim=-1, dtype=torch.float32)[:, None]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor]:
        volumes, kernel = context.saved_tensors
        windows = _unfold_windows(functional.pad(gradient.to(kernel.dtype), [6] * 6))
        volume_gradient = torch.zeros_like(volumes)
        kernel_gradient = torch.zeros_like(kernel, dtype=torch.float32)
        for start, pairs in _iterate_slabs(volumes):
            slab_windows = windows.narrow(2, start, pairs.shape[2] + 6)
            kernel_gradient += conv3d_weight(slab_windows, kernel.shape, pairs)
            slab_gradient = _regroup_channels(_convolve(slab_windows, kernel), volumes.shape[1])
            add_padded_slab(volume_gradient, slab_gradient, start, 3)
        return volume_gradient, None, kernel_gradient


def _iterate_slabs(volumes: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Yield each slab's first index in the padded depth, and its padded pairs of voxels."""
    depth = volumes.shape[2] + 6
    thickness = max(1, _SLAB_VALUES // volumes[:, :, 0].numel()) if volumes.is_cpu else depth
    for start in range(0, depth, thickness):
        slab = gather_padded_slab(volumes, 3, slice(start, start + thickness))
        yield start, _regroup_channels(slab, 2 * slab.shape[1])


class BoxFilter(nn.AvgPool3d):
    """The mean over 3³ voxels, as a matrix product. Its CUDA gradient is deterministic."""

    def __init__(self) -> None:
        super().__init__(3, 1, 1)

    def forward(self, volumes: Tensor) -> Tensor:
        shape = volumes.shape[2:]
        impulses = torch.eye(shape.numel(), device=volumes.device).unflatten(1, shape)
        return (volumes.flatten(2) @ super().forward(impulses).flatten(1)).unflatten(2, shape)


class StridedInputConv3d(nn.Conv3d):
    """4³ with stride 2 from one channel or two, as 2³ on blocks of eight voxels."""

    def __init__(self, channels: int, inputs: int = 1) -> None:
        super().__init__(inputs, channels, 4, stride=2, padding=1, bias=False)

    def forward(self, volumes: Tensor) -> Tensor:
        return _convolve(
            _unfold_blocks(functional.pad(volumes, [1] * 6)), _unfold_blocks(self.weight)
        )


class ConcatConv3d(nn.Conv3d):
    """3³ over several feature maps as if they were concatenated, without that copy."""

    def __init__(self, channels: int, out_channels: int, stride: int) -> None:
        super().__init__(channels, out_channels, 3, stride, padding=1)

    def forward(self, *maps: Tensor) -> Tensor:
        kernels = self.weight.split([tensor.shape[1] for tensor in maps], dim=1)
        total = _convolve(maps[0], kernels[0], self.bias, self.stride, self.padding)
        for tensor, kernel in zip(maps[1:], kernels[1:], strict=True):
            total = total + _convolve(tensor, kernel, None, self.stride, self.padding)
        return total


class MatmulOutputConv3d(nn.Conv3d):
    """4³ from many channels to one: a matrix product for all 64 taps, then shifted and added.

    Always float32, since its output is a score.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(channels, 1, 4, padding=1)

    def forward(self, volumes: Tensor) -> Tensor:
        with torch.autocast(volumes.device.type, enabled=False):
            taps = volumes.movedim(1, -1).float() @ self.weight[0].flatten(1)
        taps = functional.pad(taps, [0, 0] + [1] * 6).unflatten(-1, (4, 4, 4))
        for axis in (1, 2, 3):  # tap k of each axis comes from the voxel k further on
            taps = taps.unfold(axis, 4, 1).diagonal(dim1=4, dim2=-1).sum(dim=-1)
        return taps[:, None] + self.get_parameter("bias")


def _convolve(
    volumes: Tensor,
    kernel: Tensor,
    *arguments: object,
    function: Callable[..., Tensor] = functional.conv3d,
) -> Tensor:
    """Call `function` in the memory layout that is fastest for this input."""
    is_small = len(volumes) == 1 and volumes.shape[:4].numel() <= _MAX_FALLBACK_SIZE
    uses_fallback = is_small and min(kernel.shape[-2:]) <= 3 and _is_cpu_float32(volumes)
    if uses_fallback and mkldnn.is_available():
        result = function(volumes.to_mkldnn(), kernel, *arguments).to_dense()
        return result.contiguous(memory_format=CHANNELS_LAST)
    volumes, kernel = (x.contiguous(memory_format=CHANNELS_LAST) for x in (volumes, kernel))
    return function(volumes, kernel, *arguments)


def _is_cpu_float32(volumes: Tensor) -> bool:
    return (
        volumes.is_cpu and volumes.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    )


def _unfold_windows(volumes: Tensor) -> Tensor:
    """Unfold one channel to eight: the columns under a 7-wide kernel, for each voxel pair."""
    windows = volumes[:, 0].unfold(3, 8, 2).movedim(-1, 1)
    return windows.contiguous(memory_format=CHANNELS_LAST)


def _build_window_kernel(kernel: Tensor) -> Tensor:
    """Convert (C, 7, 7, 7) to (2C, 8, 7, 7, 1), the kernel over `_unfold_windows`."""
    return _shift_kernel_pair(kernel).permute(0, 1, 4, 2, 3).flatten(0, 1).unsqueeze(-1)


def _shift_kernel_pair(kernel: Tensor) -> Tensor:
    """Pad a 7-wide kernel to 8 columns, for the first and for the second voxel of a pair."""
    return torch.stack([functional.pad(kernel, [0, 1]), functional.pad(kernel, [1, 0])])


def _regroup_channels(volumes: Tensor, channels: int) -> Tensor:
    """Reshape to `channels` channels, by merging or splitting voxels of the last axis."""
    count, _, depth, height, _ = volumes.shape
    voxels = volumes.permute(0, 2, 3, 4, 1).reshape(count, depth, height, -1, channels)
    return voxels.permute(0, 4, 1, 2, 3)


def _unfold_blocks(volumes: Tensor) -> Tensor:
    """Convert (N, C, 2D, 2H, 2W) to (N, 8C, D, H, W)."""
    blocks = volumes.movedim(1, -1).unfold(1, 2, 2).unfold(2, 2, 2).unfold(3, 2, 2)
    return blocks.flatten(-4).permute(0, 4, 1, 2, 3)
