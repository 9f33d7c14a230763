"""CPU seconds and peak memory of training each image method, on simulated people at 4 mm.

Each trains in a process of its own, with one thread. They share one checkpoint, as in a run
of `evaluate`, so the first method that needs the GAN pays for it.

    python benchmarks/jsrl_comparators.py [--people 202] [--methods roi-m pbm ...] [--epochs 1]
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import prodromal
from prodromal.methods.registry import METHODS


def measure_training(directory, method, epochs):
    import prodromal.methods.jsrl.training  # before the clock starts

    cohort, start = prodromal.read_cohort(directory / "cohort.csv"), time.process_time()
    options = {"epochs": epochs} if "epochs" in METHODS[method].options else {}
    prodromal.train(cohort, method=method, checkpoint=directory, jobs=1, quiet=True, **options)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=202)
    parser.add_argument(
        "--methods", nargs="+", default=[n for n in METHODS if METHODS[n].is_long_running]
    )
    parser.add_argument("--epochs", type=int)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        prodromal.simulate_scans(directory, people=arguments.people, jobs=1, quiet=True)
        for method in arguments.methods:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seconds, gigabytes = pool.apply(
                    measure_training, (Path(directory), method, arguments.epochs)
                )
            print(f"{method:11}{seconds:7.1f} s {gigabytes:5.1f} GB", flush=True)
