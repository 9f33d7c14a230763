"""The usual pipeline for one T1: deepbet, then ANTs N4, Atropos and SyN, with their defaults.

It runs in an environment of its own, with antspyx, deepbet and nilearn:

python benchmarks/preprocess_peer.py T1 OUTPUT_DIR
"""

import sys
import time
from pathlib import Path

import ants
from deepbet import run_bet
from nilearn.datasets import MNI152_FILE_PATH


def time_step(name, step, *arguments, **options):
    start = time.perf_counter()
    result = step(*arguments, **options)
    print(f"{name} {time.perf_counter() - start:.1f} s", flush=True)
    return result


if __name__ == "__main__":
    t1, output_directory = sys.argv[1], Path(sys.argv[2])
    output_directory.mkdir(exist_ok=True)
    mask_path = str(output_directory / "mask.nii.gz")
    time_step("deepbet", run_bet, [t1], mask_paths=[mask_path], no_gpu=True)
    head = ants.image_read(t1)
    mask = ants.copy_image_info(head, ants.image_read(mask_path))
    brain = time_step("N4", ants.n4_bias_field_correction, head, mask) * mask
    tissue = time_step(
        "Atropos", ants.atropos, brain, mask, i="kmeans[3]", m="[0.2,1x1x1]", c="[5,0]"
    )
    template = ants.image_read(str(MNI152_FILE_PATH))
    warp = time_step("SyN", ants.registration, template, brain, "SyN")
    ants.image_write(warp["warpedmovout"], str(output_directory / "t1.nii.gz"))
    ants.image_write(tissue["probabilityimages"][1], str(output_directory / "grey.nii.gz"))
