"""Each command and its Python call, on a small and a large input, beside a peer where there is one.

    python benchmarks/bench.py [TEXT]     # only the commands that contain TEXT

A command is a new process, start-up included. Its Python call runs in this one, imports done.
Inputs are simulated, with sizes and seeds that nothing was tuned to. `preprocess` needs the real
scans in PRODROMAL_TEST_DATA, and its peer PEER_PYTHON (see preprocess_speed.py).
"""

# Each case runs before its generator resumes, so its lambda may use loop variables.
# ruff: noqa: B023

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from argparse import Namespace
from functools import partial
from pathlib import Path

import prodromal
from prodromal import evaluate, load_model, read_cohort, train, validate, write_report

BENCHMARK_DIRECTORY = Path(__file__).absolute().parent
PYTHON = shlex.quote(sys.executable)
PEER = f"{PYTHON} {shlex.quote(str(BENCHMARK_DIRECTORY / 'sklearn_peer.py'))}"
SMALL, LARGE, IMAGES = "people-150", "people-1300", "images-24"
QUIET = {"quiet": True}


def load_cohort(name):
    return read_cohort(f"{name}/cohort.csv")


def generate_cases():
    """Yield each command, its Python call, and the name and command of its peer."""
    yield "--help", None, None
    yield "methods", None, None
    for count in (3000, 60_000):
        export = f"visits-{count}/export.csv"
        peer = (
            "pandas, reading alone",
            f"{PYTHON} -W ignore -c 'import pandas; pandas.read_csv(\"{export}\")'",
        )
        yield (
            f"cohort {export} -o out/c.csv",
            lambda: prodromal.build_cohort(export).save("out/c.csv"),
            peer,
        )
    for count in (150, 13_000):
        yield (
            f"simulate table --people {count} -o out",
            lambda: prodromal.simulate_table(people=count).save("out"),
            None,
        )
    for name in (SMALL, LARGE):
        for method in ("auto", "logistic", "dtl", "cox"):
            peer = "scikit-learn", f"{PEER} train {name}/cohort.csv"
            yield (
                f"train {name}/cohort.csv -o out --method {method}",
                lambda: train(load_cohort(name), method=method, **QUIET).save("out"),
                peer if method in ("auto", "logistic") else None,
            )
    yield (
        f"evaluate {SMALL}/cohort.csv -o out --repeats 1",
        lambda: write_report(evaluate(load_cohort(SMALL), repeats=1, **QUIET), "out"),
        None,
    )
    for name, repeats in ((SMALL, 10), (LARGE, 1)):
        for method in ("auto", "logistic"):
            yield (
                f"evaluate {name}/cohort.csv -o out --method {method} --repeats {repeats}",
                lambda: write_report(
                    evaluate(load_cohort(name), methods=[method], repeats=repeats, **QUIET), "out"
                ),
                ("scikit-learn", f"{PEER} evaluate {name}/cohort.csv {repeats}"),
            )
    model = f"model-{SMALL}"
    measure_seconds(f"{PEER} train {SMALL}/cohort.csv")
    for name in ("people-300", "people-50000"):
        yield (
            f"predict {model} {name}/cohort.csv -o out/risks.csv",
            lambda: load_model(model).predict(load_cohort(name)),
            ("scikit-learn", f"{PEER} predict {name}/cohort.csv"),
        )
    for name in ("people-300", "people-13000"):
        yield (
            f"validate {model} {name}/cohort.csv -o out",
            lambda: write_report(validate(load_model(model), load_cohort(name), **QUIET), "out"),
            None,
        )
    yield (
        f"reproduce dtl {SMALL}/cohort.csv -o out --task mci --folds 4 --repeats 1",
        lambda: prodromal.write_reproduction(
            prodromal.reproduce_dtl(load_cohort(SMALL), tasks=["mci"], folds=4, repeats=1, **QUIET),
            "out",
        ),
        None,
    )
    yield from generate_image_cases()


def generate_image_cases():
    if data_directory := os.environ.get("PRODROMAL_TEST_DATA"):
        scan_path, python = (
            Path(data_directory, "scans", "studyforrest_t1_1mm.nii.gz"),
            os.environ.get("PEER_PYTHON"),
        )
        Path("t1.csv").write_text(f"subject,t1\na,{scan_path}\n")
        peer = python and (
            "ANTs",
            shlex.join(
                [python, str(BENCHMARK_DIRECTORY / "preprocess_peer.py"), str(scan_path), "peer"]
            ),
        )
        for table, table_peer in (("t1.csv", peer), ("scans-8/scans.csv", None)):
            yield (
                f"preprocess {table} -o out",
                partial(prodromal.preprocess, table, "out", **QUIET),
                table_peer,
            )
    model = f"model-{IMAGES}"
    for count in (24, 120):
        name = f"images-{count}"
        yield (
            f"simulate scans --people {count} -o out",
            partial(prodromal.simulate_scans, "out", people=count, **QUIET),
            None,
        )
        yield (
            f"train {name}/cohort.csv -o out --method jsrl --epochs 1",
            lambda: train(load_cohort(name), method="jsrl", epochs=1, **QUIET).save("out"),
            None,
        )
        yield (
            f"predict {model} {name}/cohort.csv -o out/risks.csv",
            lambda: load_model(model).predict(load_cohort(name)),
            None,
        )
        yield (
            f"synthesize {model} {name}/cohort.csv -o out",
            lambda: prodromal.synthesize(load_model(model), load_cohort(name), "out", **QUIET),
            None,
        )


def measure_seconds(job):
    """Return the wall time of `job`, a shell command or a function."""
    shutil.rmtree("out", ignore_errors=True)
    start = time.perf_counter()
    if callable(job):
        job()
    else:
        process = subprocess.run(job, shell=True, capture_output=True, text=True)
        assert process.returncode == 0, f"{job}\n{process.stderr}"
    return time.perf_counter() - start


def print_row(label, command_seconds, call_seconds=None, peer="", peer_seconds=None):
    ratio = peer_seconds and f"{peer_seconds / (command_seconds or call_seconds):.1f}"
    times = [
        value and f"{value:.{2 if value < 1 else 1}f}"
        for value in (command_seconds, call_seconds, peer_seconds)
    ]
    print(
        "|",
        " | ".join(value or "" for value in (label, *times[:2], peer, times[2], ratio)),
        "|",
        flush=True,
    )


def compare_in_process_peers(pattern):
    """Print the comparisons whose peers are Python functions and not commands."""
    from scale import ensure_input

    if pattern in (command := "evaluate people-202/cohort.csv -o out --method dtl"):
        import dtl_speed

        ensure_input("people-202")
        command_seconds = measure_seconds(f"{PYTHON} -m prodromal {command}")
        time_peer = partial(dtl_speed.time_peer, prodromal.simulate_table(seed=202).table)
        folds = dtl_speed.run_jobs(time_peer, range(4), title="Peer", jobs=2)
        peer_seconds = sum(seconds for seconds, _ in folds) / len(folds) * dtl_speed.INNER_FOLDS / 2
        print_row(
            "`evaluate people-202 --method dtl`",
            command_seconds,
            None,
            "skglm, scaled from 4 inner folds",
            peer_seconds,
        )
    if pattern in "JSRL steps":
        import jsrl_speed

        steps = ["step-1", "step-2"]
        arguments = Namespace(
            device="cpu", precision="auto", repeats=3, jobs=steps, columns=jsrl_speed.COLUMNS
        )
        for step, row in (jsrl_speed.measure_table(arguments, 4) / 1000).iterrows():
            peer_seconds = row[list(jsrl_speed.COLUMNS[1:])].min()
            print_row(f"JSRL {step}, at 4 mm", None, row["ours"], "plain PyTorch", peer_seconds)


def main(pattern=""):
    from scale import ensure_input

    print("| job | command, s | Python, s | peer | peer, s | times faster |\n" + "| --- " * 6 + "|")
    ensure_input(f"model-{SMALL}")
    write_report(evaluate(load_cohort(SMALL), folds=2, repeats=1, **QUIET), "warm-up")
    for method in ("auto", "logistic", "dtl", "cox"):  # the folds above ran in other processes
        train(load_cohort(SMALL), method=method, **QUIET)
    for command in (f"train {SMALL}/cohort.csv", f"evaluate {SMALL}/cohort.csv --repeats 1"):
        if pattern in command:
            shell_command = f"{PYTHON} -m prodromal {command} -o out"
            with tempfile.TemporaryDirectory() as cache:
                cold_seconds = measure_seconds(f"NUMBA_CACHE_DIR={cache} {shell_command}")
            print_row(
                f"`{command.replace('/cohort.csv', '')}`, first run after installing", cold_seconds
            )
    peer_times = {}
    for command, call, peer in generate_cases():
        if pattern in command:
            for name in re.findall(r"(?<!\S)[a-z][a-z-]+-\d+", command):
                ensure_input(name)
            if peer and peer not in peer_times:
                peer_times[peer] = measure_seconds(peer[1])
            command_seconds = measure_seconds(f"{PYTHON} -m prodromal {command}")
            label = re.sub(r" -o \S+|/\w+\.csv", "", command)
            print_row(
                f"`{label}`",
                command_seconds,
                call and measure_seconds(call),
                peer and peer[0],
                peer_times.get(peer),
            )
    compare_in_process_peers(pattern)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as working_directory:
        os.chdir(working_directory)
        main(*sys.argv[1:])
