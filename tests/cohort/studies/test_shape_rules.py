"""The ambiguous layouts of each shape, and the values that must not become baseline features."""

import tomllib

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from prodromal import InputError, build_cohort, inspect
from prodromal.errors import LeakageError

LOG = (
    "subject,date,diagnosis\nA,2020-01-01,MCI\nA,2022-01-01,AD\nB,2020-01-01,MCI\nB,2023-01-01,MCI"
)
CSF = {"csf": "tau"}


def test_numbered_visits_without_times_stop_and_inspect_drafts_the_schedule(tmp_path, cli):
    path = tmp_path / "wide.csv"
    path.write_text("id,dx_v1,dx_v2,dx_v3,mmse_v1,mmse_v2\nA,MCI,MCI,AD,27,20\nB,MCI,MCI,MCI,,21\n")
    with pytest.raises(InputError, match="no date or time for v2 and v3"):
        build_cohort(path)
    lines = inspect(path).draft.splitlines()
    (setting,) = [line[2:] for line in lines if line.startswith("# visit_schedule")]
    built = build_cohort(path, config=tomllib.loads(setting), window=24)
    assert list(built.table["group"]) == ["pMCI", "sMCI"]
    output = tmp_path / "cohort.csv"
    options = ["--visit-schedule", "v2=18", "--visit-schedule", "v3=36", "--modality", "c=mmse"]
    assert cli("cohort", path, "-o", output, *options).status == 0
    np.testing.assert_array_equal(
        pd.read_csv(output)[["months", "c.mmse"]], [[36, 27], [36, np.nan]]
    )
    again = build_cohort(config=tmp_path / "cohort_study.toml")
    assert list(again.table["months"]) == [36, 36]
    assert "months since baseline" in cli("cohort", path, "-o", output, options[0], "v2=x").err


def test_visit_names_outside_the_vocabulary_need_a_schedule(build_from_text):
    wide = "id,dx_a,dx_b,mmse_a,mmse_b\nA,MCI,AD,27,20"
    options = {"diagnosis_column": "dx_a", "modality": {"clinical": "mmse_*"}}
    with pytest.raises(InputError, match=r"column 'dx_b'.*visit_schedule"):
        build_from_text(wide, **options)
    built = build_from_text(wide, visit_schedule={"a": 0, "b": 24}, **options)
    assert built.groups == {"A": "pMCI"}
    assert built.rows[built.features].to_dict("list") == {"clinical.mmse_a": [27]}


def test_a_wide_measure_without_a_first_visit_has_no_baseline_value(build_from_text):
    wide = "id,dx0,dx1,age0,age1,apoe4,tau1,abeta420,abeta421\nA,MCI,AD,70,72,1,500,900,600"
    built = build_from_text(wide, time_column="age", time_unit="years", modality={"x": "*"})
    values = built.rows.loc["A", ["months", *built.features]].dropna()
    assert values.to_dict() == {"months": 24, "x.abeta42": 900, "x.age": 70, "x.apoe4": 1}


def test_settings_of_a_measure_apply_to_all_of_its_visits(build_from_text):
    wide = "id,diagnosis,dx_fu,months_fu,mmse,mmse_fu\nA,mild,severe,20,99,20"
    columns = {"dx": {"recode": {"mild": "MCI", "severe": "AD"}}, "mmse": {"missing": [99]}}
    options = {"time_column": "months", "time_unit": "months", "modality": {"clinical": "mmse"}}
    built = build_from_text(wide, config={"columns": columns}, **options)
    np.testing.assert_array_equal(built.rows[["months", "clinical.mmse"]], [[20, np.nan]])


def test_a_first_puncture_counts_only_by_its_date(build_from_text):
    lab = "id,date_1,tau_1,date_2,tau_2\nA,2020-01-09,300,2021-01-09,400\nB,,500,2021-01-01,600"
    np.testing.assert_array_equal(
        build_from_text(LOG, lab, modality=CSF).rows["csf.tau"], [300, np.nan]
    )


def test_a_late_second_date_on_a_baseline_row_stops_until_its_columns_are_named(build_from_text):
    log = """
        subject,date,diagnosis,clinical.mmse,lp_date,tau
        A,2020-01-01,MCI,27,2020-01-20,300
        B,2020-01-01,MCI,26,2022-07-01,900
    """
    with pytest.raises(LeakageError, match=r'row 3.*columns."tau".date = "lp_date"'):
        build_from_text(log, modality=CSF)
    rows = build_from_text(log, modality=CSF, config={"columns": {"tau": {"date": "lp_date"}}}).rows
    np.testing.assert_array_equal(rows[["clinical.mmse", "csf.tau"]], [[27, 300], [26, np.nan]])


def test_a_redcap_form_is_dated_by_its_own_date_and_not_by_its_event(build_from_text):
    export = """
        record_id,redcap_event_name,sex,consent,intake_complete,seen,dx,visit_complete,drawn,tau,csf_complete
        1,baseline_arm_1,F,2019-01-01,2,2020-01-01,MCI,2,2020-01-20,300,2
        2,baseline_arm_1,M,2019-01-01,2,2020-01-01,MCI,2,2022-07-01,900,2
        3,baseline_arm_1,M,2019-01-01,2,2020-01-01,MCI,2,,800,2
    """
    rows = build_from_text(export, modality=CSF | {"demographics": "sex"}).rows
    np.testing.assert_array_equal(rows["csf.tau"], [300, np.nan, np.nan])
    assert list(rows["demographics.sex"]) == ["f", "m", "m"]


def test_a_repeating_form_without_a_date_gives_no_feature(build_from_text):
    export = """
        record_id,redcap_repeat_instrument,redcap_repeat_instance,date,dx,tau
        1,,,2020-01-01,MCI,
        1,csf,1,,,900
    """
    with pytest.raises(LeakageError, match="repeating form of tau has no date"):
        build_from_text(export, modality=CSF)
    assert build_from_text(export).groups == {"1": "MCI"}


def test_checkboxes_of_unfilled_forms_are_missing(build_from_text):
    export = """
        record_id,date,dx,visit_complete,bmi,ill___1,ill___2,ill___unk,history_complete
        1,2020-01-01,MCI,2,25,1,0,0,0
        2,2020-01-01,MCI,2,,0,0,0,0
        3,2020-01-01,MCI,2,,0,0,0,2
        4,2020-01-01,MCI,2,24,0,0,0,0
        5,2020-01-01,MCI,2,UNK,0,0,1,2
    """
    built = build_from_text(export, modality={"clinical": "ill___*,bmi"})
    assert built.features == ["clinical.bmi", "clinical.ill___1", "clinical.ill___2"]
    np.testing.assert_array_equal(built.rows["clinical.ill___1"], [1, np.nan, 0, 0, np.nan])


def test_specimens_are_kept_apart_and_units_of_different_kinds_stop(build_from_text):
    lab = """
        subject,date,test,specimen,value,unit
        A,2020-01-01,NfL,CSF,900,pg/mL
        A,2020-01-01,NfL,plasma,20,pg/mL
        B,2020-01-01,NfL,plasma,30,{}
    """
    rows = build_from_text(LOG, lab.format("ng/L"), modality={"lab": "value"}).rows
    np.testing.assert_array_equal(
        rows[["lab.nfl_csf", "lab.nfl_plasma"]], [[900, 20], [np.nan, 30]]
    )
    with pytest.raises(InputError, match="pg/mL and pmol/L, which cannot be converted"):
        build_from_text(LOG, lab.format("pmol/L"), modality={"lab": "value"})


def test_each_visits_stage_follows_from_the_age_at_dementia(build_from_text):
    table = """
        ID,age,agedem,dem,clinical.mmse
        1,70,72.5,1,
        1,73,72.5,1,20
        2,70,74,1,28
        2,75,74,1,20
        3,70,74,0,29
        4,70,69,1,20
        5,70,,1,27
    """
    built = build_from_text(table)
    assert built.groups == {"1": "pCN", "2": "sCN", "3": "sCN", "4": "AD"}
    np.testing.assert_array_equal(built.rows["months"], [30, 48, 48, np.nan])
    np.testing.assert_array_equal(built.rows["clinical.mmse"], [np.nan, 28, 29, 20])
    assert built.people.loc["5", "left_out"] == "a diagnosis has no date"


def test_an_event_time_beside_a_baseline_diagnosis(build_from_text):
    table = "id,t,dx,ill,when\nA,0,MCI,yes,400\nB,0,MCI,no,1200"
    options = {"time_column": "t", "time_unit": "days", "event_column": "ill"}
    assert build_from_text(table, event_time_column="when", **options).groups == {
        "A": "pMCI",
        "B": "sMCI",
    }
    with pytest.raises(InputError, match="one kind of time"):
        build_from_text(table.replace("when", "agedem"), **options)


def test_paquid_needs_no_options(real_data):
    path = real_data / "tables/paquid_longitudinal.csv"
    first = pd.read_csv(path).groupby("ID").head(1).set_index("ID")
    table = build_cohort(path).table.astype({"subject": int}).set_index("subject").loc[first.index]
    months = (first["agedem"] - first["age"]) * 12
    is_prevalent = (first["dem"] == 1) & (months <= 0)
    assert list(table["group"] == "AD") == list(is_prevalent)
    assert list(table["converted"].dropna()) == list(first["dem"][~is_prevalent])
    is_incident = (first["dem"] == 1) & ~is_prevalent
    np.testing.assert_allclose(table["months"][is_incident], months[is_incident], atol=0.051)
    np.testing.assert_array_equal(table["clinical.mmse"], first["MMSE"])


@pytest.mark.parametrize("header", ["group", "diagnosis"])
def test_a_table_of_labels_is_joined_by_id(build_from_text, header):
    labels = f"subject,{header},months,converted\nA,pMCI,14,1\nB,sMCI,40,0\nC,AD,,"
    features = (
        "subject,qc,mri.thickness\nsub-B,pass,2.5\nsub-A,pass,2.1\nsub-C,fail,9\nsub-D,pass,2"
    )
    built = build_from_text(labels, features)
    assert built.groups == {"A": "pMCI", "B": "sMCI", "C": "AD"}
    assert list(built.rows) == ["group", "months", "converted", "mri.thickness"]
    np.testing.assert_array_equal(built.rows["mri.thickness"], [2.1, 2.5, np.nan])
    assert list(build_from_text(labels, features, window=24).rows["window"]) == [24] * 3


def test_labels_keep_their_words_and_take_only_baseline_measurements(build_from_text):
    labels = "subject,group\nA,Converter\nB,Stable"
    built = build_from_text(labels, "subject,visit,csf.tau\nA,bl,300\nA,m24,900\nB,m24,800")
    assert built.groups == {"A": "Converter", "B": "Stable"}
    np.testing.assert_array_equal(built.rows["csf.tau"], [300, np.nan])
    with pytest.raises(InputError, match="has dates, but the diagnoses have no times"):
        build_from_text(labels, "subject,date,csf.tau\nA,2020-01-01,300")


def test_a_study_format_reads_the_codes_behind_value_labels(tmp_path):
    visits = {"NACCID": ["N1", "N1"], "NACCFDYS": [0, 400], "NACCUDSD": [3, 4], "NACCALZD": [1, 1]}
    labels = {"NACCUDSD": {3: "MCI", 4: "Dementia"}, "NACCALZD": {1: "Yes"}}
    pyreadstat.write_sav(pd.DataFrame(visits), tmp_path / "uds.sav", variable_value_labels=labels)
    assert list(build_cohort(tmp_path / "uds.sav").table["group"]) == ["pMCI"]


@pytest.mark.parametrize("suffix", ["sav", "dta", "sas7bdat", "xpt", "parquet"])
def test_a_damaged_typed_file_is_an_error(tmp_path, suffix):
    (path := tmp_path / f"log.{suffix}").write_text(LOG)
    with pytest.raises(InputError, match=f"not a readable .{suffix} file"):
        build_cohort(path)


def test_a_second_time_is_checked_like_a_second_date(build_from_text):
    log = "id,age,dx,age_at_lp,tau\nA,70,MCI,70.1,300\nB,70,MCI,73,900"
    options = {
        "time_column": "age",
        "time_unit": "years",
        "modality": CSF | {"demographics": "age"},
    }
    with pytest.raises(LeakageError, match="row 3, column 'age_at_lp'"):
        build_from_text(log, **options)
    rows = build_from_text(log, config={"columns": {"tau": {"date": "age_at_lp"}}}, **options).rows
    np.testing.assert_array_equal(rows[["csf.tau", "demographics.age"]], [[300, 70], [np.nan, 70]])


def test_the_names_of_redcap_events_give_their_times(build_from_text):
    export = """
        record_id,redcap_event_name,dx,clinical.mmse
        1,baseline_visit_arm_1,MCI,
        1,baseline_plus_12_months_arm_1,,20
        1,year_2_arm_1,MCI,19
        1,closing_arm_1,AD,15
    """
    rows = build_from_text(export, visit_schedule={"closing_arm_1": 30}).rows
    values = rows[["last_stable_months", "months", "clinical.mmse"]]
    np.testing.assert_array_equal(values, [[24, 30, np.nan]])


def test_a_baseline_age_links_the_age_at_dementia_to_dates(build_from_text):
    table = """
        id,date,age,dem,agedem,last_visit_date
        A,2020-01-01,70,1,72,2023-01-01
        A,2023-01-01,70,1,72,2023-01-01
        B,2020-01-01,70,0,,2024-01-01
    """
    built = build_from_text(table)
    assert (built.groups, list(built.rows["months"])) == ({"A": "pCN", "B": "sCN"}, [24, 48])


def test_a_redcap_export_may_have_date_serials_and_reordered_columns(build_from_text):
    export = """
        tau,lp_date,redcap_repeat_instance,redcap_repeat_instrument,dx,visit_date,record_id
        ,,,,MCI,43831,1
        900,44700,1,csf,,,1
        300,43840,2,csf,,,1
    """
    assert list(build_from_text(export, modality=CSF).rows["csf.tau"]) == [300]
