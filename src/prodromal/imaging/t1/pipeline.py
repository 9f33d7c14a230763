"""Register a T1 to the template, segment it, and check the result."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prodromal.errors import InputError
from prodromal.imaging.atlas import Atlas
from prodromal.imaging.quality_control import (
    QualityCheckResult,
    check_maximum,
    check_minimum,
    get_worst_verdict,
)
from prodromal.imaging.registration.deformable import Warp
from prodromal.imaging.registration.normalisation import (
    fit_affine,
    fit_template_warp,
    refine_template_warp,
)
from prodromal.imaging.t1.intracranial_mask import estimate_intracranial_mask
from prodromal.imaging.t1.tissue import TissueMaps, segment_tissues
from prodromal.imaging.template import HEAD_BOUNDS_MM, TEMPLATE_GRID, load_template
from prodromal.imaging.volume import Grid, Volume, transform_points

#: The intensity of white matter in the aligned T1, whose range is 0 to 1.
_WHITE_INTENSITY = 0.8
#: The fraction of a region that must be in the field of view for its volume to be reported.
_MIN_REGION_COVERAGE = 0.95


@dataclass(frozen=True)
class T1Result:
    """A registered and segmented T1. `tissue` keeps the scan's voxels, in affinely aligned space.

    `warp` maps template space to aligned space, and `affine` maps that to the scan's world space.
    """

    affine: np.ndarray
    warp: Warp
    tissue: TissueMaps
    intracranial_mask: Volume
    #: The mean local correlation with the template, at most 1.
    template_similarity: float

    @property
    def to_aligned(self) -> np.ndarray:
        return np.linalg.inv(self.affine)

    @cached_property
    def warped_points(self) -> np.ndarray:
        """The position (3, X, Y, Z) in aligned space of each voxel of the template grid."""
        points = TEMPLATE_GRID.get_points()
        for index in range(TEMPLATE_GRID.shape[0]):  # slice by slice, to avoid a second copy
            points[:, index] = self.warp(points[:, index])
        return points

    @cached_property
    def voxel_ml(self) -> np.ndarray:
        """The volume in the scan that corresponds to each voxel of the template grid."""
        jacobian = self.warp.compute_jacobian_determinant()
        volume_ml = np.maximum(jacobian.data, 0) * (TEMPLATE_GRID.voxel_ml * self._determinant)
        return jacobian.replace_data(volume_ml).resample(TEMPLATE_GRID, extend=True).data

    @cached_property
    def field_of_view_mask(self) -> np.ndarray:
        """The voxels of the template grid that the scan covers."""
        return self.tissue.corrected.contains_points(self.warped_points)

    @cached_property
    def brain_mask(self) -> np.ndarray:
        """On the template grid, after the affine transform only."""
        return self.tissue.brain.resample(TEMPLATE_GRID).data >= 0.5

    @cached_property
    def grey_density(self) -> Volume:
        """The modulated grey-matter map: its sum over any region is that region's volume."""
        density = self.tissue.grey.sample(self.warped_points)
        density *= self.voxel_ml
        density /= TEMPLATE_GRID.voxel_ml
        return Volume(density, TEMPLATE_GRID.affine)

    @property
    def _determinant(self) -> float:
        return float(np.linalg.det(self.affine))

    def build_aligned_t1(self) -> Volume:
        """Return the skull-stripped, bias-corrected T1 after the affine transform only."""
        image = self.tissue.corrected.resample(TEMPLATE_GRID)
        return image.replace_data(np.clip(image.data * _WHITE_INTENSITY, 0, 1) * self.brain_mask)

    def compute_volumes(self) -> dict[str, float]:
        """Return the intracranial, grey-matter and white-matter volumes, by column name."""
        maps = {
            "intracranial_ml": self.intracranial_mask,
            "grey_ml": self.tissue.grey,
            "white_ml": self.tissue.white,
        }
        return {
            name: float(image.data.sum()) * image.grid.voxel_ml * self._determinant
            for name, image in maps.items()
        }

    def compute_regional_grey(self, atlas: Atlas) -> np.ndarray:
        """Return each region's grey matter as a fraction of intracranial volume."""
        density = self.grey_density.data
        sums = atlas.sum_by_region(density, self.field_of_view_mask, _MIN_REGION_COVERAGE)
        return sums * TEMPLATE_GRID.voxel_ml / self.compute_volumes()["intracranial_ml"]


def analyse_t1(scan: Volume) -> T1Result:
    """Register affinely, then alternate deformable registration with segmentation."""
    head = scan.replace_data(np.maximum(scan.data, 0) / _estimate_white_intensity(scan))
    affine = fit_affine(head)
    if not 0.25 < np.linalg.det(affine) < 1.6:
        raise InputError("no brain of a human size was found in it. Give a T1-weighted MRI.")
    head_points = Grid.from_bounds(*HEAD_BOUNDS_MM, 4).get_points().reshape(3, -1)
    head = head.crop_to_points(transform_points(affine, head_points)).change_space(affine)
    warp, similarity = fit_template_warp(head)
    coarse_tissue = segment_tissues(head.downsample(2), warp.invert())
    warp = refine_template_warp(coarse_tissue.grey, coarse_tissue.white, warp)
    tissue = segment_tissues(head, warp.invert())
    return T1Result(affine, warp, tissue, estimate_intracranial_mask(tissue), similarity)


def check_t1(t1: T1Result) -> list[QualityCheckResult]:
    """Check that the scan is a T1-weighted brain, then its coverage, volumes and voxel size."""
    similarity, contrast = t1.template_similarity, 1 - t1.tissue.grey_level
    sharpness = _compute_sharpness(t1.tissue)
    checks = [
        *check_minimum(similarity, 0.75, 0.68, "the match with the template is only {:.2f}"),
        *check_minimum(contrast, 0.08, 0.04, "grey matter is {:.0%} darker than white matter"),
        *check_minimum(sharpness, 0.68, 0.62, "it is blurred (sharpness {:.2f})"),
    ]
    if get_worst_verdict(checks) == "fail":
        reasons = ", and ".join(check.reason for check in checks)
        return [QualityCheckResult("fail", f"it does not look like a T1-weighted brain: {reasons}")]
    coverage = float(t1.field_of_view_mask[load_template().brain.data > 0].mean())
    volumes = t1.compute_volumes()
    intracranial_ml = volumes["intracranial_ml"]
    grey_fraction = volumes["grey_ml"] / intracranial_ml
    max_spacing = max(t1.tissue.grey.change_space(t1.to_aligned).grid.spacing)
    return [
        *checks,
        *check_minimum(coverage, 0.99, 0.95, "it covers only {:.0%} of the brain"),
        *check_minimum(intracranial_ml, 950, 700, "the intracranial volume is only {:.0f} ml"),
        *check_maximum(intracranial_ml, 2100, 2600, "the intracranial volume is {:.0f} ml"),
        *check_minimum(grey_fraction, 0.3, 0.2, "grey matter fills only {:.0%} of the cranium"),
        *check_maximum(grey_fraction, 0.6, 0.7, "grey matter fills {:.0%} of the cranium"),
        *check_maximum(max_spacing, 2.6, 6.5, "its voxels are {:.1f} mm thick"),
    ]


def _estimate_white_intensity(scan: Volume) -> float:
    coarse = np.maximum(scan.downsample(4).data, 0)
    foreground = coarse[coarse > 0.3 * np.percentile(coarse, 99)]
    if not foreground.size:
        raise InputError("it holds no signal. Convert it again.")
    return float(np.percentile(foreground, 75))


def _compute_sharpness(tissue: TissueMaps) -> float:
    """Return fine over coarse detail. It separates a T1 from amyloid PET, of similar contrast."""
    image = tissue.corrected.downsample(2)
    interior = tissue.brain.downsample(2).smooth(5).data > 0.95
    fine, medium, coarse = (image.smooth(sigma).data[interior] for sigma in (1, 2, 4))
    return float((fine - medium).std() / ((medium - coarse).std() + 1e-9))
