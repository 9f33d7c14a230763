from unittest.mock import Mock

import numpy as np
import pytest
import torch

from prodromal import InputError
from prodromal.methods.image_config import JsrlConfig
from prodromal.methods.jsrl import checkpoint, training_loop
from prodromal.methods.jsrl.dataset import DeviceCache, ImageStore, TrainingExample
from prodromal.methods.jsrl.device import TorchDevice

CPU = TorchDevice.select("cpu", "float32")


def run_loop(directory, factor=1.0):
    """Fit one parameter to seven constant images, and return the history."""
    store, layer = ImageStore(directory), torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(layer.weight)
    names = [store.add(np.full((2, 2, 2), index / 8)) for index in range(7)]
    optimiser = torch.optim.SGD(layer.parameters(), 0.1)

    def run_step(inputs):
        loss = factor * (layer.weight - inputs[0].source.mean()).square().sum()
        loss.backward()
        return {"error": loss.detach()}

    loop = training_loop.TrainingLoop(JsrlConfig(), store, CPU, 0, int)
    groups = [[TrainingExample(name, None, 0.0) for name in names]]
    state = checkpoint.Checkpoint(directory, (), [layer, optimiser])
    return loop.run_epochs(1, run_step, [optimiser], groups, 2, state)


def test_reading_losses_rarely_gives_the_same_history(tmp_path, monkeypatch):
    expected = run_loop(tmp_path / "every-update")
    monkeypatch.setitem(training_loop._SYNC_INTERVALS, "cpu", 3)
    assert run_loop(tmp_path / "rarely") == expected and len(expected) == 2


def test_a_diverged_state_is_never_saved_between_reads(tmp_path, monkeypatch):
    monkeypatch.setitem(training_loop._SYNC_INTERVALS, "cpu", 3)
    monkeypatch.setattr(checkpoint, "SAVE_INTERVAL_SECONDS", 0)
    with pytest.raises(InputError, match="diverged"):
        run_loop(tmp_path, factor=np.nan)
    assert not list(tmp_path.glob("*.pt"))


def test_the_cache_keeps_only_the_images_that_fit_in_a_quarter_of_free_memory(monkeypatch):
    store = Mock(read=Mock(return_value=np.ones((2, 2, 2), np.float16)))
    monkeypatch.setattr(TorchDevice, "get_free_gpu_bytes", lambda _: 4 * 16)
    cache = DeviceCache(store, CPU)
    for name in "abab":
        assert torch.equal(cache.get_volume(name), torch.ones(1, 1, 2, 2, 2))
    assert [call.args[0] for call in store.read.call_args_list] == list("abb")
