from dataclasses import asdict

import pytest
import torch

from prodromal.methods.image_config import PRESETS
from prodromal.methods.jsrl import Jsrl
from prodromal.methods.jsrl.serialization import export_config, export_weights, load_weights


def test_every_field_of_the_config_is_stored():
    assert export_config(PRESETS["paper"]) == asdict(PRESETS["paper"])


def test_unshared_layers_keep_their_released_array_names():
    network, loaded = (Jsrl(sharing="none", resolution=4) for _ in range(2))
    arrays = export_weights(network)
    prefixes = {name.split(".")[0] for name in arrays}
    assert prefixes == {"generator", "classifier", "own_fine", "own_coarse"}
    load_weights(loaded, arrays)
    torch.testing.assert_close(loaded.state_dict(), network.state_dict())
    del arrays["own_fine.0.0.weight"]
    with pytest.raises(RuntimeError, match="Missing"):
        load_weights(loaded, arrays)
