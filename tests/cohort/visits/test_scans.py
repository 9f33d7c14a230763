from pathlib import Path

import pandas as pd
import pytest

from prodromal import InputError, build_cohort

VISITS = pd.DataFrame(
    {
        "PTID": ["999_S_0001", "999_S_0001", "999_S_0002"],
        "VISCODE": ["bl", "m12", "bl"],
        "EXAMDATE": ["2010-01-10", "2011-01-10", "2010-01-10"],
        "DIAGNOSIS": [2, 3, 2],
    }
)


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return root


def format_bids_path(person, session, kind):
    directory = "anat" if "T1w" in kind else "pet"
    return f"sub-{person}/ses-{session}/{directory}/sub-{person}_ses-{session}_{kind}"


def test_bids_scans_are_matched_to_baseline_and_the_sidecar_names_the_tracer(tmp_path):
    first, second = "ADNI999S0001", "ADNI999S0002"
    files = {
        format_bids_path(first, "M000", "T1w.nii.gz"): "",
        format_bids_path(first, "M012", "T1w.nii.gz"): "",
        format_bids_path(first, "M000", "trc-a_pet.nii.gz"): "",
        format_bids_path(first, "M000", "trc-a_pet.json"): '{"TracerName": "Florbetapir"}',
        format_bids_path(first, "M000", "trc-b_pet.nii.gz"): "",
        format_bids_path(
            first, "M000", "trc-b_pet.json"
        ): '{"TracerName": "[18F]Fluorodeoxyglucose"}',
        format_bids_path(second, "M024", "T1w.nii.gz"): "",
    }
    built = build_cohort(VISITS, scans=write_files(tmp_path / "bids", files))
    built.save(tmp_path / "out/cohort.csv")
    saved = pd.read_csv(tmp_path / "out/cohort.csv", keep_default_na=False)
    assert list(saved["t1"]) == ["../bids/" + format_bids_path(first, "M000", "T1w.nii.gz"), ""]
    assert list(saved["pet"]) == [
        "../bids/" + format_bids_path(first, "M000", "trc-b_pet.nii.gz"),
        "",
    ]
    assert list(saved["tracer"]) == ["FDG", ""]
    assert "AV45 are not used" in built.summary
    amyloid = build_cohort(VISITS, scans=tmp_path / "bids", tracer="av45").table
    assert amyloid["pet"][0].endswith("trc-a_pet.nii.gz")


def test_the_date_of_a_session_overrides_its_name(tmp_path):
    log = pd.DataFrame({"subject": ["P_1", "P_2"], "date": "2020-01-15", "diagnosis": "MCI"})
    files = {
        format_bids_path("P1", "1", "T1w.nii"): "",
        format_bids_path("P1", "2", "T1w.nii"): "",
        "sub-P1/sub-P1_sessions.tsv": "session_id\tacq_time\nses-1\t2018-01-01\nses-2\t2020-01-20",
        "sub-P2/anat/sub-P2_run-2_T1w.nii": "",
        "sub-P2/anat/sub-P2_run-1_T1w.nii": "",
    }
    names = [
        Path(path).name
        for path in build_cohort(log, scans=write_files(tmp_path, files)).table["t1"]
    ]
    assert names == ["sub-P1_ses-2_T1w.nii", "sub-P2_run-1_T1w.nii"]


def test_a_list_of_scans_dates_its_session(tmp_path):
    log = pd.DataFrame({"subject": ["P1", "P2"], "date": "2020-01-15", "diagnosis": "MCI"})
    files = {
        format_bids_path("P1", "x", "T1w.nii"): "",
        "sub-P1/ses-x/sub-P1_ses-x_scans.tsv": "filename\tacq_time\na\t2020-01-20T10:00:00",
        "sub-P2/anat/sub-P2_T1w.nii": "",
        "sub-P2/sub-P2_scans.tsv": "filename\tacq_time\na\t2022-01-20T10:00:00",
    }
    assert list(build_cohort(log, scans=write_files(tmp_path, files)).table["t1"].notna()) == [
        True,
        False,
    ]


def test_an_adni_download_gives_the_most_corrected_baseline_scan(tmp_path):
    template = "ADNI/999_S_0001/{}/{}_08_00_00.0/{}"
    best = template.format("MPR__GradWarp__B1_Correction__N3", "2009-12-20", "I2/a.nii")
    fdg = template.format("Coreg,_Avg,_Standardized_Image_and_Voxel_Size", "2010-01-20", "I5")
    files = [
        best,
        template.format("MPRAGE", "2009-12-20", "I1/a.dcm"),
        template.format("MPR__GradWarp__B1_Correction__N3__Scaled", "2011-01-10", "I3/a.nii"),
        template.format("Axial_T2-FLAIR", "2010-01-10", "I4/a.dcm"),
        fdg + "/1.dcm",
        template.format(
            "AV45_Coreg,_Avg,_Standardized_Image_and_Voxel_Size", "2010-01-10", "I6/a.nii"
        ),
    ]
    table = build_cohort(VISITS, scans=write_files(tmp_path, dict.fromkeys(files, ""))).table
    assert list(table.loc[0, ["t1", "pet"]]) == [str(tmp_path / best), str(tmp_path / fdg)]


def test_no_key_in_common_shows_an_id_from_each_side(tmp_path):
    with pytest.raises(InputError, match="'sub-X1', and they have '999_S_0001'"):
        build_cohort(
            VISITS, scans=write_files(tmp_path, {format_bids_path("X1", "1", "T1w.nii"): ""})
        )


def test_a_directory_without_scans_is_an_error(tmp_path):
    with pytest.raises(InputError, match="holds no T1"):
        build_cohort(VISITS, scans=tmp_path)


def test_scan_paths_in_a_log_are_saved_relative_to_the_output(tmp_path):
    log = "subject,date,diagnosis,t1\nA,2020-01-01,MCI,mri/a.nii\nA,2021-01-01,AD,mri/b.nii\n"
    build_cohort(write_files(tmp_path, {"in/log.csv": log}) / "in/log.csv").save(
        tmp_path / "cohort.csv"
    )
    assert list(pd.read_csv(tmp_path / "cohort.csv")["t1"]) == ["in/mri/a.nii"]


def write_download(root, files):
    template = "999_S_0001/{}/2010-01-10_08_00_00.0/I1/{}"
    return write_files(root, {template.format(*item): "" for item in files})


def test_early_uncorrected_hidden_and_ecat_files_are_not_selected(tmp_path):
    files = [
        *(("MPRAGE", "scan.nii"), ("MPRAGE", "._scan.nii"), ("MPRAGE_ND", "a.nii")),
        *(("AV45_Coreg,_Avg", "a.nii"), ("AV45-Early_Coreg,_Avg", "a.nii"), ("AV45_Raw", "a.v")),
    ]
    built = build_cohort(VISITS, scans=write_download(tmp_path, files), tracer="AV45")
    t1, pet = map(Path, built.table.loc[0, ["t1", "pet"]])
    assert (t1.parts[-4], t1.name, pet.parts[-4]) == ("MPRAGE", "scan.nii", "AV45_Coreg,_Avg")
    assert "999_S_0001/AV45_Raw" in built.summary.replace("\\", "/")


@pytest.mark.parametrize(
    ("prefix", "tracer"),
    [("AV", "AV45"), ("NAV", "NAV4694"), ("T80", "AV1451"), ("M62", "MK6240"), ("RO948", "RO948")],
)
def test_a_stated_tracer_is_never_fdg(tmp_path, prefix, tracer):
    directory = write_download(tmp_path, [(f"{prefix}_Coreg,_Avg,_Rigid_Reg", "a.nii")])
    with pytest.raises(InputError, match=f"no T1 or FDG.*PET scans with {tracer} are not used"):
        build_cohort(VISITS, scans=directory)


def test_a_bids_tracer_may_be_in_acq_and_macos_sidecars_are_ignored(tmp_path):
    path = Path(format_bids_path("ADNI999S0001", "M000", "acq-av45_pet.nii.gz"))
    files = {path: "", path.with_name("._sub-ADNI999S0001_ses-M000_acq-av45_pet.json"): "\0\5"}
    table = build_cohort(VISITS, scans=write_files(tmp_path, files), tracer="florbetapir").table
    assert table.loc[0, "tracer"] == "AV45"
