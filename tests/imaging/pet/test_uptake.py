import json

import nibabel
import numpy as np
import pandas as pd
import pytest
from nibabel.affines import apply_affine
from scipy import ndimage

from prodromal.imaging.atlas import load_atlas
from prodromal.imaging.formats.scans import read_scan
from prodromal.imaging.pet.frames import align_frames
from prodromal.imaging.template import TEMPLATE_GRID

BRAIN_CORNERS = np.array(np.meshgrid([-50, 50], [-80, 40], [-30, 50])).reshape(3, -1).T
CORTEX = "frontal|parietal|occipital|temporal_(?:sup|mid|inf)|cuneus|central"


def get_suvr(scan):
    assert scan.verdict != "fail", scan.checks
    return pd.Series(scan.features)


def compute_error_mm(actual, expected):
    return np.linalg.norm(apply_affine(actual - expected, BRAIN_CORNERS), axis=1).max()


@pytest.fixture(scope="module")
def baseline(phantom, process_pet):
    return process_pet(phantom.make_pet())


def test_suvr_matches_the_true_regions_at_the_same_resolution(phantom, baseline):
    labels = phantom.resample_from_template(load_atlas().labels, TEMPLATE_GRID.affine, order=0)
    pons = np.linalg.norm((phantom.template_points - [0, -25, -33]) / [13, 8, 9], axis=-1) <= 1
    blurred = ndimage.gaussian_filter(phantom.make_uptake(), 6 / 4.71)
    expected = ndimage.mean(blurred, labels, range(1, 117)) / blurred[pons].mean()
    relative_error = abs(get_suvr(baseline) / expected - 1)
    assert (baseline.verdict, baseline.tracer) == ("pass", "FDG")
    assert relative_error.median() < 0.015
    assert relative_error.quantile(0.9) < 0.03


def test_an_origin_150_mm_away_gives_the_same_values(phantom, process_pet, make_rigid, baseline):
    transform = make_rigid((14, -6, 9), (90, -70, 100))
    scan = process_pet(phantom.make_pet(transforms=[transform]))
    assert compute_error_mm(scan.transform, transform) < 1
    assert get_suvr(scan).to_numpy() == pytest.approx(get_suvr(baseline).to_numpy(), rel=0.015)


def test_aligned_image_ranges_from_0_to_1_within_the_brain(healthy_subject, baseline):
    image = baseline.images["pet"].data
    assert (image.min(), image.max()) == pytest.approx((0, 1))
    assert not image[~healthy_subject.t1.images["mask"].data].any()


def test_uniform_cortical_suvr_is_recovered(phantom, process_pet, make_rigid):
    brainstem = np.linalg.norm(phantom.template_points - [0, -25, -33], axis=-1) < 24
    uptake = np.where(brainstem, 1.0, 1.5) * (phantom.tissue_maps[0] <= 7)
    scan = process_pet(phantom.make_pet(uptake, [make_rigid((5, 3, -4), (12, -9, 7))], fwhm=4))
    assert get_suvr(scan).filter(regex=CORTEX).to_numpy() == pytest.approx(1.5, rel=0.03)


def test_six_frames_are_aligned_and_averaged_by_duration(phantom, save_image, make_rigid):
    transforms = [make_rigid((n, 0, -n / 2), (n, -n / 2, 0)) for n in range(6)]
    image, gains = phantom.make_pet(transforms=transforms), np.array([1, 1, 1, 2, 2, 3])
    path = save_image(nibabel.Nifti1Image(image.get_fdata() * gains, image.affine))
    durations = [60, 60, 60, 300, 300, 600]
    path.with_suffix(".json").write_text(json.dumps({"FrameDuration": durations}))
    scan = read_scan(path)
    frames = align_frames(scan.frames, scan.durations)
    for actual, expected in zip(frames.transforms, transforms, strict=True):
        assert compute_error_mm(actual @ transforms[-1], expected) < 0.3
    last = scan.frames[-1]
    expected = last.data / gains[-1] * np.average(gains, weights=durations)
    assert abs(frames.sample(last.grid.get_points()) - expected).mean() < 0.02 * expected.mean()


def test_smooth_to_matches_a_scan_of_that_resolution(phantom, process_pet):
    smoothed = get_suvr(process_pet(phantom.make_pet(fwhm=4), pet_fwhm=4, smooth_to=9))
    blurred = get_suvr(process_pet(phantom.make_pet(fwhm=9)))
    assert smoothed.to_numpy() == pytest.approx(blurred.to_numpy(), rel=0.015)


def test_partial_volume_correction_recovers_grey_matter_uptake(phantom, process_pet):
    _, grey, white = phantom.tissue_maps
    brainstem = np.linalg.norm(phantom.template_points - [0, -25, -33], axis=-1) < 18
    image = phantom.make_pet(np.where(brainstem, 2 * (grey + white), phantom.make_uptake()), fwhm=8)
    uncorrected, corrected = (
        get_suvr(process_pet(image, **options)).filter(regex=CORTEX)
        for options in ({}, {"pvc": True, "pet_fwhm": 8})
    )
    assert uncorrected.median() < 1.4
    assert corrected.median() == pytest.approx(2, rel=0.1)
    assert corrected.std() < uncorrected.std()


def test_another_reference_rescales_all_regions_equally(phantom, process_pet, baseline):
    values = get_suvr(process_pet(phantom.make_pet(), reference="cerebellum"))
    assert np.ptp(values / get_suvr(baseline)) < 1e-4
    assert values.filter(like="cerebelum_6").mean() == pytest.approx(1, abs=0.1)


def test_regions_outside_the_field_of_view_are_missing(phantom, process_pet, baseline):
    scan = process_pet(phantom.make_pet().slicer[:, :, :67])
    values = get_suvr(scan)
    assert scan.verdict == "check"
    assert np.isnan(values["pet.paracentral_lobule_left"])
    assert values["pet.insula_left"] == pytest.approx(
        baseline.features["pet.insula_left"], rel=0.02
    )


def test_a_scan_without_the_reference_region_fails(phantom, process_pet):
    scan = process_pet(phantom.make_pet().slicer[:, :, 36:])
    assert scan.verdict == "fail"
    assert "pons" in scan.checks[0].reason


def test_amyloid_pet_passes_with_its_tracer_and_fails_as_fdg(phantom, process_pet, make_rigid):
    transform = make_rigid((-8, 4, 5), (20, 10, -30))
    image = phantom.make_pet(phantom.make_uptake(grey=1, white=2.2), [transform])
    named, unnamed = process_pet(image, "AV45"), process_pet(image)
    assert (named.verdict, named.tracer) == ("pass", "AV45")
    assert compute_error_mm(named.transform, transform) < 1
    assert unnamed.verdict == "fail"
    assert "unlike FDG" in unnamed.checks[0].reason


def test_a_header_that_names_another_tracer_fails(phantom, process_pet, save_image):
    path = save_image(phantom.make_pet())
    path.with_suffix(".json").write_text('{"TracerName": "[18F]florbetapir"}')
    assert "says AV45, and FDG was expected" in process_pet(path, "FDG").checks[0].reason


def test_pure_noise_fails(process_pet):
    noise = np.random.default_rng(0).random((90, 90, 80))
    assert process_pet(nibabel.Nifti1Image(noise, np.diag([2, 2, 2, 1]))).verdict == "fail"
