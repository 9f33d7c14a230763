"""A corrupt model or table gives a valid result or an InputError, and no other exception."""

import copy
import hashlib
import io
import json
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import prodromal
from prodromal import InputError
from prodromal.model import storage

STORED = Path(__file__).parent / "stored"
PEOPLE = pd.read_csv(STORED / "linear-1/people.csv", dtype="str").assign(group="MCI")
DELETED = object()
VALUES = [DELETED, None, True, 3, -0.5, "text", [], [1], ["a"], {}, {"a": 1}, {"a": ["b"]}]
CELLS = [
    "",
    "nan",
    "inf",
    "1e999",
    "1e308",
    "-1e-320",
    "1,5",
    '"',
    "\0",
    "=A1",
    "٣",
    "<",
    "x" * 999,
]


def write_with_checksum(directory, metadata, arrays):
    """Write a model with a valid checksum."""
    content = arrays if isinstance(arrays, bytes) else safetensors.numpy.save(arrays)
    checksum = hashlib.sha256(json.dumps(metadata).encode() + content).hexdigest()
    (directory / "model.json").write_text(json.dumps(metadata | {"checksum": checksum}))
    (directory / "weights.safetensors").write_bytes(content)
    return directory


def list_key_paths(tree, prefix=()):
    for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree[:1]):
        yield (*prefix, key)
        if isinstance(branch, dict | list):
            yield from list_key_paths(branch, (*prefix, key))


def replace_value(tree, key_path, value):
    branch = tree = copy.deepcopy(tree)
    for key in key_path[:-1]:
        branch = branch[key]
    if value is DELETED:
        del branch[key_path[-1]]
    else:
        branch[key_path[-1]] = value
    return tree


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged-model")


@pytest.fixture(scope="module")
def saved_models(directory):
    """The metadata and arrays of the stored model, and of one in today's format."""
    table = prodromal.simulate_table(people=60).table
    table = table[["subject", "group", "csf.tau", "mri.amygdala_left", "pet.precuneus_left"]]
    prodromal.train(prodromal.read_cohort(table), method="svm", jobs=1, quiet=True).save(directory)
    return [storage.read_model_files(path) for path in (STORED / "linear-1", directory)]


def assert_predicts_or_names_directory(directory):
    try:
        model = prodromal.load_model(directory)
    except InputError as error:
        assert str(directory) in str(error)
        return
    with suppress(InputError):
        risks = model.predict(prodromal.read_cohort(PEOPLE))
        assert (risks["score"].notna() | risks["note"].str.contains("train it again")).all()


@given(st.data())
def test_a_missing_or_mistyped_field_predicts_or_raises(saved_models, directory, data):
    metadata, arrays = saved_models[data.draw(st.integers(0, 1))]
    key_path = data.draw(st.sampled_from(list(list_key_paths(metadata))))
    metadata = replace_value(metadata, key_path, data.draw(st.sampled_from(VALUES)))
    assert_predicts_or_names_directory(write_with_checksum(directory, metadata, arrays))


@pytest.mark.slow
def test_every_invalid_value_of_every_field_predicts_or_raises(saved_models, directory):
    for metadata, arrays in saved_models:
        for key_path in list_key_paths(metadata):
            for value in VALUES:
                assert_predicts_or_names_directory(
                    write_with_checksum(directory, replace_value(metadata, key_path, value), arrays)
                )


@pytest.mark.parametrize("value", [DELETED, np.ones(23), np.ones((3, 3)), np.ones(0, "u1")])
def test_a_missing_or_misshapen_array_predicts_or_raises(saved_models, directory, value):
    for metadata, arrays in saved_models:
        for name in arrays:
            assert_predicts_or_names_directory(
                write_with_checksum(directory, metadata, replace_value(arrays, [name], value))
            )


@pytest.mark.parametrize(
    ("key_path", "value", "message"),
    [
        (["threshold"], DELETED, "missing required field 'threshold'"),
        (["threshold"], "high", "got 'str' - at '$.threshold'"),
        (["calibration", "slope"], None, "at '$.calibration.slope'"),
        (["intake", "sites"], "site1", "at '$.intake.sites'"),
        (["training", "digests"], 3, "at '$.training.digests'"),
        (["method"], "later", "no method 'later'"),
        (["scorer", "numeric", 0], DELETED, "is damaged"),
        (["format_version"], 5, "has model format 5"),
    ],
)
def test_the_message_names_the_field(saved_models, directory, cli, key_path, value, message):
    write_with_checksum(
        directory, replace_value(saved_models[0][0], key_path, value), saved_models[0][1]
    )
    run = cli("predict", directory, STORED / "linear-1/people.csv", "-o", directory / "risks.csv")
    assert run.status == 2 and message in run.err and str(directory) in run.err


def test_unparsable_files_raise(saved_models, directory):
    with pytest.raises(InputError, match=r"weights\.safetensors is damaged"):
        prodromal.load_model(write_with_checksum(directory, saved_models[0][0], b"\xff" * 99))
    (directory / "model.json").write_text("[" * 100_000)
    with pytest.raises(InputError, match=r"model\.json is damaged"):
        prodromal.load_model(directory)


def test_a_network_that_lacks_a_layer_or_a_setting_raises(tmp_path):
    shutil.unpack_archive(STORED / "jsrl-1.tar.xz", tmp_path, filter="data")
    metadata, arrays = storage.read_model_files(tmp_path)
    for damaged in (
        (metadata, replace_value(arrays, [min(arrays)], DELETED)),
        (replace_value(metadata, ["scorer", "settings", "direction"], "sideways"), arrays),
    ):
        with pytest.raises(InputError, match="is damaged"):
            prodromal.load_model(write_with_checksum(tmp_path, *damaged))


def assert_scored_or_input_error(path):
    with suppress(InputError):
        risks = prodromal.load_model(STORED / "linear-1").predict(prodromal.read_cohort(path))
        assert (
            risks["risk"].between(0, 1) | risks["note"].str.contains("not scored|no risk")
        ).all()


@given(
    st.lists(st.tuples(st.integers(0, 8), st.integers(0, 99), st.sampled_from(CELLS)), max_size=4)
)
def test_a_table_with_corrupt_cells_is_scored_or_raises(directory, damage):
    rows = [list(PEOPLE), *PEOPLE.fillna("").to_numpy().tolist()]
    for row, column, text in damage:
        rows[row][column % PEOPLE.shape[1]] = text
    (directory / "people.csv").write_text("\n".join(map(",".join, rows)), encoding="utf-8")
    assert_scored_or_input_error(directory / "people.csv")


@given(st.floats(0, 1), st.binary(max_size=3), st.booleans())
def test_a_workbook_with_corrupt_bytes_is_scored_or_raises(
    directory, position, damage, within_sheet
):
    def corrupt_bytes(content):
        offset = int(position * len(content))
        return content[:offset] + damage + content[offset + 2 :]

    PEOPLE.to_excel(workbook := io.BytesIO(), index=False)
    (path := directory / "people.xlsx").write_bytes(corrupt_bytes(workbook.getvalue()))
    if within_sheet:
        with zipfile.ZipFile(workbook) as source, zipfile.ZipFile(path, "w") as target:
            for name in source.namelist():
                content = source.read(name)
                target.writestr(name, corrupt_bytes(content) if "sheet1" in name else content)
    assert_scored_or_input_error(path)
