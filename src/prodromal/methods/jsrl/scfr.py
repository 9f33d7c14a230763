"""The spatially-constrained Fisher representation, from its outline in the JSRL paper."""

from itertools import pairwise

from torch import Tensor, autocast, cat, nn, no_grad
from torch.nn import functional

from prodromal.methods.jsrl.gan import Generator, build_normalised_block, initialise_as_thresholds
from prodromal.methods.jsrl.layers import CHANNELS_LAST, Conv3d, SingleInputConv3d

_CHANNELS = (16, 32, 64, 64, 64)
_POSITION_COUNT = 4 * 5 * 4


class Backbone(nn.Sequential):
    """Five convolutions, down to 4 × 5 × 4 positions. Coarser images skip the last poolings."""

    def __init__(self, resolution: int) -> None:
        layers: list[nn.Module] = [first := build_normalised_block(SingleInputConv3d(_CHANNELS[0]))]
        for index, channels in enumerate(pairwise(_CHANNELS)):
            layers += [
                nn.MaxPool3d(2) if 2**index * resolution < 16 else nn.Identity(),
                last := build_normalised_block(Conv3d(*channels, 3, padding=1, bias=False)),
            ]
        del last[-1]  # without its ReLU, the maps have mean 0 and variance 1
        super().__init__(*layers)
        initialise_as_thresholds(first)


def compute_fisher_vector(maps: Tensor) -> Tensor:
    """[x, x² - 1] with unit length at each position, averaged over blocks of 2³ positions."""
    statistics = cat([maps, maps.square() - 1], dim=1)
    return functional.normalize(functional.avg_pool3d(statistics, 2), dim=1).flatten(1)


class LateFusion(nn.Module):
    """One backbone for each image. The linear head combines them."""

    def __init__(self, image_count: int, resolution: int) -> None:
        super().__init__()
        self.backbones = nn.ModuleList(Backbone(resolution) for _ in range(image_count))
        self.head = nn.Linear(image_count * 2 * _CHANNELS[-1] * _POSITION_COUNT, 1)
        self.to(memory_format=CHANNELS_LAST)

    def forward(self, *images: Tensor) -> Tensor:
        maps = [backbone(image) for backbone, image in zip(self.backbones, images, strict=True)]
        with autocast(maps[0].device.type, enabled=False):  # a score needs more than 8 bits
            return self.head(cat([compute_fisher_vector(m.float()) for m in maps], dim=1))[:, 0]


class Scfr(nn.Module):
    """Classifies from a T1 and, if it has a generator, from the `real` or synthetic PET."""

    def __init__(self, generator: Generator | None, resolution: int) -> None:
        super().__init__()
        self.generator = generator
        self.classifier = LateFusion(1 if generator is None else 2, resolution)

    def compute_score(self, volumes: Tensor, features: Tensor | None = None) -> Tensor:
        """Return the log-odds from the T1 alone. SCFR takes no table `features`."""
        return self(volumes)[0]

    @no_grad()
    def shift_scores(self, log_odds: float) -> None:
        """Add `log_odds` to every score."""
        self.classifier.head.bias.add_(log_odds)

    def forward(
        self, volumes: Tensor, real: Tensor | None = None, *, synthesise: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """Return the log-odds, and the synthetic image if it was computed."""
        if self.generator is None:
            return self.classifier(volumes), None
        synthetic = self.generator(volumes) if synthesise or real is None else None
        return self.classifier(volumes, synthetic if real is None else real), synthetic
