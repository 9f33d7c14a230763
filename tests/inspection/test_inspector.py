import re

import numpy as np
import pandas as pd
import pytest

import prodromal
from prodromal import InputError, read_cohort


def make_damaged_table(make_table):
    table = make_table({"pMCI": 30, "MCI-AD": 20, "sMCI": 50})
    table.loc[:9, "csf.f0"] = -999
    return table


def test_columns_have_their_role_type_range_and_missing_count(make_table):
    table = make_table().assign(Centre="Lund", notes="")
    table.loc[:2, "mri.f0"] = np.nan
    columns = prodromal.inspect(table).columns.set_index("column")
    assert columns.loc["mri.f0", ["role", "type", "missing"]].tolist() == ["feature", "number", 3]
    assert columns.loc["mri.f0", "maximum"] == table["mri.f0"].max()
    assert columns.loc[["Centre", "notes"], "role"].tolist() == ["site", "unused"]


def test_a_wide_table_is_summarised_by_modality(make_table):
    summary = prodromal.inspect(make_table(features={"csf": 300, "mri": 50})).summary
    assert "300 columns" in summary and "50 columns" in summary
    assert len(summary.splitlines()) < 15


def test_the_errors_are_those_of_a_run(make_table):
    table = make_damaged_table(make_table)
    with pytest.raises(InputError) as error:
        prodromal.evaluate(read_cohort(table))
    errors = prodromal.inspect(table).issues.query("severity == 'error'")
    assert errors["cause"].tolist() == [issue.cause for issue in error.value.issues]
    assert set(errors["check"]) == {"unknown-label", "missing-code"}


def test_the_drafted_lines_resolve_the_errors(make_table, tmp_path, cli):
    make_damaged_table(make_table).to_csv(table := tmp_path / "table.csv", index=False)
    draft = tmp_path / "study.toml"
    assert "would stop a run (2)" in cli("inspect", table, "-o", draft).out
    draft.write_text(re.sub(r"(?m)^# (columns\S*\.(missing|recode) )", r"\1", draft.read_text()))
    assert "Nothing would stop a run." in cli("inspect", "--config", draft).out
    result = cli("inspect", table, "-o", draft)
    assert result.status == 2 and "would be replaced" in result.err


def test_roles_and_features_are_suggested_for_a_clinics_headers(make_table, tmp_path):
    table = make_table({"MCI": 60}, features={"x": 1}).set_axis(
        ["ID", "Dx", "Tau\n(pg/mL)"], axis=1
    )
    table["Progressed"] = np.resize(["Yes", "No"], 60)
    table["Years to progression"] = np.where(table["Progressed"] == "Yes", 1.5, np.nan)
    inspection = prodromal.inspect(table)
    assert "30 non-converters have no time" in inspection.summary
    draft = re.sub(r"(?m)^# (\w+_column|time_unit|modality)", r"\1", inspection.draft)
    (tmp_path / "study.toml").write_text(draft)
    cohort = read_cohort(table, config=tmp_path / "study.toml")
    assert list(cohort.features) == ["clinical.tau_(pg/ml)"]
    assert cohort.people["months"].max() == 18


def test_a_visit_log_is_checked_as_the_input_of_cohort():
    dates = ["2015-01-20", "2016-01-20", "2015-03-15", "2018-03-15"]
    log = pd.DataFrame({"subject": list("aabb"), "date": dates, "diagnosis": "MCI"})
    assert "error" not in set(prodromal.inspect(log).issues["severity"])
    log.loc[1, "diagnosis"] = "stage 3"
    assert "'stage 3'" in prodromal.inspect(log).issues["cause"][0]
