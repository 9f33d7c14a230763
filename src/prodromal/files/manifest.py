"""Overwrite protection: a run replaces only unmodified files that the same command wrote.

Each output has a hidden manifest, `.NAME.manifest` after its first file, which records the command
and each file's SHA-256. It is committed atomically with the files.
"""

import csv
import json
import logging
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from prodromal.errors import InputError
from prodromal.files.atomic_write import (
    get_file_id,
    mark_for_deletion,
    recover_pending_move,
    stage_outputs,
    validate_output_files,
)
from prodromal.files.checksums import compute_file_checksum

#: Users are meant to edit these, so one without a recorded checksum is backed up when replaced.
_EDITABLE_SUFFIXES = ("tripod_ai.csv", "study.toml")
_PAGE_SIGNATURE = rb'(?s).{0,200}<meta name="generator" content="prodromal">'
#: How the first file of each command's output starts. It identifies an output without a manifest.
_SIGNATURES = {
    "train": rb'\{\s*"format_version": \d+,\s*"method": ',
    "predict": rb"subject,score,risk,predicted,window,(risk_[^,]+m,)*note(\r?\n|$)",
    "demo": rb"All here is simulated, and the next `prodromal demo`",
}


@dataclass(frozen=True)
class Output:
    """The files that `command` writes to `directory`.

    `names` lists every file that a run may write. Errors advise the user to change `keyword`.
    """

    command: str
    directory: Path
    names: Sequence[str]
    inputs: Sequence[Path | None] = ()
    keyword: str = "output"

    def validate(self) -> None:
        """Raise if writing would fail or destroy a file. Call it before long work."""
        try:
            validate_output_files(
                [self.directory / name for name in self.names], inputs=self.inputs
            )
            recover_pending_move(self.directory)
            self._validate_existing_files()
        except InputError as error:
            raise InputError(str(error).replace("`output`", f"`{self.keyword}`")) from error

    @contextmanager
    def stage(self) -> Iterator[Path]:
        """Validate, and yield a staging directory as `stage_outputs` does.

        Files of the previous run that this run does not write are deleted, unless they are inputs.
        """
        self.validate()
        with stage_outputs(self.directory) as staging_directory:
            yield staging_directory
            checksums: dict[str, str | None] = {
                name: compute_file_checksum(staging_directory / name)
                for name in self.names
                if (staging_directory / name).exists()
            }
            previous_checksums = self._load_manifest()[1]
            replaced_names = self._exclude_inputs(previous_checksums)
            for name, checksum in previous_checksums.items():
                if name not in replaced_names:
                    checksums[name] = checksum
                    continue
                if checksum is None and name.endswith(_EDITABLE_SUFFIXES):
                    _back_up_file(self.directory / name, staging_directory)
                if name not in checksums:
                    mark_for_deletion(staging_directory, name)
            manifest = json.dumps({"command": self.command, "checksums": checksums}, indent=2)
            (staging_directory / self._manifest_name).write_text(manifest + "\n", encoding="utf-8")

    @property
    def _manifest_name(self) -> str:
        return f".{self.names[0]}.manifest"

    def _validate_existing_files(self) -> None:
        command, checksums = self._load_manifest()
        if checksums and command != self.command:
            raise InputError(
                f"{self.directory} holds the results of another command, "
                f"`prodromal {command}`. Choose another `output`, or remove them."
            )
        for name in self.names:
            path = self.directory / name
            if name not in checksums and path.exists() and not _is_empty_file(path):
                raise InputError(
                    f"{path} exists, and is from no earlier run of this command. "
                    "Choose another `output`, or remove it."
                )
        for name in sorted(self._exclude_inputs(checksums)):
            path = self.directory / name
            if checksums[name] and checksums[name] != compute_file_checksum(path):
                raise InputError(
                    f"{path} has been edited since the earlier run wrote it. "
                    "Move or remove it, or choose another `output`."
                )

    def _exclude_inputs(self, checksums: dict[str, str | None]) -> set[str]:
        input_ids = {get_file_id(path) for path in self.inputs if path is not None}
        return {name for name in checksums if get_file_id(self.directory / name) not in input_ids}

    def _load_manifest(self) -> tuple[str, dict[str, str | None]]:
        """Return the previous run's command, and the checksum of each of its files that remains."""
        try:
            if (path := self.directory / self._manifest_name).is_file():
                manifest = json.loads(path.read_bytes())
                command, checksums = manifest["command"], manifest["checksums"]
            else:
                command, checksums = _infer_manifest(self)
            # Only names in the listing count, so a manifest cannot refer to another directory.
            names = [path.name for path in self.directory.iterdir() if path.name in checksums]
            return command, {name: checksums[name] for name in names}
        except (OSError, ValueError, KeyError, TypeError, IndexError, csv.Error):
            return self.command, {}


def get_results_command(run_record: Mapping[str, object]) -> str:
    """Return the command whose results a `run.json` describes."""
    if "paper" in run_record:
        return "reproduce"
    return "validate" if run_record.get("design") == "validation" else "evaluate"


def _is_empty_file(path: Path) -> bool:
    return path.is_file() and path.stat().st_size == 0


def _back_up_file(path: Path, staging_directory: Path) -> None:
    candidates = (path.with_stem(f"{path.stem}.backup{number}") for number in count(1))
    backup_path = next(candidate for candidate in candidates if not candidate.exists())
    shutil.copy2(path, staging_directory / backup_path.name)
    logging.getLogger("prodromal").info(
        f"{path} has no recorded checksum and may hold edits, so it is kept as {backup_path.name}."
    )


def _infer_manifest(output: Output) -> tuple[str, dict[str, str | None]]:
    """Identify the files of an output that has no manifest, as those of versions up to 0.3.0."""
    directory, names = output.directory, list(output.names)
    first_path = directory / names[0]
    match output.command:
        case "evaluate" | "validate" | "reproduce":
            record = json.loads(_read_file(first_path))
            if not record["versions"]["prodromal"]:
                return output.command, {}
            checksums = dict.fromkeys([names[0], *record.get("files", names)])
            return get_results_command(record), checksums | record.get("checksums", {})
        case "preprocess":  # also for qc.html, which is written separately
            is_recognised = (directory / "preprocessing.json").exists()
        case "simulate":
            header, row = _read_rows(first_path)[:2]
            is_recognised = row[header.index("simulated")] == "yes"
        case "cohort":  # the table's IDs and groups must be those of NAME_people.csv
            people = _read_rows(directory / names[1])
            table = _read_rows(first_path) if first_path.exists() else []
            has_header = people[0][:4] == ["subject", "group", "outcome", "left_out"]
            table_keys, people_keys = ({tuple(row[:2]) for row in rows} for rows in (table, people))
            is_recognised = has_header and table_keys <= people_keys
        case "predict" if names[0] == "index.html":
            pages = [first_path, *directory.glob("person-[0-9]*.html")]
            names = [path.name for path in pages if _has_signature(path, _PAGE_SIGNATURE)]
            is_recognised = True
        case "synthesize":
            header, *rows = _read_rows(first_path)
            is_recognised = header[:3] == ["subject", "file", "note"]
            stems = {row[1].removesuffix(".nii.gz") for row in rows}
            paths = directory.glob("sub-*_desc-synthetic_*")
            names[1:] = [path.name for path in paths if path.name.split(".")[0] in stems]
        case command:
            is_recognised = _has_signature(first_path, _SIGNATURES[command])
    return output.command, dict.fromkeys(names if is_recognised else ())


def _read_file(path: Path, byte_count: int = -1) -> bytes:
    if not path.is_file():  # reading a pipe or a device would block
        return b""
    with path.open("rb") as file:
        return file.read(byte_count)


def _has_signature(path: Path, signature: bytes) -> bool:
    return re.match(signature, _read_file(path, 4096)) is not None


def _read_rows(path: Path) -> list[list[str]]:
    return list(csv.reader(_read_file(path).decode().splitlines(keepends=True)))
