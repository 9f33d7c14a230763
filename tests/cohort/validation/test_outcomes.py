import re

import numpy as np
import pandas as pd
import pytest

from prodromal import read_cohort


def make_follow_up_table():
    random = np.random.default_rng(0)
    converted = np.arange(150) % 3 == 0
    months = np.where(converted, random.integers(3, 60, 150), random.integers(30, 70, 150))
    tau = random.normal(300, 50, 150).round(1)
    return pd.DataFrame({"csf.tau": tau, "months": months, "converted": converted.astype(int)})


@pytest.mark.parametrize(("code", "count"), [(999, 1), (999, 40), (99, 12), (9999, 3)])
def test_missing_code_among_times_raises_until_declared(find_errors, tmp_path, code, count):
    table = make_follow_up_table()
    table.loc[: count - 1, "months"] = code
    (issue,) = find_errors(table, window=36)
    assert (issue.check, len(issue.rows)) == ("implausible-time", count)
    (config := tmp_path / "study.toml").write_text(re.findall("`(.*?)`", issue.resolution)[0])
    assert read_cohort(table, config=config).people["months"].isna().sum() == count


@pytest.mark.parametrize(("factor", "count"), [(10, 1), (30.4, 40)])
def test_some_times_on_another_scale_raise(find_errors, factor, count):
    table = make_follow_up_table().astype({"months": float})
    table.loc[1:count, "months"] *= factor
    assert [issue.check for issue in find_errors(table, window=36)] == ["implausible-time"]


@pytest.mark.parametrize("end_month", [96, 100, 180])
def test_ties_at_the_end_of_a_study_pass(find_errors, end_month):
    table = make_follow_up_table()
    table.loc[table["converted"] == 0, "months"] = end_month
    assert not find_errors(table, window=36)


def test_short_times_without_a_unit_raise_until_it_is_given(find_errors):
    table = make_follow_up_table()
    table["time"] = table.pop("months") / 4
    options = {"months_column": "time", "window": 12}
    (issue,) = find_errors(table, **options)
    assert "`time_unit='years'`" in issue.resolution
    assert not find_errors(table, **options, time_unit="months")
    assert not find_errors(table.rename(columns={"time": "months"}), window=12)


@pytest.mark.parametrize("header", ["Event free", "not_converted", "Stable"])
def test_header_that_inverts_the_event_raises(find_errors, header):
    table = make_follow_up_table().rename(columns={"converted": header})
    issues = find_errors(table, converted_column=header, window=36)
    assert [issue.check for issue in issues] == ["event-coding"]


@pytest.mark.parametrize(("label", "group"), [("MCI-AD", "pMCI"), ("still stable", "sMCI")])
def test_suggested_recoding_fits_the_unknown_label(find_errors, make_table, label, group):
    table = make_table()
    table.loc[0, "group"] = label
    (issue,) = find_errors(table)
    assert f'"{label}" = "{group}"' in issue.resolution


@pytest.mark.parametrize(
    ("header", "failure", "success"), [("qc_pass", 0, 1), ("Failed QC", "yes", "no")]
)
def test_header_of_a_qc_flag_gives_its_meaning(make_table, header, failure, success):
    table = make_table().assign(**{header: success})
    table.loc[:2, header] = failure
    assert read_cohort(table).people["qc"].tolist() == ["fail"] * 3 + ["pass"] * (len(table) - 3)


@pytest.mark.parametrize(("header", "failure_count"), [("Scan quality", 3), ("Sleep quality", 0)])
def test_only_the_quality_of_a_measurement_is_a_verdict(make_table, header, failure_count):
    table = make_table().assign(**{header: "good"})
    table.loc[:2, header] = ["poor", "bad", "poor"]
    assert (read_cohort(table).people["qc"] == "fail").sum() == failure_count


def test_coding_of_r_with_a_stray_zero_raises(find_errors):
    table = make_follow_up_table()
    table["converted"] += 1
    table.loc[1, "converted"] = 0
    assert "event-coding" in [issue.check for issue in find_errors(table, window=36)]
