"""The fusion and classification network, and the whole of JSRL (Fig. 2)."""

from typing import cast

from torch import Tensor, autocast, cat, nn, no_grad, zeros

from prodromal.methods.jsrl.gan import Generator, build_downsampling_block, build_normalised_block
from prodromal.methods.jsrl.layers import (
    CHANNELS_LAST,
    BoxFilter,
    ConcatConv3d,
    Conv3d,
    SingleInputConv3d,
)
from prodromal.methods.jsrl.linear_path import LinearPath

#: Adam moves a weight by about its learning rate per update: too slow for an unscaled z-score.
CONTEXT_GAIN = 10.0


class Classifier(nn.Module):
    """Fuses the feature maps of one or two modalities, and gives the log-odds of progression.

    At 1 mm it pools four times, down to 4 × 5 × 4 × 16 values. At a coarser `resolution` it skips
    the first poolings, and so ends at the same size.
    """

    def __init__(self, *, modalities: int = 2, resolution: int = 1) -> None:
        super().__init__()
        self.fine = ConcatConv3d(16 * modalities, 16, stride=2)
        self.coarse = ConcatConv3d(32 * modalities, 16, stride=1)
        layers: list[nn.Module] = []
        for index, channels in enumerate((32, 16, 16, 16)):
            pool = nn.MaxPool3d(2) if 2**index >= resolution else nn.Identity()
            layers += [pool, nn.ReLU(), Conv3d(channels, 16, 3, padding=1)]
        self.body = nn.Sequential(*layers, nn.ReLU())
        self.head = nn.Sequential(BoxFilter(), nn.Flatten(), nn.Linear(1280, 1))
        for layer in self.modules():
            if isinstance(layer, nn.Conv3d):
                nn.init.kaiming_normal_(layer.weight)
        self.to(memory_format=CHANNELS_LAST)

    def forward(self, fine: list[Tensor], coarse: list[Tensor]) -> Tensor:
        """`fine` and `coarse` hold each modality's full-size and half-size maps."""
        fused = self.body(cat([self.fine(*fine), self.coarse(*coarse)], dim=1))
        with autocast(fused.device.type, enabled=False):  # a score needs more than 8 bits
            return self.head(fused.float())[:, 0]


class Jsrl(nn.Module):
    """Generator and classifier. `sharing` says which maps reach the classifier.

    It is "both", "source" (the encoder's), "synthetic" (the decoder's) or "none", where each image
    passes two unshared convolutions. `context` is a number of table features, each of which adds
    a linear term to the log-odds. With `linear_path` those terms belong to a `LinearPath`, which
    `compute_score` adds to the classifier's log-odds.
    """

    def __init__(
        self,
        *,
        sharing: str = "both",
        resolution: int = 1,
        final_norm: bool = True,
        context: int = 0,
        linear_path: bool = False,
    ) -> None:
        super().__init__()
        self.sharing = sharing
        self.generator = Generator(final_norm=final_norm)
        modalities = 2 if sharing in ("both", "none") else 1
        self.classifier = Classifier(modalities=modalities, resolution=resolution)
        self.unshared_fine = nn.ModuleList(
            build_normalised_block(SingleInputConv3d(16)) for _ in range(2 * (sharing == "none"))
        )
        self.unshared_coarse = nn.ModuleList(
            build_downsampling_block(16) for _ in self.unshared_fine
        )
        self.context = nn.Parameter(zeros(context)) if context and not linear_path else None
        self.linear_path = LinearPath(resolution, context) if linear_path else None

    def compute_score(self, volumes: Tensor, features: Tensor | None = None) -> Tensor:
        """Return the log-odds of the whole model."""
        log_odds, _ = self(volumes, features)
        if self.linear_path is None:
            return log_odds
        with autocast(volumes.device.type, enabled=False):
            return self.linear_path(log_odds, volumes, features)

    @no_grad()
    def shift_scores(self, log_odds: float) -> None:
        """Add `log_odds` to every score."""
        if self.linear_path is None:
            self.classifier.head.get_parameter("2.bias").add_(log_odds)
        else:
            self.linear_path.bias.add_(log_odds)

    def forward(
        self, volumes: Tensor, features: Tensor | None = None, *, synthesise: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """Return the classifier's log-odds, and the synthetic image if it was computed."""
        maps = self.generator.compute_maps(volumes)
        synthetic = self.generator.output(maps.p1) if synthesise or self.sharing == "none" else None
        if self.sharing == "none":
            fine = [self.unshared_fine[0](volumes), self.unshared_fine[1](synthetic)]
            coarse = [block(maps) for block, maps in zip(self.unshared_coarse, fine, strict=True)]
        else:
            side = {"both": slice(2), "source": slice(1), "synthetic": slice(1, 2)}[self.sharing]
            fine, coarse = [maps.m1, maps.p1][side], [maps.m2, maps.p2][side]
        log_odds = self.classifier(fine, coarse)
        if self.context is not None:
            log_odds = log_odds + CONTEXT_GAIN * (self.context * cast(Tensor, features)).sum(dim=-1)
        return log_odds, synthetic
