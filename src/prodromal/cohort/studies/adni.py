"""ADNI: the merged table, each form of the diagnostic summary, and the biomarker tables."""

import re
from dataclasses import replace

import pandas as pd

from prodromal.cohort.groups import AD, CN, MCI, SCD
from prodromal.cohort.studies import loni
from prodromal.cohort.studies.features import split_by_tracer
from prodromal.cohort.studies.source_table import SourceTable, StudyFormat, TableFormat
from prodromal.cohort.visit_records import HEAD_SIZE, VisitRecords

_DIAGNOSIS_LABELS = {"cn": CN, "nl": CN, "smc": SCD, "mci": MCI, "emci": MCI, "lmci": MCI}
_DIAGNOSIS_LABELS |= {"ad": AD, "dementia": AD, "": "", "10": "", "no diagnosis": ""}
#: TEAM-ADNI records 10 for a visit without a diagnosis.
_DIAGNOSES = loni.DIAGNOSES | {10: ""}
_CHANGES = {1: CN, 7: CN, 9: CN, 2: MCI, 4: MCI, 8: MCI, 3: AD, 5: AD, 6: AD}
_VOLUMES = {
    "mri.ventricles": "Ventricles",
    "mri.hippocampus": "Hippocampus",
    "mri.whole_brain": "WholeBrain",
    "mri.entorhinal": "Entorhinal",
    "mri.fusiform": "Fusiform",
    "mri.middle_temporal": "MidTemp",
}
_MEASURES = {
    HEAD_SIZE: "ICV",
    "pet.fdg": "FDG",
    "amyloid.av45": "AV45",
    "amyloid.fbb": "FBB",
    "amyloid.pib": "PIB",
    "csf.abeta42_elecsys": "ABETA",
    "csf.tau_elecsys": "TAU",
    "csf.ptau_elecsys": "PTAU",
    "demographics.age": "AGE",
    "demographics.education": "PTEDUCAT",
    "genetics.apoe4": "APOE4",
    "clinical.mmse": "MMSE",
    "clinical.cdr_sum": "CDRSB",
    "clinical.adas11": "ADAS11",
    "clinical.adas13": "ADAS13",
    "clinical.faq": "FAQ",
    "clinical.moca": "MOCA",
    "clinical.ravlt_immediate": "RAVLT_immediate",
}
#: Each region's name, then the quality checks that must not have failed.
_REGIONS = {
    "st29sv": ("hippocampus_left", "LHIPQC", "HIPPOQC"),
    "st88sv": ("hippocampus_right", "RHIPQC", "HIPPOQC"),
    "st24cv": ("entorhinal_left", "TEMPQC"),
    "st83cv": ("entorhinal_right", "TEMPQC"),
    "st26cv": ("fusiform_left", "TEMPQC"),
    "st85cv": ("fusiform_right", "TEMPQC"),
    "st40cv": ("middle_temporal_left", "TEMPQC"),
    "st99cv": ("middle_temporal_right", "TEMPQC"),
}
_CSF = {"abeta42": "ABETA42|ABETA", "abeta40": "ABETA40", "tau": "TAU", "ptau": "PTAU"}
_TAU_REGIONS = {"tau.meta_temporal": "META_TEMPORAL_SUVR", "tau.entorhinal": "CTX_ENTORHINAL_SUVR"}
_PLASMA_MARKERS = {"ptau217": "pT217", "abeta42": "AB42", "abeta40": "AB40", "nfl": "NfL"}
_PLASMA_MARKERS |= {"gfap": "GFAP", "abeta42_40": "AB42_AB40", "ptau217_abeta42": "pT217_AB42"}
_PLASMA_MARKERS |= {"ptau217_ratio": "pT217_npT217"}
_PLASMA = {
    f"plasma.{marker}_{assay}": f"{stem}_{suffix}"
    for marker, stem in _PLASMA_MARKERS.items()
    for assay, suffix in {"fujirebio": "F", "quanterix": "Q", "c2n": "C2N"}.items()
}


def _read_adnimerge(source: SourceTable) -> VisitRecords:
    stage, baseline_stage = (
        _read_text_diagnoses(source, "DX"),
        _read_text_diagnoses(source, "DX_bl"),
    )
    stage = stage.mask((stage == "") & (loni.read_visit_codes(source) == "bl"), baseline_stage)
    stage = stage.mask((stage == CN) & (baseline_stage == SCD), SCD)
    values = source.read_measures(_VOLUMES | _MEASURES) | source.read_sex("PTGENDER")
    values["site"] = _read_site(source)
    stage = _drop_screening_diagnoses(source, stage)
    return loni.build_visit_records(source, values, volumes=tuple(_VOLUMES), stage=stage)


def _read_diagnostic_summary(source: SourceTable) -> VisitRecords:
    stage = _read_diagnoses(source, "DIAGNOSIS", _DIAGNOSES)
    for header, meanings in (("DXCHANGE", _CHANGES), ("DXCURREN", loni.DIAGNOSES)):
        stage = stage.mask(stage == "", _read_diagnoses(source, header, meanings))
    stage = _drop_screening_diagnoses(source, loni.mark_other_dementias(source, stage))
    return loni.build_visit_records(source, {"site": _read_site(source)}, stage=stage)


def _read_diagnoses(source: SourceTable, header: str, meanings: dict[int, str]) -> pd.Series:
    if source.read_text(header).str.contains("[A-Za-z]").any():
        return _read_text_diagnoses(source, header)
    return source.read_codes(header, meanings)


def _read_text_diagnoses(source: SourceTable, header: str) -> pd.Series:
    """Older releases write a change, as in 'MCI to Dementia'."""
    labels = source.read_text(header)
    stage = labels.str.lower().str.replace(r".*( to |: )", "", regex=True).map(_DIAGNOSIS_LABELS)
    problem = "'{}' is not one of ADNI's diagnoses. Correct it."
    source.table.raise_on_cells(labels[stage.isna()], problem, column=source.find_header(header))
    return stage


def _drop_screening_diagnoses(source: SourceTable, stage: pd.Series) -> pd.Series:
    """ADNI counts months from the baseline visit, so that visit replaces the screening one."""
    visit = loni.read_visit_codes(source)
    at_baseline = (visit == "bl") & (stage != "")
    has_baseline = at_baseline.groupby(source.read_text("RID|PTID")).transform("any")
    is_screening = visit.isin(["sc", "scmri"])
    return stage.mask((is_screening & has_baseline) | (visit == "f"), "")


def _read_site(source: SourceTable) -> pd.Series:
    ptids = source.read_text("PTID")
    if count := ptids[ptids.str.startswith("381_")].nunique():
        source.notes.append(
            f"{count} people are from site 381. ADNI is reported to advise against using some of "
            "that site's participants: check its notices."
        )
    if source.find_header("SITE"):
        return source.read_text("SITE").str.lstrip("0")
    return ptids.str.extract(r"^(\d{3})_")[0].fillna("").str.lstrip("0")


def _read_freesurfer(source: SourceTable) -> VisitRecords:
    quality = source.read_text("OVERALLQC").str.lower()
    has_passed, is_partial = quality.isin(["pass", ""]), quality == "partial"
    values = {HEAD_SIZE: source.read_numbers("ST10CV")}
    volumes = []
    for header in source.table.cells:
        code = header.lower()
        if not re.fullmatch(r"st\d+(cv|sv|ta)", code) or code == "st10cv":
            continue
        region, *checks = _REGIONS.get(code, (code,))
        is_usable = (has_passed | is_partial) if checks else has_passed
        if region.startswith("hippocampus"):
            is_usable = is_usable | (quality == "hippocampus only")
            checks = [check for check in checks if source.find_header(check)] or ["TEMPQC"]
        for check in checks:
            is_usable = is_usable & (source.read_text(check).str.lower() != "fail")
        numbers = source.read_measures({region: header})[region]
        values[f"mri.{region}"] = numbers.where(is_usable & (numbers > 0))
        volumes += [f"mri.{region}"] if code.endswith("v") else []
    values[HEAD_SIZE] = values[HEAD_SIZE].mask(quality == "fail")
    if not has_passed.all():
        source.notes.append(
            f"{(~has_passed).sum()} scans failed quality control, wholly or in part."
        )
    # Of several runs on one scan, prefer the latest that passed.
    preference = (~has_passed) * 1e6 - source.read_dates("RUNDATE").fillna(0)
    return loni.build_visit_records(source, values, volumes=tuple(volumes), preference=preference)


def _read_fdg(source: SourceTable) -> VisitRecords:
    """Pivot the row of each region to a feature, divided by the reference region."""
    records = loni.build_visit_records(source, {})
    region = source.read_text("ROINAME") + "_" + source.read_text("ROILAT")
    region = region.str.lower().str.strip("_")
    region = region.mask(region.str.contains("pons"), "reference")
    mean = source.read_numbers("MEAN").where(lambda values: values > 0)
    scan = [records.rows[key] for key in ("subject", "visit", "day")]
    means = {
        name: mean.where(region == name).groupby(scan, dropna=False).transform("mean")
        for name in sorted(set(region))
    }
    reference = means.pop("reference", None)
    if reference is None and "metaroi" in means:
        raise source.table.build_error(
            "MetaROI needs the rows of its reference region, Top50PonsVermis. Use the whole table.",
            column=source.find_header("ROINAME"),
        )
    scale = 1 if reference is None else reference
    uptake = {f"pet.fdg_{name}": values / scale for name, values in means.items()}
    return replace(records, values=pd.DataFrame(uptake, index=records.rows.index))


def _read_amyloid(source: SourceTable) -> VisitRecords:
    """Read Centiloids, the one scale of all tracers, on which -1 and -4 are values."""
    header = str(source.find_header("CENTILOIDS"))
    source.read_measures({"amyloid.centiloids": header})
    centiloids = pd.Series(source.reader.read_leniently(header)[0], source.table.cells.index)
    return _build_pet_records(source, {"amyloid.centiloids": centiloids})


def _read_tau(source: SourceTable) -> VisitRecords:
    ratios = split_by_tracer(source, pd.DataFrame(source.read_measures(_TAU_REGIONS)))
    return _build_pet_records(source, dict(ratios.where(ratios > 0).items()))


def _build_pet_records(source: SourceTable, values: dict[str, pd.Series]) -> VisitRecords:
    """`qc_flag` is 2 for a pass and 1 for a partial pass. Lower flags are unusable."""
    header = source.find_header("qc_flag")
    flags = source.table.cells[header] if header else source.read_text("qc_flag")
    is_usable = flags.str.fullmatch(r"[12](\.0)?|(partial )?pass|na|", case=False)
    qc_failure = ("qc_flag is " + flags).mask(is_usable, "")
    return loni.build_visit_records(source, values, qc_failure=qc_failure)


def _read_plasma(source: SourceTable) -> VisitRecords:
    """Every negative number is a missing code, such as -5 for an insufficient sample."""
    source.replace_cells(source.table.cells.replace(r"^-\d+(\.0+)?$", "", regex=True))
    return loni.build_visit_records(source, source.read_measures(source.omit_declared(_PLASMA)))


def _read_csf(source: SourceTable) -> VisitRecords:
    """Read separate features for each assay, whose values differ about fivefold."""
    assay = _infer_assay(source)
    comment = source.read_text("COMMENT").str.lower()
    values = {}
    for marker, numbers in source.read_measures(_CSF).items():
        pattern = {"abeta42": "abeta(?:42)?", "ptau": "p-?tau"}.get(marker, marker)
        limit = comment.str.extract(rf"(?:^|[^\w-]){pattern}\s*[<>]\s*(\d+)")[0].astype(float)
        if count := (numbers.isna() & limit.notna()).sum():
            source.notes.append(f"{count} of {marker} read as the limit that 'COMMENT' gives.")
        for name in sorted(set(assay)):
            values[f"csf.{marker}_{name}"] = numbers.fillna(limit).where(assay == name)
    is_median = source.read_text("BATCH").str.upper() == "MEDIAN"
    return loni.build_visit_records(source, values, preference=1.0 - is_median)


def _infer_assay(source: SourceTable) -> pd.Series:
    """Infer each row's assay from the other headers or the batch. ABETA serves for several."""
    batch = source.read_text("BATCH").str.upper()
    assay = pd.Series("unknown", index=batch.index)
    if source.find_header("ABETA_RAW"):
        return assay.replace("unknown", "alzbio3")
    if source.find_header("ABETA42"):
        return assay.replace("unknown", "elecsys")
    assay = assay.mask(batch.str.fullmatch("UPENNBIOMK[2-8]?|MEDIAN"), "alzbio3")
    return assay.mask(batch.str.fullmatch(r"UPENNBIOMK(9|1\d)"), "elecsys")


_ID = "RID|PTID"
_NOT_AIBL = "PTID|Phase|VISCODE2|EXAMDATE"  # its table has RID, VISCODE and DXCURREN too
_SUMMARY_HEADERS = (
    (_ID, "VISCODE|VISCODE2", "DIAGNOSIS|DXCHANGE"),
    (_ID, "VISCODE|VISCODE2", "DXCURREN", _NOT_AIBL),
    (_ID, "EXAMDATE", "DXCHANGE|DXCURREN"),
    # A clinic's table may also have 'Exam date' and 'Diagnosis', with other codes.
    ("RID", "PTID|Phase", "EXAMDATE", "DIAGNOSIS"),
)
STUDY = StudyFormat(
    "ADNI",
    diagnosis_formats=(
        TableFormat("ADNIMERGE", (_ID, "VISCODE|EXAMDATE", "DX", "DX_bl|VISCODE"), _read_adnimerge),
        *(TableFormat("DXSUM", headers, _read_diagnostic_summary) for headers in _SUMMARY_HEADERS),
    ),
    other_formats=(
        TableFormat("FreeSurfer", (_ID, "ST10CV|ST29SV"), _read_freesurfer, r"mri\.st\d.*"),
        TableFormat("FDG", (_ID, "ROINAME", "MEAN"), _read_fdg),
        TableFormat("CSF", (_ID, "ABETA|ABETA42", "TAU|PTAU"), _read_csf, r"csf\..*_unknown"),
        TableFormat("amyloid PET", (_ID, "CENTILOIDS"), _read_amyloid),
        # The table with partial volume correction has the same headers.
        TableFormat("tau PET", (_ID, "TRACER", "META_TEMPORAL_SUVR"), _read_tau, r"tau\..*"),
        TableFormat("plasma", (_ID, "|".join(_PLASMA.values())), _read_plasma),
        *loni.FORMATS,
    ),
    id_headers=_ID,
    id_pattern=r"(?:(?:sub-)?(?:adni)?_?\d{3}_?s_?)?0*(\d+)(?:\.0)?",
    has_negative_codes=True,
    post_baseline_pattern=loni.POST_BASELINE_PATTERN,
)
