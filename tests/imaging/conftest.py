"""Simulated heads with a known ground truth, built only with nilearn and SciPy."""

from dataclasses import dataclass
from functools import cache, cached_property

import nibabel
import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation
from threadpoolctl import threadpool_limits

from prodromal.imaging.atlas import load_atlas
from prodromal.imaging.config import PreprocessingConfig
from prodromal.imaging.pipeline import SubjectPipeline

SHAPE = (96, 112, 100)
GRID = from_matvec(2 * np.eye(3), [-95, -128, -90])
IDENTITY = np.eye(4)


def make_rigid(degrees=(0, 0, 0), mm=(0, 0, 0)):
    return from_matvec(Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(), mm)


@cache
def load_template_maps():
    from nilearn import datasets

    paths = datasets.MNI152_FILE_PATH, datasets.GM_MNI152_FILE_PATH, datasets.WM_MNI152_FILE_PATH
    t1, grey, white = (nibabel.load(path) for path in paths)
    return t1.affine, t1.get_fdata() > 0, grey.get_fdata() / 255, white.get_fdata() / 255


@dataclass(frozen=True)
class Phantom:
    """The template's brain in a skull: scaled, rotated and deformed."""

    #: Loses the outermost cortex, and 6 mm around the ventricles.
    atrophy: bool = False
    #: Loses the left hippocampus.
    marker: bool = False

    @cached_property
    def template_points(self):
        """Each voxel's position (X, Y, Z, 3) in template space."""
        world = apply_affine(GRID, np.stack(np.indices(SHAPE), -1))
        deformed = world + 2.5 * np.sin(world[..., [1, 2, 0]] / 25)
        return apply_affine(
            np.diag([1.08, 1.1, 1.12, 1]) @ make_rigid((8, 3, -4), (2, 1, -3)), deformed
        )

    def resample_from_template(self, image, affine, order=1):
        voxels = np.moveaxis(apply_affine(np.linalg.inv(affine), self.template_points), -1, 0)
        return ndimage.map_coordinates(image, voxels, order=order, output=float)

    @cached_property
    def tissue_maps(self):
        """Each voxel's distance from the brain in mm, and its grey and white matter fractions."""
        affine, *maps = load_template_maps()
        brain, grey, white = (self.resample_from_template(image, affine) for image in maps)
        distance_mm = 2 * ndimage.distance_transform_edt(brain < 0.5)
        grey, white = grey * (distance_mm == 0), white * (distance_mm == 0)
        if self.atrophy:
            depth = ndimage.distance_transform_edt(brain >= 0.5)
            ventricles = ndimage.binary_dilation((depth > 13) & (grey + white < 0.3), iterations=3)
            retained = ~ventricles * np.clip((depth - 0.8) / 1.2, 0, 1)
            grey, white = grey * retained, white * retained
        if self.marker:
            grey = grey * (np.linalg.norm(self.template_points - [-27, -20, -16], axis=-1) > 7)
        return distance_mm, grey, white

    @cached_property
    def true_volumes(self):
        distance_mm, grey, white = self.tissue_maps
        fractions = {"intracranial_ml": distance_mm <= 3, "grey_ml": grey, "white_ml": white}
        return {name: fraction.sum() * 0.008 for name, fraction in fractions.items()}

    def make_t1(self, stripped=False):
        distance_mm, grey, white = self.tissue_maps
        image = np.select(
            [distance_mm <= 3, distance_mm <= 9, distance_mm <= 15], [0.3, 0.06, 0.8], 0.02
        )
        image = ndimage.gaussian_filter(image + 0.42 * grey + 0.7 * white, 0.4)
        x, y, z = np.moveaxis(self.template_points / 90, -1, 0)
        image *= np.exp(0.2 * x - 0.2 * y * y + 0.15 * z)
        image = abs(image + np.random.default_rng(0).normal(0, 0.015, SHAPE))
        image *= distance_mm <= 3 if stripped else 1
        return nibabel.Nifti1Image((700 * image).astype("float32"), GRID)

    def make_uptake(self, grey=4.0, white=1.0):
        return grey * self.tissue_maps[1] + white * self.tissue_maps[2]

    def make_pet(self, uptake=None, transforms=(IDENTITY,), fwhm=6):
        """Return one frame for each transform from the T1's world to the PET's."""
        blurred = ndimage.gaussian_filter(
            self.make_uptake() if uptake is None else uptake, fwhm / 4.71
        )
        grid = from_matvec(2.2 * np.eye(3), apply_affine(transforms[0], [0, -18, 5]) - 2.2 * 48)
        frames = [
            ndimage.affine_transform(blurred, np.linalg.solve(transform @ GRID, grid), 0, (96,) * 3)
            for transform in transforms
        ]
        return nibabel.Nifti1Image(np.stack(frames, -1).squeeze().astype("float32"), grid)


@pytest.fixture(scope="session", autouse=True)
def single_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def phantom():
    return Phantom()


@pytest.fixture(scope="session", name="make_rigid")
def get_make_rigid():
    return make_rigid


@pytest.fixture(scope="session")
def save_image(tmp_path_factory):
    """A function that writes an image to a new directory and returns its path."""

    def save(image, name="scan.nii"):
        path = tmp_path_factory.mktemp("scan") / name
        nibabel.save(image, path)
        return path

    return save


@pytest.fixture(scope="session")
def make_pipeline():
    def make(t1, pet=None, tracer="", **options):
        return SubjectPipeline(
            t1, pet, tracer, config=PreprocessingConfig(**options), atlas=load_atlas()
        )

    return make


@pytest.fixture(scope="session")
def healthy_subject(phantom, save_image, make_pipeline):
    """The phantom's T1, processed once."""
    return make_pipeline(save_image(phantom.make_t1()))


@pytest.fixture(scope="session")
def process_pet(healthy_subject, save_image, make_pipeline):
    """A function that processes a PET image or path with the cached T1 of `healthy_subject`."""

    def make(pet, tracer="", **options):
        path = save_image(pet) if isinstance(pet, nibabel.Nifti1Image) else pet
        pipeline = make_pipeline(healthy_subject.t1_path, path, tracer, **options)
        vars(pipeline).update(t1=healthy_subject.t1, _t1_analysis=healthy_subject._t1_analysis)
        return pipeline.pet

    return make
