"""Random changes to training images, on their device. Volumes are (1, 1, X, Y, Z), from -1 to 1."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_LOG_GAMMA, _LOG_BIAS, _BLUR_MM, _NOISE = 0.4, 0.05, 2.5, 0.03


def mirror_and_shift(
    volumes: list[Tensor], resolution: int, rng: np.random.Generator
) -> list[Tensor]:
    """Mirror half of the subjects, and shift each by up to 3 mm. The template is symmetric."""
    max_shift = 3 // resolution
    shifts, mirror = rng.integers(-max_shift, max_shift + 1, 3).tolist(), rng.random() < 0.5
    volumes = [volume.flip(2) for volume in volumes] if mirror else volumes
    return [volume.roll(shifts, (2, 3, 4)) for volume in volumes] if any(shifts) else volumes


def simulate_scanner(volume: Tensor, resolution: int, rng: np.random.Generator) -> Tensor:
    """Apply a random contrast, bias field, blur and noise, as another scanner would."""
    image, device = (volume + 1) / 2, volume.device
    generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
    knots = _LOG_BIAS * torch.randn((1, 1, 3, 3, 3), generator=generator, device=device)
    bias = functional.interpolate(knots, image.shape[2:], mode="trilinear").exp()
    changed = image ** float(np.exp(rng.uniform(-_LOG_GAMMA, _LOG_GAMMA))) * bias
    changed = blur(changed, (rng.uniform(0.01, _BLUR_MM, 3) / resolution).tolist())
    noise = torch.randn(image.shape, generator=generator, device=device) * rng.uniform(0, _NOISE)
    changed = (changed + noise * (image > 0.05)).clamp(min=0)
    return 2 * changed / changed.max() - 1


def blur(volumes: Tensor, sigmas: list[float]) -> Tensor:
    """Smooth the last three axes with Gaussians of these standard deviations, in voxels."""
    for sigma in sigmas:
        volumes = volumes.movedim(-3, -1)
        positions = torch.arange(volumes.shape[-1], device=volumes.device) / sigma
        volumes = volumes @ (-0.5 * (positions - positions[:, None]).square()).softmax(dim=0)
    return volumes
