import gzip
import tracemalloc

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prodromal.cohort.tracers import normalise_tracer
from prodromal.errors import InputError
from prodromal.imaging.formats.nifti import read_nifti, write_nifti
from prodromal.imaging.formats.scans import compute_scan_checksum, read_scan
from prodromal.imaging.volume import Volume

AFFINE = np.diag([4.0, 5, 6, 1])
DATA = np.random.default_rng(0).random((16, 17, 18), np.float32)


def make_image(data=DATA, affine=AFFINE):
    return nibabel.Nifti1Image(data, affine)


@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_every_axis_order_reads_as_ras(save_image, axes, signs):
    (frame,) = read_scan(save_image(make_image().as_reoriented(np.c_[axes, signs]))).frames
    assert (frame.data == DATA).all()
    assert frame.affine == pytest.approx(AFFINE)


def test_a_fourth_axis_of_length_one_is_3d(save_image):
    (frame,) = read_scan(save_image(make_image(DATA[..., None]))).frames
    assert (frame.data == DATA).all()


def test_scaling_applies_and_nan_is_background(save_image):
    image = make_image(np.where(DATA > 0.9, np.nan, DATA))
    image.header.set_slope_inter(2, 1)
    (frame,) = read_scan(save_image(image)).frames
    assert frame.data == pytest.approx(np.where(DATA > 0.9, 0, 2 * DATA + 1))


@pytest.mark.parametrize(("scale", "verdict"), [(1.1, "pass"), (-1, "check")])
def test_sform_takes_precedence_over_qform_with_a_note(save_image, scale, verdict):
    image = make_image()
    image.set_qform(AFFINE @ np.diag([scale, 1, 1, 1]), 1, update_affine=False)
    scan = read_scan(save_image(image))
    assert scan.frames[0].affine == pytest.approx(AFFINE)
    assert [(check.verdict, "disagree" in check.reason) for check in scan.checks] == [
        (verdict, True)
    ]


def test_a_slight_shear_is_repaired(save_image):
    scan = read_scan(save_image(make_image(affine=AFFINE + 0.02 * np.eye(4, k=1))))
    axes = scan.frames[0].affine[:3, :3]
    assert axes.T @ axes == pytest.approx(AFFINE[:3, :3] ** 2, abs=1e-3)
    assert "repaired" in scan.checks[0].reason


def test_metres_become_millimetres(save_image):
    image = make_image(affine=np.diag([0.004, 0.005, 0.006, 1]))
    image.header.set_xyzt_units("meter")
    assert read_scan(save_image(image)).frames[0].affine == pytest.approx(AFFINE)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (make_image(affine=None), "left and right"),
        (make_image(0 * DATA), "blank"),
        (make_image(DATA[:, :, 0]), "no 3D image"),
        (make_image(DATA.astype("complex64")), "complex"),
        (make_image(affine=np.eye(4)), "spans only 16 mm"),
        (make_image(affine=np.diag([40, 40, 40, 1])), "voxels measure"),
    ],
)
def test_unusable_image_raises_with_its_cause(save_image, image, cause):
    with pytest.raises(InputError, match=cause):
        read_scan(save_image(image))


@pytest.mark.parametrize("shape", [(4000,) * 3, (1000,) * 3, (200, 200, 200, 60), (9, 9, 9, 999)])
def test_oversized_header_raises_before_allocation(tmp_path, shape):
    header = make_image().header
    header.set_data_shape(shape)
    (path := tmp_path / "huge.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(999)))
    tracemalloc.start()
    with pytest.raises(InputError, match="past the limits"):
        read_scan(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 5e6


@pytest.mark.parametrize("name", ["cut.nii", "cut.nii.gz"])
def test_truncated_file_raises(save_image, name):
    path = save_image(make_image(), name)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match="cut short"):
        read_scan(path)


@given(st.dictionaries(st.integers(0, 351), st.integers(0, 255), min_size=1, max_size=25))
def test_a_damaged_header_gives_an_image_or_a_clear_error(tmp_path_factory, corruptions):
    content = bytearray(make_image().to_bytes())
    for position, byte in corruptions.items():
        content[position] = byte
    (path := tmp_path_factory.mktemp("damaged") / "scan.nii").write_bytes(content)
    try:
        frame = read_scan(path).frames[0]
    except InputError as error:
        assert str(error).startswith("it")
    else:
        assert np.isfinite(frame.data).all() and np.isfinite(frame.affine).all()


def test_durations_must_match_the_frames(save_image):
    path = save_image(make_image(np.stack([DATA] * 3, -1)))
    path.with_suffix(".json").write_text('{"FrameDuration": [300, 300]}')
    with pytest.raises(InputError, match="3 frames"):
        read_scan(path)


def test_a_written_image_reads_back_with_exact_zeros(tmp_path):
    data = DATA * (DATA > 0.5)
    write_nifti(Volume(data, AFFINE), tmp_path / "out.nii.gz")
    (frame,), checks = read_nifti(tmp_path / "out.nii.gz")
    assert frame.data == pytest.approx(data, abs=1e-4)
    assert not frame.data[data == 0].any() and not checks


def test_spellings_of_a_tracer_share_a_name():
    spellings = ["18FFDG", "Fluorodeoxyglucose", "[18F]AV-45", "11C-PiB", "MK-6240", "n/a"]
    assert list(map(normalise_tracer, spellings)) == ["FDG", "FDG", "AV45", "PIB", "MK6240", ""]


@pytest.mark.parametrize("name", ["a.hdr", "a.hdr.gz", "a.HDR", "a.nii.gz", "a.NII"])
def test_checksum_covers_every_image_file_and_the_sidecar(tmp_path, name):
    image_class, checksums = (
        nibabel.Nifti1Image if "nii" in name.lower() else nibabel.Nifti1Pair,
        set(),
    )
    for data in (DATA, DATA[::-1]):
        image_class(data, AFFINE).to_filename(tmp_path / name)
        checksums.add(compute_scan_checksum(tmp_path / name))
    (tmp_path / "a.json").write_text('{"TracerName": "PiB"}')
    assert len({*checksums, compute_scan_checksum(tmp_path / name)}) == 3
    assert read_scan(tmp_path / name).tracer == "PIB"
