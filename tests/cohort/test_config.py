import json
import tomllib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.main import get_command

import prodromal
from prodromal import InputError, read_cohort
from prodromal.cli.app import app
from prodromal.cli.config import CONFIG_KEYS
from prodromal.cohort.config import (
    COMMANDS,
    OPTION_TYPES,
    TRAINING_OPTIONS,
    format_config,
    load_config,
)
from prodromal.methods.registry import METHODS

STUDY = """
table = "clinic.csv"
subject-column = "MRN"
positive = "worse, later"
negative = "same"
method = "auto"
filter = ["MRN!=P003", "age>=61"]
jobs = 1
quiet = true

[evaluate]
folds = 3
repeats = 1

[columns]
Dx.role = "group"
"f?" = { modality = "mri", missing = [-999] }
f0 = { label = "Hippocampus", unit = "ml", missing = ["ND"] }
"""


@pytest.fixture
def study_directory(tmp_path, monkeypatch, make_table):
    """A working directory with study.toml, its table, and a table of other people."""
    for seed, name in enumerate(["clinic", "other"]):
        sizes = {"worse, later": 30, "same": 40}
        table = make_table(sizes, features={"mri": 3}, seed=seed, prefix="PQ"[seed])
        table = table.set_axis(["MRN", "Dx", "f0", "f1", "f2"], axis="columns").astype(str)
        table.loc[:3, "f1"], table.loc[8, "f0"] = "-999", "ND"
        table.assign(age=np.resize(np.arange(60, 70), 70)).to_csv(
            tmp_path / f"{name}.csv", index=False
        )
    (tmp_path / "study.toml").write_text(STUDY)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def assert_equal_results(first, second):
    for name in ("metrics.csv", "predictions.csv", "left_out.csv"):
        tables = [pd.read_csv(f"{directory}/{name}") for directory in (first, second)]
        pd.testing.assert_frame_equal(*(t.drop(columns="table", errors="ignore") for t in tables))


@pytest.mark.parametrize("arguments", [["--folds", 4, "--seed", 3], ["--test", "other.csv"]])
def test_options_override_the_config_and_the_saved_config_repeats_the_run(
    study_directory, cli, arguments
):
    assert cli("evaluate", "--config", "study.toml", "-o", "first", *arguments).status == 0
    saved = tomllib.loads((study_directory / "first/study.toml").read_text())
    assert saved.get("folds") == (4 if "--folds" in arguments else None)
    assert cli("evaluate", "--config", "first/study.toml", "-o", "again", "--jobs", 1).status == 0
    assert_equal_results("first", "again")
    assert pd.read_csv("again/predictions.csv")["subject"].nunique() in (62, 63)


def test_a_run_from_python_is_repeated_by_the_command(study_directory, cli):
    cohort = read_cohort(config="study.toml", filter="age<69")
    task = prodromal.Task("worse, later", "same")
    result = prodromal.evaluate(cohort, task, config="study.toml", seed=5)
    prodromal.write_report(result, "first")
    assert cli("evaluate", "--config", "first/study.toml", "-o", "again", "--jobs", 1).status == 0
    assert_equal_results("first", "again")


def test_a_model_keeps_its_column_settings_and_no_path_or_id(study_directory, cli):
    model = prodromal.train(
        read_cohort(config="study.toml"), config="study.toml", outcome_name="AD"
    )
    model.save("model")
    text = "".join(
        (study_directory / "model" / name).read_text() for name in ("study.toml", "model.json")
    )
    assert not any(private in text for private in ("P003", "clinic.csv", str(study_directory)))
    assert load_config("model/study.toml")["filter"] == ["age>=61"]
    assert (
        json.loads((study_directory / "model/model.json").read_text())["task"]["outcome_name"]
        == "AD"
    )
    new = pd.read_csv("other.csv", dtype=str).drop(columns="Dx")
    new.to_csv("new.csv", index=False)
    assert cli("predict", "model", "new.csv", "-o", "risks.csv").status == 0
    expected = model.predict(read_cohort(new.replace({"-999": "", "ND": ""})))
    np.testing.assert_allclose(pd.read_csv("risks.csv")["risk"], expected["risk"], rtol=1e-4)
    assert expected["risk"].notna().all()
    result = cli("predict", "model", "new.csv", "-o", "risks.csv", "--config", "study.toml")
    assert result.status == 0 and "Left out 7 of 70 rows" in result.out


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_a_users_config_is_never_replaced(study_directory, cli, command):
    assert cli(command, "--config", "study.toml", "-o", ".").status == 2
    (study_directory / "copy.toml").write_text(STUDY)
    assert cli(command, "--config", "copy.toml", "-o", ".").status == 2
    assert (study_directory / "study.toml").read_text() == STUDY


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("windw = 36", "windw is not a setting. Did you mean window"),
        ('window = "three years"', "window = 'three years' is invalid"),
        ("[evaluate]\nfold = 3", "evaluate.fold is not a setting. Did you mean folds"),
        ("columns.f0.mising = [9]", "Did you mean missing"),
        ('columns.f0.role = "label"', "role is 'label', which is none of"),
        ("[columns.f0]\nwindow = 36", "must stand above the first"),
        ("window 36", "not valid TOML.*line 1"),
        ("columns.Dxx.missing = [9]", "'Dxx' match no column. Did you mean 'Dx'"),
        ('site_column = "Centr"', "no column 'Centr'"),
    ],
)
def test_a_mistake_in_the_config_raises(study_directory, text, message):
    (study_directory / "typo.toml").write_text(text)
    options = {"group_column": "Dx", "modality": {"mri": "f2"}}
    with pytest.raises(InputError, match=message):
        cohort = read_cohort("clinic.csv", config="typo.toml", **options)
        prodromal.train(cohort, positive="worse, later", negative="same", quiet=True)


def test_every_option_of_every_command_is_a_setting():
    commands = get_command(app).commands
    assert commands.keys() - {"inspect", "methods"} == set(COMMANDS)
    names = {
        CONFIG_KEYS.get(parameter.name, parameter.name)
        for group in commands.values()
        for command in getattr(group, "commands", {"": group}).values()
        for parameter in command.params
    }
    assert names - {"config", "draft"} == OPTION_TYPES.keys()
    assert {name for method in METHODS.values() for name in method.options} <= set(TRAINING_OPTIONS)


@given(st.text(min_size=1), st.text(), st.floats(allow_nan=False, allow_infinity=False))
def test_any_header_and_value_round_trip_through_toml(header, text, number):
    settings = {"label": text, "missing": [text, number], "recode": {text: number}}
    options = {"filter": [text], "modality": {header: [text]}, "columns": {header: settings}}
    options["test_options"] = dict(options)
    assert tomllib.loads(format_config(options)) == options
