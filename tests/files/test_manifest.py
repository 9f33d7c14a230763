import json
from contextlib import nullcontext

import pytest

from prodromal import InputError
from prodromal.files.manifest import Output

PAGE = '<!doctype html><meta name="generator" content="prodromal">'
PEOPLE = "subject,group,outcome,left_out,visits\na,MCI,,,2\n"
COHORT_FILES = ["c.csv", "c_people.csv"]


def write_output(directory, names, *, command="evaluate", inputs=()):
    with Output(command, directory, names, inputs).stage() as staging_directory:
        for name in names:
            (staging_directory / name).write_text("new")


def write_files(directory, contents):
    for name, text in contents.items():
        (directory / name).write_text(text)


def read_files(directory):
    return {path.name: path.read_text() for path in directory.glob("[!.]*")}


def test_a_rerun_deletes_obsolete_files_but_not_inputs_or_foreign_files(tmp_path):
    write_output(tmp_path, ["run.json", "obsolete.csv", "study.toml"])
    write_files(tmp_path, {"notes.txt": "notes", "study.toml": "edited"})
    write_output(tmp_path, ["run.json"], inputs=[tmp_path / "study.toml"])
    assert read_files(tmp_path) == {"run.json": "new", "notes.txt": "notes", "study.toml": "edited"}


@pytest.mark.parametrize("names", [["run.json", "a.csv"], ["run.json"]])
def test_an_edited_file_is_neither_replaced_nor_deleted(tmp_path, names):
    write_output(tmp_path, ["run.json", "a.csv"])
    write_files(tmp_path, {"a.csv": "edited"})
    with pytest.raises(InputError, match=r"a\.csv has been edited"):
        write_output(tmp_path, names)
    (tmp_path / "a.csv").rename(tmp_path / "b.csv")
    write_output(tmp_path, names)
    assert read_files(tmp_path)["b.csv"] == "edited"


def test_the_output_of_another_command_raises_and_names_the_keyword(tmp_path):
    write_output(tmp_path, ["cohort.csv"], command="preprocess")
    with pytest.raises(InputError, match="prodromal preprocess") as caught:
        Output("simulate", tmp_path, ["cohort.csv"], keyword="report").validate()
    assert caught.value.parameters == ("report",)


def test_an_empty_placeholder_is_replaced(tmp_path):
    (tmp_path / "risks.csv").touch(0o600)
    write_output(tmp_path, ["risks.csv"], command="predict")
    assert (tmp_path / "risks.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("manifest", ["", "[]", '{"command": "evaluate", "checksums": 1}'])
def test_a_damaged_manifest_permits_no_replacement(tmp_path, manifest):
    write_files(tmp_path, {"run.json": "old", ".run.json.manifest": manifest})
    with pytest.raises(InputError, match="from no earlier run"):
        write_output(tmp_path, ["run.json"])


def test_a_checklist_without_a_checksum_is_backed_up_once(tmp_path):
    record = {"versions": {"prodromal": "0.3.0"}, "files": ["tripod_ai.csv"]}
    write_files(tmp_path, {"run.json": json.dumps(record), "tripod_ai.csv": "answers"})
    for _ in range(2):
        write_output(tmp_path, ["run.json", "tripod_ai.csv"])
    expected = {"run.json": "new", "tripod_ai.csv": "new", "tripod_ai.backup1.csv": "answers"}
    assert read_files(tmp_path) == expected


@pytest.mark.parametrize(
    ("command", "names", "contents", "is_replaced"),
    [
        ("validate", ["run.json"], ['{"versions": {"prodromal": "0.3.0"}}'], False),
        ("train", ["model.json"], ['{"format_version": 1, "method": "svm"}'], True),
        ("predict", ["r.csv"], ["subject,score,risk,predicted,window,risk_12m,note\n"], True),
        ("predict", ["index.html", "person-1-a.html"], [PAGE, PAGE], True),
        ("predict", ["index.html", "person-1-a.html"], [PAGE, "<html>"], False),
        ("simulate", ["cohort.csv"], ["subject,simulated\na,yes\n"], True),
        ("simulate", ["cohort.csv"], ["subject,group\na,MCI\n"], False),
        ("preprocess", ["cohort.csv", "preprocessing.json"], ["subject", "{}"], True),
        ("preprocess", ["cohort.csv"], ["subject"], False),
        ("cohort", COHORT_FILES, ["subject,group,months\na,MCI,3\n", PEOPLE], True),
        ("cohort", COHORT_FILES, ["subject,group,months\nb,MCI,3\n", PEOPLE], False),
        ("cohort", COHORT_FILES, ["id,diagnosis\n", PEOPLE], False),
        (
            "synthesize",
            ["synthetic.csv", "sub-a_desc-synthetic_pet.json"],
            ["subject,file,note,ssim\na,sub-a_desc-synthetic_pet.nii.gz,,\n", "{}"],
            True,
        ),
    ],
)
def test_an_output_without_a_manifest_is_identified_by_its_content(
    tmp_path, command, names, contents, is_replaced
):
    write_files(tmp_path, dict(zip(names, contents, strict=True)))
    with nullcontext() if is_replaced else pytest.raises(InputError, match="Choose another"):
        write_output(tmp_path, names, command=command)
    assert (set(read_files(tmp_path).values()) == {"new"}) == is_replaced
