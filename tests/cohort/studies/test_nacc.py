"""All rows are invented."""

import pytest

from prodromal import InputError

UDS = """
NACCID,NACCADC,VISITYR,VISITMO,VISITDAY,NACCUDSD,NACCALZD,NACCAGE,NACCMMSE,EDUC,NACCYOD,NACCMOD,NACCDAYS,NACCIDEM,BOSTON
NACC000001,7,2010,1,5,3,1,88,88,99,8888,88,400,1,25
NACC000001,7,2011,2,9,4,1,89,20,99,8888,88,400,1,20
NACC000002,7,2010,1,5,3,0,99,27,12,8888,88,365,1,-4
NACC000002,7,2011,1,5,4,0,100,-4,12,8888,88,365,1,22
NACC000003,8,2010,1,5,3,1,70,96,16,2011,99,0,0,28
NACC000004,8,2010,1,5,2,8,70,29,16,8888,88,0,0,30
NACC000005,8,2010,1,5,1,8,70,30,16,8888,88,1096,0,30
NACC000005,8,2013,1,5,2,8,73,29,16,8888,88,1096,0,30
"""


def test_code_3_is_mci_and_death_and_other_dementias_compete(build_from_text):
    built = build_from_text(UDS)
    assert list(built.rows["group"]) == ["pMCI", "MCI", "MCI", "sCN"]
    assert list(built.rows["converted"]) == [1, 2, 2, 0]
    assert built.people.loc["NACC000004", "left_out"] == "impaired but not MCI at baseline"
    assert build_from_text(UDS, any_dementia=True).groups["NACC000002"] == "pMCI"


def test_missing_codes_depend_on_the_column(build_from_text):
    rows = build_from_text(UDS).rows.fillna(0)
    assert list(rows["demographics.age"]) == [88, 99, 70, 70]
    assert list(rows["clinical.mmse"]) == [0, 27, 0, 30]
    assert list(rows["demographics.education"]) == [0, 12, 16, 16]


@pytest.mark.parametrize("headers", ["*", "NACC*,BOSTON", "NACCDAYS,NACCIDEM,BOSTON"])
def test_summaries_of_later_visits_are_no_features_even_if_asked_for(build_from_text, headers):
    built = build_from_text(UDS, modality={"clinical": headers})
    extra = set(built.features) - set(build_from_text(UDS).features)
    assert extra == (set() if headers == "*" else {"clinical.boston"})


def test_other_date_columns_give_the_same_label(build_from_text):
    days = "NACCID,NACCFDYS,NACCUDSD\nNACC000001,0,3\nNACC000001,365,4"
    dates = "NACCID,VISITDATE,NACCUDSD\nNACC000001,2020-01-01,3\nNACC000001,2021-01-01,4"
    for table in (days, dates):
        assert list(build_from_text(table).rows.iloc[0][["group", "months"]]) == ["pMCI", 12]


def test_an_extract_without_days_or_dates_raises(build_from_text):
    built = build_from_text(
        "NACCID,VISITYR,NACCFDYS,NACCAGEB,NACCUDSD\nN1,2010,0,88,3\nN1,2011,400,88,4"
    )
    assert list(built.rows.loc["N1", ["group", "demographics.age"]]) == ["pMCI", 88]
    with pytest.raises(InputError, match="Export VISITYR"):
        build_from_text("NACCID,NACCVNUM,NACCUDSD\nN1,1,3\nN1,2,4")


def test_a_value_within_the_valid_range_is_no_missing_code(build_from_text):
    rows = [f"N{i},1,2010,1,15,3,{88 if i % 10 == 0 else 20 + i % 17}" for i in range(200)]
    header = "NACCID,NACCVNUM,VISITYR,VISITMO,VISITDAY,NACCUDSD,TRAILA"
    assert (build_from_text("\n".join([header, *rows])).rows["clinical.trails_a"] == 88).sum() == 20


@pytest.mark.parametrize(("contribution", "expected"), [(1, 1), (2, 1), (3, 2), (7, 2)])
def test_a_dementia_to_which_alzheimers_does_not_contribute_competes(
    build_from_text, contribution, expected
):
    table = f"NACCID,NACCFDYS,NACCUDSD,NACCALZP\nN1,0,3,1\nN1,400,4,{contribution}"
    assert list(build_from_text(table).rows["converted"]) == [expected]
