"""Volumes from `prodromal preprocess` against the IXI scans' automatic reference segmentations.

PRODROMAL_TEST_DATA=... python benchmarks/preprocess_accuracy.py [OUTPUT_DIR]
"""

import os
import sys
import tempfile
from pathlib import Path

import pandas as pd

import prodromal


def build_measures(volumes, hippocampus_ml):
    return pd.DataFrame(
        {
            "Intracranial volume": volumes["intracranial_ml"],
            "Grey-matter volume": volumes["grey_ml"],
            "White-matter volume": volumes["white_ml"],
            "Hippocampal volume": hippocampus_ml,
            "Hippocampal fraction": hippocampus_ml / volumes["intracranial_ml"],
        }
    )


if __name__ == "__main__":
    ixi = Path(os.environ["PRODROMAL_TEST_DATA"], "ixi")
    with tempfile.TemporaryDirectory() as temporary_directory:
        result = prodromal.preprocess(ixi / "scans.csv", (sys.argv[1:] or [temporary_directory])[0])
    table = result.table.set_index("subject")
    reference = pd.read_csv(ixi / "reference.csv", index_col=0)
    hippocampal_fraction = table.filter(like="mri.hippocampus").sum(axis=1)
    actual = build_measures(table, hippocampal_fraction * table["intracranial_ml"])
    expected = build_measures(reference, reference.filter(like="hippocampus").sum(axis=1))
    subsets = {
        "r, all": slice(None),
        "r, odd rows": slice(0, None, 2),
        "r, even rows": slice(1, None, 2),
    }
    summary = pd.DataFrame(
        {name: actual[rows].corrwith(expected[rows]) for name, rows in subsets.items()}
    )
    summary["ratio of means"] = actual.mean() / expected.mean()
    print(summary.round(3))
    print(table["qc"].value_counts().to_dict())
