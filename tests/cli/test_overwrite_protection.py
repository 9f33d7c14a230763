"""No command destroys a foreign or edited file, or mixes the results of two runs."""

import errno
import json
import os
import stat
import subprocess
import sys

import pytest

import prodromal
from prodromal.cli.checkpoints import open_checkpoint

QUICK = ("--method", "logistic", "--folds", 2, "--repeats", 1, "--jobs", 1)


@pytest.fixture(autouse=True)
def _write_table(tmp_path, monkeypatch, make_table):
    monkeypatch.chdir(tmp_path)
    make_table().to_csv("c.csv", index=False)


def test_the_demo_does_not_replace_a_real_model(cli, tmp_path):
    cli("train", "c.csv", "-o", "model", "--method", "logistic")
    result = cli("demo", "-o", ".")
    assert result.status == 2 and "model.json exists" in result.err
    (tmp_path / "truth.csv").touch()  # as after `simulate table`
    assert cli("demo", "-o", ".").status == 2


def test_the_demo_does_not_replace_a_real_model_in_a_demo_directory(cli, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(prodromal, "train", lambda *_, **__: sys.exit(7))
        assert [cli("demo", "-o", "d").status for _ in range(2)] == [7, 7]
    cli("train", "c.csv", "-o", "d/model", "--method", "logistic")
    result = cli("demo", "-o", "d")
    assert result.status == 2 and "trained on real data" in result.err


@pytest.mark.parametrize("name", ["demo.txt", "model/weights.safetensors"])
def test_the_demo_does_not_replace_a_foreign_file(cli, tmp_path, name):
    (tmp_path / "model").mkdir()
    (tmp_path / name).write_text("my notes on prodromal AD")
    result = cli("demo", "-o", ".")
    assert result.status == 2 and f"{name} exists" in result.err


@pytest.mark.parametrize("content", ["{}", '{"versions": "prodromal AD", "files": ["c.csv"]}'])
@pytest.mark.parametrize("name", ["subgroups.csv", "run.json"])
def test_evaluate_does_not_replace_a_foreign_file(cli, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    result = cli("evaluate", "c.csv", "-o", ".", *QUICK)
    assert result.status == 2 and f"{name} exists" in result.err


def test_a_rerun_deletes_obsolete_files_and_keeps_foreign_ones(cli, tmp_path):
    (output_directory := tmp_path / "out").mkdir()
    (output_directory / "run.json").write_text(
        json.dumps({"versions": {"prodromal": "0.2.0"}, "files": ["table2.csv", "../c.csv"]})
    )
    (
        (output_directory / "table2.csv").write_text("earlier"),
        (output_directory / "notes.txt").write_text("mine"),
    )
    assert cli("evaluate", "c.csv", "-o", output_directory, *QUICK).status == 0
    assert (output_directory / "notes.txt").exists() and (tmp_path / "c.csv").exists()
    assert not (output_directory / "table2.csv").exists()


def test_a_failed_write_leaves_the_previous_pages(tmp_path, monkeypatch):
    cohort = prodromal.read_cohort("c.csv")
    model = prodromal.train(cohort, method="logistic", quiet=True)
    prodromal.write_person_pages(model, cohort.take([0, 1]), "pages")
    previous_paths = sorted((tmp_path / "pages").iterdir())

    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(prodromal.InputError):
        prodromal.write_person_pages(model, cohort.take([2]), "pages")
    assert sorted((tmp_path / "pages").iterdir()) == previous_paths


def test_a_trial_keeps_the_private_checkpoint_of_a_killed_run(tmp_path):
    with (
        pytest.raises(KeyboardInterrupt),
        open_checkpoint(tmp_path / "m", ["jsrl"], {"epochs": 50}) as directory,
    ):
        (directory / "long.pt").touch()
        raise KeyboardInterrupt
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    with open_checkpoint(tmp_path / "m", ["jsrl"], {"epochs": 1}):
        (directory / "trial.pt").touch()
    assert (directory / "long.pt").exists()
    with open_checkpoint(tmp_path / "m", ["jsrl"], {"epochs": 50, "jobs": 4}):
        pass
    assert not directory.exists()


def test_resuming_one_killed_run_keeps_the_networks_of_another(tmp_path):
    for epochs in (1, 50, -1):  # the last fails before it trains
        with (
            pytest.raises(KeyboardInterrupt),
            open_checkpoint(tmp_path / "m", ["jsrl"], {"epochs": epochs}) as directory,
        ):
            if epochs > 0:
                (directory / f"{epochs}.pt").touch()
            raise KeyboardInterrupt
    for epochs in (1, 50):
        with open_checkpoint(tmp_path / "m", ["jsrl"], {"epochs": epochs}):
            assert (directory / f"{epochs}.pt").exists()
    assert not directory.exists()


def test_an_invalid_output_path_is_reported(cli):
    result = cli("train", "c.csv", "-o", "x" * 300)
    assert result.status == 2 and "too long" in result.err


def test_cohort_keeps_a_column_that_is_empty_for_all_subjects(cli, tmp_path):
    (tmp_path / "log.csv").write_text("subject,date,diagnosis,mmse,tau\na,2020-03-14,MCI,27,\n")
    assert (
        cli(
            "cohort",
            "log.csv",
            "-o",
            "new.csv",
            "--modality",
            "csf=tau",
            "--modality",
            "clinical=mmse",
        ).status
        == 0
    )
    assert prodromal.read_cohort("new.csv").modalities == ["clinical", "csf"]


def test_features_from_a_newer_preprocess_raise(cli, tmp_path):
    (tmp_path / "preprocessing.json").write_text('{"format": 99}')
    assert "newer prodromal" in cli("train", "c.csv", "-o", "m").err


@pytest.fixture
def model_directory(tmp_path):
    cohort = prodromal.read_cohort("c.csv")
    prodromal.train(cohort, method="logistic", quiet=True).save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("content", [b"subject,group\na,MCI\n", b"subject,score,risk\n", b"\xff\0"])
def test_predict_replaces_only_an_earlier_predict_output(cli, tmp_path, model_directory, content):
    (tmp_path / "other.csv").write_bytes(content)
    result = cli("predict", model_directory, "c.csv", "-o", "other.csv")
    assert result.status == 2 and "other.csv exists" in result.err
    assert (tmp_path / "other.csv").read_bytes() == content
    statuses = [cli("predict", model_directory, "c.csv", "-o", "r.csv").status for _ in range(2)]
    assert statuses == [0, 0]


def test_predict_keeps_the_mode_and_the_symbolic_link_of_its_output(cli, tmp_path, model_directory):
    target = tmp_path / "private" / "r.csv"
    cli("predict", model_directory, "c.csv", "-o", target)
    content = target.read_text()
    target.chmod(0o600)
    (tmp_path / "link.csv").symlink_to(target)
    assert (
        cli("predict", model_directory, "c.csv", "-o", "link.csv", "--threshold", 0.99).status == 0
    )
    assert (tmp_path / "link.csv").is_symlink() and target.read_text() != content
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors"])
def test_train_replaces_only_a_prodromal_model(cli, tmp_path, model_directory, name):
    (tmp_path / name).write_text('{"format_version": 1, "layers": []}')
    result = cli("train", "c.csv", "-o", ".", "--method", "logistic")
    assert result.status == 2 and f"{name} exists" in result.err
    assert cli("train", "c.csv", "-o", model_directory, "--method", "logistic").status == 0


def test_a_rerun_keeps_an_edited_result_file(cli, tmp_path):
    assert [cli("evaluate", "c.csv", "-o", "out", *QUICK).status for _ in range(2)] == [0, 0]
    (tmp_path / "out" / "tripod_ai.csv").write_text("my answers")
    result = cli("evaluate", "c.csv", "-o", "out", *QUICK)
    assert result.status == 2 and "tripod_ai.csv has been edited" in result.err
    assert "Folds" not in result.err  # before any work


def test_validate_replaces_only_earlier_validate_outputs(
    cli, tmp_path, model_directory, make_table
):
    make_table(seed=1).to_csv("new.csv", index=False)
    command = ("validate", model_directory, "new.csv", "-o")
    assert [cli(*command, "v", "--recalibrate", "local").status for _ in range(2)] == [0, 0]
    cli("evaluate", "c.csv", "-o", "out", *QUICK)
    assert "results of another command" in cli(*command, "out").err
    cli("train", "new.csv", "-o", "unrelated", "--method", "logistic")
    assert "not a recalibration" in cli(*command, "v", "--recalibrate", "unrelated").err


def test_results_are_written_although_stdout_and_stderr_are_closed(tmp_path, make_table):
    make_table({"pMCI": 15, "sMCI": 20}).to_csv("c.csv", index=False)  # gives a note at the start
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [sys.executable, "-m", "prodromal", "evaluate", "c.csv", "-o", "out"]
    result = subprocess.run([*command, *map(str, QUICK)], stdout=write_end, stderr=write_end)
    os.close(write_end)
    assert result.returncode == 0 and (tmp_path / "out" / "report.html").exists()


def test_an_input_with_a_latin_1_file_name_is_processed(cli, tmp_path, model_directory):
    table_path = (tmp_path / "c.csv").rename(os.fsdecode(b"Ged\xe4chtnis.csv"))
    log_path = tmp_path / os.fsdecode(b"Besuche\xe4.csv")
    log_path.write_text("subject,date,diagnosis,csf.tau\na,2020-03-14,MCI,1\n")
    sys.stderr.reconfigure(errors="backslashreplace")  # as the interpreter's own stderr
    for command in (
        ("evaluate", table_path, "-o", "out", *QUICK),
        ("train", table_path, "-o", "model", "--method", "logistic"),
        ("predict", model_directory, table_path, "-o", "r.csv", "--report", "pages"),
        ("inspect", table_path, "-o", "study.toml"),
        ("cohort", log_path, "-o", "built.csv"),
    ):
        assert cli(*command).status == 0
