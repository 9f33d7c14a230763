"""Training under a real torchrun, with two processes on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import prodromal
from prodromal.methods.jsrl import checkpoint, trainer

#: Each rank logs every file that it opens for writing below its working directory,
#: and any thread of the process group that outlives it.
SITE_CUSTOMIZE = """
import atexit, glob, os, sys

def log_write(event, details):
    if event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR) and "RANK" in os.environ:
        if str(details[0]).startswith(("model", ".partial", os.getcwd())):
            os.write(2, f"process {os.environ['RANK']} writes\\n".encode())

def log_remaining_threads():
    if any("gloo" in open(name).read() for name in glob.glob("/proc/self/task/*/comm")):
        os.write(2, b"a thread is left\\n")

sys.addaudithook(log_write)
atexit.register(log_remaining_threads)
"""


@pytest.fixture
def directory(scans, tmp_path):
    """Eight people, not all with PET, so that a process can lack some gradients."""
    table = scans.sort_values("pet", na_position="first").iloc[2:10][["subject", "t1", "pet"]]
    table.assign(group=["pMCI", "sMCI"] * 4).to_csv(tmp_path / "cohort.csv", index=False)
    (tmp_path / "sitecustomize.py").write_text(SITE_CUSTOMIZE)
    return tmp_path


def start_torchrun(working_directory, *options):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} -m prodromal"
    command = "train cohort.csv -o model --method jsrl --jobs 1 --device cpu"
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(working_directory), *sys.path]),
        "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1],  # loopback
        "CUDA_VISIBLE_DEVICES": "",
    }
    return subprocess.Popen(
        [
            sys.executable,
            "-m",
            "torch.distributed.run",
            *launch.split(),
            *command.split(),
            *options,
        ],
        cwd=working_directory,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def get_weights(model):
    return np.concatenate(
        [tensor.flatten().numpy() for tensor in model.predictor.network.parameters()]
    )


def test_two_ranks_resume_to_the_model_of_one_process_at_their_batch(directory, monkeypatch):
    def train_model(working_directory):
        cohort = prodromal.read_cohort(directory / "cohort.csv")
        options = {"epochs": 1, "batch": 2, "device": "cpu", "jobs": 1, "quiet": True}
        return prodromal.train(cohort, method="jsrl", checkpoint=working_directory, **options)

    # The checkpoint's one update is a no-op, so a run that restarted would give other weights.
    empty_losses, checkpoint_directory = iter([{}, {}]), directory / "model.prodromal-checkpoint"
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(checkpoint, "SAVE_INTERVAL_SECONDS", 0)
        patch.setattr(trainer, "run_synthesis_step", lambda *_: next(empty_losses))
        train_model(checkpoint_directory)
    expected = get_weights(train_model(shutil.copytree(checkpoint_directory, directory / "copy")))
    with monkeypatch.context() as patch:
        patch.setattr(trainer, "run_synthesis_step", lambda *_: {})
        patch.setattr(trainer, "run_joint_step", lambda *_: {})
        initial = get_weights(train_model(None))

    process = start_torchrun(directory, "--epochs", "1")
    output, _ = process.communicate()
    assert process.returncode == 0, output
    actual = get_weights(prodromal.load_model(directory / "model"))
    # Sums in another order round differently, and Adam amplifies gradients near zero.
    assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected - initial)
    assert output.count("Model: model") == output.count("Resuming from") == 1
    assert "process 0 writes" in output and "process 1 writes" not in output
    assert not checkpoint_directory.exists() and "a thread is left" not in output


@pytest.mark.slow
def test_an_input_error_is_printed_once_and_ends_every_rank(directory):
    process = start_torchrun(directory, "--batch", "3")
    output, _ = process.communicate()
    assert process.returncode and output.count("Error: --batch 3 cannot be shared by 2") == 1
    assert not (directory / "model").exists()


@pytest.mark.slow
def test_a_rerun_after_a_rank_is_killed_gives_the_uninterrupted_model(directory):
    psutil = pytest.importorskip("psutil")
    epochs = "--synthesis-epochs", "1", "--joint-epochs", "3"
    start_torchrun(directory, *epochs).communicate()
    expected = get_weights(
        prodromal.load_model((directory / "model").rename(directory / "uninterrupted"))
    )
    process = start_torchrun(directory, *epochs)
    while process.poll() is None and not any(directory.glob("*checkpoint/*.pt")):
        time.sleep(0.02)
    children = psutil.Process(process.pid).children()
    next(child for child in children if child.environ()["RANK"] == "1").kill()
    process.communicate()
    assert process.returncode and not (directory / "model").exists()
    assert "Resuming from" in start_torchrun(directory, *epochs).communicate()[0]
    np.testing.assert_array_equal(get_weights(prodromal.load_model(directory / "model")), expected)
