import os
import signal
import socket
from pathlib import Path

import pandas as pd
import pytest

import prodromal
from prodromal.errors import InputError
from prodromal.execution import dask_backend, run_jobs

JOB_OPTIONS = {"title": "Jobs", "jobs": None}


def test_evaluate_writes_the_same_files_as_a_local_run(
    cluster, cli, make_table, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    make_table().to_csv("cohort.csv", index=False)
    command = ["evaluate", "cohort.csv", "--method", "svm", "--folds", 3, "--repeats", 2]
    assert cli(*command, "-o", "local", "--jobs", 1).status == 0
    assert cli(*command, "-o", "remote", "--scheduler", cluster.address).status == 0
    for name in ("predictions.csv", "metrics.csv"):
        assert Path("remote", name).read_bytes() == Path("local", name).read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cohort.csv", "local", "remote"]


def test_jobs_run_single_threaded_on_workers_in_the_client_directory(
    cluster, tmp_path, monkeypatch
):
    def describe_process(item):
        from threadpoolctl import threadpool_info

        return item, os.getpid(), Path.cwd(), {pool["num_threads"] for pool in threadpool_info()}

    monkeypatch.chdir(tmp_path)
    items, pids, directories, threads = zip(
        *run_jobs(describe_process, range(8), scheduler=cluster.address, **JOB_OPTIONS), strict=True
    )
    assert items == tuple(range(8))
    assert set(pids) <= set(cluster.client.run(os.getpid).values()) - {os.getpid()}
    assert set(directories) == {tmp_path} and set.union(*threads) == {1}


def test_an_input_error_on_a_worker_is_raised_unchanged(cluster):
    def raise_input_error(item):
        raise InputError(f"row {item} is wrong")

    with pytest.raises(InputError, match=r"^row 7 is wrong$"):
        run_jobs(raise_input_error, [7], scheduler=cluster.address, **JOB_OPTIONS)


def test_workers_with_another_release_raise(cluster, monkeypatch):
    monkeypatch.setattr(dask_backend, "get_release_id", lambda: "9.9 (0123456789)")
    with pytest.raises(
        InputError, match=r"has prodromal 0\..*this is prodromal 9\.9.*same release"
    ):
        run_jobs(abs, [1], scheduler=cluster.address, **JOB_OPTIONS)


def test_an_unreachable_scheduler_is_reported(cli, make_table, tmp_path, monkeypatch):
    monkeypatch.setattr(dask_backend, "CONNECT_TIMEOUT_SECONDS", 0.3)
    make_table().to_csv(tmp_path / "cohort.csv", index=False)
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))  # ours, and not listening
        address = f"tcp://127.0.0.1:{closed_socket.getsockname()[1]}"
        result = cli(
            "evaluate", tmp_path / "cohort.csv", "-o", tmp_path / "out", "--scheduler", address
        )
    assert result.status == 2 and f"No Dask scheduler answers at '{address}'" in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["cohort.csv"]


def test_a_lost_scheduler_is_reported(monkeypatch, start_scheduler):
    monkeypatch.setattr(dask_backend, "CONNECT_TIMEOUT_SECONDS", 2)
    with start_scheduler() as scheduler:
        address = scheduler.scheduler_address
        # The client logs that it waits for a worker only after it has connected.
        monkeypatch.setattr(dask_backend, "log_notes", lambda *_, **__: scheduler.close())
        with pytest.raises(InputError, match=f"Lost the connection to the scheduler at {address}"):
            run_jobs(abs, [1], scheduler=address, **JOB_OPTIONS)


@pytest.mark.slow
def test_preprocess_writes_the_same_files_as_a_local_run(
    cluster, cli, real_data, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    scan_paths = sorted(real_data.glob("ixi/t1/*.nii.gz"))[:2]
    Path("scans.csv").write_text("\n".join(["t1", *map(str, scan_paths)]))
    assert cli("preprocess", "scans.csv", "-o", "local", "--jobs", 1).status == 0
    assert (
        cli("preprocess", "scans.csv", "-o", "remote", "--scheduler", cluster.address).status == 0
    )
    local, remote = (
        {
            path.relative_to(root): path.read_bytes()
            for path in Path(root).rglob("*")
            if path.is_file()
        }
        for root in ("local", "remote")
    )
    assert len(local) > 10 and local == remote


def test_scans_that_fail_on_a_worker_get_their_verdicts(cluster, tmp_path):
    (tmp_path / "cut.nii").write_bytes(bytes(99))
    table = pd.DataFrame({"subject": ["a"], "t1": [str(tmp_path / "cut.nii")]})
    result = prodromal.preprocess(table, tmp_path / "out", scheduler=cluster.address, quiet=True)
    assert "cut.nii: it is cut short" in result.table["qc_reason"].item()


@pytest.mark.slow
def test_image_folds_equal_the_local_ones(cluster, scans, tmp_path):
    cohort = prodromal.read_cohort(scans)
    options = {"methods": ["jsrl"], "folds": 2, "epochs": 1, "quiet": True}
    local = prodromal.evaluate(cohort, jobs=1, **options)
    remote = prodromal.evaluate(cohort, scheduler=cluster.address, checkpoint=tmp_path, **options)
    pd.testing.assert_frame_equal(remote.predictions, local.predictions, check_exact=True)
    with pytest.raises(InputError, match="shared disk"):
        prodromal.evaluate(cohort, scheduler=cluster.address, **options)


def test_the_jobs_of_a_killed_worker_run_on_another(cluster, tmp_path):
    def compute_square(item):
        if item == 5 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return item**2

    assert run_jobs(compute_square, range(12), scheduler=cluster.address, **JOB_OPTIONS) == [
        item**2 for item in range(12)
    ]
    assert len(cluster.client.nthreads()) == 1
