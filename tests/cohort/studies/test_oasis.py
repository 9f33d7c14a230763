"""The rows written here are invented."""

import numpy as np
import pandas as pd
import pytest

from prodromal import build_cohort

OLD_FORMAT = """
ADRC_ADRCCLINICALDATA ID,Subject,ageAtEntry,cdr,mmse,dx1,apoe
OAS39001_ClinicalData_d0000,OAS39001,70,0.5,27,uncertain dementia,34
OAS39001_ClinicalData_d0730,OAS39001,70,1,22,AD Dementia,34
OAS39002_ClinicalData_d0000,OAS39002,80,0.5,28,uncertain dementia,33
OAS39002_ClinicalData_d0365,OAS39002,80,1,21,"DLBD, primary",33
OAS39003_ClinicalData_d0000,OAS39003,75,0.5,29,uncertain dementia,
"""
NEW_FORMAT = """
OASISID,days_to_visit,age at visit,MMSE,CDRTOT,dx1
OAS39001,0,70,27,0.5,uncertain dementia
OAS39001,730,72,22,1,AD Dementia
OAS39002,0,80,28,0.5,uncertain dementia
OAS39002,365,81,21,1,AD dem cannot be primary
OAS39003,0,75,29,0.5,.
"""


@pytest.mark.parametrize("table", [OLD_FORMAT, NEW_FORMAT])
def test_both_forms_of_oasis_3_agree(build_from_text, table):
    built = build_from_text(table)
    assert list(built.rows["group"]) == ["pMCI", "MCI", "MCI"]
    assert list(built.rows["converted"]) == [1, 2, 0]
    assert list(built.rows["demographics.age"]) == [70, 80, 75]
    assert "0.5 is MCI" in built.summary


def test_oasis_3_takes_deaths_and_the_nearest_scan(build_from_text):
    people = "OASISID,AgeatEntry,AgeatDeath,GENDER,EDUC,APOE\nOAS39003,75,77,2,12,44"
    volumes = """
        FS_FSDATA ID,Subject,IntraCranialVol,lhCortexVol,rhCortexVol
        OAS39001_Freesurfer53_d0080,OAS39001,1000000,100000,1
        OAS39001_Freesurfer53_d0020,OAS39001,1000000,200000,1
        OAS39002_Freesurfer53_d0300,OAS39002,1000000,200000,1
    """
    rows = build_from_text(NEW_FORMAT, people, volumes).rows
    assert list(rows.loc["OAS39003", ["months", "converted", "genetics.apoe4"]]) == [24, 2, 2]
    np.testing.assert_allclose(rows["mri.cortexvol_left"], [0.2, np.nan, np.nan])


def test_headers_as_r_saves_them_are_recognised(build_from_text):
    table = "Subject.ID,MR.Delay,M.F,CDR,n WBV,Group\nOAS2_9001,0,F,0.5,0.7,Converted"
    assert build_from_text(table).features == ["demographics.sex", "mri.whole_brain"]


def test_oasis_2_is_labelled_by_cdr_and_never_by_its_group(real_data):
    path = real_data / "tables/oasis2_longitudinal.csv"
    table = build_cohort(path, modality={"clinical": "*"}).table.set_index("subject")
    mci = table[table["group"].str.endswith("MCI")]
    assert (len(table), len(mci), mci["converted"].sum()) == (150, 52, 13)
    assert not any("group" in name for name in table if "." in name)
    first = pd.read_csv(path).query("Visit == 1").set_index("Subject ID")
    np.testing.assert_array_equal(table["mri.whole_brain"], first["nWBV"])


def test_the_oasis_1_tables_join_by_id(real_data):
    tables = real_data / "tables"
    built = build_cohort(
        tables / "oasis1_cross_sectional.csv", tables / "oasis1_freesurfer_aseg.csv"
    )
    actual = built.table.set_index(built.table["subject"].str.removesuffix("_MR1"))
    expected = pd.read_csv(tables / "oasis1_cohort.csv", index_col="subject")
    assert (len(built.people), len(actual)) == (416, 235)
    assert list(actual.loc[expected.index, "group"]) == list(expected["group"])
    np.testing.assert_allclose(
        actual.loc[expected.index, "mri.hippocampus_left"],
        expected["mri.left_hippocampus"],
        rtol=1e-4,
    )


def test_the_session_label_alone_gives_the_person_and_the_day(build_from_text):
    rows = "OAS39001_ClinicalData_d0000,0.5\nOAS39001_ClinicalData_d0400,1"
    built = build_from_text(f"ADRC_ADRCCLINICALDATA ID,cdr\n{rows}", "OASISID,GENDER\nOAS39001,2")
    assert list(built.rows.loc["OAS39001", ["group", "demographics.sex"]]) == ["pMCI", "female"]
