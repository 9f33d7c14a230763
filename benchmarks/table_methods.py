"""CPU seconds of one fit of each table method: python benchmarks/table_methods.py [CASE ...]

The cases are "usual" (202 simulated people, 189 features), "people" and "features" (ten times as
many), and "shared": the nine multi-modality rows of the DTL paper's tables in one run,
against `dtl`.
"""

import sys
import time
import warnings

import pandas as pd

import prodromal
from prodromal.cohort.columns import get_modality
from prodromal.methods.registry import METHODS
from prodromal.methods.tabular.training_set import TrainingSet

PAPER_METHODS = [
    "dtl",
    "svm",
    "slr-svm",
    "dtsvm",
    "lapsvm",
    "dtss-dtsvm",
    "dtfs-dtsvm",
    "ttest-dtsvm",
    "slr-dtsvm",
]
SIZES = {"usual": (202, 1), "people": (2020, 1), "features": (202, 10)}


def measure_cpu_seconds(function, *arguments, **options):
    start = time.process_time()
    function(*arguments, **options)
    return time.process_time() - start


def time_fits(subject_count, table_count):
    table, *others = (
        prodromal.simulate_table(people=subject_count, seed=n).table for n in range(table_count)
    )
    more = [other.filter(like=".").add_suffix(n) for n, other in enumerate(others)]
    x, y = (
        pd.concat([table.filter(like="."), *more], axis="columns"),
        table["group"].isin(["AD", "pMCI"]),
    )
    target, modalities = table["months"].notna().to_numpy(), x.columns.map(get_modality)
    training_set = TrainingSet.from_arrays(
        x.to_numpy(), y.to_numpy(), target=target, auxiliary=~target, modalities=modalities
    )
    tabular = [
        method
        for method in METHODS.values()
        if not (method.is_long_running or method.requires_event_times)
    ]
    return {
        method.name: measure_cpu_seconds(method.build_classifier().fit_training_set, training_set)
        for method in tabular
    }


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "There are no clinical scores")
    cases = sys.argv[1:] or [*SIZES, "shared"]
    time_fits(30, 1)  # loads the compiled solvers
    print(pd.DataFrame({case: time_fits(*SIZES[case]) for case in cases if case in SIZES}).round(2))
    if "shared" in cases:
        cohort = prodromal.read_cohort(prodromal.simulate_table().table)
        runs = {
            "dtl": ["dtl"],
            "the nine rows": PAPER_METHODS,
            "with gp, m3t and imtfs": [*PAPER_METHODS, "gp", "m3t", "imtfs"],
        }
        times = {
            name: measure_cpu_seconds(
                prodromal.evaluate, cohort, methods=names, repeats=1, jobs=1, quiet=True
            )
            for name, names in runs.items()
        }
        for name, seconds in times.items():
            print(f"10 folds of {name}: {seconds:.1f} s, {seconds / times['dtl']:.2f} times dtl")
