"""Read and write NIfTI files."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nibabel
import numpy as np
from nibabel.affines import apply_affine
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError
from nibabel.tripwire import TripWireError
from nibabel.wrapstruct import WrapStructError

from prodromal.errors import InputError
from prodromal.imaging.quality_control import QualityCheckResult
from prodromal.imaging.volume import Volume

MAX_SIDE = 1024
MAX_FRAMES = 64
MAX_FRAME_VOXELS = 120_000_000
MAX_VOXELS = 250_000_000
MAX_HEADER_BYTES = 100_000_000

_READ_ERRORS = (
    ImageFileError,
    HeaderDataError,
    OSError,
    EOFError,
    zlib.error,
    ValueError,
    OverflowError,
    KeyError,
    TripWireError,
    WrapStructError,
)
_IMAGE_CLASSES = (nibabel.Nifti1Image, nibabel.Nifti1Pair, nibabel.Nifti2Image, nibabel.Nifti2Pair)
_MNI_SPACE_CODE = 4
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # the header's codes for metres and microns
_MIN_VOXEL_MM, _MAX_VOXEL_MM = 0.1, 12
#: Cosines between two axes: rounding error up to the first, and gantry tilt above the second.
_NEGLIGIBLE_SHEAR, _MAX_REPAIRED_SHEAR = 1e-4, 0.05


def read_nifti(
    path: Path, *, min_spacing_mm: float = 0
) -> tuple[list[Volume], list[QualityCheckResult]]:
    """Return a file's frames in RAS axis order, and the checks of its header.

    Voxels much finer than `min_spacing_mm` are averaged as each frame is read.
    """
    header, data_path = read_header(path)
    # One file object serves all frames, so that the data is decompressed once.
    with _translate_read_errors(), ImageOpener(data_path) as file:
        shape = _read_shape(header)
        affine, checks = _read_affine(header)
        proxy = ArrayProxy(file, header, mmap=False).reshape(shape)
        orientation = nibabel.io_orientation(affine)
        ras_affine = affine @ nibabel.orientations.inv_ornt_aff(orientation, shape[:3])
        frames = []
        for index in range(shape[3]):
            data = nibabel.apply_orientation(proxy[..., index], orientation).astype(np.float32, "C")
            data[~np.isfinite(data)] = 0
            frame = Volume(data, ras_affine)
            frames.append(frame.downsample(min_spacing_mm) if min_spacing_mm else frame)
    return frames, checks


def read_header(path: Path) -> tuple[nibabel.Nifti1Header, str]:
    """Return the header, and the path of the file that holds the voxels.

    Extensions are skipped. `nibabel.load` would read them, at whatever size they claim.
    """
    with _translate_read_errors():
        matches = (candidate for candidate in _IMAGE_CLASSES if candidate.path_maybe_image(path)[0])
        if not path.is_file() or (image_class := next(matches, None)) is None:
            raise InputError(
                "it is cut short, or not a NIfTI file. Give a .nii or .nii.gz, or a DICOM folder."
            )
        files = image_class.filespec_to_file_map(path)
        with files.get("header", files["image"]).get_prepare_fileobj("rb") as file:
            header = image_class.header_class(file.read(image_class.header_class.sizeof_hdr))
        if (offset := header.get_data_offset()) > MAX_HEADER_BYTES:
            raise InputError(
                f"its header claims to take {offset / 1e6:,.0f} MB, past the limit of "
                f"{MAX_HEADER_BYTES / 1e6:.0f} MB. Convert it again."
            )
    return header, str(files["image"].filename)


def write_nifti(
    volume: Volume, path: Path, dtype: type = np.uint16, *, description: str = ""
) -> None:
    """Write an image in template space. Non-negative floats are scaled to fill `dtype`."""
    data, slope = volume.data, 1.0
    if data.dtype.kind == "f":
        slope = float(data.max()) / np.iinfo(dtype).max or 1.0
        data = np.rint(data / slope)
    image = nibabel.Nifti1Image(data.astype(dtype), volume.affine)
    image.header.set_slope_inter(slope, 0)
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = description
    image.set_sform(volume.affine, _MNI_SPACE_CODE)
    image.set_qform(volume.affine, _MNI_SPACE_CODE)
    image.to_filename(path)


@contextmanager
def _translate_read_errors() -> Iterator[None]:
    try:
        # nibabel logs what it repairs in a header, without naming the file.
        with np.errstate(all="ignore"), nibabel.imageglobals.LoggingOutputSuppressor():
            yield
    except InputError:
        raise
    except _READ_ERRORS as error:
        raise InputError(
            "it is cut short, damaged or not a NIfTI file. Copy or convert it again."
        ) from error


def _read_shape(header: nibabel.Nifti1Header) -> tuple[int, ...]:
    """Return (X, Y, Z, frame count), validated before any memory is allocated."""
    shape = header.get_data_shape()
    sides, frame_count = shape[:3], math.prod(shape[3:])
    prefix = f"its header claims {' × '.join(map(str, shape))} voxels"
    if len(sides) < 3 or min(sides) < 8 or frame_count < 1:
        raise InputError(f"{prefix}, which is no 3D image. Give a scan of the whole head.")
    voxel_count = math.prod(sides)
    if max(sides) > MAX_SIDE or voxel_count > MAX_FRAME_VOXELS:
        raise InputError(
            f"{prefix}, past the limits of {MAX_SIDE:,} a side and {MAX_FRAME_VOXELS:,} a frame. "
            "Crop it to the head."
        )
    if frame_count > MAX_FRAMES or voxel_count * frame_count > MAX_VOXELS:
        raise InputError(
            f"{prefix}, past the limits of {MAX_FRAMES} frames and {MAX_VOXELS:,} in all. "
            "Keep only the frames to be averaged."
        )
    if header.get_data_dtype().kind not in "iuf":
        raise InputError("it holds colours or complex numbers. Give the magnitude image.")
    return (*sides, frame_count)


def _read_affine(header: nibabel.Nifti1Header) -> tuple[np.ndarray, list[QualityCheckResult]]:
    """Return the matrix from voxels to RAS millimetres (sform, or else qform), and its checks."""
    sform, _ = header.get_sform(coded=True)
    qform, _ = header.get_qform(coded=True)
    affine = qform if sform is None else sform
    if affine is None:
        raise InputError(
            "its header gives no orientation, so left and right are unknown. "
            "Convert it from DICOM again."
        )
    if not np.isfinite(affine).all():
        raise InputError("its header's orientation is damaged. Convert it from DICOM again.")
    checks = [] if sform is None or qform is None else _compare_transforms(sform, qform, header)
    affine = np.diag([_MM_PER_UNIT.get(header["xyzt_units"] % 8, 1.0)] * 3 + [1]) @ affine
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    if not _MIN_VOXEL_MM <= spacing.min() <= spacing.max() <= _MAX_VOXEL_MM:
        raise InputError(
            f"its voxels measure {' × '.join(f'{size:.3g}' for size in spacing)} mm, outside "
            f"{_MIN_VOXEL_MM} to {_MAX_VOXEL_MM} mm. Correct the header's voxel size or unit."
        )
    axes = affine[:3, :3] / spacing
    if abs(np.linalg.det(axes)) < 0.5:
        raise InputError("its header's axes are far from square. Convert it from DICOM again.")
    shear = abs(axes.T @ axes - np.eye(3)).max()
    if shear > _MAX_REPAIRED_SHEAR:
        checks.append(
            QualityCheckResult("check", "the sform is strongly sheared, and was used as it is")
        )
    elif shear > _NEGLIGIBLE_SHEAR:
        left, _, right = np.linalg.svd(axes)
        affine[:3, :3] = left @ right * spacing
        checks.append(QualityCheckResult("pass", "a slight shear in the sform was repaired"))
    return affine, checks


def _compare_transforms(
    sform: np.ndarray, qform: np.ndarray, header: nibabel.Nifti1Header
) -> list[QualityCheckResult]:
    if np.linalg.det(sform) * np.linalg.det(qform) < 0:
        reason = "the qform and sform disagree on left and right, and the sform was used"
        return [QualityCheckResult("check", reason)]
    corners = np.vstack([np.zeros(3), np.diag(header["dim"][1:4])])
    if abs(apply_affine(sform, corners) - apply_affine(qform, corners)).max() > 0.5:
        return [QualityCheckResult("pass", "the qform and sform disagree, and the sform was used")]
    return []
