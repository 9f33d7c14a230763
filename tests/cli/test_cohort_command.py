import datetime
import os
import subprocess
import sys

import openpyxl
import pandas as pd
import pytest

from prodromal import build_cohort, read_cohort

CLEAN = """subject,date,diagnosis,csf.tau
007,2020-01-02,MCI,1.5
007,2021-03-04,AD,
=Zoë,2020-05-06,MCI,2.25
=Zoë,2023-05-07,MCI,
"""
MESSY = """Gedächtnisambulanz

SUBJECT ; Date ;Diagnosis;CSF.Tau
007;02.01.2020; mci ;1,5
;;;
007;04.03.2021;ad;
=Zoë;06.05.2020;MCI;2,25
=Zoë;07.05.2023;MCI;
"""


@pytest.fixture
def log_path(tmp_path):
    (tmp_path / "log.csv").write_text(CLEAN, encoding="utf-8")
    return tmp_path / "log.csv"


def test_it_writes_the_cohort_and_the_participant_flow(cli, log_path, tmp_path):
    result = cli("cohort", log_path, "-o", tmp_path / "out/cohort.csv")
    assert result.status == 0
    assert (tmp_path / "out/cohort_summary.txt").read_text(encoding="utf-8") in result.out
    assert "'=Zoë" in (tmp_path / "out/cohort_people.csv").read_text(encoding="utf-8")
    people = read_cohort(tmp_path / "out/cohort.csv").people
    assert people[["subject", "group", "window"]].to_numpy().tolist() == [
        ["007", "pMCI", 36],
        ["=Zoë", "sMCI", 36],
    ]


def test_messy_files_give_the_clean_result(cli, log_path, tmp_path):
    (tmp_path / "messy.csv").write_bytes(MESSY.replace("\n", "\r\n").encode("cp1252"))
    workbook = openpyxl.Workbook()
    workbook.active.title = "visits"
    for subject, date, *rest in (line.split(",") for line in CLEAN.splitlines()):
        workbook.active.append(
            [subject, date if date == "date" else datetime.date.fromisoformat(date), *rest]
        )
        workbook.active.cell(workbook.active.max_row, 1).data_type = "s"
    workbook.copy_worksheet(workbook.active)
    workbook.save(tmp_path / "log.xlsx")
    result = cli("cohort", tmp_path / "messy.csv", "-o", tmp_path / "a.csv")
    assert result.status == 2 and "column 'Date'" in result.err and "--day-first" in result.err
    cli("cohort", log_path, "-o", tmp_path / "clean.csv")
    cli("cohort", tmp_path / "messy.csv", "--day-first", "-o", tmp_path / "a.csv")
    cli("cohort", tmp_path / "log.xlsx", "--sheet", "visits", "-o", tmp_path / "b.csv")
    assert len({(tmp_path / f"{name}.csv").read_bytes() for name in ("clean", "a", "b")}) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--date-column", "seen"], "no column 'seen' for --date-column"),
        (["--time-column", "date"], "--time-unit"),
        (["--modality", "mri=hippo*"], "matches no candidate feature"),
        (["--diagnosis", "2=MCI"], "is none of CN, SCD, MCI"),
        (["--diagnosis", "MCI"], "gives no values"),
        (["--sheet", "visits"], "has no workbook"),
        (["--tracer", "PIB"], "only with --scans"),
        (["--volumes", "hippo*"], "matches no declared feature"),
        (["absent.csv"], "absent.csv"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(cli, log_path, tmp_path, arguments, message):
    result = cli("cohort", log_path, *arguments, "-o", tmp_path / "cohort.csv")
    assert result.status == 2 and message in result.err
    assert list(tmp_path.iterdir()) == [log_path]


def test_the_summary_prints_on_an_ascii_console(log_path, tmp_path):
    log_path.write_text(CLEAN + "Émile,2020-01-01,,\n", encoding="utf-8")
    command = [sys.executable, "-m", "prodromal", "cohort", log_path, "-o", tmp_path / "cohort.csv"]
    result = subprocess.run(
        command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True
    )
    assert result.returncode == 0 and b"mile" in result.stdout


def test_no_output_replaces_an_input(cli, log_path, tmp_path):
    assert "is an input" in cli("cohort", log_path, "-o", log_path).err
    log_path = log_path.rename(tmp_path / "cohort_people.csv")
    assert "is an input" in cli("cohort", log_path, "-o", tmp_path / "cohort.csv").err
    assert log_path.read_text(encoding="utf-8") == CLEAN


def test_oasis_2_goes_through_cohort_and_evaluate(cli, real_data, tmp_path):
    cli("cohort", real_data / "tables/oasis2_longitudinal.csv", "-o", tmp_path / "cohort.csv")
    arguments = ["--method", "logistic", "--repeats", 1, "--folds", 3, "--jobs", 1]
    assert cli("evaluate", tmp_path / "cohort.csv", *arguments, "-o", tmp_path / "out").status == 0
    assert pd.read_csv(tmp_path / "out/predictions.csv")["label"].value_counts().to_dict() == {
        1: 13,
        0: 11,
    }


@pytest.mark.parametrize("name", ["out.csv", "out_people.csv", "out_summary.txt", "out_study.toml"])
def test_no_output_replaces_the_file_of_another_program(cli, log_path, tmp_path, name):
    (tmp_path / name).write_text("subject,group\nX,AD\n")
    result = cli("cohort", log_path, "-o", tmp_path / "out.csv")
    assert result.status == 2 and f"{name} exists" in result.err
    assert (tmp_path / name).read_text() == "subject,group\nX,AD\n"
    (tmp_path / name).unlink()
    assert [cli("cohort", log_path, "-o", tmp_path / "out.csv").status for _ in range(2)] == [0, 0]


def test_oasis_2_gives_the_same_labels_with_its_columns_named(real_data):
    path = real_data / "tables/oasis2_longitudinal.csv"
    built = build_cohort(
        path,
        subject_column="Subject ID",
        visit_column="Visit",
        time_column="MR Delay",
        time_unit="days",
        diagnosis_column="CDR",
        diagnosis={"CN": "0", "MCI": "0.5", "AD": "1,2"},
        modality={"clinical": "MMSE", "mri": "nWBV,eTIV"},
    )
    pd.testing.assert_series_equal(built.table["group"], build_cohort(path).table["group"])


def test_the_saved_study_toml_repeats_the_command(cli, log_path, tmp_path):
    (config := tmp_path / "study.toml").write_text('columns."csf.tau".missing = [2.25]\ngap = 1')
    arguments = ["--config", config, "--filter", "subject!=007", "--window", 24]
    assert cli("cohort", log_path, *arguments, "-o", tmp_path / "a.csv").status == 0
    assert (
        cli("cohort", "--config", tmp_path / "a_study.toml", "-o", tmp_path / "b.csv").status == 0
    )
    table = pd.read_csv(tmp_path / "b.csv")
    assert list(table["window"]) == [24] and table["csf.tau"].isna().all()
    assert (tmp_path / "a_summary.txt").read_bytes() == (tmp_path / "b_summary.txt").read_bytes()
