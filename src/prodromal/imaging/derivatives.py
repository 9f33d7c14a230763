"""Store each scan's results as BIDS derivatives, and reuse those whose inputs are unchanged."""

import hashlib
import json
import math
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from prodromal.cohort.cohort import PREPROCESSING_FORMAT
from prodromal.files.atomic_write import stage_outputs
from prodromal.files.checksums import compute_file_checksum
from prodromal.imaging.config import ALGORITHM_VERSION
from prodromal.imaging.formats.nifti import write_nifti
from prodromal.imaging.formats.scans import compute_scan_checksum
from prodromal.imaging.pipeline import ScanResult, ScanSummary, SubjectPipeline
from prodromal.imaging.quality_control import QualityCheckResult
from prodromal.imaging.template import TEMPLATE_SPACE

#: Results that replace earlier ones stay here until the whole run has finished, so a failed run
#: leaves the earlier table consistent with its images.
PENDING_DIRECTORY = ".unfinished"
#: By scan role, then by kind of file. {0} is "sub-LABEL" and {1} the template space.
_PATH_TEMPLATES = {
    "t1": {
        "t1": "{0}/anat/{0}_space-{1}_desc-preproc_T1w.nii.gz",
        "grey": "{0}/anat/{0}_space-{1}_label-GM_desc-modulated_probseg.nii.gz",
        "mask": "{0}/anat/{0}_space-{1}_desc-brain_mask.nii.gz",
        "overlay": "{0}/anat/{0}_desc-qc_T1w.jpg",
        "record": "{0}/anat/{0}_desc-record_T1w.json",
    },
    "pet": {
        "pet": "{0}/pet/{0}_space-{1}_desc-preproc_pet.nii.gz",
        "suvr": "{0}/pet/{0}_space-{1}_desc-suvr_pet.nii.gz",
        "overlay": "{0}/pet/{0}_desc-qc_pet.jpg",
        "record": "{0}/pet/{0}_desc-record_pet.json",
    },
}


@dataclass(frozen=True)
class ScanMetadata(ScanSummary):
    """The content of a scan's `desc-record_*.json`."""

    #: Of the raw scan.
    source_checksum: str = ""
    #: A hash of every input that the results depend on.
    cache_key: str = ""
    #: By kind of file.
    file_checksums: dict[str, str] = field(default_factory=dict)

    def to_json(self) -> str:
        """Serialise under the stored keys, which must not change within a format."""
        record = {
            "findings": [[check.verdict, check.reason] for check in self.checks],
            "values": {name: None if math.isnan(x) else x for name, x in self.features.items()},
            "tracer": self.tracer,
            "match": self.registration_score,
            "matrix": None if self.transform is None else self.transform.tolist(),
            "source": self.source_checksum,
            "fingerprint": self.cache_key,
            "files": self.file_checksums,
            "format": PREPROCESSING_FORMAT,
        }
        return json.dumps(record, indent=1) + "\n"

    @classmethod
    def from_json(cls, text: str) -> Self:
        record = json.loads(text)
        if record["format"] != PREPROCESSING_FORMAT:
            raise ValueError(f"The record's format is {record['format']}.")
        return cls(
            checks=[QualityCheckResult(verdict, reason) for verdict, reason in record["findings"]],
            features={name: math.nan if x is None else x for name, x in record["values"].items()},
            tracer=record["tracer"],
            registration_score=record["match"],
            transform=None if record["matrix"] is None else np.array(record["matrix"]),
            source_checksum=record["source"],
            cache_key=record["fingerprint"],
            file_checksums=record["files"],
        )


@dataclass(frozen=True)
class StoredScan:
    """One scan's metadata, and the final path of each kind of file."""

    metadata: ScanMetadata
    paths: dict[str, Path]
    #: Whether an earlier run wrote its files.
    reused: bool = False
    #: Whether its files are still in `PENDING_DIRECTORY`.
    pending: bool = False


def get_derivative_paths(directory: Path, label: str) -> dict[str, dict[str, Path]]:
    """Return every path that a subject can have, by scan role and by kind of file."""
    fields = f"sub-{label}", TEMPLATE_SPACE
    return {
        role: {kind: directory / template.format(*fields) for kind, template in templates.items()}
        for role, templates in _PATH_TEMPLATES.items()
    }


def store_subject(pipeline: SubjectPipeline, directory: Path, label: str) -> dict[str, StoredScan]:
    """Process and store the subject's scans that have no valid results. Return all, by role."""
    final_paths = get_derivative_paths(directory, label)
    pending_paths = get_derivative_paths(directory / PENDING_DIRECTORY, label)

    def store_scan(
        role: str, process: Callable[[], ScanResult], checksum: str, inputs: list[object]
    ) -> StoredScan:
        cache_key = hashlib.sha256(json.dumps(inputs).encode()).hexdigest()
        paths = final_paths[role]
        for candidates in (paths, pending_paths[role]):
            if metadata := _read_cached_metadata(candidates, cache_key):
                return StoredScan(metadata, paths, reused=True, pending=candidates is not paths)
        result = process()
        if result.overlay is None:
            # The cause may be temporary, such as an unmounted drive, so earlier results are kept.
            return StoredScan(ScanMetadata(result.checks), paths)
        pending = any(path.exists() for path in paths.values())
        destination_paths = pending_paths[role] if pending else paths
        metadata = _write_scan(result, destination_paths, checksum, cache_key)
        return StoredScan(metadata, paths, pending=pending)

    scans = {}
    t1_checksum = compute_scan_checksum(pipeline.t1_path) if pipeline.t1_path else ""
    t1_inputs: list[object] = [ALGORITHM_VERSION, pipeline.atlas.checksum, t1_checksum]
    if pipeline.t1_path:
        scans["t1"] = store_scan("t1", lambda: pipeline.t1, t1_checksum, t1_inputs)
    if pipeline.pet_path:
        pet_checksum = compute_scan_checksum(pipeline.pet_path)
        # The atlas enters by its checksum, so moving its file invalidates nothing.
        options = pipeline.config.serialise_options() | {"atlas": None}
        pet_inputs = [*t1_inputs, pet_checksum, pipeline.tracer, options]
        scans["pet"] = store_scan("pet", lambda: pipeline.pet, pet_checksum, pet_inputs)
    return scans


def stage_pending_scans(
    scans: Iterable[StoredScan], directory: Path, staging_directory: Path
) -> None:
    """Link or copy pending files into `staging_directory`. The originals allow a run to resume."""
    for scan in filter(lambda scan: scan.pending, scans):
        for kind in (*scan.metadata.file_checksums, "record"):
            name = scan.paths[kind].relative_to(directory)
            source, target = directory / PENDING_DIRECTORY / name, staging_directory / name
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                target.hardlink_to(source)
            except OSError:
                shutil.copyfile(source, target)


def remove_pending_scans(scans: Iterable[StoredScan], directory: Path) -> None:
    """After the new results are committed, delete their pending copies and any stale images."""
    for scan in scans:
        if written := scan.metadata.file_checksums:
            for kind in scan.paths.keys() - {*written, "record"}:
                scan.paths[kind].unlink(missing_ok=True)
    shutil.rmtree(directory / PENDING_DIRECTORY, ignore_errors=True)


def _write_scan(
    result: ScanResult, paths: dict[str, Path], source_checksum: str, cache_key: str
) -> ScanMetadata:
    assert result.overlay
    with stage_outputs(paths["record"].parent) as staging_directory:
        files = {kind: staging_directory / paths[kind].name for kind in (*result.images, "overlay")}
        for kind, image in result.images.items():
            write_nifti(image, files[kind], np.uint8 if kind in ("t1", "mask") else np.uint16)
        result.overlay.save(files["overlay"], quality=75)
        metadata = ScanMetadata(
            result.checks,
            result.features,
            result.tracer,
            result.registration_score,
            result.transform,
            source_checksum,
            cache_key,
            {kind: compute_file_checksum(path) for kind, path in files.items()},
        )
        (staging_directory / paths["record"].name).write_text(metadata.to_json(), encoding="utf-8")
    return metadata


def _read_cached_metadata(paths: dict[str, Path], cache_key: str) -> ScanMetadata | None:
    """Return the stored metadata if it has `cache_key` and every file matches its checksum."""
    try:
        metadata = ScanMetadata.from_json(paths["record"].read_text(encoding="utf-8"))
        is_valid = metadata.cache_key == cache_key and all(
            compute_file_checksum(paths[kind]) == checksum
            for kind, checksum in metadata.file_checksums.items()
        )
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return None
    return metadata if is_valid else None
