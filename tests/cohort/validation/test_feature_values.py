import re

import numpy as np
import pandas as pd
import pytest
from validation_accuracy import make_clinic_columns

from prodromal import InputError, evaluate, read_cohort


def make_clinic_table(seed=0, row_count=300):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(make_clinic_columns(random, row_count)).add_prefix("clinical.")
    table.index += 1  # as the rows of an issue
    return table.assign(group=random.choice(["pMCI", "sMCI"], row_count))


def summarise_issues(issues):
    return [(issue.check, issue.column, len(issue.rows)) for issue in issues]


@pytest.mark.parametrize(
    ("name", "code", "count"),
    [
        *(("hippocampus", code, 25) for code in (999, -4, 9999, 0)),
        *(("tau", code, 1) for code in (-4, -99, -9999, 9999)),
        ("tau", 999, 20),
        *(("MMSE", code, 1) for code in (88, 99, -1)),
        *(("FAQ", code, 2) for code in (88, 99, -4)),
        *(("smoker", code, count) for code in (9, -1, 999) for count in (1, 12)),
        ("age", 999, 1),
    ],
)
def test_missing_code_raises(find_errors, name, code, count):
    table, header = make_clinic_table(), f"clinical.{name}"
    table.loc[:count, header] = code
    (issue,) = find_errors(table)
    assert (issue.check, issue.column) == ("missing-code", header)
    assert issue.rows == tuple(range(1, count + 1))


def test_missing_code_among_true_values_raises(find_errors):
    table = make_clinic_table()
    table["clinical.tau"] *= 4
    table.loc[:15, "clinical.tau"] = 999
    assert summarise_issues(find_errors(table)) == [("missing-code", "clinical.tau", 15)]


def test_each_suggested_setting_resolves_its_issue(find_errors, tmp_path):
    table = make_clinic_table()
    table.loc[:4, "clinical.MMSE"] = [88, 99, -4, 99]
    (issue,) = find_errors(table)
    settings = re.findall(r"`(columns.*?)`", issue.resolution)
    assert len(settings) == 2
    for setting, missing_count in zip(settings, [4, 0], strict=True):
        (config := tmp_path / "study.toml").write_text(setting)
        assert not find_errors(table, config=config)
        features = read_cohort(table, config=config).features
        assert features["clinical.mmse"].isna().sum() == missing_count


@pytest.mark.parametrize(
    "change",
    [
        lambda t: {"tau": (t["clinical.tau"] * 4).mask(t.index < 3, 999)},
        lambda t: {"tau": (t["clinical.tau"] * 3).clip(upper=999)},
        lambda t: {"age": t["clinical.age"].round().clip(upper=84).mask(t.index < 9, 88)},
        lambda t: {"smoker": 2 * t["clinical.smoker"] - 1},
        lambda t: {"FAQ": t["clinical.FAQ"] - 4},
        lambda t: {"tau": t["clinical.tau"] ** 3 / 1e6},
        lambda t: {"tau": t["clinical.tau"].where(t["clinical.tau"] > 200, 0.5)},
        lambda t: {"hippocampus": t["clinical.hippocampus"] * t["clinical.smoker"]},
        lambda t: {"hippocampus": t["clinical.hippocampus"] * (1 + 3 * t["clinical.smoker"])},
    ],
    ids=[
        "true 999",
        "limit of 999",
        "age of 88",
        "coded -1 and 1",
        "signed score",
        "skewed",
        "detection limit",
        "many zeros",
        "bimodal",
    ],
)
def test_sound_values_pass(find_errors, change):
    table = make_clinic_table()
    table = table.assign(**{f"clinical.{name}": values for name, values in change(table).items()})
    assert not find_errors(table)


@pytest.mark.parametrize(
    ("name", "factor", "count"),
    [("hippocampus", 0.001, 100), ("hippocampus", 10, 150), ("tau", 100, 25), ("age", 365.25, 60)],
)
def test_mixed_units_raise_until_accepted(find_errors, name, factor, count):
    table, header = make_clinic_table(), f"clinical.{name}"
    table.loc[:count, header] *= factor
    assert summarise_issues(find_errors(table)) == [("mixed-units", header, count)]
    assert not find_errors(table, accept=f"mixed-units:{header}")


def test_tenfold_difference_between_the_sexes_passes(find_errors):
    table = make_clinic_table()
    table.loc[:140, "clinical.hippocampus"] *= 10
    assert not find_errors(table.assign(Sex=np.where(table.index <= 140, "M", "F")))
    assert find_errors(table.assign(Sex=np.where(table.index % 2, "M", "F")))


@pytest.mark.parametrize(
    ("name", "factor"),
    [
        ("hippocampus", 10),
        ("hippocampus", 1000),
        ("hippocampus", 0.1),
        ("tau", 0.001),
        ("MMSE", 10),
    ],
)
def test_mistyped_cell_is_named(find_errors, name, factor):
    table, header = make_clinic_table(), f"clinical.{name}"
    table.loc[8, header] *= factor
    (issue,) = find_errors(table)
    assert (issue.check, issue.column, issue.rows) == ("outlier", header, (8,))


def test_mistyped_cell_in_a_signed_column_is_named(find_errors):
    table = make_clinic_table()
    table["clinical.age"] -= 73
    table.loc[8, "clinical.age"] = -7300
    assert [issue.rows for issue in find_errors(table)] == [(8,)]


def test_mistyped_cell_in_the_test_table_raises():
    training, test = make_clinic_table(), make_clinic_table(seed=1)
    test.loc[8, "clinical.hippocampus"] *= 10
    with pytest.raises(InputError, match=r"row 8, column 'clinical.hippocampus'.*mistyped"):
        evaluate(read_cohort(training), test=read_cohort(test), jobs=1, quiet=True)


def test_values_of_people_who_are_left_out_pass(find_errors):
    table = make_clinic_table()
    table.loc[8, ["clinical.hippocampus", "group"]] = [1e7, "MCI"]
    assert not find_errors(table)


@pytest.mark.parametrize(
    ("header", "median", "log_deviation", "factor"),
    [
        ("clinical.weight", 74, 0.14, 2.2),
        ("blood.fasting_glucose", 5.6, 0.15, 18),
        ("blood.creatinine", 1, 0.25, 88.4),
        ("blood.unnamed", 5, 0.1, 38.7),
    ],
)
def test_units_at_another_factor_than_ten_raise(find_errors, header, median, log_deviation, factor):
    table = make_clinic_table()
    table[header] = np.random.default_rng(1).lognormal(np.log(median), log_deviation, 300).round(2)
    assert not find_errors(table)
    table.loc[:100, header] *= factor
    assert [(issue.check, issue.column) for issue in find_errors(table)] == [
        ("mixed-units", header)
    ]


def test_two_true_modes_of_glucose_pass(find_errors):
    table = make_clinic_table()
    glucose = np.random.default_rng(1).lognormal(1.7, 0.1, 300)
    assert not find_errors(table.assign(**{"blood.glucose": glucose * np.repeat([1, 2.2], 150)}))


@pytest.mark.parametrize("logarithm", [np.log, np.log2, np.log10])
def test_partly_log_transformed_column_raises(find_errors, logarithm):
    table = make_clinic_table()
    table.loc[:120, "clinical.tau"] = logarithm(table.loc[:120, "clinical.tau"])
    (issue,) = find_errors(table)
    assert (issue.check, issue.column) == ("mixed-units", "clinical.tau")
    assert issue.rows[:120] == tuple(range(1, 121))


def test_frequent_zeros_in_a_volume_raise(find_errors):
    table = make_clinic_table()
    table.loc[:90, "clinical.hippocampus"] = 0
    assert summarise_issues(find_errors(table)) == [("missing-code", "clinical.hippocampus", 90)]


@pytest.mark.parametrize(("name", "value"), [("hippocampus", -3300), ("MMSE", 62), ("age", 172)])
def test_impossible_value_raises(find_errors, name, value):
    table, header = make_clinic_table(), f"clinical.{name}"
    table.loc[7, header] = value
    assert summarise_issues(find_errors(table)) == [("outlier", header, 1)]


def test_age_in_months_passes(find_errors):
    table = make_clinic_table()
    table["clinical.age"] *= 12
    assert not find_errors(table)
