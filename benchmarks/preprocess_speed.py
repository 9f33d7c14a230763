"""Wall time and peak memory of `prodromal preprocess`, start-up included, beside ANTs.

PRODROMAL_TEST_DATA=... python benchmarks/preprocess_speed.py peer PEER_PYTHON
PRODROMAL_TEST_DATA=... python benchmarks/preprocess_speed.py others

PEER_PYTHON is the interpreter of an environment with antspyx, deepbet and nilearn.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from preprocess_pet import IXI, simulate_uptake, write_pet

import prodromal

SCANS = IXI.parent / "scans"
FINE_T1 = SCANS / "studyforrest_t1_1mm.nii.gz"


def time_command(title, command, **environment):
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | environment)
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    assert status == 0, title
    print(f"{seconds:6.1f} s {usage.ru_maxrss / 1024:5.0f} MB  {title}", flush=True)
    return seconds


def time_preprocess(title, columns, *options, fresh=True, **environment):
    if fresh:
        shutil.rmtree("out", ignore_errors=True)
    pd.DataFrame(columns).to_csv("scans.csv", index=False)
    command = [sys.executable, "-m", "prodromal", "preprocess", "scans.csv", "-o", "out", "-q"]
    return time_command(title, [*command, *options], **environment)


def compare_with_peer(python):
    fine, cache = {"t1": [FINE_T1]}, {"NUMBA_CACHE_DIR": str(Path("compiled").absolute())}
    first_seconds = time_preprocess("1 mm T1, first run after installing", fine, **cache)
    median_seconds = np.median([time_preprocess("1 mm T1", fine, **cache) for _ in range(3)])
    peer_seconds = time_command(
        "deepbet and ANTs",
        [python, Path(__file__).with_name("preprocess_peer.py"), FINE_T1, "peer"],
    )
    warm, cold = peer_seconds / median_seconds, peer_seconds / first_seconds
    print(f"{warm:.1f} times faster, and {cold:.1f} times on the first run")


def time_other_inputs():
    with tarfile.open(SCANS / "philips_t1_dicom.tar.xz") as archive:
        archive.extractall("dicom", filter="data")
    coarse = sorted(IXI.glob("t1/*"))
    time_preprocess("2 mm T1", {"t1": coarse[:1]})
    time_preprocess("1 mm T1 from DICOM", {"t1": ["dicom"]})
    uptake = simulate_uptake(coarse[0].name.split(".")[0], "FDG", 6)
    for frames, options in (1, ()), (6, ()), (1, ("--pvc", "--pet-fwhm", "6")):
        write_pet("pet.nii.gz", *uptake, frames, 0.1, np.random.default_rng(0))
        title = f"2 mm T1 and simulated PET of {frames} frames {' '.join(options)}"
        time_preprocess(title, {"t1": coarse[:1], "pet": ["pet.nii.gz"]}, *options)
    time_preprocess(f"{len(coarse)} T1 at 2 mm", {"t1": coarse})
    time_preprocess("the same again", {"t1": coarse}, fresh=False)
    for call in ("first", "second"):
        start = time.perf_counter()
        prodromal.preprocess(pd.DataFrame({"t1": [FINE_T1]}), call, quiet=True)
        print(f"{time.perf_counter() - start:6.1f} s           1 mm T1 from Python, {call} call")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        {"peer": compare_with_peer, "others": time_other_inputs}[sys.argv[1]](*sys.argv[2:])
