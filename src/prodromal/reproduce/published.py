"""The results that the papers print, from ADNI and CLAS. This package computed none of them."""

from statistics import fmean

from prodromal.reproduce.tables import PaperTable, PaperTableRow

DTL_MODALITIES = ("mri", "csf", "pet")
CITATIONS = {
    "dtl": "Cheng et al. 2015, “Domain transfer learning for MCI conversion prediction”",
    "jsrl": "Liu et al. 2022, “Assessing clinical progression from subjective cognitive decline to "
    "mild cognitive impairment with incomplete multi-modal neuroimages”",
}
#: pMCI and sMCI.
_DTL_CLASS_SIZES = (43, 56)


def _parse_dtl_rows(text: str) -> list[PaperTableRow]:
    """Parse lines of: modalities, method, the paper's label, ACC %, SEN %, SPE %, AUC and p."""
    rows = []
    for line in text.strip().splitlines():
        modalities, method, label, *percentages, auc, p_value = line.split()
        names = ("accuracy", "sensitivity", "specificity")
        values: dict[str, float | str] = {
            name: round(float(percentage) / 100, 3)
            for name, percentage in zip(names, percentages, strict=True)
            if percentage != "-"
        }
        values |= {"auc": float(auc)} | ({} if p_value == "-" else {"p_value": p_value})
        rows.append(PaperTableRow(method, label, tuple(modalities.split("+")), values))
    return rows


def _parse_jsrl_rows(text: str) -> list[PaperTableRow]:
    """Parse lines of: method, the paper's label, AUC, BAC, SPE, SEN and F1S."""
    names = ("auc", "balanced_accuracy", "specificity", "sensitivity", "f1")
    return [
        PaperTableRow(method, label, published=dict(zip(names, map(float, values), strict=True)))
        for method, label, *values in map(str.split, text.strip().splitlines())
    ]


def has_swapped_rates(published: dict[str, float | str]) -> bool:
    """Return whether a DTL row's accuracy is consistent only with SEN and SPE swapped."""
    rates = float(published["sensitivity"]), float(published["specificity"])
    printed_error, swapped_error = (
        abs(fmean(pair, _DTL_CLASS_SIZES) - float(published["accuracy"]))
        for pair in (rates, rates[::-1])
    )
    return swapped_error < 0.002 < printed_error


_COMPARATORS = """
mri+csf+pet svm          SVM         63.8 58.8 67.7 0.683 <0.0001
mri+csf+pet slr-svm      SVM+SLR     67.3 73.9 58.8 0.728 <0.0001
mri+csf+pet dtsvm        DTSVM       69.4 64.3 73.5 0.736 <0.0001
mri+csf+pet lapsvm       LapSVM      64.6 55.9 71.1 0.689 <0.0001
mri+csf+pet dtl          Proposed    79.4 84.5 72.7 0.848 -
mri         svm          SVM         53.9 47.6 57.7 0.554 <0.0001
mri         slr-svm      SVM+SLR     63.6 67.5 58.3 0.696 <0.0001
mri         dtsvm        DTSVM       63.3 59.8 66.0 0.700 <0.0001
mri         lapsvm       LapSVM      58.3 52.4 62.9 0.593 <0.0001
mri         dtl          Proposed    73.4 74.3 72.1 0.764 -
csf         svm          SVM         60.8 55.2 65.0 0.647 <0.0010
csf         dtsvm        DTSVM       66.2 60.3 70.8 0.701 <0.0500
csf         lapsvm       LapSVM      61.1 55.6 65.3 0.651 <0.0010
csf         dtl          Proposed    67.6 74.6 61.5 0.715 -
pet         svm          SVM         58.0 52.1 62.5 0.612 <0.0001
pet         slr-svm      SVM+SLR     60.9 65.1 55.4 0.662 <0.0001
pet         dtsvm        DTSVM       67.0 59.6 72.7 0.732 <0.0100
pet         lapsvm       LapSVM      59.1 53.3 63.5 0.607 <0.0001
pet         dtl          Proposed    71.6 76.4 67.9 0.741 -
"""
_VARIANTS = """
mri+csf+pet dtsvm        DTSVM       69.4 64.3 73.5 0.736 <0.0001
mri+csf+pet dtss-dtsvm   DTSS+DTSVM  71.3 84.0 61.4 0.755 <0.0001
mri+csf+pet dtfs-dtsvm   DTFS+DTSVM  76.5 81.2 71.9 0.836 <0.0010
mri+csf+pet dtl          Proposed    79.4 84.5 72.7 0.848 -
mri         dtsvm        DTSVM       63.3 59.8 66.0 0.700 <0.0001
mri         dtss-dtsvm   DTSS+DTSVM  65.6 66.2 65.3 0.686 <0.0001
mri         dtfs-dtsvm   DTFS+DTSVM  69.4 72.0 67.3 0.743 <0.0010
mri         dtl          Proposed    73.4 74.3 72.1 0.764 -
csf         dtsvm        DTSVM       66.2 60.3 70.8 0.701 <0.0500
csf         dtl          Proposed    67.6 74.6 61.5 0.715 -
pet         dtsvm        DTSVM       67.0 59.6 72.7 0.732 <0.0100
pet         dtss-dtsvm   DTSS+DTSVM  68.1 72.9 60.8 0.726 <0.0010
pet         dtfs-dtsvm   DTFS+DTSVM  68.7 81.0 59.0 0.733 <0.0500
pet         dtl          Proposed    71.6 76.4 67.9 0.741 -
"""
_SELECTORS = """
mri+csf+pet dtsvm        Baseline    69.4 64.3 73.5 0.736 <0.0001
mri+csf+pet ttest-dtsvm  t-test      72.3 73.1 71.7 0.760 <0.0010
mri+csf+pet slr-dtsvm    SLR         73.1 79.3 68.3 0.824 <0.0010
mri+csf+pet dtfs-dtsvm   DTFS        76.5 81.2 71.9 0.836 -
mri         dtsvm        Baseline    63.3 59.8 66.0 0.700 <0.0001
mri         ttest-dtsvm  t-test      65.3 63.1 66.9 0.699 <0.0010
mri         slr-dtsvm    SLR         67.2 63.4 70.2 0.741 >0.0500
mri         dtfs-dtsvm   DTFS        69.4 72.0 67.3 0.743 -
pet         dtsvm        Baseline    67.0 59.6 72.7 0.732 >0.0500
pet         ttest-dtsvm  t-test      66.6 69.2 64.5 0.718 <0.0500
pet         slr-dtsvm    SLR         67.7 67.9 67.6 0.714 <0.0500
pet         dtfs-dtsvm   DTFS        68.7 76.4 59.1 0.733 -
"""
_OTHER_STUDIES = """
mri+csf+pet m3t          M3T         71.7 -    -    0.766 -
mri+csf+pet gp           GP          72.1 -    -    0.797 -
mri+csf+pet dtl          Proposed    79.4 -    -    0.848 -
mri+pet     imtfs        IMTFS       67.8 -    -    0.696 -
mri+pet     dtl          Proposed    77.3 -    -    0.842 -
"""
DTL_TABLES = (
    PaperTable("table2", "Table 2: five methods", "dtl", _parse_dtl_rows(_COMPARATORS)),
    PaperTable("table3", "Table 3: the three components", "dtl", _parse_dtl_rows(_VARIANTS)),
    PaperTable(
        "table4",
        "Table 4: feature selection before DTSVM",
        "dtfs-dtsvm",
        _parse_dtl_rows(_SELECTORS),
        "DTFS here is DTFS+DTSVM of Table 3.",
    ),
    PaperTable(
        "other_studies",
        "Sections IV.A and IV.C: other studies' methods, and MRI + PET",
        "dtl",
        _parse_dtl_rows(_OTHER_STUDIES),
        "The paper gives M3T and IMTFS only in outline, so ours are approximations.",
    ),
)
#: Section IV.D's text has one row for each extra task. Tables S3 to S6 are in a supplement.
DTL_EXTRA_TASKS = {
    "mci-vs-cn": _parse_dtl_rows("mri+csf+pet dtl Proposed 86.4 92.8 73.8 0.924 -"),
    "ad-vs-mci": _parse_dtl_rows("mri+csf+pet dtl Proposed 82.7 89.2 69.6 0.906 -"),
}
#: Table 5, in the names of the paper's own 93-region atlas.
DTL_REGIONS = {
    "mri": "amygdala right, anterior limb of internal capsule left, entorhinal cortex left, "
    "inferior frontal gyrus right, temporal lobe WM left, inferior temporal gyrus right, "
    "insula left, fornix left, hippocampal formation left, perirhinal cortex left, "
    "precuneus left, precentral gyrus left, superior parietal lobule right, "
    "supramarginal gyrus left",
    "pet": "angular gyrus left, amygdala right, cuneus right, inferior occipital gyrus left, "
    "inferior temporal gyrus left, hippocampal formation right, lingual gyrus left, "
    "middle frontal gyrus left, medial frontal gyrus right, middle occipital gyrus left, "
    "middle temporal gyrus left, precuneus left, postcentral gyrus right, "
    "superior frontal gyrus right, superior parietal lobule left, temporal pole right",
}

_COMPETITORS = """
roi-m      ROI-M       0.621 0.642 0.784 0.500 0.511
pbm-m      PBM-M       0.592 0.516 0.490 0.542 0.413
llep-m     LLEP-M      0.570 0.598 0.529 0.667 0.500
scfr-m     HGAN+SCFR-M 0.669 0.632 0.596 0.667 0.525
roi        ROI         0.652 0.614 0.686 0.542 0.490
pbm        PBM         0.546 0.554 0.608 0.500 0.429
llep       LLEP        0.611 0.536 0.529 0.542 0.426
zero       Zero        0.648 0.647 0.711 0.583 0.528
knn        KNN         0.652 0.646 0.750 0.542 0.520
hgan-scfr  HGAN+SCFR   0.632 0.553 0.539 0.583 0.452
jsrl       JSRL        0.747 0.721 0.692 0.750 0.621
"""
_ABLATIONS = """
jsrl-dlt   JSRL-dLT    0.711 0.683 0.615 0.750 0.581
jsrl-ommrs JSRL-oMMRS  0.562 0.556 0.404 0.708 0.472
jsrl-ojt   JSRL-oJT    0.676 0.601 0.596 0.625 0.500
jsrl-m     JSRL-M      0.702 0.644 0.539 0.750 0.546
jsrl-p     JSRL-P      0.593 0.543 0.462 0.462 0.448
jsrl       JSRL        0.747 0.721 0.692 0.750 0.621
"""
JSRL_TABLES = (
    PaperTable(
        "table3",
        "Table 3: competing methods",
        "jsrl",
        _parse_jsrl_rows(_COMPETITORS),
        "The paper gives PBM, LLEP and HGAN+SCFR only in outline, so ours are approximations.",
    ),
    PaperTable("table4", "Table 4: variants of JSRL", "jsrl", _parse_jsrl_rows(_ABLATIONS)),
)
JSRL_MCI_TABLE = PaperTable(
    "mci_comparison",
    "Fig. 4: the methods that use both images",
    "jsrl",
    [
        PaperTableRow("roi", "ROI"),
        PaperTableRow("pbm", "PBM"),
        PaperTableRow("llep", "LLEP"),
        PaperTableRow("hgan-scfr", "HGAN+SCFR"),
        PaperTableRow("jsrl", "JSRL", published={"auc": 0.838, "accuracy": 0.780}),
    ],
    "The paper's text gives figures for JSRL alone, and puts it “4.11 and 5.65 percent” above "
    "HGAN+SCFR, the second best, in AUC and accuracy. It does not name the other three, so we "
    "took those of Table 3 that use both images.",
)
#: Section 4.4: the generator after step 1, over the whole image, in 147 people of ADNI.
JSRL_SYNTHESIS = {"ssim": 0.70, "psnr": 27.35}
