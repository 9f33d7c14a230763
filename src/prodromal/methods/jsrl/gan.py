"""The generator and the discriminator (Fig. 2).

Volumes are (batch, 1, X, Y, Z) with values from -1 to 1, and sides that are multiples of 4.
"""

from typing import NamedTuple

from torch import Tensor, cat, linspace, nn, no_grad
from torch.utils.checkpoint import checkpoint

from prodromal.methods.jsrl.layers import (
    CHANNELS_LAST,
    Conv3d,
    ConvTranspose3d,
    InstanceNorm,
    MatmulOutputConv3d,
    ReflectedConv3d,
    SingleInputConv3d,
    SingleOutputConv3d,
    StridedInputConv3d,
)


class SharedMaps(NamedTuple):
    """The feature maps of Eq. 2: 16 channels at full size (1), and 32 at half size (2)."""

    m1: Tensor
    m2: Tensor
    p1: Tensor
    p2: Tensor


def build_normalised_block(convolution: nn.Conv3d | nn.ConvTranspose3d) -> nn.Sequential:
    return nn.Sequential(
        convolution, InstanceNorm(convolution.out_channels, affine=True), nn.ReLU(inplace=True)
    )


def build_downsampling_block(channels: int) -> nn.Sequential:
    return build_normalised_block(
        Conv3d(channels, 2 * channels, 3, stride=2, padding=1, bias=False)
    )


@no_grad()
def initialise_as_thresholds(block: nn.Sequential) -> None:
    """Initialise the first layer as soft thresholds of voxel intensity, across the tissues.

    Random 7³ filters mostly see the edge of the brain, and a few hundred subjects are too few to
    unlearn that.
    """
    signs = Tensor([1, -1]).repeat(8)
    block.get_parameter("0.weight").mul_(0.1)[:, 0, 3, 3, 3] = signs
    block.get_parameter("1.bias").copy_(-signs * linspace(-0.2, 1.3, 16))


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        first, second = ReflectedConv3d(channels), ReflectedConv3d(channels)
        last = InstanceNorm(channels, affine=True)
        self.change = nn.Sequential(*build_normalised_block(first), second, last)
        nn.init.constant_(last.weight, 0.1)  # each block starts near the identity

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.change(maps)


class Generator(nn.Module):
    """The paper's generator: calling it on MRI volumes returns PET volumes.

    Its last instance norm erases a subject's overall uptake, so it has a learned scale and shift.
    `final_norm=False` leaves that norm out, and keeps the scale and shift.
    """

    def __init__(self, *, final_norm: bool = True) -> None:
        super().__init__()
        #: Whether to save memory by computing inner maps again for the backward pass.
        self.recompute = False
        self.encode1 = build_normalised_block(SingleInputConv3d(16))
        self.encode2 = build_downsampling_block(16)
        self.translate = nn.Sequential(
            build_downsampling_block(32), *(ResidualBlock(64) for _ in range(6))
        )
        self.decode2, self.decode1 = (build_normalised_block(ConvTranspose3d(n)) for n in (64, 32))
        last = InstanceNorm(1, affine=True) if final_norm else Rescale()
        self.output = nn.Sequential(SingleOutputConv3d(16), last, nn.Tanh())
        initialise_as_thresholds(self.encode1)
        self.to(memory_format=CHANNELS_LAST)

    def compute_maps(self, volumes: Tensor) -> SharedMaps:
        """Return the classifier's inputs. `output(maps.p1)` is the synthetic image."""
        m1 = self._apply_block(self.encode1, volumes)
        hidden = m2 = self._apply_block(self.encode2, m1)
        for block in self.translate:
            hidden = self._apply_block(block, hidden)
        p2 = self._apply_block(self.decode2, hidden)
        return SharedMaps(m1, m2, self.decode1(p2), p2)

    def _apply_block(self, block: nn.Module, maps: Tensor) -> Tensor:
        if self.recompute:
            return checkpoint(block, maps, use_reentrant=False, preserve_rng_state=False)
        return block(maps)

    def forward(self, volumes: Tensor) -> Tensor:
        return self.output(self.compute_maps(volumes).p1)


class Rescale(nn.Module):
    """A learned scale and shift."""

    def __init__(self) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(Tensor([1])), nn.Parameter(Tensor([0]))

    def forward(self, volumes: Tensor) -> Tensor:
        return volumes * self.weight + self.bias


class Discriminator(nn.Sequential):
    """Scores each patch of a PET volume: near 1 for real, and near 0 for synthetic.

    A `conditional` one also sees the `source`, and so can tell whether the two belong together.
    """

    def __init__(self, *, conditional: bool = False) -> None:
        strided = [
            StridedInputConv3d(32, 1 + conditional),
            *(nn.Conv3d(n, 2 * n, 4, 2, 1, bias=False) for n in (32, 64)),
        ]
        activation = nn.LeakyReLU(0.2, inplace=True)
        super().__init__(
            *(nn.Sequential(conv, InstanceNorm(conv.out_channels), activation) for conv in strided),
            nn.Conv3d(128, 256, 4, padding=1),
            activation,
            MatmulOutputConv3d(256),
        )
        self.conditional = conditional
        self.to(memory_format=CHANNELS_LAST)

    def forward(self, volumes: Tensor, *source: Tensor) -> Tensor:
        return super().forward(cat([volumes, *source], dim=1) if self.conditional else volumes)
