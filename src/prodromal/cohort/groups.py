"""Diagnostic groups and stages, and their spellings."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

# Spellings are in lower case, without spaces, hyphens, dots and apostrophes.
_STAGE_SPELLINGS = {
    "CN": [
        *("cn", "nc", "nl", "hc", "cu", "normal", "control", "controls", "ctrl", "healthy"),
        *("cognitivelynormal", "normalcognition", "cognitivelyunimpaired", "healthycontrol"),
        "normalcontrol",
    ],
    "SCD": [
        *("scd", "smc", "sci", "subjectivecognitivedecline", "subjectivecognitiveimpairment"),
        *("subjectivememorycomplaint", "subjectivememorycomplaints"),
    ],
    "MCI": [
        *("mci", "emci", "lmci", "amci", "namci", "mildcognitiveimpairment", "amnesticmci"),
        *("nonamnesticmci", "earlymci", "latemci"),
    ],
}
_OUTCOME_TEMPLATES = {
    "s": [
        *("s{}", "{}s", "{}nc", "nc{}", "stable{}", "{}stable"),
        *("{}nonconverter", "{}nonprogressor"),
    ],
    "p": [
        *("p{}", "c{}", "{}p", "{}c", "progressive{}", "{}progressive", "{}converter"),
        *("{}progressor", "{}converted", "{}progressed"),
    ],
}
_AD_SPELLINGS = [
    *("ad", "dementia", "demented", "addementia", "probablead", "alzheimer", "alzheimers"),
    *(f"alzheimer{s}{noun}" for s in ("", "s") for noun in ("disease", "dementia")),
]
_SPELLINGS = {
    **{
        template.format(spelling): outcome + stage
        for stage, spellings in _STAGE_SPELLINGS.items()
        for spelling in spellings
        for outcome, templates in _OUTCOME_TEMPLATES.items()
        for template in templates
    },
    **{spelling: stage for stage, spellings in _STAGE_SPELLINGS.items() for spelling in spellings},
    **dict.fromkeys(_AD_SPELLINGS, "AD"),
}

GROUPS = ("CN", "sCN", "pCN", "SCD", "sSCD", "pSCD", "MCI", "sMCI", "pMCI", "AD")

CN, SCD, MCI, AD = "CN", "SCD", "MCI", "AD"
IMPAIRED = "impaired"  # not normal, yet short of MCI
OTHER_DEMENTIA = "other"  # a dementia recorded as not Alzheimer's
DEATH = "death"
UNKNOWN = "unknown"

#: The states of a visit that are not groups of a cohort table.
_OTHER_STATES = {
    **dict.fromkeys(
        [
            *("otherdementia", "nonaddementia", "vasculardementia", "frontotemporaldementia"),
            *("lewybodydementia", "dementiawithlewybodies", "vad", "ftd", "bvftd", "dlb", "pdd"),
        ],
        OTHER_DEMENTIA,
    ),
    **dict.fromkeys(["death", "dead", "died", "deceased"], DEATH),
    **dict.fromkeys(["", "unknown"], UNKNOWN),
}

#: Progression is an increase in rank.
STAGE_RANKS = {CN: 0, SCD: 0, IMPAIRED: 0, MCI: 1, AD: 2, OTHER_DEMENTIA: 2}

STAGE_BY_CDR = {0: CN, 0.5: MCI, 1: AD, 2: AD, 3: AD}
CDR_NOTE = "CDR stands in for a diagnosis: 0 is CN, 0.5 is MCI, and 1 or more is dementia."


def normalise_group(label: str) -> str:
    """Return the standard group that `label` spells, or else its case-folded text."""
    folded = unicodedata.normalize("NFKC", label.replace("´", "'")).casefold().strip()
    try:
        return f"{float(folded.replace(',', '.')):g}"
    except ValueError:
        pass
    # Signs stay, since 'MCI+' and 'MCI-' are different groups.
    return _SPELLINGS.get(_remove_separators(folded), folded)


def _remove_separators(label: str) -> str:
    return re.sub(r"[\s_.'’‘`´]|-(?=\w)", "", label)


def parse_stage(label: str) -> str | None:
    """Return the state that a diagnosis names: CN, SCD, MCI, AD, or one of `_OTHER_STATES`.

    Return None for a label outside the vocabulary, and for one that includes an outcome (pMCI).
    """
    group = normalise_group(label)
    return group if group in (CN, SCD, MCI, AD) else _OTHER_STATES.get(_remove_separators(group))


def get_stage(label: str) -> str | None:
    """Return 'MCI' for any spelling of MCI, sMCI or pMCI, and None for a custom label."""
    group = normalise_group(label)
    return group.lstrip("sp") if group in GROUPS else None


def get_stage_groups(stage: str) -> tuple[str, ...]:
    """Return the groups of `stage`: outcome unknown, stable and progressive."""
    return stage, f"s{stage}", f"p{stage}"


def is_in_groups(labels: pd.Series, groups: Sequence[str]) -> np.ndarray:
    """Return the mask of `labels` that are in `groups`, in any spelling."""
    keys = set(map(normalise_group, groups))
    matches = [label for label in labels.unique() if normalise_group(label) in keys]
    return labels.isin(matches).to_numpy()
