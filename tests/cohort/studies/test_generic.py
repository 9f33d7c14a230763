import numpy as np
import pandas as pd
import pytest

from prodromal import InputError, build_cohort

LOG = """
subject,date,diagnosis,baseline diagnosis,clinical.mmse,csf.tau
007,2020-01-15,MCI,MCI,27,
007,2020-02-20,,MCI,26,>1300
007,2020-07-15,mci,MCI,25,
007,2021-01-15,Dementia,MCI,20,
8,2020-01-15,MCI,MCI,28,
8,2021-01-15,MCI,MCI,28,300
1E5,2020-01-15,MCI,MCI,,250.5
1E5,2021-01-15,normal,MCI,30,
1E5,2023-01-15,MCI,MCI,,
"""


def test_the_three_headers_need_no_options(build_from_text):
    built = build_from_text(LOG)
    assert built.groups == {"007": "pMCI", "1E5": "sMCI", "8": "MCI"}
    assert built.features == ["clinical.mmse", "csf.tau"]
    assert "Reversions: 1." in built.summary
    assert built.people.loc["8", "outcome"] == "unknown: follow-up ends before the window does"


def test_each_feature_takes_its_nearest_value_within_the_gap(build_from_text):
    rows = build_from_text(LOG).rows
    np.testing.assert_array_equal(rows["clinical.mmse"], [27, np.nan, 28])
    np.testing.assert_array_equal(rows["csf.tau"], [1300, 250.5, np.nan])
    assert build_from_text(LOG, gap=12).rows.loc["8", "csf.tau"] == 300


def test_a_value_from_the_visit_of_progression_is_never_baseline(build_from_text):
    log = (
        "subject,date,diagnosis,csf.tau\nA,2020-01-01,MCI,\nA,2020-02-01,AD,900\nB,2020-01-01,MCI,1"
    )
    assert np.isnan(build_from_text(log, gap=12).rows.loc["A", "csf.tau"])


def test_custom_headers_codes_and_times_are_read(build_from_text):
    log = """
        Nr;Alter;Befund;Tau gesamt;Tod
        a;70,5;0,5;1,5;
        A;71,5;Demenz (AD);2,5;
        b;80;0,5;3,5;81
    """
    built = build_from_text(
        log,
        subject_column="nr",
        time_column="Alter",
        time_unit="years",
        diagnosis_column="Befund",
        death_column="Tod",
        diagnosis={"mci": 0.5, "dementia": "Demenz*"},
        modality={"csf": "*", "demographics": "Alter"},
    )
    assert built.rows[["group", "months", "converted"]].to_numpy().tolist() == [
        ["pMCI", 12, 1],
        ["MCI", 12, 2],
    ]
    assert built.features == ["csf.tau_gesamt", "demographics.alter"]


@pytest.mark.parametrize("value", ["3", "pMCI", "MCI?"])
def test_a_diagnosis_is_never_guessed(build_from_text, value):
    with pytest.raises(InputError, match=r"row 2, column 'diagnosis'.*`diagnosis="):
        build_from_text(f"subject,date,diagnosis\nA,2020-01-01,{value}\nA,2021-01-01,AD")


@pytest.mark.parametrize("header", ["date", "LP date", "Punktion"])
def test_a_late_measurement_is_no_baseline_whatever_its_date_is_called(build_from_text, header):
    lab = f"ID,{header},Born,abeta\n007,2019-12-20,1950-01-01,500\n8,2021-06-01,1950-01-01,900"
    built = build_from_text(LOG, lab, modality={"csf": "abeta"})
    np.testing.assert_array_equal(built.rows["csf.abeta"], [500, np.nan, np.nan])
    assert "1 people have values, but none within 3 months" in built.summary


def test_visit_codes_link_tables(build_from_text):
    log = "subject,visit,date,diagnosis\nA,T-a,2020-01-01,MCI\nA,T-b,2021-01-01,MCI"
    assert (
        build_from_text(log, "subject,visit,csf.tau\nA,T-b,2\nA,T-a,1").rows.loc["A", "csf.tau"]
        == 1
    )


def test_visit_1_is_baseline_only_where_there_is_no_visit_0(build_from_text):
    assert build_from_text(LOG, "subject,visit,csf.x\n8,1,5\n8,2,6").rows.loc["8", "csf.x"] == 5
    rows = build_from_text(LOG, "subject,visit,csf.x\n8,1,5\n007,0,6").rows
    np.testing.assert_array_equal(rows["csf.x"], [6, np.nan, np.nan])


def test_a_copy_of_the_final_diagnosis_in_another_table_is_not_a_visit(build_from_text):
    lab = "subject,date,diagnosis,csf.abeta\n007,2020-01-15,AD,500"
    assert build_from_text(LOG, lab).groups["007"] == "pMCI"


def test_logs_with_the_same_headers_are_one_log(build_from_text):
    logs = [f"subject,date,diagnosis\nA,{row}" for row in ("2021-01-01,AD", "2020-01-01,MCI")]
    assert build_from_text(*logs).groups == {"A": "pMCI"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("subject,csf.x\nX9,1", "It has 'X9', and they have '007'"),
        ("subject,csf.x\n8,1\n8,2", "rows 2 and 3.*'8' has several rows"),
        ("subject,months,csf.x\n8,24,1", "`time_column`"),
        ("subject,MRI date,LP date,csf.x\n8,2020-01-01,2020-01-02,1", "`date_column`"),
        ("name,csf.x\n8,1", "`subject_column`"),
        ("subject,csf.x\n8,1\n,2", "row 3, column 'subject': the ID is empty"),
        ("subject,csf.x\n8,1\n007,2\n1E5,high", "row 4, column 'csf.x': 'high' is not a number"),
    ],
)
def test_a_table_that_cannot_be_joined_raises_with_the_cause(build_from_text, table, message):
    with pytest.raises(InputError, match=rf"table1\.csv.*{message}"):
        build_from_text(LOG, table)


def test_people_without_a_diagnosis_are_accounted_for(build_from_text):
    built = build_from_text(LOG, "subject,csf.x\n8,1\n09,2")
    assert built.people.loc["09", "left_out"] == "no diagnosis"
    assert list(built.people["missing_csf"].dropna()) == [1, 1, 1]


def test_a_log_needs_times_only_with_repeated_visits(build_from_text):
    assert build_from_text("subject,diagnosis,csf.x\nA,MCI,1\nB,AD,2").rows["csf.x"].tolist() == [
        1,
        2,
    ]
    with pytest.raises(InputError, match="`date_column`"):
        build_from_text("subject,diagnosis\nA,MCI\nA,AD")


def test_volumes_are_divided_by_head_size_and_nothing_else_is(build_from_text):
    log = "subject,date,diagnosis,ICV,hippocampus,thickness,HV\nA,2020-01-01,MCI,1500,6,2.5,3"
    row = build_from_text(log, modality={"mri": "*"}).rows.loc["A"]
    assert list(row[["mri.hippocampus", "mri.thickness", "mri.hv"]]) == [0.004, 2.5, 3]
    assert (
        build_from_text(log, modality={"mri": "*"}, volumes="HV").rows.loc["A", "mri.hv"] == 0.002
    )


def test_a_column_of_assays_keeps_them_apart(build_from_text):
    lab = "subject,assay,csf.abeta\n007,Innotest,500\n8,Elecsys,900"
    assert {"csf.abeta_elecsys", "csf.abeta_innotest"} < set(build_from_text(LOG, lab).features)


@pytest.mark.parametrize(
    "header", ["Converted ever", "LastMMSE", "n_visits", "mmse_m24", "agedem", "Follow-up"]
)
def test_a_post_baseline_header_is_not_a_feature(build_from_text, header):
    log = f"subject,date,diagnosis,adas13,{header}\nA,2020-01-01,MCI,12,1"
    assert build_from_text(log, modality={"clinical": "*"}).features == ["clinical.adas13"]
    assert len(build_from_text(log, modality={"clinical": "*"}, trust=header).features) == 2


def test_a_summary_of_later_visits_is_found_under_any_name():
    random = np.random.default_rng(0)
    rows = []
    for person in range(60):
        visits, converts = random.integers(2, 7), person % 3 == 0
        summaries = {
            "x.a": int(converts),
            "x.b": visits,
            "x.c": "Demenz" if converts else "stabil",
            "x.d": 70 + random.normal() if converts else np.nan,
            "x.fair": 2 * converts + random.normal(),
        }
        for visit in range(visits):
            stage = "AD" if converts and visit == visits - 1 else "MCI"
            rows.append(
                {"subject": person, "date": f"{2000 + visit}-01-01", "dx": stage, **summaries}
            )
    built = build_cohort(pd.DataFrame(rows))
    assert list(built.cohort.features) == ["x.fair"]
    assert "x.b is no feature: it tells the number of visits" in built.summary
    assert "x.b" in build_cohort(pd.DataFrame(rows), trust="x.b").table


@pytest.mark.parametrize("cap", [89, 80])
def test_bids_participants_and_sessions_are_joined(tmp_path, cap):
    (tmp_path / "participants.tsv").write_text(
        f"participant_id\tage\tsex\tdiagnosis\nsub-01\t{cap}+\tF\tAD\nsub-02\tn/a\tmale\tCN\n"
    )
    sessions = {"01": "ses-a\t1910-01-15T10:00:00\tMCI\nses-b\t1911-01-15T10:00:00\tAD"}
    sessions["02"] = "ses-M000\tn/a\tCN\nses-M036\tn/a\tCN"
    for label, rows in sessions.items():
        (tmp_path / f"sub-{label}").mkdir()
        path = tmp_path / f"sub-{label}/sub-{label}_sessions.tsv"
        path.write_text(f"session_id\tacq_time\tdiagnosis\n{rows}\n")
    table = build_cohort(tmp_path).table
    assert list(table["group"]) == ["pMCI", "sCN"]
    assert list(table["demographics.sex"]) == ["female", "male"]
    assert table["demographics.age"][0] == cap


@pytest.mark.parametrize(
    ("header", "value"),
    [
        ("lp_month", 30),
        ("Months_bl", 30),
        ("ScanYear", 2023),
        ("sampled", "2022-06"),
        ("followup_date", "2022-06-01"),
    ],
)
@pytest.mark.parametrize("modality", [None, {"csf": "*"}])
def test_an_undeclared_time_column_raises(build_from_text, header, value, modality):
    with pytest.raises(InputError, match=f"'{header}': this may say when each row was taken"):
        build_from_text(LOG, f"subject,{header},csf.x\n8,{value},1", modality=modality)


def test_subject_level_years_do_not_raise(build_from_text):
    table = "subject,birth year,education years,last visit,Months_bl,clinical.days_active,csf.x"
    assert "csf.x" in build_from_text(LOG, table + "\n8,1950,12,2022-01-01,0,3,1").features


@pytest.mark.parametrize(
    "table",
    [
        "subject,MRIYR,MRIMO,MRIDY,mri.x\n007,2020,1,20,1\n8,2022,1,20,2",
        "subject,redcap_event_name,mri.x\n007,baseline,1\n8,month_24,2",
    ],
)
def test_a_date_in_parts_and_an_event_name_time_a_row(build_from_text, table):
    assert build_from_text(LOG, table).rows["mri.x"].dropna().to_dict() == {"007": 1}


def test_visit_1_is_a_follow_up_where_another_is_called_baseline(build_from_text):
    table = "subject,visit,mri.x\n007,baseline,1\n8,baseline,\n8,V1,2"
    assert build_from_text(LOG, table).rows["mri.x"].dropna().to_dict() == {"007": 1}


def test_a_test_just_before_the_progression_belongs_to_that_visit(build_from_text):
    log = "subject,date,diagnosis\nA,2020-01-01,MCI\nA,2020-03-10,AD\nB,2020-01-01,MCI"
    scores = "subject,date,clinical.mmse\nA,2020-03-08,20\nB,2020-03-08,27"
    assert build_from_text(log, scores).rows["clinical.mmse"].dropna().to_dict() == {"B": 27}


@pytest.mark.parametrize("word", ["Alzheimer’s", "ALZHEIMERS", "Alzheimer`s dementia"])
def test_any_apostrophe_is_accepted_in_a_diagnosis(build_from_text, word):
    assert build_from_text(LOG.replace("Dementia", word)).groups == build_from_text(LOG).groups
