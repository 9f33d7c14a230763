"""The simulated disease: a latent severity, and the group and conversion time that follow."""

from statistics import NormalDist

import numpy as np
import pandas as pd

from prodromal.errors import InputError

WINDOW_MONTHS = 24.0
MIN_SUBJECT_COUNT, MAX_SUBJECT_COUNT = 8, 1_000_000
#: The group sizes of the DTL paper.
PAPER_GROUP_SIZES = {"AD": 51, "CN": 52, "pMCI": 43, "sMCI": 56}

# Severity is standard normal in MCI. A person converts within the window when severity plus noise
# exceeds the threshold. These values give 43% converters, and an AUC of 0.90 to the true risk.
_CONVERSION_NOISE = 0.66
_CONVERSION_THRESHOLD = 0.2
_LIABILITY_SD = float(np.hypot(1, _CONVERSION_NOISE))
_SEVERITY_MEANS = {"CN": -1.6, "AD": 1.8}
_SEVERITY_SD = 0.8

#: The standard deviation of the severity that an image shows, around the true severity.
IMAGE_SEVERITY_NOISE = 0.5
#: How strongly each AAL region loses grey matter, and uptake, as severity rises.
ATROPHY_BY_REGION = {
    "hippocampus": 0.7,
    "amygdala": 0.6,
    "parahippocampal": 0.55,
    "temporal_mid": 0.4,
    "temporal_inf": 0.4,
    "fusiform": 0.35,
    "temporal_pole_mid": 0.3,
    "precuneus": 0.25,
}
HYPOMETABOLISM_BY_REGION = {
    "cingulum_post": 0.7,
    "precuneus": 0.6,
    "angular": 0.6,
    "parietal_inf": 0.45,
    "temporal_mid": 0.4,
    "temporal_inf": 0.35,
    "supramarginal": 0.3,
    "hippocampus": 0.25,
}


def draw_subjects(
    count: int,
    rng: np.random.Generator,
    *,
    sites: int,
    prefix: str,
    prevalence: float | None = None,
) -> pd.DataFrame:
    """Draw subjects in the paper's group proportions, with their 'severity' and 'true_risk'.

    `prevalence` replaces the paper's fraction of converters among the MCI subjects.
    """
    if count < MIN_SUBJECT_COUNT:
        raise InputError(f"`people` must be at least {MIN_SUBJECT_COUNT}: two for each group.")
    if count > MAX_SUBJECT_COUNT or not 1 <= sites <= count:
        raise InputError(
            f"`people` is at most {MAX_SUBJECT_COUNT:,}, and `sites` from 1 to `people`."
        )
    boundaries = np.cumsum([0, *PAPER_GROUP_SIZES.values()]) / sum(PAPER_GROUP_SIZES.values())
    sizes = np.diff(np.round(boundaries * count).astype(int))
    threshold = _CONVERSION_THRESHOLD
    if prevalence is not None:
        sizes[2:] = _split_mci_count(sizes[2:].sum(), prevalence)
        threshold = NormalDist(0, _LIABILITY_SD).inv_cdf(1 - prevalence)
    groups = [
        _draw_group(group, size, threshold, rng)
        for group, size in zip(PAPER_GROUP_SIZES, sizes, strict=True)
    ]
    subjects = pd.concat(groups).sample(frac=1, random_state=rng, ignore_index=True)
    subjects["window"] = WINDOW_MONTHS
    subjects["age"] = rng.normal(75, 7, count).round(1)
    subjects["site"] = rng.integers(1, sites + 1, count)
    subjects["subject"] = [f"{prefix}-{number + 1:04d}" for number in range(count)]
    return subjects


def draw_missing_indices(count: int, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Draw the row indices of the subjects who lack a modality."""
    if not 0 <= fraction <= 1:
        raise InputError(f"`missing` is a fraction between 0 and 1, not {fraction}.")
    return rng.permutation(count)[: round(fraction * count)]


def _split_mci_count(count: int, prevalence: float) -> tuple[int, int]:
    """Return the sizes of pMCI and sMCI."""
    if not 0.01 <= prevalence <= 0.99:
        raise InputError(f"`prevalence` is a fraction from 0.01 to 0.99, not {prevalence:g}.")
    converter_count = round(prevalence * count)
    if not 2 <= converter_count <= count - 2:
        raise InputError(
            f"`prevalence={prevalence:g}` gives {converter_count} pMCI among {count} people with "
            "MCI, and each group needs two. Increase `people`."
        )
    return converter_count, count - converter_count


def _draw_group(group: str, size: int, threshold: float, rng: np.random.Generator) -> pd.DataFrame:
    from scipy.special import ndtr  # deferred: reports import this package for its region names

    if group in _SEVERITY_MEANS:
        severity = rng.normal(_SEVERITY_MEANS[group], _SEVERITY_SD, size)
        return pd.DataFrame({"group": group, "severity": severity})
    probability = ndtr((-threshold if group == "pMCI" else threshold) / _LIABILITY_SD)
    severity = rng.normal(size=max(4 * size + 200, int((1.5 * size + 50) / probability)))
    noise = rng.normal(0, _CONVERSION_NOISE, len(severity))
    months = WINDOW_MONTHS * np.exp(0.7 * (threshold - severity - noise))
    converts = months <= WINDOW_MONTHS
    candidates = pd.DataFrame(
        {
            "group": group,
            "months": np.minimum(months, WINDOW_MONTHS).round(1),
            "converted": converts.astype(int),
            "severity": severity,
            "true_risk": ndtr((severity - threshold) / _CONVERSION_NOISE),
        }
    )
    return candidates[converts == (group == "pMCI")].head(size)
