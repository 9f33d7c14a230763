"""Write a results directory: its pages, its tables and `run.json`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from prodromal.files.checksums import compute_file_checksum
from prodromal.files.csv_writer import write_csv
from prodromal.files.manifest import Output, get_results_command
from prodromal.files.tables import RawTable
from prodromal.model.provenance import get_versions

RUN_RECORD_FILE = "run.json"


def validate_results_directory(
    command: str, output_directory: Path, names: Iterable[str], *, inputs: Sequence[Path | None]
) -> None:
    """Raise if `command` could not write the files `names`. Call it before long work."""
    Output(command, output_directory, [RUN_RECORD_FILE, *names], inputs).validate()


def build_run_record(command: str | None, seed: int, tables: Iterable[RawTable]) -> dict[str, Any]:
    """Return the entries that every `run.json` has."""
    inputs = [{"name": table.name, "sha256": table.sha256} for table in tables]
    return {"command": command, "seed": seed, "versions": get_versions(), "inputs": inputs}


def write_results(
    output_directory: Path,
    record: dict[str, Any],
    pages: Mapping[str, str],
    tables: Mapping[str, pd.DataFrame],
    *,
    inputs: Sequence[Path | None],
) -> None:
    """Write `pages`, `tables` and `record`, and delete the other files of the previous run."""
    names = [*pages, *tables]
    command = get_results_command(record)
    with Output(command, output_directory, [RUN_RECORD_FILE, *names], inputs).stage() as directory:
        for name, table in tables.items():
            write_csv(table, directory / name)
        for name, text in pages.items():
            (directory / name).write_text(text, encoding="utf-8", errors="replace")
        checksums = {name: compute_file_checksum(directory / name) for name in names}
        text = json.dumps(record | {"files": names, "checksums": checksums}, indent=2)
        (directory / RUN_RECORD_FILE).write_text(text + "\n", encoding="utf-8")
