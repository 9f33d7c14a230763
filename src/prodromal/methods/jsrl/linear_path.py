"""A linear term of the log-odds, over pooled tissue features of the source image.

Trained on a few hundred subjects, a convolutional classifier learns how their heads differ more
readily than how disease changes them. These features vary less between heads, and have a
closed-form fit.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from prodromal.methods.jsrl.augmentation import blur

_TISSUE_COUNT = 3
_POOLED_MM, _SMOOTHING_MM = 8, 8.0
#: The width of each tissue's intensity window, over the distance between the two brightest.
_WINDOW_WIDTH = 0.5
#: Keeps the mean intensity finite where a tissue is absent.
_MIN_FRACTION = 1e-3
#: The classifier's log-odds are overconfident, and mostly repeat what the linear path knows.
_CLASSIFIER_WEIGHT = 0.25


class LinearPath(nn.Module):
    """Adds linear terms of tissue maps and of `context_count` table features to the log-odds.

    Volumes are (batch, 1, X, Y, Z) at `resolution` mm. The terms are zero until `fit`.
    """

    brain_mask: Tensor
    map_weight: Tensor
    context_weight: Tensor
    classifier_weight: Tensor
    bias: Tensor

    def __init__(self, resolution: int, context_count: int = 0) -> None:
        # Imported here, so that the other networks need none of the imaging libraries.
        from prodromal.imaging.network_grid import build_network_grid, load_template_mask

        super().__init__()
        self.resolution = resolution
        x, y, z = (length // _POOLED_MM for length in build_network_grid(1).shape)
        self.register_buffer("brain_mask", torch.tensor(load_template_mask(4)))
        self.register_buffer("map_weight", torch.zeros(2 * _TISSUE_COUNT, x // 2, y, z))
        self.register_buffer("context_weight", torch.zeros(context_count))
        self.register_buffer("classifier_weight", torch.tensor(_CLASSIFIER_WEIGHT))
        self.register_buffer("bias", torch.zeros(()))

    def forward(self, log_odds: Tensor, volumes: Tensor, context: Tensor | None = None) -> Tensor:
        maps = torch.stack([self.compute_maps(volume) for volume in volumes[:, 0]])
        total = self.classifier_weight * log_odds + (maps * self.map_weight).sum(dim=(1, 2, 3, 4))
        if context is not None:
            total = total + (context * self.context_weight).sum(dim=1)
        return total + self.bias

    def compute_maps(self, volume: Tensor) -> Tensor:
        """Return six maps of one volume: each tissue's local fraction, and its local intensity.

        The tissues are the image's three intensity clusters: in a T1, fluid, grey and white matter.
        Both hemispheres are averaged. The result does not depend on the image's scale or offset.
        """
        stride = 4 // self.resolution
        centres = _cluster_intensities(
            volume.detach()[::stride, ::stride, ::stride][self.brain_mask]
        )
        width = _WINDOW_WIDTH * (centres[2] - centres[1]).clamp(min=1e-3)
        deviations = (volume - centres[:, None, None, None]) / width
        memberships = (-0.5 * deviations.square().clamp(max=60)).exp()  # clamped: no denormals
        fractions, totals = (
            _pool_maps(maps, self.resolution) for maps in (memberships, memberships * deviations)
        )
        return torch.cat([fractions, totals / (fractions + _MIN_FRACTION)])

    def fit(
        self, maps: np.ndarray, context: np.ndarray, labels: np.ndarray, auxiliary: np.ndarray
    ) -> None:
        """Fit one ridge regression to each map and one to the context, and stack them.

        `maps` has each subject's `compute_maps`, and `context` is (subjects, features). `labels`
        and `auxiliary` are boolean. A second pass regresses on disease stage: each combination of
        the two gets its mean prediction from the first, which places AD beyond pMCI, for example.
        """
        mask = _pool_maps(self.brain_mask[None].float(), 4)[0].cpu().numpy() > 0.3
        blocks = maps[:, :, mask].astype(float).swapaxes(0, 1)
        # A scanner's contrast mostly shifts a whole map, so only differences within one count.
        ridges = [
            _RidgeRegression(x) for x in (*(blocks - blocks.mean(axis=2, keepdims=True)), context)
        ]
        _, predictions = _fit_stack(ridges, labels.astype(float))
        stages = _compute_group_means(predictions, 2 * auxiliary + labels)
        coefficients, predictions = _fit_stack(ridges, stages)
        slope = _compute_discriminant_slope(predictions, labels)
        *on_maps, on_context = (slope * block for block in coefficients)
        map_weight = np.zeros(self.map_weight.shape)
        map_weight[:, mask] = [block - block.mean() for block in on_maps]
        self.map_weight.copy_(torch.from_numpy(map_weight))
        self.context_weight.copy_(torch.from_numpy(on_context))
        self.bias.fill_(-(map_weight * maps.mean(axis=0)).sum() - (context @ on_context).mean())


def _pool_maps(maps: Tensor, resolution: int) -> Tensor:
    """Coarsen and smooth (maps, X, Y, Z), and average the hemispheres."""
    maps = blur(
        functional.avg_pool3d(maps, _POOLED_MM // resolution), [_SMOOTHING_MM / _POOLED_MM] * 3
    )
    return (maps + maps.flip(1))[:, : maps.shape[1] // 2] / 2


def _cluster_intensities(values: Tensor) -> Tensor:
    """Return the three k-means centres of `values`, in ascending order."""
    centres = values.quantile(values.new_tensor([0.03, 0.4, 0.9]))
    clusters = torch.arange(_TISSUE_COUNT, device=values.device)[:, None]
    for _ in range(10):
        members = torch.bucketize(values, (centres[1:] + centres[:-1]) / 2) == clusters
        centres = (centres + (members * values).sum(dim=1)) / (1 + members.sum(dim=1))
    return centres


class _RidgeRegression:
    """Ridge regression on standardised `features`, for any targets.

    The penalty is the number of features: a prior of as much signal as noise.
    """

    def __init__(self, features: np.ndarray) -> None:
        self._scale = features.std(axis=0) + 1e-4
        standardised = (features - features.mean(axis=0)) / self._scale
        self._left, self._singular, self._right = np.linalg.svd(standardised, full_matrices=False)

    def solve(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients for centred `targets`, and their leave-one-out predictions."""
        factors = self._singular / (self._singular**2 + len(self._scale))
        projections = factors * (targets @ self._left)
        leverages = self._left**2 @ (factors * self._singular) + 1 / len(targets)
        residuals = targets - self._left @ (self._singular * projections)
        return projections @ self._right / self._scale, targets - residuals / (1 - leverages)


def _fit_stack(
    ridges: list[_RidgeRegression], targets: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return each regression's weighted coefficients, and the stack's leave-one-out predictions."""
    from scipy.optimize import nnls  # `predict` starts sooner without it

    targets = targets - targets.mean()
    coefficients, predictions = zip(*(ridge.solve(targets) for ridge in ridges), strict=True)
    weights, _ = nnls(np.transpose(predictions), targets)
    weighted = [weight * block for weight, block in zip(weights, coefficients, strict=True)]
    return weighted, weights @ predictions


def _compute_group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Replace each value by the mean of its group."""
    return np.bincount(groups, values)[groups] / np.bincount(groups)[groups]


def _compute_discriminant_slope(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the non-negative factor that turns `scores` into a linear discriminant's log-odds."""
    if not (difference := scores[labels].mean() - scores[~labels].mean()) > 0:
        return 0.0
    variance = (scores - _compute_group_means(scores, labels.astype(int))).var()
    return difference / max(variance, 0.1 * scores.var())  # a few subjects can separate by chance
