"""JSRL's networks beside the same ones in plain PyTorch layers, at the same precision.

Every peer gets huge pages and, on a GPU, cuDNN's autotuning. The ratio is against the fastest one.
Each column runs in its own process. A time is the median of `--repeats`, after a warm-up.

    python benchmarks/jsrl_speed.py [--device cuda] [--resolutions 4 1] [--precision float32]
                                    [--repeats 3] [--columns ours plain ...] [--jobs generator ...]
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import pandas as pd
import torch
from jsrl_plain import build_plain_copy

from prodromal.methods.image_config import JsrlConfig
from prodromal.methods.jsrl import Discriminator
from prodromal.methods.jsrl.device import TorchDevice
from prodromal.methods.jsrl.steps import InputTensors, run_joint_step, run_synthesis_step
from prodromal.methods.jsrl.trainer import build_network

COLUMNS = ("ours", "plain", "channels-last", "compiled")
SHAPE_MM = (144, 176, 144)
JOBS = ("generator", "step-1", "step-2", "prediction")
#: Calls in one timing on a GPU, so that launches overlap with kernels as they do in training.
GPU_CALL_COUNT = 10


def build_modules(column, resolution, device):
    modules = [build_network(JsrlConfig(resolution=resolution)), Discriminator()]
    if column != "ours":
        modules = [build_plain_copy(module) for module in modules]
        torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = True, False
    if column in ("channels-last", "compiled"):
        modules = [module.to(memory_format=torch.channels_last_3d) for module in modules]
    network, discriminator = (module.to(device) for module in modules)
    modules = network, network.generator, discriminator
    if column != "compiled":
        return modules
    from torch._functorch import config

    config.donated_buffer = False  # step 1 has two backward passes
    return [torch.compile(module, dynamic=False) for module in modules]


def build_jobs(network, generator, discriminator, hardware, image):
    """Return a function for each job."""
    pair = [InputTensors(image, image, image.new_tensor([label])) for label in (1, 0)]

    def run_generator():
        with hardware.autocast():
            generator(image).sum().backward()

    def predict():
        with torch.no_grad(), hardware.autocast():
            network(image, synthesise=True)

    def run_step_1(inputs):
        return run_synthesis_step(generator, discriminator, *inputs[0][:2], hardware)

    def run_step_2(inputs):
        discriminator.requires_grad_(False)
        losses = run_joint_step(network, discriminator, inputs, hardware)
        discriminator.requires_grad_(True)
        return losses

    def build_update(step, parameters):
        optimiser = torch.optim.Adam(parameters, 1e-4, fused=True)
        return lambda: (optimiser.zero_grad(), step(pair), optimiser.step())

    jobs = {"generator": run_generator, "prediction": predict}
    for name, step, parameters in (
        ("step-1", run_step_1, [*generator.parameters(), *discriminator.parameters()]),
        ("step-2", run_step_2, list(network.parameters())),
    ):
        jobs[name] = build_update(step, parameters)
    return jobs


def measure_milliseconds(job, device):
    count, start = GPU_CALL_COUNT if device.type == "cuda" else 1, time.perf_counter()
    for _ in range(count):
        job()
    torch.get_device_module(device).synchronize()
    return 1000 * (time.perf_counter() - start) / count


def measure_column(arguments, column, resolution):
    hardware, times = TorchDevice.select(arguments.device, arguments.precision), {}
    with hardware.activate():
        network, generator, discriminator = build_modules(column, resolution, hardware.device)
        image = torch.rand(1, 1, *(n // resolution for n in SHAPE_MM), device=hardware.device)
        for name, job in build_jobs(network, generator, discriminator, hardware, image).items():
            if name in arguments.jobs:
                is_training = column == "ours" and name.startswith("step")
                generator.recompute = is_training and hardware.must_recompute(resolution)
                count = arguments.repeats + 1
                runs = [measure_milliseconds(job, hardware.device) for _ in range(count)]
                times[name] = median(runs[1:])
    return times


def measure_table(arguments, resolution):
    spawn = multiprocessing.get_context("spawn")
    table = pd.DataFrame()
    for column in arguments.columns:
        with ProcessPoolExecutor(1, spawn) as pool:
            table[column] = pool.submit(measure_column, arguments, column, resolution).result()
    if "ours" in table and len(table.columns) > 1:
        table["ratio"] = table.drop(columns="ours").min(axis="columns") / table["ours"]
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--resolutions", type=int, nargs="+", default=[4, 1])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--columns", nargs="+", choices=COLUMNS, default=COLUMNS)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    arguments = parser.parse_args()
    hardware = TorchDevice.select(arguments.device, arguments.precision)
    for resolution in arguments.resolutions:
        table = measure_table(arguments, resolution)
        print(f"Milliseconds at {resolution} mm, {hardware}, {torch.get_num_threads()} threads")
        print(table.round(2).to_string(), flush=True)
