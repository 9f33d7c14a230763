import tarfile

import nibabel
import numpy as np
import pandas as pd
import pytest
from nilearn import datasets
from scipy import ndimage

import prodromal


def test_real_dicom_series_passes(real_data, tmp_path, make_pipeline):
    with tarfile.open(real_data / "scans/philips_t1_dicom.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    scan = make_pipeline(tmp_path).t1
    assert scan.verdict == "pass"
    assert 0.4 < scan.features["grey_ml"] / scan.features["intracranial_ml"] < 0.55


def test_fdg_template_registers_to_the_t1_template(real_data, make_pipeline):
    pet = make_pipeline(datasets.MNI152_FILE_PATH, real_data / "scans/fdg_template.nii.gz").pet
    assert pet.verdict == "pass"
    # Both are in MNI space, but of different templates.
    assert abs(pet.transform[:3, 3]).max() < 4
    assert 1.2 < pet.features["pet.precuneus_left"] < 1.8


def test_smooth_pet_of_a_larger_brain_is_not_rotated_to_fit_a_small_head(real_data, make_pipeline):
    pipeline = make_pipeline(
        real_data / "ixi/t1/IXI559.nii.gz", real_data / "scans/fdg_template.nii.gz"
    )
    # The PET is in template space, so the round trip has no rotation and little translation.
    round_trip = pipeline.pet.transform @ pipeline.t1.transform
    assert (np.diag(round_trip)[:3] > 0.75).all()
    assert abs(round_trip[:3, 3]).max() < 10


@pytest.mark.slow
def test_ixi_volumes_correlate_with_an_independent_segmentation(real_data, tmp_path):
    table = prodromal.preprocess(real_data / "ixi/scans.csv", tmp_path).table.set_index("subject")
    reference = pd.read_csv(real_data / "ixi/reference.csv", index_col=0)
    fraction = table.filter(like="mri.hippocampus").sum(axis="columns")
    hippocampus = reference.filter(like="hippocampus").sum(axis="columns")
    assert (table["qc"] == "pass").all()
    assert table["intracranial_ml"].corr(reference["intracranial_ml"]) >= 0.98
    assert table["grey_ml"].corr(reference["grey_ml"]) >= 0.93
    assert (fraction * table["intracranial_ml"]).corr(hippocampus) >= 0.88
    assert fraction.corr(hippocampus / reference["intracranial_ml"]) >= 0.75


@pytest.mark.slow
@pytest.mark.parametrize("subject", ["IXI039", "IXI448"])
def test_intracranial_volume_is_stable_under_skull_stripping_and_atrophy(
    real_data, save_image, make_pipeline, subject
):
    t1, labels = (
        nibabel.load(real_data / f"ixi/{kind}/{subject}.nii.gz") for kind in ("t1", "labels")
    )
    data, labels = t1.get_fdata(), labels.get_fdata()
    ventricles = np.isin(labels, [51, 52])
    lost = ndimage.binary_dilation(ventricles, iterations=3)
    lost |= ndimage.binary_dilation(labels <= 1) & (labels >= 100)
    original, stripped, atrophied = (
        pd.Series(make_pipeline(save_image(nibabel.Nifti1Image(image, t1.affine))).t1.features)
        for image in (data, data * (labels > 0), np.where(lost, np.median(data[ventricles]), data))
    )
    assert (stripped / original)[["intracranial_ml", "grey_ml"]].to_list() == pytest.approx(
        [1, 1], abs=0.04
    )
    assert atrophied["intracranial_ml"] == pytest.approx(original["intracranial_ml"], rel=0.025)
    grey = pd.read_csv(real_data / "ixi/labels.csv").query("tissue == 'grey'")["label"]
    lost_ml = 0.008 * (lost & np.isin(labels, grey)).sum()
    measured_loss_ml = original["grey_ml"] - atrophied["grey_ml"]
    print(
        f"{measured_loss_ml:.0f} of {lost_ml:.0f} ml",
        (atrophied / original)[:3],
        (stripped / original)[:3],
    )
    assert 0.05 * original["grey_ml"] < measured_loss_ml < lost_ml
