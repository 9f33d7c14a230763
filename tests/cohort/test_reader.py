import hashlib

import numpy as np
import pandas as pd
import pytest

from prodromal import InputError, LeakageError, build_cohort, inspect, read_cohort


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, **options):
        (tmp_path / "cohort.csv").write_text(text, encoding="utf-8")
        return read_cohort(tmp_path / "cohort.csv", **options)

    return read_text


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
def test_csv_tsv_and_excel_give_the_same_cohort(tmp_path, make_table, suffix):
    table, path = make_table(), tmp_path / f"cohort.{suffix}"
    table.loc[:2, "subject"] = ["007", "8", "1E5"]
    table.loc[3, "mri.f1"] = np.nan
    if suffix == "xlsx":
        table.to_excel(path, index=False)
    else:
        table.to_csv(path, index=False, sep="," if suffix == "csv" else "\t")
    cohort = read_cohort(path)
    assert cohort.people["subject"].tolist() == table["subject"].tolist()
    np.testing.assert_array_equal(cohort.features, table[cohort.features.columns])


@pytest.mark.parametrize(
    ("spelling", "group"),
    [
        *[("NC", "CN"), ("SMC", "SCD"), ("Dementia", "AD"), ("MCI-C", "pMCI"), ("MCI-NC", "sMCI")],
        *[("smci", "sMCI"), ("P-MCI", "pMCI"), ("scn", "sCN"), ("SCD", "SCD"), ("LMCI", "MCI")],
        *[("MCI+", "MCI+"), ("MCI-", "MCI-"), ("FTD", "FTD")],
    ],
)
def test_a_common_spelling_gives_the_standard_group(read_text, spelling, group):
    assert read_text(f"subject,group,mri.a\n1,{spelling},2\n").people["group"].tolist() == [group]


def test_a_pattern_never_matches_an_id_label_outcome_or_path(read_text):
    cohort = read_text(
        ",Code,RID,Dx,time,converted,window,site,t1,tau,Ab_42\n0,a,1,CN,3,0,36,x,a.nii,1,2\n",
        subject_column="code",
        group_column="DX",
        months_column="time",
        modality={"csf": "*"},
    )
    assert list(cohort.features) == ["csf.ab_42", "csf.tau"]


def test_an_exact_name_overrides_a_wildcard(read_text):
    cohort = read_text("age,tau [pg/ml]\n70,1\n", modality={"csf": ["*"], "demographics": ["Age"]})
    assert list(cohort.features) == ["csf.tau_[pg/ml]", "demographics.age"]


def test_undeclared_columns_are_unused(read_text):
    cohort = read_text("subject,group,dx_24m,mri.a\n1,CN,AD,2\n")
    assert (list(cohort.features), cohort.unused_columns) == (["mri.a"], ["dx_24m"])


def test_a_table_without_ids_gets_row_numbers(read_text):
    assert read_text("group,mri.a\nCN,1\n\nAD,2\n").people["subject"].tolist() == ["1", "2"]


def test_text_is_a_category_and_a_limit_is_its_number(read_text):
    cohort = read_text("c.sex,c.amyloid,csf.ab\nF,+,>1700\nf.,-,n/a\n,+,<8\n")
    assert cohort.features["c.sex"].fillna("?").tolist() == ["f", "f", "?"]
    assert cohort.features["c.amyloid"].tolist() == ["+", "-", "+"]
    np.testing.assert_array_equal(cohort.features["csf.ab"], [1700, np.nan, 8])
    assert "2 in csf.ab" in cohort.notes[-1]


def test_one_id_on_two_rows_is_leakage(read_text):
    with pytest.raises(LeakageError, match=r"rows 2 and 4.*row for A1"):
        read_text("subject,mri.a\nA1,1\nB2,2\nA1,3\n")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("subject,mri.a\n1,1\n2,2\n3,about 3\n", {}, "row 4, column 'mri.a': 'about 3'"),
        ("subject,mri.a\n1,1\n2,2\n3,inf\n", {}, "row 4, column 'mri.a': 'inf'"),
        ("subject,mri.a\n1,1\n,2\n", {}, "row 3, column 'subject': the ID is empty"),
        ("subject,mri.a\n1,1\nTotal,1\n", {}, "row 3: 'Total' looks like a summary"),
        ("subject,converted\n1,3\n", {}, "row 2, column 'converted': '3' is not 1"),
        ("subject,months\n1,-2\n", {}, "row 2, column 'months': a time cannot be negative"),
        ("id,PTID\n1,2\n2,2\n", {}, "id and PTID could each be the ID"),
        ("subject,a\n1,2\n", {"group_column": "Dx"}, "no column 'Dx' for `group_column`"),
        (
            "subject,a\n1,2\n",
            {"modality": {"csf": "tau"}},
            "'tau' for csf in `modality` matches no",
        ),
    ],
)
def test_an_error_names_its_row_and_column(read_text, text, options, message):
    with pytest.raises(InputError, match=message):
        read_text(text, **options)


def test_a_dataframe_keeps_every_digit():
    values = np.random.default_rng(0).normal(size=50)
    assert (read_cohort(pd.DataFrame({"mri.a": values})).features["mri.a"] == values).all()


def test_the_decimal_option_does_not_overrule_a_column_that_shows_its_mark(read_text):
    features = read_text('csf.a,mri.b\n"1,234",0.0025\n', decimal=",").features
    assert features.iloc[0].tolist() == [1.234, 0.0025]


def test_a_cohort_records_the_checksum_of_its_file(tmp_path):
    (path := tmp_path / "cohort.csv").write_bytes(content := b"subject,mri.a\nx,1\n")
    assert read_cohort(path).table.sha256 == hashlib.sha256(content).hexdigest()


def test_a_category_is_not_read_as_an_assay_limit():
    cohort = read_cohort(pd.DataFrame({"subject": [1, 2, 3], "clinical.band": ["<65", "a", "b"]}))
    assert list(cohort.features["clinical.band"]) == ["<65", "a", "b"] and not cohort.notes


def test_results_display_in_a_notebook_with_their_text_escaped():
    table = pd.DataFrame({"subject": ["<b>", "c"], "diagnosis": "MCI", "csf.<i>": [1.5, 2.5]})
    for result in (read_cohort(table), build_cohort(table), inspect(table)):
        html = result._repr_html_()
        assert "csf.&lt;i&gt;" in html and "<i>" not in html and "<b>" not in html
