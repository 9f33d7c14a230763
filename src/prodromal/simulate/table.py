"""A simulated cohort table: regional MRI and PET, and CSF, all noisy measures of severity."""

import numpy as np
import pandas as pd

from prodromal.simulate.disease import (
    ATROPHY_BY_REGION,
    HYPOMETABOLISM_BY_REGION,
    IMAGE_SEVERITY_NOISE,
    PAPER_GROUP_SIZES,
    draw_missing_indices,
    draw_subjects,
)
from prodromal.simulate.simulation import Simulation

PAIRED_REGIONS = """
    precentral frontal_sup frontal_sup_orb frontal_mid frontal_mid_orb frontal_inf_oper
    frontal_inf_tri frontal_inf_orb rolandic_oper supp_motor_area olfactory frontal_sup_medial
    frontal_med_orb rectus insula cingulum_ant cingulum_mid cingulum_post hippocampus
    parahippocampal amygdala calcarine cuneus lingual occipital_sup occipital_mid occipital_inf
    fusiform postcentral parietal_sup parietal_inf supramarginal angular precuneus
    paracentral_lobule caudate putamen pallidum thalamus heschl temporal_sup temporal_pole_sup
    temporal_mid temporal_pole_mid temporal_inf cerebellum
""".split()  # noqa: SIM905
_REGIONS = [f"{name}_{side}" for name in PAIRED_REGIONS for side in ("left", "right")] + ["vermis"]

# Typical value in pg/mL, and change in its logarithm for one unit of severity.
_CSF = {"abeta42": (165.0, -0.16), "tau": (90.0, 0.2), "ptau": (32.0, 0.19)}

# CSF measures severity with more noise than the images do.
_CSF_SEVERITY_NOISE = 0.9
# Anatomy and sites are the same for every seed, so two tables come from one population.
_POPULATION_SEED = 0


def simulate_table(
    *,
    people: int = sum(PAPER_GROUP_SIZES.values()),
    missing: float = 0.0,
    sites: int = 1,
    prevalence: float | None = None,
    seed: int = 0,
) -> Simulation:
    """Simulate a cohort table with MRI, PET and CSF features, and a known true risk.

    Parameters
    ----------
    people : int, default=202
        The number of subjects, from 8 to 1,000,000. The groups have the DTL paper's proportions:
        51 AD, 52 CN, 43 pMCI and 56 sMCI.
    missing : float, default=0.0
        The fraction of subjects without PET and, independently, without CSF.
    sites : int, default=1
        The number of sites, each of which shifts the MRI and PET features.
    prevalence : float, optional
        The fraction of the MCI subjects who convert, from 0.01 to 0.99. The default is 43 of 99.
    seed : int, default=0
        Seeds the subjects. Tables with different seeds come from the same population.

    Returns
    -------
    Simulation
        Its `table` has one row per subject: `subject`, `group`, `site` (if there are several),
        `months`, `converted`, `window` (24 months), `age` (years) and `simulated`; 93 `mri.*`
        columns (regional volumes, as fractions); 93 `pet.*` columns (uptake ratios); and 3 `csf.*`
        columns (pg/mL). Its `truth` has the hidden `severity` and `true_risk`.

    Raises
    ------
    InputError
        If a count or fraction is out of range.
    """
    rng = np.random.default_rng(seed)
    subjects = draw_subjects(people, rng, sites=sites, prefix=f"SIM{seed}", prevalence=prevalence)
    mri = _draw_regional_values(subjects, ATROPHY_BY_REGION, rng, stream=0)
    pet = _draw_regional_values(subjects, HYPOMETABOLISM_BY_REGION, rng, stream=1)
    sizes = np.random.default_rng(_POPULATION_SEED).uniform(0.001, 0.008, len(_REGIONS))
    modalities = {
        "mri": (sizes * np.exp(0.09 * mri)).round(7),
        "pet": (1.3 * np.exp(0.06 * pet)).round(4),
        "csf": _draw_csf_values(subjects, rng).round(1),
    }
    for name in ("pet", "csf"):
        modalities[name].iloc[draw_missing_indices(people, missing, rng)] = np.nan
    features = [values.add_prefix(f"{name}.") for name, values in modalities.items()]
    return Simulation.from_subjects(subjects, pd.concat(features, axis="columns"))


def _draw_regional_values(
    subjects: pd.DataFrame, loss: dict[str, float], rng: np.random.Generator, stream: int
) -> pd.DataFrame:
    """Draw values in noise units: the sum of disease, age, anatomy and site effects."""
    count, region_count = len(subjects), len(_REGIONS)
    population = np.random.default_rng([_POPULATION_SEED, stream + 1])
    networks = population.normal(0, 0.2, (5, region_count))
    ageing = population.uniform(0.1, 0.4, region_count)
    site_effects = population.normal(0, 0.3, (subjects["site"].max(), region_count))
    slopes = np.array([loss.get(region.rpartition("_")[0], 0.0) for region in _REGIONS])
    severity = subjects["severity"].to_numpy() + rng.normal(0, IMAGE_SEVERITY_NOISE, count)
    values = (
        -np.outer(severity, slopes)
        - np.outer((subjects["age"] - 75) / 7, ageing)
        + rng.normal(0, 0.35, (count, 1))
        + rng.normal(size=(count, len(networks))) @ networks
        # Shared by the left and right side of each structure.
        + rng.normal(0, 0.5, (count, region_count // 2 + 1)).repeat(2, axis=1)[:, :region_count]
        + rng.normal(0, 0.6, (count, region_count))
        + site_effects[subjects["site"] - 1]
    )
    return pd.DataFrame(values, columns=_REGIONS)


def _draw_csf_values(subjects: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    severity = subjects["severity"] + rng.normal(0, _CSF_SEVERITY_NOISE, len(subjects))
    return pd.DataFrame(
        {
            name: typical * np.exp(slope * severity + rng.normal(0, 0.25, len(subjects)))
            for name, (typical, slope) in _CSF.items()
        }
    )
