"""Segment a T1 into fluid, grey and white matter, with the template as prior."""

from dataclasses import dataclass

import numpy as np

from prodromal.imaging.registration.deformable import Warp
from prodromal.imaging.t1.bias import estimate_bias_field
from prodromal.imaging.template import load_template
from prodromal.imaging.volume import Volume, is_near_mask

#: Added to every prior, so that clear intensities overrule the template, as atrophy needs.
_PRIOR_FLOOR = 0.02
#: How much the log odds rise from one tissue's intensity to the next one's.
_STEEPNESS = 8
#: The warp was fitted to this very image, so its priors count for half.
_PRIOR_WEIGHT = 0.5


@dataclass(frozen=True)
class TissueMaps:
    """Images on the T1's grid. `grey` and `white` are each voxel's fraction of that tissue."""

    #: The whole image without its bias field, with white matter at 1.
    corrected: Volume
    brain: Volume
    grey: Volume
    white: Volume
    #: The intensities of pure fluid and pure grey matter in `corrected`.
    fluid_level: float
    grey_level: float


def segment_tissues(head: Volume, to_template: Warp) -> TissueMaps:
    """Segment an affinely aligned T1."""
    template = load_template()
    coarse = to_template.grid
    near = Volume(
        is_near_mask(template.coarse.brain, 6, to_template(coarse.get_points())), coarse.affine
    )
    brain = near.resample(head.grid).data > 0.5
    points = to_template(head.grid.get_points(brain))
    brain[brain] = inside = template.brain.sample(points) > 0.02
    points = points.compress(inside, axis=1)
    grey, white = template.grey.sample(points), template.white.sample(points)
    priors = np.stack([np.maximum(1 - grey - white, 0), grey, white]) + _PRIOR_FLOOR
    corrected = head.data / estimate_bias_field(head.data, brain, priors)
    values = corrected[brain]
    fluid_level, grey_level, white_level = _estimate_tissue_levels(values, priors, points)
    parenchyma = _compute_brighter_probability(
        values, fluid_level, grey_level, (priors[1] + priors[2]) / priors[0]
    )
    white_fraction = _compute_brighter_probability(
        values, grey_level, white_level, priors[2] / priors[1]
    )
    return TissueMaps(
        head.replace_data(corrected / white_level),
        head.replace_data(brain),
        head.grid.unmask(brain, parenchyma * (1 - white_fraction)),
        head.grid.unmask(brain, parenchyma * white_fraction),
        fluid_level / white_level,
        grey_level / white_level,
    )


def _compute_brighter_probability(
    values: np.ndarray, dark: float, bright: float, prior_odds: np.ndarray
) -> np.ndarray:
    """Return the probability of the brighter of two tissues, with the threshold halfway between.

    A Gaussian mixture's threshold would be biased: its fluid class becomes purer as the brain
    shrinks, which lowers the threshold and hides part of the atrophy.
    """
    position = (values - dark) / max(bright - dark, 0.02 * bright)
    log_odds = _PRIOR_WEIGHT * np.log(prior_odds) + _STEEPNESS * (position - 0.5)
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def _estimate_tissue_levels(
    values: np.ndarray, priors: np.ndarray, points: np.ndarray
) -> list[float]:
    """Return the intensity of fluid, grey and white matter where the prior of each is highest."""
    x, y, z = points
    ventricles = priors[0] * ((abs(x) < 30) & (abs(y + 8) < 42) & (abs(z - 16) < 16))
    # Narrow ventricles hold few voxels of fluid alone, hence the lower quartile.
    selections = (ventricles, 0.25), (priors[1], 0.5), (priors[2], 0.5)
    return [
        max(float(np.quantile(values[prior >= 0.9 * prior.max()], quantile)), 1e-6)
        for prior, quantile in selections
    ]
