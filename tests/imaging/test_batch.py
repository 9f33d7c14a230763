import json
import shutil
import subprocess
import sys

import nibabel
import numpy as np
import pandas as pd
import pytest

import prodromal
from prodromal.errors import InputError
from prodromal.imaging.pipeline import SubjectPipeline

TABLE = """subject,group,grey_ml,t1,pet
007,pMCI,612,head.nii,pet.nii
<script>alert(1)</script>,sMCI,,cut.nii,pet.nii
=1+1,sMCI,,absent.nii,
"""


@pytest.fixture(scope="module")
def completed_run(phantom, tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    nibabel.save(phantom.make_t1(), directory / "head.nii")
    nibabel.save(phantom.make_pet(), directory / "pet.nii")
    (directory / "cut.nii").write_bytes((directory / "head.nii").read_bytes()[:100_000])
    (directory / "scans.csv").write_text(TABLE)
    prodromal.preprocess(directory / "scans.csv", directory / "out", jobs=2, quiet=True)
    return directory


@pytest.fixture
def study(completed_run, tmp_path):
    """A copy of a completed run, at another path."""
    return shutil.copytree(completed_run, tmp_path / "study")


def list_recomputed_scans(study, **options):
    """Run again, and return the roles of the first subject's scans that were not reused."""
    result = prodromal.preprocess(study / "scans.csv", study / "out", jobs=1, **options)
    return [scan for scan, stored in result.scans["007"].items() if not stored.reused]


def test_bad_scans_fail_with_reasons_and_the_others_complete(completed_run):
    cohort = prodromal.read_cohort(completed_run / "out/cohort.csv")
    people = cohort.people
    assert list(people["subject"]) == ["007", "<script>alert(1)</script>", "=1+1"]
    assert list(people["qc"]) == ["pass", "fail", "fail"]
    assert "cut.nii: it is cut short" in people["qc_reason"].iloc[1]
    assert "no such file" in people["qc_reason"].iloc[2]
    assert list(cohort.features.notna().sum(axis="columns")) == [232, 0, 0]
    assert list(people["tracer"]) == ["FDG", "", ""]
    for role in ("t1", "pet"):
        path, *others = cohort.get_image_paths(role)
        image = nibabel.load(path)
        assert (image.shape, others) == ((181, 217, 181), [None, None])
        assert list(image.affine[:3, 3]) == [-90, -126, -72]


def test_an_input_column_is_never_overwritten(completed_run, healthy_subject):
    row = pd.read_csv(completed_run / "out/cohort.csv").iloc[0]
    assert row["grey_ml"] == 612
    assert row["grey_ml_preprocess"] == pytest.approx(
        healthy_subject.t1.features["grey_ml"], rel=1e-5
    )


def test_second_run_recomputes_nothing_and_reports_the_worst_first(study, cli, monkeypatch):
    monkeypatch.delattr(SubjectPipeline, "_process_pet")
    expected = (study / "out/cohort.csv").read_bytes()
    run = cli("preprocess", study / "scans.csv", "-o", study / "out", "--jobs", 1)
    assert run.status == 0
    assert "2 pass, 0 to check, 3 failed" in run.out and "last run: 2 of 5" in run.out
    assert (study / "out/cohort.csv").read_bytes() == expected
    page = (study / "out/qc.html").read_text()
    assert "<script>" not in page and page.count("data:image/jpeg") == 2
    assert page.index("&lt;script&gt;") < page.index("007, T1")
    assert "whose PET failed takes part with their T1 alone" in page


def test_only_a_truncated_output_is_recomputed_and_is_identical(study):
    path = next(study.glob("out/sub-007/pet/*preproc_pet.nii.gz"))
    expected = path.read_bytes()
    path.write_bytes(expected[:-100])
    assert list_recomputed_scans(study) == ["pet"]
    assert path.read_bytes() == expected


def test_scan_without_a_metadata_file_is_recomputed(study):
    next(study.glob("out/sub-007/anat/*.json")).unlink()
    assert list_recomputed_scans(study) == ["t1"]


def test_changed_option_invalidates_the_pet_and_is_stored(study):
    assert list_recomputed_scans(study, reference="brain") == ["pet"]
    record = json.loads((study / "out" / "preprocessing.json").read_text())
    assert record["settings"] == {
        "atlas": None,
        "reference": "brain",
        "pet_fwhm": None,
        "smooth_to": None,
        "pvc": False,
    }


def test_changed_input_is_recomputed_and_leaves_no_stale_image(study, phantom):
    nibabel.save(phantom.make_pet(), study / "head.nii")
    assert list_recomputed_scans(study) == ["t1", "pet"]
    assert not list(study.glob("out/sub-007/anat/*.nii.gz"))
    assert pd.read_csv(study / "out/cohort.csv")["t1"].isna().all()


def test_temporarily_missing_scan_keeps_its_results(study):
    (study / "head.nii").rename(study / "moved.nii")
    list_recomputed_scans(study)
    (study / "moved.nii").rename(study / "head.nii")
    assert list_recomputed_scans(study) == []


def test_custom_atlas_names_the_columns(study, save_image):
    halves = np.repeat([1, 2], 4000).reshape(20, 20, 20).astype("u1")
    affine = nibabel.affines.from_matvec(4 * np.eye(3), [-38, -50, -10])
    assert list_recomputed_scans(study, atlas=save_image(nibabel.Nifti1Image(halves, affine))) == [
        "t1",
        "pet",
    ]
    row = prodromal.read_cohort(study / "out/cohort.csv").features.iloc[0]
    assert list(row.index) == ["mri.region_1", "mri.region_2", "pet.region_1", "pet.region_2"]
    assert row["mri.region_1"] == pytest.approx(row["mri.region_2"], rel=0.1)


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        ("subject,age\na,70", [], "column 't1'"),
        ("subject,t1\na,nowhere.nii", [], "none of the scans exists"),
        ("subject,t1\na,x.nii\na,x.nii", [], "more than one row"),
        ("subject,t1,qc\na,x.nii,good", [], "would overwrite"),
        ("subject,t1,pet,tracer\na,x.nii,x.nii,\nb,x.nii,x.nii,PiB", [], "FDG (a) and PIB (b)"),
        ("subject,t1\na,x.nii", ["--pvc"], "nobody has PET"),
        ("subject,t1\na,x.nii", ["--session", "1"], "only to a BIDS"),
        ("subject,t1\na,x.nii", ["--atlas", "none.nii"], "--atlas none.nii"),
        ("subject,t1,pet\na,x.nii,x.nii", ["--pvc"], "row 2: --pvc needs"),
        ("subject,t1,pet\na,x.nii,x.nii", ["--reference", "nose"], "pons"),
        ("subject,t1,pet,pet_fwhm\na,x.nii,x.nii,9", ["--smooth-to", 8], "Raise --smooth-to"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(tmp_path, cli, table, options, cause):
    (tmp_path / "x.nii").touch()
    (tmp_path / "scans.csv").write_text(table)
    run = cli("preprocess", tmp_path / "scans.csv", "-o", tmp_path / "out", *options)
    assert run.status == 2 and cause in run.err
    assert not (tmp_path / "out").exists()


def test_a_run_in_which_every_scan_fails_exits_2(study, cli):
    (study / "scans.csv").write_text("subject,t1\na,cut.nii")
    run = cli("preprocess", study / "scans.csv", "-o", study / "new")
    assert run.status == 2 and "cut short" in run.err


def test_no_input_is_overwritten(study):
    (study / "scans.csv").rename(study / "cohort.csv")
    with pytest.raises(InputError, match="is an input"):
        prodromal.preprocess(study / "cohort.csv", study)
    aligned = next(study.glob("out/sub-007/anat/*preproc_T1w.nii.gz"))
    with pytest.raises(InputError, match="is an input"):
        prodromal.preprocess(pd.DataFrame({"subject": ["007"], "t1": [aligned]}), study / "out")
    (study / "cohort.csv").unlink()
    (study / "dataset_description.json").write_text("{}")
    with pytest.raises(InputError, match=r"dataset_description\.json exists"):
        prodromal.preprocess(pd.DataFrame({"t1": [aligned]}), study)


def test_colliding_ids_get_distinct_directories_inside_the_output(study):
    table = pd.DataFrame({"subject": ["a_1", "A1", "../..", "李"], "t1": study / "cut.nii"})
    result = prodromal.preprocess(table, study / "new", config={"accept": ["id-spelling"]}, jobs=1)
    directories = [scans["t1"].paths["t1"].resolve().parents[1] for scans in result.scans.values()]
    assert len({directory.name.lower() for directory in directories}) == 4
    assert {directory.parent for directory in directories} == {study / "new"}


def test_without_the_extra_the_command_says_what_to_install():
    program = "import sys; sys.modules['nibabel'] = None; import prodromal.__main__"
    command = [sys.executable, "-c", program, "preprocess", "scans.csv", "-o", "out"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 2 and "pip install '.[imaging]'" in run.stderr
