"""Small files that declare a huge size raise an error under tight memory and CPU limits."""

import gzip
import io
import json
import os
import struct
import subprocess
import sys
import zipfile
import zlib

import nibabel
import numpy as np
import pandas as pd
import pytest

READER = """
import json, resource, sys
from pathlib import Path
from prodromal import InputError, load_model, read_cohort
from prodromal.imaging.formats.scans import read_scan
import python_calamine

size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 500_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for path in map(Path, sys.argv[1:]):
    try:
        (read_scan if ".nii" in path.name else load_model if path.is_dir() else read_cohort)(path)
        print(json.dumps([path.name, "it was read"]), flush=True)
    except InputError as error:
        print(json.dumps([path.name, str(error)]), flush=True)
"""
SHEET = "xl/worksheets/sheet1.xml"


def make_image(shape=(16, 16, 16), offset=352, extension=b"\0\0\0\0"):
    """A header, and then 4 GB of zeros."""
    header = nibabel.Nifti1Image(np.zeros((16, 16, 16), "f4"), np.diag([9, 9, 9, 1])).header
    header.set_data_shape(shape)
    header["vox_offset"] = offset
    return gzip.compress(header.binaryblock + extension) + gzip.compress(bytes(2**22)) * 1000


def make_workbook(change=lambda xml: xml, *, declared_size=None):
    """With `declared_size`, the sheet unpacks to 4 GB and its archive states that size."""
    pd.DataFrame({"subject": ["a", "b"], "mri.x": [1, 2]}).to_excel(original := io.BytesIO())
    with (
        zipfile.ZipFile(original) as source,
        zipfile.ZipFile(content := io.BytesIO(), "w") as target,
    ):
        for name in source.namelist():
            xml = change(source.read(name)) if name == SHEET else source.read(name)
            if name == SHEET and declared_size:
                xml, compressor = xml.partition(b"<row")[0], zlib.compressobj(wbits=-15)
                start = compressor.compress(xml) + compressor.flush(zlib.Z_FULL_FLUSH)
                spaces = compressor.compress(b" " * 2**22) + compressor.flush(zlib.Z_FULL_FLUSH)
                target.writestr(name, start + spaces * 1000 + compressor.flush())
                member = target.getinfo(name)
                member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, declared_size
                member.CRC = zlib.crc32(xml.ljust(min(declared_size, 10_000)))
            else:
                target.writestr(name, xml)
    return content.getvalue()


def make_ods_sheet(rows):
    """An OpenDocument sheet whose one cell is repeated along a row, and that row down the sheet."""
    cell = '<table:table-cell table:number-columns-repeated="16000" office:value-type="float" '
    row = f'<table:table-row table:number-rows-repeated="{rows}">{cell} office:value="1"/>'
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml", f'<table:table table:name="a">{row}</table:table-row></table:table>'
        )
    return content.getvalue()


@pytest.mark.skipif(sys.platform != "linux", reason="the resource limits are Linux's")
def test_each_raises_before_it_is_unpacked(tmp_path):
    move_cell = lambda xml: xml.replace(b'r="C3"', b'r="XFD1048576"')  # noqa: E731
    cases = {
        "wide.nii.gz": (make_image((4000,) * 3), "past the limits of 1,024 a side"),
        "deep.nii.gz": (make_image(offset=4e9), "past the limit of 100 MB"),
        "extended.nii.gz": (
            make_image(offset=368, extension=struct.pack("<3i", 1, 2**31 - 16, 0)),
            "blank",
        ),
        "table.csv.gz": (gzip.compress(b"1,2\n" * 2**20) * 1000, "Unpack it"),
        "honest.xlsx": (make_workbook(declared_size=2**22 * 1000), "unpacks to 4,194 MB"),
        "modest.xlsx": (make_workbook(declared_size=10_000), "not a readable workbook"),
        "stray.xlsx": (make_workbook(move_cell), "reaches to row 1,048,576"),
        "repeated.ods": (make_ods_sheet(6_000), "limit is 50,000,000 cells"),
        "endless.ods": (make_ods_sheet(1_000_000), "limit is 50,000,000 cells"),
        "tall.csv": (b"subject\n" + b"1\n" * 6_000_000, "5,000,000 lines"),
        "wide.csv": (",".join(f"mri.f{n}" for n in range(60_000)).encode() + b"\n1", "too many"),
        "line.csv": (b"\xff" * 13_000_000, "10 MB a line"),
        "model/model.json": (b"", "up to 50 MB"),
    }
    (tmp_path / "model").mkdir()
    for name, (content, _) in cases.items():
        (tmp_path / name).write_bytes(content)
    os.truncate(tmp_path / "model/model.json", 4 * 10**9)
    expected = {name.partition("/")[0]: message for name, (_, message) in cases.items()}
    process = subprocess.run(
        [sys.executable, "-c", READER, *expected], cwd=tmp_path, capture_output=True, text=True
    )
    messages = dict(map(json.loads, process.stdout.splitlines()))
    for name, message in expected.items():
        assert message in messages.get(name, process.stderr), name
