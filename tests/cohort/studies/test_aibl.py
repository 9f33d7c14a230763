"""All rows are invented."""

import pytest

from prodromal import InputError

DIAGNOSES = """
RID,SITEID,VISCODE,DXCURREN,DXAD,DXOTHDEM
1,1,bl,2,-4,-4
1,1,m18,3,1,-4
2,1,bl,2,-4,-4
2,1,m36,2,-4,-4
3,2,bl,2,-4,-4
3,2,m18,7,-4,1
4,2,bl,7,-4,-4
"""
SCORES = """
RID,SITEID,VISCODE,EXAMDATE,MMSCORE
1,1,bl,01/02/2007,27
1,1,m18,09/02/2008,20
2,1,bl,-4,28
"""
PEOPLE = "RID,VISCODE,PTGENDER,PTDOB\n1,bl,1,/1936\n2,bl,2,/1940"


def test_visit_codes_give_the_time_where_nothing_else_does(build_from_text):
    built = build_from_text(DIAGNOSES)
    assert built.groups == {"AIBL1": "pMCI", "AIBL2": "sMCI", "AIBL3": "MCI"}
    assert list(built.rows["months"]) == [18, 36, 18]
    assert list(built.rows["converted"]) == [1, 0, 2]
    assert "their visit code gave the time" in built.summary


def test_dates_come_from_the_tables_of_scores(build_from_text):
    rows = build_from_text(SCORES, PEOPLE, DIAGNOSES).rows
    assert list(rows.loc["AIBL1", ["months", "baseline_date"]]) == [20, "2007-01-02"]
    assert list(rows["clinical.mmse"][:2]) == [27, 28]
    assert list(rows["demographics.age"].fillna(0)) == [70.5, 0, 0]


def test_two_studies_are_not_mixed(build_from_text):
    adni = "RID,VISCODE,EXAMDATE,DIAGNOSIS\n1,bl,2010-01-01,2"
    with pytest.raises(InputError, match=r"is from AIBL and .* is from ADNI"):
        build_from_text(DIAGNOSES, adni)
