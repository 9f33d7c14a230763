"""The quality-control page of preprocessing: each scan's verdict and overlay, worst first."""

import base64
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from prodromal.files.manifest import Output
from prodromal.imaging.batch import QUALITY_REPORT_FILE, PreprocessingResult
from prodromal.imaging.derivatives import StoredScan
from prodromal.imaging.features import SCAN_TITLES, VOLUME_COLUMNS
from prodromal.imaging.quality_control import VERDICTS
from prodromal.report.rendering import render_page

#: Each overlay adds about 0.2 MB to the page, so only those of the worst scans are embedded.
MAX_OVERLAY_COUNT = 200


@dataclass(frozen=True)
class QualityReportRow:
    subject: str
    #: "T1" or "PET".
    kind: str
    stored_scan: StoredScan

    def __str__(self) -> str:
        return f"{self.subject}, {self.kind}: {self.stored_scan.metadata.reason}"

    @property
    def verdict(self) -> str:
        return self.stored_scan.metadata.verdict

    @property
    def overlay_path(self) -> Path | None:
        return (
            self.stored_scan.paths["overlay"]
            if "overlay" in self.stored_scan.metadata.file_checksums
            else None
        )


def rank_scans(result: PreprocessingResult) -> list[QualityReportRow]:
    """Sort the scans by verdict (fail, check, pass), and then by ascending registration score."""
    rows = [
        QualityReportRow(subject, SCAN_TITLES[kind], scan)
        for subject, scans in result.scans.items()
        for kind, scan in scans.items()
    ]
    return sorted(
        rows,
        key=lambda row: (-VERDICTS.index(row.verdict), row.stored_scan.metadata.registration_score),
    )


def write_quality_page(result: PreprocessingResult) -> Path:
    """Write `qc.html`, which shows each scan's verdict and overlay, the worst scan first.

    Parameters
    ----------
    result
        The result of `preprocess`. The page is written into its output directory.

    Returns
    -------
    Path
        The path of `qc.html`.
    """
    rows = rank_scans(result)
    overlay_paths = [row.overlay_path for row in rows if row.overlay_path][:MAX_OVERLAY_COUNT]
    page = render_page(
        "quality.html",
        result=result,
        rows=rows,
        verdict_counts=Counter(row.verdict for row in rows),
        has_pet=any(row.kind == "PET" for row in rows),
        overlays={path: base64.b64encode(path.read_bytes()).decode() for path in overlay_paths},
        volume_columns=VOLUME_COLUMNS,
    )
    output = Output("preprocess", result.output_directory, [QUALITY_REPORT_FILE])
    with output.stage() as directory:
        (directory / QUALITY_REPORT_FILE).write_text(page, encoding="utf-8", errors="replace")
    return result.output_directory / QUALITY_REPORT_FILE
