import openpyxl
import pandas as pd
import pytest

from prodromal import InputError, LeakageError, build_cohort

LOG = """subject,date,diagnosis,clinical.mmse,demographics.age
A,2015-01-10,MCI,26,59
A,2017-01-10,AD,18,61
B,2015-01-10,MCI,27,70
B,2017-01-10,AD,19,72
C,2015-01-10,MCI,22,75
C,2018-01-10,MCI,25,78"""
GROUPS = {"A": "pMCI", "B": "pMCI", "C": "sMCI"}


def test_proteins_are_features_and_later_visits_are_not(build_from_text):
    retained = ["mri.wmh_t2", "plasma.A2M", "plasma.B2M"]
    dropped = [f"clinical.mmse{end}" for end in ("_m24", "_y2", "_v3", "_t2", "_wave3", "_2yr")]
    dropped += ["clinical.last_mmse", "followup_months"]
    log = f"subject,date,diagnosis,{','.join(retained + dropped)}\nA,2015-01-10,MCI" + ",0.5" * 11
    assert build_from_text(log, modality={"x": "followup*"}).features == [
        name.lower() for name in retained
    ]


@pytest.mark.parametrize("header", ["clinical.mmse,rater", "clinical.moca,rater"])
def test_a_log_with_other_columns_continues_the_first(build_from_text, header):
    second_log = f"subject,date,diagnosis,{header}\nC,2019-01-10,AD,21,R1\nD,2017-01-10,MCI,27,R1"
    for logs in [(LOG, second_log), (second_log, LOG)]:
        assert build_from_text(*logs, window=48).groups == GROUPS | {"C": "pMCI", "D": "MCI"}


@pytest.mark.parametrize("row", ["A,2015-02-20,AD", "A,2018-01-10,MCI"])
def test_a_copied_diagnosis_is_no_visit_in_any_order(build_from_text, row):
    lab = f"subject,date,diagnosis,demographics.age,csf.tau\n{row},59,300"
    pd.testing.assert_frame_equal(build_from_text(LOG, lab).rows, build_from_text(lab, LOG).rows)
    assert build_from_text(LOG, lab).rows.loc["A", ["group", "months"]].tolist() == ["pMCI", 24]


def test_a_new_diagnosis_that_contradicts_the_log_raises(build_from_text):
    with pytest.raises(InputError, match=r"table1\.csv, row 2.*contradict.*conflicting-diagnoses"):
        build_from_text(LOG, "subject,date,diagnosis,csf.tau\nC,2015-01-10,AD,300")


@pytest.mark.parametrize("cells", ["3300,1500", "3.3,1500", "3300,1.5", "3300,1500000"])
def test_head_size_in_another_unit_gives_the_same_fraction(build_from_text, cells):
    rows = ["A,MCI,3300,1500000", f"B,MCI,{cells}", "C,MCI,2800,1400000"]
    table = build_from_text("\n".join(["subject,diagnosis,mri.hippocampus,ICV", *rows])).rows
    assert list(table["mri.hippocampus"]) == pytest.approx([0.0022, 0.0022, 0.002])
    assert list(table["mri.etiv"]) == pytest.approx([1500, 1500, 1400])


def test_dates_without_a_day_are_mid_month_with_a_note(build_from_text):
    built = build_from_text(LOG.replace("-10,", ","))
    assert built.groups == GROUPS and set(built.rows["baseline_date"]) == {"2015-01-15"}
    assert "6 dates in 'date' have no day" in built.summary


def test_failed_scans_are_missing_with_their_reason(build_from_text):
    scans = """
        subject,t1,pet,mri.insula,pet.insula,demographics.sex,qc,qc_t1,qc_pet,qc_reason
        A,a/t1.nii,a/pet.nii,0.01,1.1,f,fail,fail,pass,motion
        B,b/t1.nii,b/pet.nii,0.02,1.2,m,fail,pass,fail,misaligned
        C,c/t1.nii,c/pet.nii,0.03,1.3,f,check,check,pass,noise
    """
    built = build_from_text(LOG, scans)
    counts = built.rows[["t1", "mri.insula", "pet", "pet.insula", "demographics.sex"]].notna()
    assert counts.sum(axis="columns").to_dict() == {"A": 1, "B": 3, "C": 5}
    assert built.people["failed_qc"].dropna().to_dict() == {"A": "motion", "B": "misaligned"}
    assert "2 rows failed quality control" in built.summary and built.groups == GROUPS


def test_a_rescan_replaces_a_failed_scan(build_from_text):
    scans = "subject,mri.insula,QC\nA,0.01,Failed\nA,0.02,ok"
    assert build_from_text(LOG, scans).rows.loc["A", "mri.insula"] == 0.02
    with pytest.raises(InputError, match="'0' and '1' is not pass"):
        build_from_text(LOG, scans.replace("Failed", "0").replace("ok", "1"))


@pytest.mark.parametrize(
    ("condition", "expected"),
    [("age>=60", "BC"), ("clinical.mmse>=24", "AB"), ("csf.tau<350", "A"), ("site!=x", "BC")],
)
def test_a_filter_selects_people_at_baseline_and_keeps_their_later_visits(
    build_from_text, condition, expected
):
    built = build_from_text(LOG, "subject,csf.tau,site\nA,300,x\nB,400,y", filter=condition)
    assert built.groups == {subject: GROUPS[subject] for subject in expected}
    assert set(built.people["left_out"].dropna()) == {f"does not match the filter {condition}"}


def test_a_filter_on_follow_up_or_on_no_column_raises(build_from_text):
    with pytest.raises(LeakageError, match="by their outcome"):
        build_from_text(LOG, "subject,n_visits\nA,2", filter="n_visits>1")
    with pytest.raises(InputError, match="'weight>1' names no column"):
        build_from_text(LOG, filter="weight>1")


def test_excluded_columns_are_no_features(build_from_text):
    assert build_from_text(LOG, exclude_columns="clinical.*").features == ["demographics.age"]
    adni = "RID,VISCODE,EXAMDATE,DX,MMSE,FAQ,AGE\n1,bl,2010-01-20,MCI,27,2,70"
    assert build_from_text(adni, exclude_columns=["MMSE", "clinical.faq"]).features == [
        "demographics.age"
    ]
    with pytest.raises(InputError, match="'mmes' matches no column"):
        build_from_text(LOG, exclude_columns="mmes")


def test_hidden_rows_raise_until_declared(tmp_path):
    book = openpyxl.Workbook()
    for line in LOG.splitlines():
        book.active.append(line.split(","))
    book.active.row_dimensions.group(6, 7, hidden=True)
    book.save(path := tmp_path / "log.xlsx")
    with pytest.raises(InputError, match=r"rows 6 and 7.*`hidden_rows="):
        build_cohort(path)
    assert len(build_cohort(path, hidden_rows="include").table) == 3
    assert len(build_cohort(path, hidden_rows="exclude").table) == 2


def test_the_saved_options_repeat_the_run(tmp_path):
    (path := tmp_path / "log.csv").write_text(LOG.replace("date", "Seen").replace("AD", "3"))
    config = {"window": 12, "columns": {"clinical.mmse": {"missing": [27]}}}
    built = build_cohort(
        path, config=config, window=24, date_column="Seen", diagnosis={"AD": 3}, filter="age>=60"
    )
    built.save(tmp_path / "out/cohort.csv")
    repeated = build_cohort(config=tmp_path / "out/cohort_study.toml")
    pd.testing.assert_frame_equal(repeated.table, built.table)
    assert list(built.table["window"]) == [24, 24] and built.table["clinical.mmse"].count() == 1
    assert repeated.save(tmp_path / "out/cohort.csv")[0].exists()
