"""Kill a command at seeded random moments, and print what each kill left in its output, as JSON.

    python fault_injection.py KILL_COUNT PREVIOUS_OPTIONS COMMAND...

The command writes `out`, which holds the result of a run with PREVIOUS_OPTIONS added. Each run
resumes the one before. Runs are forked, so that modules are imported once.
"""

import hashlib
import importlib
import json
import os
import random
import shutil
import signal
import sys
import tempfile
from itertools import count
from pathlib import Path

from prodromal.cli.app import main

FILE_CHANGE_EVENTS = ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.link")


def run_forked(directory, arguments, *, seconds=0.0, change_index=None):
    """Run a command that dies after `seconds` of CPU time, or before file change `change_index`.

    Returns whether it died, its CPU seconds, and its number of changes.
    """
    count_path = Path("changes").absolute()
    if not (child_id := os.fork()):
        try:
            os.chdir(directory)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            tempfile.tempdir, counter = str(Path.cwd()), count()

            def count_file_changes(event, details):
                creates_file = event == "open" and details[2] & os.O_CREAT
                if (creates_file or event in FILE_CHANGE_EVENTS) and next(counter) == change_index:
                    os.kill(os.getpid(), signal.SIGKILL)

            sys.addaudithook(count_file_changes)
            signal.setitimer(signal.ITIMER_PROF, seconds)  # unhandled, it ends us as SIGKILL does
            sys.argv = ["prodromal", *arguments, "-o", "out", "--jobs", "1", "--quiet"]
            main()
        except SystemExit as system_exit:
            signal.setitimer(signal.ITIMER_PROF, 0)
            change_index = None
            count_path.write_text(str(next(counter)))
            os._exit(system_exit.code or 0)
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    _, status, usage = os.wait4(child_id, 0)
    assert os.waitstatus_to_exitcode(status) in (0, -signal.SIGKILL, -signal.SIGPROF), status
    return bool(status), usage.ru_utime + usage.ru_stime, int(count_path.read_text())


def compute_checksums(directory):
    """A checksum for each file, and "" for each empty directory."""
    return {
        path.relative_to(directory).as_posix(): (
            hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""
        )
        for path in Path(directory).rglob("*")
        if path.is_file() or not any(path.iterdir())
    }


def preload_modules(command):
    modules = ["evaluation.api", "report.evaluation", "report.figures.curves"]
    if "preprocess" in command:
        modules = ["imaging.batch", "report.quality"]
    if "jsrl" in command:
        modules.append("methods.jsrl.training")
        importlib.import_module("prodromal.methods.jsrl.checkpoint").SAVE_INTERVAL_SECONDS = 0.2
    for name in modules:
        importlib.import_module(f"prodromal.{name}")


if __name__ == "__main__":
    kill_count, previous_options, *command = sys.argv[1:]
    preload_modules(command)
    Path("previous").mkdir()
    run_forked("previous", [*command, *previous_options.split()])
    _, seconds, change_count = run_forked(shutil.copytree("previous", "uninterrupted"), command)
    shutil.copytree("previous", "interrupted")
    rng, killed, resumed = random.Random(0), [], []
    while len(killed) < int(kill_count):
        trigger = {"seconds": rng.uniform(0, seconds)}
        if len(killed) % 2:  # few moments in time fall between two renames
            trigger = {"change_index": rng.randrange(change_count)}
        if run_forked("interrupted", command, **trigger)[0]:
            killed.append(compute_checksums("interrupted"))
        else:
            resumed.append(compute_checksums("interrupted"))
            shutil.rmtree("interrupted")
            shutil.copytree("previous", "interrupted")
    run_forked("interrupted", command)
    snapshots = {name: compute_checksums(name) for name in ("previous", "uninterrupted")}
    print(
        json.dumps(
            snapshots | {"killed": killed, "resumed": [*resumed, compute_checksums("interrupted")]}
        )
    )
