"""Simulated PET on real anatomy: the error of registration and of regional ratios.

Uptake is assigned to the reference segmentation of IXI scans, lowered on one side as in
Alzheimer's disease, blurred, moved by a known transform and given noise, all with SciPy.

PRODROMAL_TEST_DATA=... python benchmarks/preprocess_pet.py
"""

import os
import tempfile
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation
from threadpoolctl import threadpool_limits

from prodromal.imaging.atlas import build_reference_mask, load_atlas
from prodromal.imaging.config import PreprocessingConfig
from prodromal.imaging.formats.scans import read_scan
from prodromal.imaging.pet.frames import align_frames
from prodromal.imaging.pet.uptake import analyse_pet
from prodromal.imaging.t1.pipeline import analyse_t1

IXI = Path(os.environ["PRODROMAL_TEST_DATA"], "ixi")
UPTAKE = {
    "FDG": {"grey": 4, "white": 1, "brainstem": 2.2},
    "amyloid-negative": {"grey": 1, "white": 2.2, "brainstem": 2},
}
#: The tracer, the blur in mm, the number of frames, and the noise in white matter's voxels.
CASES = [("FDG", 6, 1, 0), ("FDG", 8, 1, 0), ("amyloid-negative", 6, 1, 0), ("FDG", 6, 6, 0.1)]


def simulate_uptake(subject, tracer, fwhm):
    """Return the noiseless uptake at the scanner's resolution, on the T1's grid."""
    labels, t1 = (nibabel.load(IXI / kind / f"{subject}.nii.gz") for kind in ("labels", "t1"))
    names, data = pd.read_csv(IXI / "labels.csv", index_col=0), np.asarray(labels.dataobj)
    levels = names["tissue"].map(UPTAKE[tracer]).fillna(0)
    levels[names["name"].str.contains("(?:Angular|Precuneus|PosteriorCing|MiddleTemp).*_L")] *= 0.7
    uptake = levels.reindex(range(256), fill_value=0).to_numpy()[data]
    uptake[(data == 0) & (t1.get_fdata() > t1.get_fdata().mean())] = 0.6  # the scalp
    return ndimage.gaussian_filter(uptake, fwhm / 2.355 / 2), labels.affine


def write_pet(path, uptake, affine, frames, noise_level, rng):
    """Write a noisy, moving PET. Return the true transform from the T1's space to each frame's."""

    def draw_rigid_transform(degrees, mm):
        rotation = Rotation.from_euler("xyz", rng.uniform(-degrees, degrees, 3), degrees=True)
        return from_matvec(rotation.as_matrix(), rng.uniform(-mm, mm, 3))

    pose, shape = draw_rigid_transform(15, 150), np.array([128, 128, 80])
    transforms = [pose @ draw_rigid_transform(2, 2) for _ in range(frames)]
    centre = apply_affine(pose @ affine, ndimage.center_of_mass(uptake**2))
    grid = from_matvec(np.diag([2.06, 2.06, 2.4]), centre - shape * [2.06, 2.06, 2.4] / 2)
    images = []
    for transform in transforms:
        image = ndimage.affine_transform(
            uptake, np.linalg.solve(transform @ affine, grid), 0, tuple(shape)
        )
        noise = ndimage.gaussian_filter(rng.normal(size=shape), 0.8)
        images.append(image + noise_level * np.sqrt(frames * image.clip(0)) * noise / noise.std())
    nibabel.save(nibabel.Nifti1Image(np.stack(images, -1).astype("float32"), grid), path)
    return transforms


def measure_errors(subject, t1, path, tracer, fwhm, frame_count, noise_level, rng):
    uptake, affine = simulate_uptake(subject, tracer, fwhm)
    transforms = write_pet(path, uptake, affine, frame_count, noise_level, rng)
    frames, atlas = align_frames(read_scan(path).frames, None), load_atlas()
    result = analyse_pet(frames, t1, atlas, PreprocessingConfig())
    inside = (atlas.labels > 0) | build_reference_mask("pons")
    points = apply_affine(t1.affine, t1.warped_points[:, inside].T)
    errors_mm = [
        np.linalg.norm(apply_affine(estimated @ result.t1_to_pet - expected, points[::50]), axis=1)
        for estimated, expected in zip(frames.transforms, transforms, strict=True)
    ]
    # The truth is read from the unmoved, noiseless image, in the regions that the T1 gave.
    expected = ndimage.map_coordinates(uptake, apply_affine(np.linalg.inv(affine), points).T)
    sums = (np.bincount(atlas.labels[inside], t1.voxel_ml[inside] * v) for v in (expected, 1))
    pons, *means = np.divide(*sums)
    errors_percent = 100 * abs(result.regional_suvr / (np.array(means) / pons) - 1)
    return {
        "mean mm": np.mean(errors_mm),
        "max mm": np.max(errors_mm),
        "median %": np.nanmedian(errors_percent),
        "95th centile %": np.nanquantile(errors_percent, 0.95),
        "max %": np.nanmax(errors_percent),
        "1 - match": 1 - result.explained_variance,
    }


if __name__ == "__main__":
    rng, rows = np.random.default_rng(0), {}
    with tempfile.TemporaryDirectory() as directory, threadpool_limits(1):
        for subject in pd.read_csv(IXI / "scans.csv")["subject"][1::6]:
            t1 = analyse_t1(read_scan(IXI / "t1" / f"{subject}.nii.gz").frames[0])
            for case in CASES:
                rows[*case, subject] = measure_errors(
                    subject, t1, Path(directory, "pet.nii"), *case, rng
                )
    table = pd.DataFrame(rows).T.rename_axis(["tracer", "FWHM", "frames", "noise", "subject"])
    print("Simulated. The worst person in each column:")
    print(table.groupby(level=[0, 1, 2, 3]).max().round(2).to_string())
