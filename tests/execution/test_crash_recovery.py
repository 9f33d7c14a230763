"""Commands that are killed, interrupted, started twice or out of disk space."""

import errno
import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import nibabel
import numpy as np
import pytest

from prodromal.files.atomic_write import lock_output_directory

SLOW = pytest.mark.slow
EVALUATE = ["evaluate", "cohort.csv", "--method", "svm", "--folds", "3", "--repeats", "2"]


@pytest.fixture
def study_directory(tmp_path, make_table, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_table().to_csv("cohort.csv", index=False)
    return tmp_path


def assert_crash_safe(kill_count, previous_options, *command, final_file):
    """`final_file` is the file that makes the output look complete."""
    script = Path(__file__).with_name("fault_injection.py")
    arguments = [sys.executable, script, str(kill_count), previous_options, *command]
    snapshots = json.loads(subprocess.check_output(arguments))
    old, new, final_file = snapshots["previous"], snapshots["uninterrupted"], f"out/{final_file}"
    assert old[final_file] != new[final_file] and len(snapshots["killed"]) == kill_count
    for snapshot in snapshots["killed"]:
        visible = {name: checksum for name, checksum in snapshot.items() if name in old | new}
        # Old and new files are never mixed. qc.html is a separate output, written afterwards.
        visible.pop("out/.qc.html.manifest", None)
        (complete, *_) = [files for files in (old, new) if visible.items() <= files.items()]
        missing_names = complete.keys() - visible.keys()
        assert final_file not in visible or all("qc.html" in name for name in missing_names)
        # No old file is destroyed before all new files are on disk.
        assert any(
            {checksum for name, checksum in files.items() if "qc.html" not in name}
            <= {*snapshot.values()}
            for files in (old, new)
        )
    assert all(snapshot == new for snapshot in snapshots["resumed"])  # no temporary file remains


@pytest.mark.parametrize("kill_count", [4, pytest.param(20, marks=SLOW)])
def test_a_killed_evaluation_resumes_to_the_uninterrupted_result(study_directory, kill_count):
    command = [part.replace("cohort", "../cohort") for part in EVALUATE]
    assert_crash_safe(kill_count, "--seed 1", *command, final_file="report.html")


@pytest.mark.parametrize("kill_count", [4, pytest.param(20, marks=SLOW)])
def test_killed_training_leaves_the_previous_model_or_the_new_one(study_directory, kill_count):
    command = ["train", "../cohort.csv", "--method", "svm"]
    assert_crash_safe(kill_count, "--modalities mri", *command, final_file="model.json")


@SLOW
def test_a_killed_network_resumes_to_the_uninterrupted_weights(study_directory, scans):
    scans.head(12).to_csv("scans.csv", index=False)
    command = ["train", "../scans.csv", "--method", "jsrl", "--epochs", "1"]
    assert_crash_safe(20, "--seed 1", *command, final_file="model.json")


@pytest.mark.parametrize(("kill_count", "subject_count"), [(2, 1), pytest.param(20, 2, marks=SLOW)])
def test_killed_preprocessing_resumes_to_the_uninterrupted_result(
    study_directory, real_data, kill_count, subject_count
):
    scan_paths = sorted(real_data.glob("ixi/t1/*.nii.gz"))[:subject_count]
    Path("scans.csv").write_text("\n".join(["t1", *map(str, scan_paths)]))
    halves = np.repeat([1, 2], 4000).reshape(20, 20, 20).astype("u1")
    affine = nibabel.affines.from_matvec(4 * np.eye(3), [-38, -50, -10])
    nibabel.save(nibabel.Nifti1Image(halves, affine), "halves.nii")
    assert_crash_safe(
        kill_count, "--atlas ../halves.nii", "preprocess", "../scans.csv", final_file="cohort.csv"
    )


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_caches_its_folds_and_writes_no_output(
    study_directory, cli, monkeypatch, signal_number
):
    from prodromal.execution.result_cache import ResultCache

    save_result = ResultCache.save_result
    with monkeypatch.context() as patch:
        patch.setattr(
            ResultCache,
            "save_result",
            lambda *arguments: save_result(*arguments) or signal.raise_signal(signal_number),
        )
        previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        result = cli(*EVALUATE, "-o", "out", "--jobs", 1)
        signal.signal(signal.SIGINT, previous_handler)
    assert result.status == 128 + signal_number
    assert "Stopped before the end" in result.err and "same command will resume" in result.err
    assert {path.name for path in study_directory.iterdir()} == {
        "cohort.csv",
        "out.prodromal-folds",
    }
    assert "1 of 6 are cached" in cli(*EVALUATE, "-o", "out", "--jobs", 1).err
    assert {path.name for path in study_directory.iterdir()} == {"cohort.csv", "out"}


def test_a_concurrent_run_into_one_directory_fails_before_any_work(study_directory, cli):
    with lock_output_directory(study_directory / "new" / "out"):
        for _ in ("before the directory exists", "after"):
            for command in (EVALUATE, ["train", "cohort.csv"]):
                result = cli(*command, "-o", "new/out")
                assert result.status == 2 and "Another run is writing to new/out" in result.err
            Path("new/out").mkdir(parents=True, exist_ok=True)
    assert {path.name for path in study_directory.rglob("*")} == {"cohort.csv", "new", "out"}


@pytest.mark.parametrize("size_limit", [1_000, 30_000])  # too little for a fold, and for the report
def test_a_full_disk_is_reported_and_the_previous_result_is_unchanged(
    study_directory, cli, size_limit
):
    Path("out").mkdir()
    previous_files = {"metrics.csv": "earlier", "run.json": '{"versions": {"prodromal": "0.2.0"}}'}
    for name, text in previous_files.items():
        Path("out", name).write_text(text)
    cli("train", "cohort.csv", "--method", "svm", "-o", "model", "--jobs", 1)  # fills the caches
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, previous_limits[1]))
    try:
        result = cli(*EVALUATE, "-o", "out", "--jobs", 1, "--quiet")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)
    assert result.status == 2 and "File too large" in result.err and "out" in result.err
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == previous_files


def test_a_read_only_directory_is_reported_before_any_work(study_directory, cli, monkeypatch):
    Path("read_only").mkdir(0o555)
    if os.getuid() == 0:  # root may write anywhere
        monkeypatch.setattr("tempfile.TemporaryFile", Mock(side_effect=OSError(errno.EACCES, "")))
    for command in (EVALUATE, ["train", "cohort.csv"], ["preprocess", "cohort.csv"]):
        result = cli(*command, "-o", "read_only/out")
        assert result.status == 2 and "read_only is read-only" in result.err
