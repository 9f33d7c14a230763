"""Time `prodromal cohort` beside `pandas.read_csv`, on invented exports shaped like NACC's.

Usage: python benchmarks/cohort_speed.py [VISITS] [--shapes]. Each job is a new process, start-up
included. `--shapes` instead times one study in each shape and container, beside its plain log.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat

COLUMN_COUNT = 1000
# The last is the slowest case: its padding is removed before it is parsed.
IRREGULAR_CELLS = {
    "tidy": "",
    "line breaks in cells": '"two\nlines"',
    "spaces before quotes": ' "a"',
}
READ_CSV = "import pandas, sys; pandas.read_csv(sys.argv[1])"
PYTHON_CALL = "import prodromal, sys; prodromal.build_cohort(sys.argv[1])"


def simulate_visits(count: int, random: np.random.Generator) -> pd.DataFrame:
    """About four yearly visits a person, with diagnoses that mostly worsen."""
    person = pd.Series(np.sort(random.integers(count // 4, size=count)))
    number = person.groupby(person).cumcount()
    steps = pd.Series(random.choice([0, 1, -1], count, p=[0.86, 0.12, 0.02]))
    rank = (person % 3 + steps.groupby(person).cumsum()).clip(0, 2)
    columns = {
        "NACCID": person.map("NACC{:06d}".format),
        "NACCADC": person % 37,
        "NACCVNUM": number + 1,
        "VISITYR": 2005 + person % 8 + number,
        "VISITMO": random.integers(1, 13, count),
        "VISITDAY": random.integers(1, 29, count),
        "NACCUDSD": rank.map({0: 1, 1: 3, 2: 4}),
        "NACCALZD": np.where(person % 10, 1, 0),
        "NACCYOD": np.where(person % 20, 8888, 2030),
        "NACCMOD": np.where(person % 20, 88, 6),
        "NACCAGE": 60 + person % 30 + number,
        "SEX": 1 + person % 2,
    }
    for header in ("EDUC", "NACCMMSE", "NACCMOCA", "NACCGDS", "ANIMALS", "TRAILA", "TRAILB"):
        columns[header] = random.choice([*range(10, 31), -4, 88], count)
    return pd.DataFrame(columns | {"CDRSUM": rank * 2.5, "NACCNE4S": person % 3})


def write_export(path: Path, count: int, irregular_cell: str) -> None:
    """`irregular_cell` is in one row of about a thousand."""
    random = np.random.default_rng(count)
    visits = simulate_visits(count, random)
    width = COLUMN_COUNT - visits.shape[1]
    codes = random.choice(["-4", "0", "1", "2", "8", "88", "12.5"], (997, width)).astype(object)
    codes[:, ::20] = random.choice(["", "none", '"falls, twice"'], codes[:, ::20].shape)
    codes[-1, 0] = irregular_cell
    item_rows = [",".join(row) for row in codes]
    header, *rows = visits.to_csv(index=False).splitlines()
    with path.open("w") as file:
        print(header, *(f"ITEM{number}" for number in range(width)), sep=",", file=file)
        file.writelines(
            f"{row},{item_rows[index % len(item_rows)]}\n" for index, row in enumerate(rows)
        )


def measure_process(*arguments: object) -> tuple[float, float]:
    """Return the CPU seconds and the peak memory in GB."""
    process = subprocess.Popen([sys.executable, "-W", "ignore", *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {arguments}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def simulate_log(count: int) -> pd.DataFrame:
    """Four yearly visits a person, with ten scores."""
    random = np.random.default_rng(count)
    person, year = np.divmod(np.arange(count // 4 * 4), 4)
    columns = {
        "subject": pd.Series(person).map("P{:06d}".format),
        "date": pd.Timestamp("2010-01-01") + pd.to_timedelta(person % 2000 + 365 * year, "D"),
        "diagnosis": np.where(year > random.integers(8, size=count)[person], "AD", "MCI"),
    }
    scores = {f"score_{name}": random.normal(50, 9, len(person)).round(1) for name in "abcdefghij"}
    return pd.DataFrame(columns | scores)


def write_shapes(directory: Path, count: int) -> dict[str, list[object]]:
    """Return the arguments of `cohort` for each shape of one study."""
    log = simulate_log(count)
    year, scores = log.groupby("subject").cumcount(), list(log.filter(like="score"))
    wide = log.assign(year=year).pivot(index="subject", columns="year")
    wide.columns = [f"{name}_year{number}" for name, number in wide.columns]
    redcap = log.rename(columns={"subject": "record_id"}).assign(csf_complete=2)
    redcap.insert(1, "redcap_event_name", year.map("year_{}_arm_1".format))
    redcap.insert(9, "visit_complete", 2)
    redcap.insert(10, "lp_date", log["date"] + pd.Timedelta(days=9))
    onsets = log["subject"].map(log[log["diagnosis"] == "AD"].groupby("subject")["date"].min())
    flags = log.drop(columns="diagnosis").assign(dementia=onsets.notna() * 1, dementia_date=onsets)
    tables = {
        "plain log": [log],
        "wide": [wide.reset_index()],
        "REDCap, two dated forms": [redcap],
        "long, three of the scores": [
            log.drop(columns=scores[:3]),
            log.melt(["subject", "date"], scores[:3], "test"),
        ],
        "event flag": [flags],
    }
    arguments: dict[str, list[object]] = {}
    for shape, frames in tables.items():
        arguments[shape] = [directory / f"{shape} {index}.csv" for index in range(len(frames))]
        for frame, path in zip(frames, arguments[shape], strict=True):
            frame.to_csv(path, index=False)
    arguments["event flag"] += ["--diagnosis", "MCI=0"]
    writers = {
        "sav": pyreadstat.write_sav,
        "dta": pyreadstat.write_dta,
        "xpt": pyreadstat.write_xport,
        "parquet": pd.DataFrame.to_parquet,
    }
    for suffix, write in writers.items():
        write(log, path := directory / f"log.{suffix}")
        arguments[f".{suffix}"] = [path]
    return arguments


def compare_shapes(visit_count: int) -> None:
    print("| shape | CPU s | against the plain log |\n" + "| --- " * 3 + "|")
    with tempfile.TemporaryDirectory() as directory:
        output, times, cohorts = Path(directory, "cohort.csv"), [], set()
        for shape, arguments in write_shapes(Path(directory), visit_count).items():
            options = ("--modality", "clinical=score_*", "-qo", output)
            times.append(measure_process("-m", "prodromal", "cohort", *arguments, *options)[0])
            print(f"| {shape} | {times[-1]:.1f} | {times[-1] / times[0]:.2f} |", flush=True)
            cohorts.add(output.read_bytes())
            if len(cohorts) > 1:
                sys.exit(f"{shape} gives another cohort than the plain log")


def compare_with_pandas(visit_count: int) -> None:
    print("| visits | file | job | CPU s | against pandas | peak GB |\n" + "| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as directory:
        path, output = Path(directory, "export.csv"), Path(directory, "cohort.csv")
        for count, kind in (
            (visit_count // 100, "tidy"),
            *((visit_count, kind) for kind in IRREGULAR_CELLS),
        ):
            write_export(path, count, IRREGULAR_CELLS[kind])
            file = f"{path.stat().st_size / 1e6:.0f} MB, {kind}"
            results = {
                "`pandas.read_csv`": measure_process("-c", READ_CSV, path),
                "`prodromal cohort`": measure_process(
                    "-m", "prodromal", "cohort", path, "-qo", output
                ),
                "`build_cohort`": measure_process("-c", PYTHON_CALL, path),
            }
            for job, (seconds, memory) in results.items():
                ratio = seconds / results["`pandas.read_csv`"][0]
                print(
                    f"| {count:,} | {file} | {job} | {seconds:.1f} | {ratio:.2f} | {memory:.2f} |"
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("visits", type=int, nargs="?", default=200_000)
    parser.add_argument("--shapes", action="store_true")
    arguments = parser.parse_args()
    (compare_shapes if arguments.shapes else compare_with_pandas)(arguments.visits)


if __name__ == "__main__":
    main()
