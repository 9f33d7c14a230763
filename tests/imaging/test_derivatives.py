"""Preprocessed directories of format 1 keep opening.

The archive holds the phantom's raw scans, and the directory that the first release of that format
wrote for them. To keep it small, the writer's images were downsampled to 4 mm and quantised.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import prodromal
from prodromal.imaging.derivatives import ScanMetadata
from prodromal.imaging.network_grid import read_aligned_image

STORED_OPTIONS = {"reference": "cerebellum", "pet_fwhm": 6.0, "smooth_to": 8.0}


@pytest.fixture
def directory(tmp_path):
    with tarfile.open(Path(__file__).parent / "stored/preprocessed-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "preprocessed"


def test_format_1_opens_as_a_cohort_with_its_images(directory):
    cohort = prodromal.read_cohort(directory / "cohort.csv")
    assert list(cohort.people["qc"]) == ["check", "fail"]
    assert cohort.features.shape == (2, 232)
    assert cohort.features["pet.vermis_10"].iloc[0] == 0.76409
    for role in ("t1", "pet"):
        assert read_aligned_image(cohort.get_image_paths(role)[0], 4, role).shape == (36, 44, 36)


@pytest.mark.parametrize("overrides", [{}, {"pet_fwhm": 6, "smooth_to": np.int64(8)}])
def test_format_1_is_reused_and_rewritten_byte_for_byte(directory, overrides):
    paths = [
        directory / "cohort.csv",
        directory / "preprocessing.json",
        *directory.glob("sub-*/*/*"),
    ]
    expected = [path.read_bytes() for path in paths]
    expected_table = pd.read_csv(directory / "cohort.csv")
    result = prodromal.preprocess(
        directory.parent / "scans.csv", directory, jobs=1, **STORED_OPTIONS | overrides
    )
    assert [scan.reused for scan in result.scans["P01"].values()] == [True, True]
    assert [path.read_bytes() for path in paths] == expected
    pd.testing.assert_frame_equal(
        result.table.filter(like=".").reset_index(drop=True), expected_table.filter(like=".")
    )
    assert prodromal.write_quality_page(result).read_text().count("data:image/jpeg") == 2


def test_format_1_metadata_maps_to_its_fields_and_back(directory):
    text = (directory / "sub-P01/pet/sub-P01_desc-record_pet.json").read_text()
    metadata, record = ScanMetadata.from_json(text), json.loads(text)
    assert (metadata.verdict, metadata.tracer) == ("check", "FDG")
    assert metadata.registration_score == record["match"]
    assert metadata.source_checksum == record["source"]
    assert np.isnan(metadata.features["pet.precentral_left"])
    assert metadata.to_json() == text
