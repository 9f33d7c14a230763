"""Clinic exports whose headers resemble a visit, or do not show that a value is from later."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from prodromal import InputError, build_cohort
from prodromal.errors import LeakageError
from prodromal.files.headers import find_headers

LOG = "id,date,dx\nA,2020-01-01,MCI\nA,2022-01-01,AD\nB,2020-01-01,MCI\nB,2023-01-01,MCI"


def get_baseline_values(built):
    return built.rows[built.features].iloc[0].dropna().to_dict()


@pytest.mark.parametrize("options", [{}, {"event_time_column": "dementia_date"}])
def test_a_dementia_date_without_a_flag_is_an_event(build_from_text, options):
    table = """
        id,date,dx,dementia_date,date_last_fu
        A,2020-01-01,MCI,2022-01-01,2024-01-01
        B,2020-01-01,MCI,,2024-01-01
    """
    built = build_from_text(table, **options)
    assert (built.groups, list(built.rows["months"])) == ({"A": "pMCI", "B": "sMCI"}, [24, 48])


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("id,dx_bl,dx_m6,IL_6,IL_8,IL_6_m6\nA,MCI,AD,1,2,3", {"x.il_6": 1, "x.il_8": 2}),
        (
            "id,dx_bl,dx_m24,mmse_bl,mmse24,faq,faqm24\nA,MCI,AD,27,9,1,9",
            {"x.mmse": 27, "x.faq": 1},
        ),
        ("id,dx,dx12,cdrsb,cdrsb12,b12\nA,MCI,AD,1,9,400", {"x.cdrsb": 1, "x.b12": 400}),
        (
            "id,dx,visit_date,mmse,dx_1,date_1,mmse_1\nA,MCI,2020-01-01,27,AD,2021-01-01,9",
            {"x.mmse": 27},
        ),
        (
            "id,BLdx,BLdate,BLmmse,FU1dx,FU1date,FU1mmse\nA,MCI,2020-01-01,27,AD,2021-01-01,9",
            {"x.mmse": 27},
        ),
        ("id,dx.1.00,mmse.1.00,dx.12.00,mmse.12.00\nA,MCI,27,AD,9", {"x.mmse": 27}),
    ],
)
def test_only_the_first_visit_of_a_wide_table_gives_features(build_from_text, table, expected):
    built = build_from_text(table, modality={"x": "*"}, visit_schedule={"12": 12})
    assert (built.groups, get_baseline_values(built)) == ({"A": "pMCI"}, expected)


@pytest.mark.parametrize("header", ["tau_18", "AGE2"])
def test_a_number_that_matches_no_visit_raises_until_it_is_trusted(build_from_text, header):
    table, modality = f"id,dx_bl,dx_m24,AGE,{header}\nA,MCI,AD,70,9", {"x": "*"}
    with pytest.raises(LeakageError, match=header):
        build_from_text(table, modality=modality)
    assert build_from_text(table, modality=modality, exclude_columns=header).groups
    built = build_from_text(table, modality=modality, trust=header)
    assert get_baseline_values(built)[f"x.{header.lower()}"] == 9


def test_a_wide_table_without_a_baseline_diagnosis_raises(build_from_text):
    with pytest.raises(InputError, match="baseline diagnosis to 'dx_bl'"):
        build_from_text("id,entry,mmse_bl,dx_m12,mmse_m12,dx_m24\nA,MCI,27,MCI,20,AD")


def test_numbered_headers_of_a_baseline_table_are_features(build_from_text):
    headers = ["abeta_40", "abeta_42", "trail_1", "trail_2", "il_6", "il_8", "t2"]
    table = f"id,{','.join(headers)}\nA,1,2,3,4,5,6,7"
    built = build_from_text(LOG, table, modality={"x": headers})
    assert get_baseline_values(built) == {f"x.{h}": n for n, h in enumerate(headers, 1)}


@pytest.mark.parametrize("header", ["tau_date", "biomarker_date", "last_lp_date"])
def test_a_late_measurement_date_raises(build_from_text, header):
    table = f"id,date,dx,{header},tau\nA,2020-01-01,MCI,2022-06-01,900"
    with pytest.raises(LeakageError, match=header):
        build_from_text(table, modality={"csf": "tau"})


@pytest.mark.parametrize(
    "export",
    [
        """
        record_id,visit_date,dx,mmse,entry_complete,fu_date,fu_dx,moca,review_complete
        A,2020-01-01,MCI,27,2,2022-01-01,AD,9,2
        """,
        """
        record_id,dx_bl,dx_m24,mmse,entry_complete,moca,month_24_complete
        A,MCI,AD,27,2,9,2
        """,
        """
        record_id,redcap_event_name,redcap_repeat_instance,visit_date,dx,a_complete,mmse,b_complete
        A,clinic_arm_1,1,2020-01-01,MCI,2,27,2
        A,clinic_arm_1,2,2022-01-01,AD,2,9,2
        """,
    ],
)
def test_redcap_follow_up_forms_and_repeating_events(build_from_text, export):
    built = build_from_text(export, modality={"x": "m*"})
    assert (built.groups, get_baseline_values(built)) == ({"A": "pMCI"}, {"x.mmse": 27})


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("id,tracer,suvr\nA,PiB,2.1\nB,florbetaben,1.1", ["x.suvr_fbb", "x.suvr_pib"]),
        ("id,tracer,suvr\nA,PiB,2.1\nB,PIB,1.1", ["x.suvr"]),
        ("id,test,method,value\nA,tau,ELISA,500\nB,tau,CLIA,250", ["x.tau_clia", "x.tau_elisa"]),
    ],
)
def test_tracers_and_assay_methods_are_not_pooled(build_from_text, table, expected):
    header = table.partition("\n")[0].rpartition(",")[2]
    assert build_from_text(LOG, table, modality={"x": header}).features == expected


def test_value_labels_of_missing_codes_and_event_flags(tmp_path):
    frame = pd.DataFrame({"id": ["A", "B"], "date": "2020-01-01", "dx": "MCI", "dem": [1.0, 0.0]})
    frame = frame.assign(dem_date=["2022-01-01", "2024-01-01"], trails=[996.0, 80.0])
    labels = {"dem": {0: "Free", 1: "Incident"}, "trails": {996: "Cognitive problem"}}
    pyreadstat.write_sav(frame, tmp_path / "study.sav", variable_value_labels=labels)
    table = build_cohort(tmp_path / "study.sav", modality={"x": "trails"}).table
    assert list(table["group"]) == ["pMCI", "sMCI"]
    np.testing.assert_array_equal(table["x.trails"], [np.nan, 80])


@pytest.mark.parametrize("title", ["24-month assessment", "Second visit"])
def test_a_group_title_that_names_a_visit_is_kept(title):
    rows = [["Patient", "", title, ""], ["id", "age", "moca", "faq"], ["1", "70", "20", "9"]]
    assert find_headers(rows)[1][2:] == [f"{title} moca", f"{title} faq"]


def test_the_last_visit_of_a_wide_table_is_the_last_contact(build_from_text):
    table = """
        id,dx,converted,conversion_date,date_1,mmse_1,date_2,mmse_2
        A,MCI,1,2022-01-01,2020-01-01,27,2021-01-01,20
        B,MCI,0,,2020-01-01,28,2024-01-01,28
    """
    built = build_from_text(table)
    assert (built.groups, list(built.rows["months"])) == ({"A": "pMCI", "B": "sMCI"}, [24, 48])
