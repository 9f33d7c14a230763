"""Template space: the symmetric ICBM152 2009a brain, on the 181 × 217 × 181 grid."""

from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import distribution
from pathlib import Path
from typing import cast

import nibabel
import numpy as np
from nibabel.arrayproxy import ArrayProxy

from prodromal.imaging.volume import Grid, Volume

#: The name that BIDS gives this space.
TEMPLATE_SPACE = "MNI152NLin2009aSym"
TEMPLATE_GRID = Grid.from_bounds((-90, -126, -72), (90, 90, 108), 1.0)
#: The corners of a box that contains the skull.
HEAD_BOUNDS_MM = (-90, -126, -72), (90, 94, 104)
BRAIN_CENTRE_MM = np.array([0, -18, 15])

_WHITE_INTENSITY = 223  # of the template's 255


@dataclass(frozen=True)
class Template:
    """The T1, with white matter at 1, and each voxel's fraction of brain, grey and white matter."""

    t1: Volume
    brain: Volume
    grey: Volume
    white: Volume

    @cached_property
    def coarse(self) -> "Template":
        """The template at 1.5 mm, which suffices for registration."""
        images = self.t1, self.brain, self.grey, self.white
        return Template(*(image.downsample(1.5) for image in images))


@cache
def load_template() -> Template:
    t1, grey, white = map(read_template_image, ("t1", "gm", "wm"))
    maps = (t1, _WHITE_INTENSITY), (t1 > 0, 1), (grey, 255), (white, 255)
    return Template(
        *(Volume(data / np.float32(scale), TEMPLATE_GRID.affine) for data, scale in maps)
    )


def build_brain_grid(spacing: float) -> Grid:
    """Return a grid that contains the template's brain with a margin."""
    return Grid.from_bounds((-80, -114, -74), (80, 82, 90), spacing)


def locate_package_file(package: str, path: str) -> Path:
    """Locate a package's data file without importing the package, which would take a second."""
    return Path(str(distribution(package).locate_file(path)))


def read_template_image(kind: str) -> np.ndarray:
    """Read "t1", "gm" or "wm" on the template grid, with values from 0 to 255."""
    name = f"nilearn/datasets/data/mni_icbm152_{kind}_tal_nlin_sym_09a_converted.nii.gz"
    image = nibabel.Nifti1Image.from_filename(locate_package_file("nilearn", name))
    corner = (TEMPLATE_GRID.affine - image.affine)[:3, 3].astype(int)
    crop = tuple(map(slice, corner, corner + TEMPLATE_GRID.shape))
    return np.ascontiguousarray(cast(ArrayProxy, image.dataobj).get_unscaled()[crop])
