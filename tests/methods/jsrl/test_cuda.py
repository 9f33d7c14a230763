"""Training and scoring on a GPU. `make test-gpu` runs these."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import prodromal
from prodromal.methods.jsrl import checkpoint
from prodromal.methods.jsrl.device import TorchDevice

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def train_model(table, method="jsrl", **options):
    options = {"device": "cuda", "epochs": 2, "jobs": 1, "quiet": True} | options
    return prodromal.train(prodromal.read_cohort(table), method=method, **options)


def get_weights(model):
    return np.concatenate([array.ravel() for array in model.predictor.get_state()[1].values()])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"precision": "float32"},
        {"augment": True, "conditional": True, "batch": 3},
        {"preset": "paper", "resolution": 4},
        {"method": "jsrl-ommrs"},
        {"method": "hgan-scfr"},
    ],
    ids=str,
)
def test_one_seed_gives_one_model(scans, options):
    np.testing.assert_array_equal(*(get_weights(train_model(scans, **options)) for _ in range(2)))


def test_recomputation_and_a_full_image_cache_do_not_change_the_model(scans, monkeypatch):
    expected = get_weights(train_model(scans))
    monkeypatch.setattr(TorchDevice, "must_recompute", lambda *_: True)
    monkeypatch.setattr(TorchDevice, "get_free_gpu_bytes", lambda _: 0)
    np.testing.assert_array_equal(get_weights(train_model(scans)), expected)


def test_an_interrupted_run_resumes_to_the_same_model(scans, tmp_path, monkeypatch):
    expected, save = get_weights(train_model(scans)), checkpoint.Checkpoint.save

    def save_and_interrupt(self, record, force):
        save(self, record, force=True)
        raise KeyboardInterrupt

    for _ in range(3):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(checkpoint.Checkpoint, "save", save_and_interrupt)
            train_model(scans, checkpoint=tmp_path)
    np.testing.assert_array_equal(get_weights(train_model(scans, checkpoint=tmp_path)), expected)


def test_a_model_trained_on_a_gpu_gives_its_scores_on_the_cpu(scans, tmp_path):
    train_model(scans).save(tmp_path)
    on_gpu, on_cpu = (
        prodromal.load_model(tmp_path, device=device, precision="float32").predict(
            prodromal.read_cohort(scans)
        )["score"]
        for device in ("cuda", "cpu")
    )
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-3)


def test_training_keeps_the_callers_random_state_and_cudnn_flags(scans, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    torch.cuda.manual_seed(123)
    train_model(scans)
    assert torch.cuda.initial_seed() == 123
    assert torch.backends.cudnn.benchmark and not torch.backends.cudnn.deterministic


def test_exhausted_gpu_memory_raises_an_input_error(scans):
    torch.cuda.empty_cache()
    allowed_bytes = torch.cuda.memory_reserved() + 30 * 2**20
    torch.cuda.set_per_process_memory_fraction(allowed_bytes / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(prodromal.InputError, match="out of memory"):
            train_model(scans)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_two_ranks_give_the_model_of_one_process_at_their_batch(scans, tmp_path):
    scans.to_csv(tmp_path / "cohort.csv", index=False)
    launch = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    command = "-m prodromal train cohort.csv -o model --method jsrl --epochs 2 --device cuda"
    subprocess.run([sys.executable, *launch.split(), *command.split()], cwd=tmp_path, check=True)
    np.testing.assert_allclose(
        get_weights(prodromal.load_model(tmp_path / "model", device="cuda")),
        get_weights(train_model(tmp_path / "cohort.csv", batch=2)),
        atol=1e-5,
    )
