"""The tables of FreeSurfer's asegstats2table and aparcstats2table."""

import re
from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from prodromal.cohort.schema import matches_any
from prodromal.cohort.studies.source_table import SourceTable, to_alphanumeric_key
from prodromal.cohort.visit_records import HEAD_SIZE
from prodromal.files.tables import RawTable, get_header_key

_FIRST_HEADER = re.compile(r"measure([:.]_?\w+|_volume)|[lr]h(\.\w+\..+|_(aparc|ba_exvivo)\w*)")
# These two match a header with "_" for all punctuation, which R and users often change.
_APARC = re.compile(r"([lr])h_(.+_(?:thickness|volume|area|meancurv))")
_NO_VOLUME = re.compile(r"[lr]h_.+_(thickness|area|meancurv)")
#: Region names that are not specific to FreeSurfer.
_GENERIC_REGIONS = ("hippocampus", "amygdala", "thalamus", "caudate", "putamen", "pallidum")
_LATERAL_REGIONS = (
    *_GENERIC_REGIONS,
    *("lateral_ventricle", "inf_lat_vent", "ventraldc", "accumbens_area", "vessel"),
    *("cerebellum_cortex", "cerebellum_white_matter", "cerebral_cortex", "cerebral_white_matter"),
    *("choroid_plexus", "wm_hypointensities", "non_wm_hypointensities"),
    *("cortexvol", "cerebralwhitemattervol"),
)
_MIDLINE_REGIONS = (
    *("3rd_ventricle", "4th_ventricle", "5th_ventricle", "brain_stem", "csf", "optic_chiasm"),
    *("cc_anterior", "cc_mid_anterior", "cc_central", "cc_mid_posterior", "cc_posterior"),
    *("wm_hypointensities", "non_wm_hypointensities", "cortexvol", "cerebralwhitemattervol"),
    *("brainsegvol", "brainsegvolnotvent", "brainsegvolnotventsurf", "brainmaskvol", "maskvol"),
    *("supratentorialvol", "supratentorialvolnotvent", "supratentorialvolnotventvox"),
    *("subcortgrayvol", "totalgrayvol"),
)
_SIDES = {"left": "left", "lh": "left", "right": "right", "rh": "right"}
_ASEG = {to_alphanumeric_key(region): region for region in _MIDLINE_REGIONS} | {
    to_alphanumeric_key(prefix + region): f"{region}_{side}"
    for prefix, side in _SIDES.items()
    for region in _LATERAL_REGIONS
}
_HEAD_SIZES = {"etiv", "estimatedtotalintracranialvol", "intracranialvol", "totalintracranial"}


def is_freesurfer_table(headers: Iterable[str]) -> bool:
    """Return whether these are FreeSurfer's headers. 'left_hippocampus' alone is generic."""
    headers = list(headers)
    if any("suvr" in header.lower() for header in headers):
        return False  # PET tables list the regions' volumes too
    has_head_size = not _HEAD_SIZES.isdisjoint(map(to_alphanumeric_key, headers))
    generic_pattern = rf"(left|right)_({'|'.join(_GENERIC_REGIONS)})"
    return _is_first_header(headers[0]) or any(
        (_get_region_name(header) or "").endswith(("_left", "_right"))
        and (has_head_size or not re.fullmatch(generic_pattern, get_header_key(header)))
        for header in headers
    )


def find_directory_column(table: RawTable) -> str | None:
    """Return the first header, if that column holds FreeSurfer's subject directories."""
    first = table.cells.columns[0]
    if not _is_first_header(first):
        return None
    if re.fullmatch("measure[:._]+(?![:._]|volume).*", get_header_key(first)):
        raise table.build_error("these are not volumes. Run `asegstats2table --meas volume`.")
    if list(table.cells[first]) == list(map(str, range(len(table.cells)))):
        raise table.build_error(
            "these are row numbers, not IDs. Make the table with `asegstats2table --subjects`.",
            column=first,
        )
    return first


def undo_transpose(table: RawTable) -> RawTable:
    """Restore one row a person in a table that FreeSurfer wrote transposed."""
    first = table.cells.columns[0]
    if not (_is_first_header(first) and any(map(_get_region_name, table.cells[first]))):
        return table
    cells = table.cells.set_index(first).T.rename_axis(index=first, columns=None).reset_index()
    return replace(table, cells=cells.set_axis(range(2, len(cells) + 2)))


def read_measures(
    source: SourceTable, head_size: str | None
) -> tuple[dict[str, pd.Series], list[str]]:
    """Return the features, and the names of the volumes. An absent region is written as 0."""
    # PET tables use the same names of regions, so a declared modality takes precedence.
    other_patterns = [
        pattern
        for pattern, modality in source.options.schema.feature_patterns
        if pattern != "*" and get_header_key(modality) != "mri"
    ]
    candidates = [
        header for header in source.table.cells if not matches_any(header, other_patterns)
    ]
    headers = {f"mri.{name}": header for header in candidates if (name := _get_region_name(header))}
    keys = {name: _normalise_header(header) for name, header in headers.items()}
    volumes = [name for name, key in keys.items() if not _NO_VOLUME.fullmatch(key)]
    headers |= {HEAD_SIZE: head_size} if head_size else {}
    source.used_headers.update(
        header for header in candidates if _normalise_header(header).endswith("_to_etiv")
    )
    is_usable = source.read_text("FS QC Status").str.lower().str.match("pass|$")
    # The longitudinal stream starts each scan from a template of all scans, later ones included.
    if (is_longitudinal := source.table.cells.iloc[:, 0].str.contains(".long.", regex=False)).any():
        reason = "runs of the longitudinal stream draw on later scans"
        if is_longitudinal.all():
            raise source.table.build_error(
                f"{reason}. Make the table from the cross-sectional runs."
            )
        source.notes.append(f"{is_longitudinal.sum()} rows are not used: {reason}.")
    values = {
        name: numbers.where((numbers > 0) & is_usable & ~is_longitudinal)
        for name, numbers in source.read_measures(headers).items()
    }
    return values, volumes


def _get_region_name(header: str) -> str | None:
    """Return 'hippocampus_left' for 'Left-Hippocampus', and None for a non-regional header."""
    if _is_first_header(header):
        return None
    if match := _APARC.fullmatch(_normalise_header(header)):
        return f"{match[2]}_{_SIDES[match[1] + 'h']}"
    # R puts an X before a digit, and FreeSurfer has renamed two regions.
    key = re.sub(r"^x(?=\d)|(?<=thalamus)proper|volume$", "", to_alphanumeric_key(header))
    key = key.replace("inferiorlateralventricle", "inflatvent")  # SynthSeg's name
    return _ASEG.get(key.replace("corticalwhite", "cerebralwhite"))


def _is_first_header(header: str) -> bool:
    return bool(_FIRST_HEADER.fullmatch(get_header_key(header)))


def _normalise_header(header: str) -> str:
    return re.sub(r"\W+", "_", header.casefold())
