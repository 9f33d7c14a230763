from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

import prodromal
from prodromal.evaluation.images.diagnostics import compute_image_diagnostics
from prodromal.methods.jsrl import device
from prodromal.methods.jsrl import predictor as image_scorer
from prodromal.methods.jsrl.device import GpuMemoryError, TorchDevice, limit_threads


def get_thread_counts():
    blas = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
    return torch.get_num_threads(), max(blas)


@pytest.mark.parametrize("job", ["predict", "synthesize", "evidence"])
def test_while_a_network_runs_it_keeps_its_threads_and_blas_has_one(
    job, network_model, scans, tmp_path
):
    cohort, observed = prodromal.read_cohort(scans.tail(1)), set()
    jobs = {
        "predict": lambda: network_model.predict(cohort),
        "synthesize": lambda: prodromal.synthesize(network_model, cohort, tmp_path, quiet=True),
        "evidence": lambda: compute_image_diagnostics(network_model, cohort),
    }
    layer = network_model.predictor.network.generator.encode1
    hook = layer.register_forward_hook(lambda *_: observed.add(get_thread_counts()))
    with hook, limit_threads(2), threadpool_limits(2, "blas"):
        previous = get_thread_counts()
        jobs[job]()
        assert (observed, get_thread_counts()) == ({(2, 1)}, previous)


@pytest.fixture
def unusable_gpu(monkeypatch):
    """A GPU that is counted, but whose first kernel fails."""

    def raise_driver_error(*_, **__):
        raise RuntimeError("The NVIDIA driver on your system is too old.\nPlease update it.")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", raise_driver_error)
    device._select_default_device.cache_clear()
    yield
    device._select_default_device.cache_clear()


def test_auto_falls_back_to_the_cpu_with_one_note_if_the_gpu_cannot_start(unusable_gpu, capsys):
    assert TorchDevice.select().device == TorchDevice.select().device == torch.device("cpu")
    assert capsys.readouterr().err.count("driver on your system is too old") == 1


def test_naming_a_gpu_that_cannot_start_raises_with_the_cause(unusable_gpu):
    with pytest.raises(prodromal.InputError, match=r"cuda'` cannot be used: .* too old\. Fix"):
        TorchDevice.select("cuda")


def test_exhausted_gpu_memory_raises_an_input_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    hardware = TorchDevice(torch.device("cuda"), mixed_precision=False)
    with pytest.raises(prodromal.InputError, match="out of memory"), hardware.activate():
        assert torch.backends.cudnn.deterministic and not torch.backends.cudnn.allow_tf32
        raise torch.OutOfMemoryError
    assert not torch.backends.cudnn.deterministic


def test_exhausted_gpu_memory_is_not_blamed_on_a_subjects_image(network_model, scans, monkeypatch):
    monkeypatch.setattr(image_scorer, "score_image", Mock(side_effect=[GpuMemoryError(), 0.0]))
    with pytest.raises(GpuMemoryError):
        network_model.predict(prodromal.read_cohort(scans.tail(2)))
