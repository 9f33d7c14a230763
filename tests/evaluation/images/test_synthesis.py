import json

import nibabel
import numpy as np
import pandas as pd
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import prodromal
from prodromal import InputError, read_cohort


def test_images_overlay_the_t1_are_marked_and_are_measured_where_pet_exists(
    network_model, scans, tmp_path
):
    table = prodromal.synthesize(network_model, read_cohort(scans), tmp_path, quiet=True)
    assert table["ssim"].notna().tolist() == scans["pet"].notna().tolist()
    row = table["ssim"].last_valid_index()
    image, real = (
        nibabel.load(tmp_path / table["file"][row]),
        nibabel.load(scans["pet"][row]).get_fdata(),
    )
    np.testing.assert_allclose(image.affine, nibabel.load(scans["t1"][row]).affine)
    assert (
        b"SYNTHETIC" in image.header["descrip"].item()
        and "desc-synthetic_pet" in table["file"][row]
    )
    assert json.loads((tmp_path / table["file"][row].replace(".nii.gz", ".json")).read_text())[
        "Synthetic"
    ]
    pair = (real - real.min()) / np.ptp(real), image.get_fdata()
    assert table["psnr"][row] == pytest.approx(
        peak_signal_noise_ratio(*pair, data_range=1), abs=0.02
    )
    assert table["ssim"][row] == pytest.approx(
        structural_similarity(*pair, data_range=1), abs=0.002
    )


def test_a_pet_to_mri_model_synthesises_t1_images(scans, cli, tmp_path):
    scans.to_csv(tmp_path / "cohort.csv", index=False)
    options = ["--method", "jsrl", "--direction", "pet-to-mri", "--epochs", 1, "--jobs", 1]
    training = cli("train", tmp_path / "cohort.csv", "-o", tmp_path / "model", *options)
    assert "left" in training.err and not list(tmp_path.glob("*checkpoint"))
    run = cli("synthesize", tmp_path / "model", tmp_path / "cohort.csv", "-o", tmp_path / "mri")
    assert "12 of 16" in run.out and "training mean" in run.out
    assert len(list((tmp_path / "mri").glob("*desc-synthetic_T1w.nii.gz"))) == 12


def test_file_names_from_ids_stay_in_the_directory_and_must_be_unique(
    network_model, scans, tmp_path
):
    pair = scans.tail(2)
    table = prodromal.synthesize(
        network_model, read_cohort(pair.assign(subject=["../a", "b"])), tmp_path / "out"
    )
    assert table["file"][0].startswith("sub-a_") and [path.name for path in tmp_path.iterdir()] == [
        "out"
    ]
    with pytest.raises(InputError, match="the same file name"):
        prodromal.synthesize(
            network_model,
            read_cohort(pair.assign(subject=["a-1", "A1"]), accept="id-spelling"),
            tmp_path,
        )


def test_synthesis_with_a_tabular_model_raises(make_table, tmp_path):
    cohort = read_cohort(make_table())
    with pytest.raises(InputError, match="makes no images"):
        prodromal.synthesize(prodromal.train(cohort, method="svm", quiet=True), cohort, tmp_path)


def test_the_report_of_an_image_method_has_the_image_sections(network_model, scans, tmp_path):
    test_table = scans.dropna(subset="pet").tail(6).drop(columns=["months", "converted"])
    test_table = test_table.assign(subject=list("abcdef"), group=["pMCI", "sMCI"] * 3)
    small_result = prodromal.validate(network_model, read_cohort(test_table[:4]), quiet=True)
    assert list(prodromal.plot_figures(small_result)) == ["learning_curves_jsrl"]
    result = prodromal.validate(network_model, read_cohort(test_table), quiet=True)
    page = prodromal.write_report(result, tmp_path).read_text(encoding="utf-8")
    for part in (
        "Learning curves",
        "Real and synthetic images",
        "Mean training PET",
        "Where the classifier looks",
    ):
        assert part in page
    assert (
        "from their T1 image" in page and "z-scored" not in page and "Selected features" not in page
    )


def test_a_hidden_pet_or_another_tracer_is_never_read(network_model, scans):
    test_table = scans.tail(4).drop(columns=["months", "converted"])
    test_table = test_table.assign(
        group=["pMCI", "sMCI"] * 2, pet=[f"absent{n}.nii" for n in range(4)]
    )
    for table, hide in ((test_table, ["pet"]), (test_table.assign(tracer="AV45"), [])):
        assert prodromal.validate(
            network_model, read_cohort(table), hide=hide, quiet=True
        ).synthesis.empty


def test_an_unreadable_real_pet_omits_only_its_quality_row(network_model, scans, tmp_path):
    test_table = scans.dropna(subset="pet").tail(4).drop(columns=["months", "converted"])
    test_table = test_table.assign(subject=list("abcd"), group=["pMCI", "sMCI"] * 2).reset_index(
        drop=True
    )
    (truncated := tmp_path / "cut.nii.gz").write_bytes(b"cut short")
    baseline = prodromal.validate(network_model, read_cohort(test_table), quiet=True)
    test_table.loc[[0, 2], "pet"] = [str(truncated), str(tmp_path / "absent.nii")]
    result = prodromal.validate(network_model, read_cohort(test_table), quiet=True)
    pd.testing.assert_frame_equal(result.predictions, baseline.predictions)
    pd.testing.assert_frame_equal(result.synthesis, baseline.synthesis[1::2].reset_index(drop=True))
    (note,) = set(result.notes) - set(baseline.notes)
    assert "rows 1 and 3" in note and str(tmp_path) not in note
    test_table.loc[1, "t1"] = str(tmp_path / "no-t1.nii")
    with pytest.raises(InputError, match=r"no-t1\.nii"):
        prodromal.validate(network_model, read_cohort(test_table), quiet=True)


def test_a_synthetic_image_is_rejected_as_a_real_one(network_model, scans, tmp_path):
    (name,) = prodromal.synthesize(network_model, read_cohort(scans.tail(1)), tmp_path)["file"]
    cohort = read_cohort(scans.tail(1).assign(pet=str(tmp_path / name)))
    row = prodromal.synthesize(network_model, cohort, tmp_path / "again").iloc[0]
    assert "it is synthetic" in row["note"] and np.isnan(row["ssim"])
    content = (tmp_path / name).read_bytes()
    with pytest.raises(InputError, match="is an input"):
        prodromal.synthesize(network_model, cohort, tmp_path)
    prodromal.synthesize(network_model, cohort.table.cells.assign(subject="b"), tmp_path)
    assert (tmp_path / name).read_bytes() == content


def test_an_unreadable_image_affects_only_its_subject(network_model, scans, cli, tmp_path):
    (truncated := tmp_path / "cut.nii.gz").write_bytes(b"cut short")
    subjects = scans.dropna(subset="pet").tail(3).assign(subject=list("abc")).reset_index(drop=True)
    baseline = prodromal.synthesize(
        network_model, read_cohort(subjects), output_directory := tmp_path / "out"
    )
    subjects.loc[0, "t1"] = subjects.loc[1, "pet"] = str(truncated)
    subjects.to_csv(tmp_path / "c.csv", index=False)
    network_model.save(tmp_path / "model")
    run = cli("synthesize", tmp_path / "model", tmp_path / "c.csv", "-o", output_directory)
    assert run.status == 0 and "for 2 of 3" in run.out
    assert "a: no image made, cut.nii.gz" in run.out and "b: not compared, cut.nii.gz" in run.out
    table = pd.read_csv(output_directory / "synthetic.csv")
    assert sorted(path.name for path in output_directory.glob("*.nii.gz")) == list(
        table["file"][1:]
    )
    np.testing.assert_allclose(table["ssim"], [np.nan, np.nan, baseline["ssim"][2]], rtol=1e-4)
    with pytest.raises(InputError, match=r"nobody has a usable image.*cut\.nii\.gz"):
        prodromal.synthesize(network_model, read_cohort(subjects.head(1)), output_directory)
    assert len(list(output_directory.glob("[!.]*"))) == 5


def test_a_second_run_removes_the_previous_images_and_no_other_file(network_model, scans, tmp_path):
    first, second = (read_cohort(scans.tail(1).assign(subject=name)) for name in "ab")
    table = prodromal.synthesize(network_model, first, tmp_path)
    user_files = {"notes.json", table["file"][0].replace("sub-a", "sub-mine")}
    for name in user_files:
        (tmp_path / name).write_text("mine")
    (image,) = prodromal.synthesize(network_model, second, tmp_path)["file"]
    output_files = {image, image.replace(".nii.gz", ".json"), "synthetic.csv"}
    assert {path.name for path in tmp_path.glob("[!.]*")} == output_files | user_files
    (tmp_path / "synthetic.csv").write_text("subject,file\n")
    with pytest.raises(InputError, match="has been edited"):
        prodromal.synthesize(network_model, first, tmp_path)
