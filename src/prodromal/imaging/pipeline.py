"""Process one subject's scans in memory."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL.Image import Image

from prodromal.cohort.tracers import DEFAULT_TRACER
from prodromal.errors import InputError, render_options
from prodromal.imaging.atlas import Atlas
from prodromal.imaging.config import PreprocessingConfig
from prodromal.imaging.formats.scans import read_scan
from prodromal.imaging.overlays import draw_pet_overlay, draw_t1_overlay
from prodromal.imaging.pet.frames import align_frames
from prodromal.imaging.pet.uptake import analyse_pet, check_pet
from prodromal.imaging.quality_control import (
    QualityCheckResult,
    get_worst_verdict,
    sort_by_severity,
)
from prodromal.imaging.t1.pipeline import T1Result, analyse_t1, check_t1
from prodromal.imaging.template import TEMPLATE_GRID
from prodromal.imaging.volume import Volume


@dataclass(frozen=True)
class ScanSummary:
    """The quality checks and measurements of one scan. A failed scan has no features."""

    checks: list[QualityCheckResult]
    #: By column of the cohort table. NaN is missing.
    features: dict[str, float] = field(default_factory=dict)
    tracer: str = ""
    #: At most 1.
    registration_score: float = 0.0
    #: 4 × 4. For a T1, from template space to its world space. For a PET, from the T1's to its own.
    transform: np.ndarray | None = None

    @property
    def verdict(self) -> str:
        return get_worst_verdict(self.checks)

    @property
    def reason(self) -> str:
        return "; ".join(check.reason for check in self.checks)


@dataclass(frozen=True)
class ScanResult(ScanSummary):
    """A scan's summary with its images. A failed scan has at most an overlay."""

    #: On the template grid. A T1 gives "t1", "grey" and "mask", and a PET "pet" and "suvr".
    images: dict[str, Volume] = field(default_factory=dict)
    overlay: Image | None = None


@dataclass(frozen=True)
class SubjectPipeline:
    """One subject's raw scans. `t1` and `pet` are computed on first access."""

    t1_path: Path | None
    pet_path: Path | None = None
    #: The tracer that the user expects, or "".
    tracer: str = ""
    config: PreprocessingConfig = field(kw_only=True)
    atlas: Atlas = field(kw_only=True)

    @cached_property
    def t1(self) -> ScanResult:
        return _capture_failure(self._process_t1, self.t1_path)

    @cached_property
    def pet(self) -> ScanResult:
        if self.t1.verdict == "fail":
            return ScanResult([QualityCheckResult("fail", "there is no usable T1 to align it to")])
        return _capture_failure(self._process_pet, self.pet_path)

    @cached_property
    def _t1_analysis(self) -> tuple[T1Result, list[QualityCheckResult]]:
        """The segmented and registered T1, and the checks of its header."""
        assert self.t1_path
        scan = read_scan(self.t1_path)
        if scan.tracer:
            raise InputError(f"it is a PET scan, of {scan.tracer}. Give a T1-weighted MRI.")
        if len(scan.frames) > 1:
            raise InputError(f"it holds {len(scan.frames)} volumes, and a T1 is one. Give one.")
        return analyse_t1(scan.frames[0]), scan.checks

    def _process_t1(self, _: Path) -> ScanResult:
        t1, header_checks = self._t1_analysis
        result = ScanResult(
            sort_by_severity(*check_t1(t1), *header_checks),
            registration_score=t1.template_similarity,
            transform=t1.affine,
            overlay=draw_t1_overlay(t1, self.atlas),
        )
        if result.verdict == "fail":
            return result
        mask = Volume(t1.brain_mask, TEMPLATE_GRID.affine)
        images = {"t1": t1.build_aligned_t1(), "grey": t1.grey_density, "mask": mask}
        regional = self.atlas.to_features("mri", t1.compute_regional_grey(self.atlas))
        return replace(result, images=images, features=t1.compute_volumes() | regional)

    def _process_pet(self, path: Path) -> ScanResult:
        t1, _ = self._t1_analysis
        self.config.validate_pet_resolution()
        scan = read_scan(path)
        if scan.tracer and self.tracer and scan.tracer != self.tracer:
            raise InputError(
                f"its header says {scan.tracer}, and {self.tracer} was expected. "
                "Correct the tracer, or give the other scan."
            )
        tracer = scan.tracer or self.tracer or DEFAULT_TRACER
        frames = align_frames(scan.frames, scan.durations)
        pet = analyse_pet(frames, t1, self.atlas, self.config)
        checks = sort_by_severity(*check_pet(pet, frames, tracer), *scan.checks)
        if len(scan.frames) > 1 and scan.durations is None:
            reason = "its frames have no stated durations, so weigh alike"
            checks.append(QualityCheckResult("pass", reason))
        result = ScanResult(
            checks,
            tracer=tracer,
            registration_score=pet.explained_variance,
            transform=pet.t1_to_pet,
            overlay=draw_pet_overlay(pet, t1, self.config.reference),
        )
        if result.verdict == "fail":
            return result
        features = self.atlas.to_features("pet", pet.regional_suvr)
        images = {"pet": pet.aligned_image, "suvr": pet.suvr_image}
        return replace(result, images=images, features=features)


def _capture_failure(process: Callable[[Path], ScanResult], path: Path | None) -> ScanResult:
    """Return `process(path)`, or the verdict "fail" if it raises, so that other scans continue."""
    if path is None:
        return ScanResult([QualityCheckResult("fail", "none is given")])
    try:
        with np.errstate(divide="raise", invalid="raise", over="raise"):
            return process(path)
    except InputError as error:
        reason = render_options(str(error)).removesuffix(".")  # it is written to cohort.csv
    except MemoryError:
        raise  # not caused by the scan
    except Exception as error:
        reason = f"it could not be processed ({type(error).__name__}: {error})"
    return ScanResult([QualityCheckResult("fail", f"{path.name}: {reason}")])
