"""Models that earlier releases saved give the risks that they gave then.

The networks' large arrays repeat a few of their values, so that the archives stay small.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from prodromal import load_model, read_cohort, train
from prodromal.methods.base import SupportsExplanation

STORED = Path(__file__).parent / "stored"


def predict_stored_people(model, people, **options):
    """Return the model's predictions for the table at `people`, and that table."""
    cohort = read_cohort(people)
    # The tables include people at other stages, whose risks are withheld if their group is given.
    cohort = replace(cohort, people=cohort.people.assign(group=""))
    return load_model(model, **options).predict(cohort), pd.read_csv(people)


def read_files(model_directory):
    metadata = json.loads((model_directory / "model.json").read_bytes())
    return metadata, safetensors.numpy.load_file(model_directory / "weights.safetensors")


def assert_has_stored_content(model_directory, stored_directory):
    """A later format may add keys to `model.json`, and may change nothing else."""

    def assert_contains(actual, expected):
        if not isinstance(expected, dict):
            assert actual == expected
            return
        for key in expected.keys() - {"format_version", "checksum"}:
            assert_contains(actual[key], expected[key])

    (metadata, arrays), (stored, stored_arrays) = map(
        read_files, (model_directory, stored_directory)
    )
    assert_contains(metadata, stored)
    np.testing.assert_equal(arrays, stored_arrays)


@pytest.mark.parametrize("name", ["linear-1", "linear-2", "cox-2", "linear-3"])
def test_a_table_model_gives_its_risks(name):
    risks, people = predict_stored_people(STORED / name, STORED / name / "people.csv")
    is_scored = risks["risk"].notna()
    np.testing.assert_allclose(risks["risk"][is_scored], people["expected"][is_scored], rtol=1e-12)
    assert is_scored[people.filter(like=".").notna().all(axis="columns")].all()
    assert risks["note"][~is_scored].str.contains("train it again").all()


@pytest.mark.parametrize("name", ["linear-1", "linear-2", "cox-2", "linear-3"])
def test_an_earlier_format_gives_no_risk_without_its_most_influential_value(name):
    model, people = load_model(STORED / name), pd.read_csv(STORED / name / "people.csv")
    people = people.drop(columns="group").dropna()
    assert isinstance(model.predictor, SupportsExplanation)
    people[model.predictor.compute_effects().abs().idxmax()] = np.nan
    if name == "linear-3":  # this one has weights for a whole modality that is missing
        assert model.predict(people)["risk"].notna().all()
    else:
        assert model.predict(people)["note"].str.contains("train it again").all()


@pytest.mark.parametrize(
    ("archive", "models", "tolerance"),
    [
        ("jsrl-1", ["."], 1e-3),
        ("comparators-2", ["roi-m", "pbm-m", "llep-m", "scfr-m"], 1e-4),
        ("generators-2", ["jsrl", "roi", "hgan-scfr"], 1e-4),  # this JSRL has --context
        ("linear-path-3", ["jsrl"], 1e-4),
    ],
)
def test_an_image_model_gives_its_risks(archive, models, tolerance, tmp_path):
    shutil.unpack_archive(STORED / f"{archive}.tar.xz", tmp_path, filter="data")
    for name in models:
        risks, people = predict_stored_people(
            tmp_path / name, tmp_path / "people.csv", device="cpu", precision="float32"
        )
        expected = people["expected" if name == "." else name]
        np.testing.assert_allclose(risks["risk"], expected, atol=tolerance, err_msg=name)
        if not archive.endswith("-1"):
            load_model(tmp_path / name, device="cpu").save(tmp_path / "saved" / name)
            assert_has_stored_content(tmp_path / "saved" / name, tmp_path / name)


@pytest.mark.parametrize("name", ["linear-4", "cox-4"])
def test_a_model_of_format_4_gives_its_risks_with_gaps_too(name):
    risks, people = predict_stored_people(STORED / name, STORED / name / "people.csv")
    assert people.filter(like=".").isna().any(axis=None) and people["expected"].notna().all()
    np.testing.assert_allclose(risks["risk"], people["expected"], rtol=1e-9)


@pytest.mark.parametrize("name", ["linear-2", "cox-2", "linear-3", "linear-4", "cox-4"])
def test_saving_a_stored_model_again_keeps_every_key_and_value(name, tmp_path):
    load_model(STORED / name).save(tmp_path)
    assert_has_stored_content(tmp_path, STORED / name)


@pytest.mark.parametrize(
    ("name", "method", "harmonise"), [("linear-4", "auto", False), ("cox-4", "cox", True)]
)
def test_a_newly_trained_model_has_the_pinned_keys(name, method, harmonise, make_table, tmp_path):
    table = make_table().assign(site=np.resize(["a", "b"], 55), window=24)
    table["months"] = table["group"].map({"pMCI": 12.0, "sMCI": 36.0})
    train(table, method=method, harmonise=harmonise, jobs=1, quiet=True).save(tmp_path)
    (metadata, arrays), (stored, stored_arrays) = map(read_files, (tmp_path, STORED / name))
    latest, _ = read_files(STORED / "linear-4")
    assert arrays.keys() == stored_arrays.keys() and list(metadata) == list(latest)
    for section in ("task", "calibration", "intake"):
        assert list(metadata[section]) == list(latest[section])
    assert metadata["scorer"].keys() == stored["scorer"].keys() - {"transforms"}
    assert metadata["training"].keys() == stored["training"].keys()
    assert list(metadata["training"]["profile"]) == list(latest["training"]["profile"])
