import pandas as pd
import pytest

from prodromal import InputError, LeakageError, build_cohort, read_cohort
from prodromal.cohort.validation.duplicates import validate_disjoint_cohorts


def write_log(path, *ids):
    visits = {"date": ["2020-01-01", "2021-01-01"], "diagnosis": ["MCI", "AD"]}
    pd.DataFrame({"subject": pd.Series(ids, dtype=object), **visits}).to_excel(path, index=False)
    return path


@pytest.mark.parametrize("second_id", [42, "42"])
def test_an_id_that_lost_its_leading_zeros_in_a_workbook_raises(tmp_path, second_id):
    with pytest.raises(LeakageError, match=r"column 'subject'.*0042 and 42"):
        build_cohort(write_log(tmp_path / "log.xlsx", "0042", second_id))


@pytest.mark.parametrize(("ids", "subject_count"), [(("42", 42), 1), (("0042", 43), 2)])
def test_other_mixtures_of_text_and_numbers_are_read(tmp_path, ids, subject_count):
    assert len(build_cohort(write_log(tmp_path / "log.xlsx", *ids)).table) == subject_count


def test_ids_that_differ_in_leading_zeros_raise_in_a_cohort_table(tmp_path, make_table):
    table = make_table().astype({"subject": object})
    table.loc[:1, "subject"] = ["007", 7]
    table.to_excel(tmp_path / "c.xlsx", index=False), table.to_csv(tmp_path / "c.csv", index=False)
    with pytest.raises(InputError, match="007 and 7"):
        read_cohort(tmp_path / "c.xlsx")
    with pytest.raises(LeakageError, match="007 and 7"):
        read_cohort(tmp_path / "c.csv")


def test_a_test_table_that_lost_its_zeros_still_shares_its_people(make_table):
    training, test = make_table(prefix=""), make_table(prefix="", seed=1)
    test["subject"] = test["subject"].astype(int)
    with pytest.raises(LeakageError, match=r"both hold 000, .*leading zeros"):
        validate_disjoint_cohorts(read_cohort(training), read_cohort(test))
