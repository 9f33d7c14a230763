import gzip

import pandas as pd
import pydicom
import pytest
from pydicom import uid

import prodromal
from prodromal.errors import InputError
from prodromal.imaging.formats.scans import read_scan

NAME, BIRTH_DATE = "Winterbottom^Zelda", "19410523"


def write_series(image, directory, number=1, modality="MR", **extra_tags):
    """Write axial slices of a fictitious patient. DICOM's x and y run opposite to NIfTI's."""
    directory.mkdir(exist_ok=True)
    data, sizes = image.get_fdata().clip(0), image.header.get_zooms()
    series = uid.generate_uid(entropy_srcs=[str(number)])
    for k in range(data.shape[2]):
        x, y, z, _ = image.affine @ [0, 0, k, 1]
        file = pydicom.Dataset()
        file.set_pixel_data((data[:, :, k].T * 3e4 / data.max()).astype("u2"), "MONOCHROME2", 16)
        file.update(
            {
                "SOPClassUID": uid.MRImageStorage,
                "Modality": modality,
                "PatientName": NAME,
                "PatientBirthDate": BIRTH_DATE,
                "ImageComments": f"{NAME} {BIRTH_DATE}",
                "SeriesDescription": NAME,
                "ImageType": ["ORIGINAL", "PRIMARY"],
                "StudyInstanceUID": "1.2.3",
                "SeriesInstanceUID": series,
                "SeriesNumber": number,
                "InstanceNumber": k + 1,
                "ImageOrientationPatient": [-1, 0, 0, 0, -1, 0],
                "ImagePositionPatient": [f"{value:.3f}" for value in (-x, -y, z)],
                "PixelSpacing": [f"{size:.3f}" for size in sizes[:2]],
                "SliceThickness": f"{sizes[2]:.3f}",
            }
            | extra_tags
        )
        file.save_as(directory / f"{number}_{k}.dcm", enforce_file_format=True)
    return directory


def test_dicom_is_processed_and_no_output_has_the_name_or_birth_date(
    phantom, healthy_subject, tmp_path
):
    tracer = pydicom.Dataset()
    tracer.Radiopharmaceutical = "Florbetaben"
    pet = {"modality": "PT", "RadiopharmaceuticalInformationSequence": [tracer]}
    scans = {
        "t1": write_series(phantom.make_t1(), tmp_path / "t1"),
        "pet": write_series(phantom.make_pet(), tmp_path / "pet", **pet),
    }
    result = prodromal.preprocess(pd.DataFrame([scans]), tmp_path / "out", quiet=True)
    prodromal.write_quality_page(result)
    row = result.table.iloc[0]
    assert (row["qc"], row["tracer"]) == ("pass", "FBB")
    for name in ("grey_ml", "mri.hippocampus_left", "mri.hippocampus_right"):
        assert row[name] == pytest.approx(healthy_subject.t1.features[name], rel=0.01)
    for path in result.output_directory.rglob("*.*"):
        content = path.read_bytes()
        content = gzip.decompress(content) if path.suffix == ".gz" else content
        for identifier in (b"Winterbottom", BIRTH_DATE.encode(), b"1941-05-23"):
            assert identifier not in content + bytes(path)


def test_directory_without_exactly_one_complete_series_raises(phantom, tmp_path):
    with pytest.raises(InputError, match="no readable DICOM"):
        read_scan(tmp_path)
    image = phantom.make_t1().slicer[::2, ::2, ::4]
    write_series(image, tmp_path, 4)
    assert read_scan(tmp_path).frames[0].affine == pytest.approx(image.affine, abs=1e-3)
    write_series(image, tmp_path, 7)
    with pytest.raises(InputError, match="series 4 and 7"):
        read_scan(tmp_path)
    for path in [*tmp_path.glob("7_*"), tmp_path / "4_12.dcm"]:
        path.unlink()
    with pytest.raises(InputError, match="slices are missing"):
        read_scan(tmp_path)
