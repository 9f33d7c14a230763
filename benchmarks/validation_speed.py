"""Compare the CPU time of validating a table of 100,000 rows with that of reading it.

Usage: python benchmarks/validation_speed.py [ROW_COUNT]. Each time is the least of five runs.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from validation_accuracy import DISTRIBUTIONS

from prodromal import read_cohort
from prodromal.cohort.eligibility import enrol_participants
from prodromal.cohort.tasks import TASKS
from prodromal.cohort.validation.registry import collect_table_issues, validate_participants

COLUMN_COUNTS = (6, 30, 200)


def write_table(path: Path, row_count: int, column_count: int) -> None:
    random = np.random.default_rng(0)
    kinds = ["volume", "skewed", "MMSE", "age", "alleles", "z-score", "assay limits", "many zeros"]
    columns = {
        "subject": [f"P{number:06d}" for number in random.permutation(row_count)],
        "group": random.choice(["pMCI", "sMCI", "AD", "CN"], row_count),
        "demographics.sex": random.choice(["Female", "Male"], row_count),
    }
    for index in range(column_count - 1):
        draw = DISTRIBUTIONS[kinds[index % len(kinds)]]
        values = draw(random, random.normal(size=row_count), row_count)
        columns[f"mri.marker_{index}"] = np.where(random.random(row_count) < 0.02, np.nan, values)
    pd.DataFrame(columns).to_csv(path, index=False)


def measure_cpu_time(function: Callable[[], object]) -> float:
    durations = []
    for _ in range(5):
        start = time.process_time()
        function()
        durations.append(time.process_time() - start)
    return min(durations)


def measure_table(path: Path) -> tuple[float, float]:
    """Return the seconds of reading and of validation. `read_cohort` runs the table validators."""
    cohort = read_cohort(path)
    participants = enrol_participants(cohort, TASKS["mci"])
    table_seconds = measure_cpu_time(lambda: collect_table_issues(cohort))
    task_seconds = measure_cpu_time(
        lambda: validate_participants(cohort, participants, training=True)
    )
    return measure_cpu_time(lambda: read_cohort(path)) - table_seconds, table_seconds + task_seconds


def main(row_count: int) -> None:
    print("features  reading  validation  ratio")
    with tempfile.TemporaryDirectory() as directory:
        for column_count in COLUMN_COUNTS:
            write_table(path := Path(directory, "cohort.csv"), row_count, column_count)
            reading, validation = measure_table(path)
            ratio = validation / reading
            print(f"{column_count:8}  {reading:5.3f} s  {validation:8.3f} s  {ratio:5.0%}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
