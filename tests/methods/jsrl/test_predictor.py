from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest

import prodromal
from prodromal import InputError, LeakageError, read_cohort


def test_a_score_needs_only_the_t1_and_survives_saving(network_model, scans, tmp_path):
    network_model.save(tmp_path)
    together = network_model.predict(read_cohort(scans.tail(3)))
    alone = prodromal.load_model(tmp_path).predict(read_cohort(scans.tail(1)[["subject", "t1"]]))
    assert alone["score"][0] == together["score"][2] != together["score"][1]
    assert b"SIM0" not in (tmp_path / "model.json").read_bytes()


def test_someone_without_a_t1_keeps_their_row(network_model, scans):
    risks = network_model.predict(read_cohort(scans.tail(2).assign(t1=["", scans["t1"][15]])))
    assert risks["score"].isna().tolist() == [True, False] and "no t1 image" in risks["note"][0]


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data, affine: (data, np.diag([4.0, 4, 4, 1])),
        lambda data, affine: (np.roll(data, 3, axis=1), affine),
        lambda data, affine: (data[:, :, ::-1], affine),
        lambda data, affine: (np.random.default_rng(0).random(data.shape), affine),
        lambda data, affine: ((data > 0.2) * 1.0, affine),
    ],
    ids=["scanner space", "shifted", "upside down", "noise", "mask"],
)
def test_an_unaligned_image_is_never_scored(network_model, scans, tmp_path, corrupt):
    image = nibabel.load(scans["t1"][15])
    nibabel.Nifti1Image(*corrupt(image.get_fdata(), image.affine)).to_filename(tmp_path / "raw.nii")
    with pytest.raises(InputError, match=r"raw\.nii.*Run `prodromal preprocess`"):
        network_model.predict(read_cohort(pd.DataFrame({"t1": [str(tmp_path / "raw.nii")]})))


def test_an_image_stored_as_las_gets_the_same_score(network_model, scans, tmp_path):
    nibabel.load(scans["t1"][15]).slicer[::-1].to_filename(tmp_path / "las.nii")
    table = pd.DataFrame({"t1": [scans["t1"][15], str(tmp_path / "las.nii")]})
    original, flipped = network_model.predict(read_cohort(table))["score"]
    assert original == pytest.approx(flipped, abs=0.02)


def test_it_is_not_validated_on_its_training_scans(network_model, scans):
    with pytest.raises(LeakageError):
        prodromal.validate(network_model, read_cohort(scans.head(12).assign(subject=range(12))))


def test_scores_are_centred_on_the_target_people_so_that_folds_can_be_pooled(network_model, scans):
    target = scans.head(12)[lambda table: table["group"].str.endswith("MCI")]
    assert network_model.predict(read_cohort(target))["score"].mean() == pytest.approx(0, abs=1e-5)


def test_a_failed_pet_keeps_the_t1_score_unless_the_user_failed_the_row(network_model, scans):
    table = scans.tail(2)[["subject", "t1"]].assign(
        qc="fail", qc_t1="pass", qc_pet=["fail", "pass"]
    )
    assert network_model.predict(read_cohort(table))["score"].notna().tolist() == [True, False]


def test_an_unreadable_image_affects_only_its_row(network_model, scans, tmp_path):
    (tmp_path / "cut.nii.gz").write_bytes(Path(scans["t1"][15]).read_bytes()[:2000])
    paths = [str(tmp_path / "cut.nii.gz"), scans["t1"][15], str(tmp_path / "gone.nii")]
    risks = network_model.predict(read_cohort(pd.DataFrame({"t1": paths})))
    assert risks[["score", "predicted"]].notna().sum(axis="columns").tolist() == [0, 2, 0]
    assert risks["score"][1] == network_model.predict(read_cohort(scans.tail(1)))["score"][0]
    assert risks["note"][0].startswith("not scored, cut.nii.gz: ")
    assert "no such file" in risks["note"][2]
    others = scans.tail(4).drop(columns=["months", "converted"])
    others = others.assign(group=["pMCI", "sMCI"] * 2, t1=[*scans["t1"][12:15], paths[0]])
    with pytest.raises(InputError, match=r"cut\.nii\.gz"):
        prodromal.validate(network_model, read_cohort(others), quiet=True)
