import nibabel
import numpy as np
import pytest

import prodromal
from prodromal.imaging.atlas import load_atlas
from prodromal.imaging.network_grid import load_template_t1
from prodromal.simulate.brain import SourceBrain, simulate_subject_scans


def test_severity_shrinks_the_hippocampus_widens_the_ventricles_and_lowers_uptake():
    source = SourceBrain.from_t1(load_template_t1(2) / load_template_t1(2).max(), 2)
    control, patient = (
        simulate_subject_scans(source, severity, 75, 1, np.random.default_rng(0))
        for severity in (-1.6, 1.8)
    )
    names = load_atlas().names
    volumes, uptakes = (
        dict(zip(names, ratios, strict=True))
        for ratios in (patient.volumes / control.volumes, patient.uptakes / control.uptakes)
    )
    assert volumes["hippocampus_left"] < 0.85 and uptakes["precuneus_left"] < 0.9
    assert (volumes["precentral_left"], uptakes["precentral_left"]) == pytest.approx(
        (1, 1), abs=0.03
    )
    ventricles = np.s_[24:48, 30:66, 33:46]
    assert (patient.t1[ventricles] < 0.5).sum() > 1.2 * (control.t1[ventricles] < 0.5).sum()


def test_missing_fraction_and_grid_match_the_arguments(scans):
    assert scans["pet"].isna().sum() == 4 == scans["pet.hippocampus_left"].isna().sum()
    image = nibabel.load(scans["t1"][0])
    assert image.shape == (36, 44, 36)
    np.testing.assert_allclose(image.affine[:3, 3], np.array([-90 + 18, -126 + 22, -72 + 10]) + 1.5)


def test_anatomy_accepts_a_cohort_a_path_or_a_dataframe(tmp_path):
    options = {"people": 8, "jobs": 1, "quiet": True}
    source = prodromal.simulate_scans(tmp_path / "source", resolution=2, **options).table.head(2)
    frame = source[["subject"]].assign(
        t1=[str(tmp_path / "source" / name) for name in source["t1"]]
    )
    frame.to_csv(path := tmp_path / "anatomy.csv", index=False)
    expected, *others = (
        prodromal.simulate_scans(tmp_path / "new", anatomy=anatomy, seed=1, **options).table
        for anatomy in (prodromal.read_cohort(path), path, frame)
    )
    assert expected["anatomy"].value_counts().to_dict() == dict.fromkeys(source["subject"], 4)
    assert all(table.equals(expected) for table in others)


def test_the_table_of_anatomy_is_not_overwritten(tmp_path):
    prodromal.simulate_table(people=8).save(tmp_path)
    with pytest.raises(prodromal.InputError, match="is an input"):
        prodromal.simulate_scans(tmp_path, anatomy=prodromal.read_cohort(tmp_path / "cohort.csv"))
