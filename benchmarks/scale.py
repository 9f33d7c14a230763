"""Time and peak memory of each command, at the usual size and at ten times it.

    python benchmarks/scale.py [CASE ...] [--jobs N] [--only TEXT]

Each command is a new process, start-up included. Memory is that of its largest process. Tables and
the networks' images are simulated. The scans are IXI's at 2 mm, from PRODROMAL_TEST_DATA.
"""

import argparse
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FOLDS = "--folds 3 --repeats 1"
TRAIN = "train {0}/cohort.csv -o out/model", "evaluate {0}/cohort.csv -o out/report " + FOLDS
INFERENCE = (
    "predict model-{1} {0}/cohort.csv -o out/risks.csv",
    "validate model-{1} {0}/cohort.csv -o out",
)
NETWORK = (
    "train {0}/cohort.csv -o out --method jsrl --epochs 1",
    "synthesize model-{1} {0}/cohort.csv -o out",
)

#: A command's inputs are generated from their names. See `write_input`.
CASES = {
    "usual": [
        "--help",
        "methods",
        "simulate table --people 202 -o out",
        *(command.format("people-202") for command in TRAIN),
        *(command.format("people-1000", "people-202") for command in INFERENCE),
    ],
    "people": [
        "simulate table --people 2000 -o out",
        *(command.format("people-2000") for command in TRAIN),
        TRAIN[0].format("people-2000") + " --method dtl",
    ],
    "features": [
        *(command.format("features-202") for command in TRAIN),
        *(command.format("features-1000", "features-202") for command in INFERENCE),
    ],
    "rows": [
        INFERENCE[0].format("people-100000", "people-202"),
        INFERENCE[1].format("people-10000", "people-202"),
    ],
    "visits": [f"cohort visits-{count}/export.csv -o out/cohort.csv" for count in (2000, 20_000)],
    "jobs": [
        "evaluate people-202/cohort.csv -o out --method dtl --repeats 3",
    ],
    # The cases from here on take minutes each, and run only when they are named.
    "scans": ["preprocess scans-34/scans.csv -o out"],
    "many-scans": ["preprocess scans-340/scans.csv -o out"],
    "jobs-scans": ["preprocess scans-34/scans.csv -o out"],
    "networks": [
        command.format(f"images-{count}", "images-21")
        for count in (20, 200)
        for command in (f"simulate scans --people {count} -o out", *NETWORK, INFERENCE[0])
    ],
    "reproduce": [
        f"reproduce dtl {name}/cohort.csv -o out {FOLDS}"
        for name in ("people-202", "people-2000", "features-202")
    ],
    "demo": ["demo -o out"],
}
DEFAULT_CASES = list(CASES)[:6]


def write_input(name):
    """Write the input directory `name`, which has the form KIND-SIZE."""
    import pandas as pd
    from cohort_speed import write_export

    import prodromal

    kind, _, size = name.partition("-")
    Path(name).mkdir()
    if kind == "model":
        method = {"method": "jsrl", "epochs": 1} if "images" in size else {}
        cohort = prodromal.read_cohort(f"{size}/cohort.csv")
        prodromal.train(cohort, jobs=1, quiet=True, **method).save(name)
    elif kind == "people":
        prodromal.simulate_table(people=int(size), seed=int(size)).save(name)
    elif kind == "features":  # the default 189, and nine times as many from other subjects
        base_table, *other_tables = (
            prodromal.simulate_table(people=int(size), seed=int(size) + index).table
            for index in range(10)
        )
        extra_features = [
            table.filter(like=".")
            .sample(frac=1, random_state=index, ignore_index=True)
            .add_suffix(index)
            for index, table in enumerate(other_tables)
        ]
        pd.concat([base_table, *extra_features], axis="columns").to_csv(
            f"{name}/cohort.csv", index=False
        )
    elif kind == "visits":
        write_export(Path(name, "export.csv"), int(size), "")
    elif kind == "images":
        prodromal.simulate_scans(name, people=int(size), seed=int(size), jobs=1, quiet=True)
    else:  # each reuse of a scan is shifted by 1 mm, so that no two are duplicates
        import nibabel

        scan_paths = sorted(Path(os.environ["PRODROMAL_TEST_DATA"], "ixi", "t1").iterdir())
        for index in range(int(size)):
            image = nibabel.load(scan_paths[index % len(scan_paths)])
            affine = image.affine.copy()
            affine[:3, 3] += index // len(scan_paths)
            nibabel.save(
                nibabel.Nifti1Image(image.dataobj, affine, image.header), f"{name}/{index}.nii.gz"
            )
        rows = [f"{index},{index}.nii.gz" for index in range(int(size))]
        Path(name, "scans.csv").write_text("\n".join(["subject,t1", *rows]))


def ensure_input(name):
    """Write a missing input in a subprocess, since a child inherits its parent's peak memory."""
    if name.startswith("model-"):
        ensure_input(name.removeprefix("model-"))
    if not Path(name).exists():
        process = multiprocessing.get_context("spawn").Process(target=write_input, args=[name])
        process.start()
        process.join()
        assert process.exitcode == 0, name


def time_command(command, *, cores=None):
    """Print the time and memory of `command` on `cores` cores, and return its seconds."""
    for argument in command.split():
        if name := re.match(r"[a-z][a-z-]+\d+", argument):
            ensure_input(name[0])
    shutil.rmtree("out", ignore_errors=True)
    core_ids = sorted(os.sched_getaffinity(0))[:cores]
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen(
            [sys.executable, "-m", "prodromal", *command.split()],
            stdout=log,
            stderr=log,
            preexec_fn=lambda: os.sched_setaffinity(0, core_ids),
        )
        _, status, usage = os.wait4(child.pid, 0)
        log.seek(0)
        assert status == 0, f"{command}\n{log.read()}"
    seconds, cpu_seconds = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    cells = (
        f"`{command}`",
        len(core_ids),
        f"{seconds:.2f}",
        f"{cpu_seconds:.2f}",
        f"{usage.ru_maxrss / 1e6:.2f}",
    )
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=DEFAULT_CASES, help=f"of {', '.join(CASES)}")
    parser.add_argument("--jobs", type=int, help="the cores to use, by default all")
    parser.add_argument("--only", default="", help="run the commands that contain this text")
    arguments = parser.parse_args()
    print("| command | cores | seconds | CPU seconds | peak GB |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as working_directory:
        os.chdir(working_directory)
        ensure_input("model-people-202")  # which also compiles the solvers
        for case in arguments.cases:
            for command in (command for command in CASES[case] if arguments.only in command):
                if case.startswith("jobs"):
                    gain = time_command(command, cores=1) / time_command(command, cores=2)
                    print(f"| two cores against one | | {gain:.2f} times | | |")
                else:
                    time_command(command, cores=arguments.jobs)
