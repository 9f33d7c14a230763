import numpy as np
import pytest
import torch

from prodromal.imaging.network_grid import build_network_grid
from prodromal.methods.jsrl import Generator
from prodromal.methods.jsrl.scfr import Backbone, Scfr, compute_fisher_vector


def test_the_fisher_vector_has_both_orders_at_unit_length_in_each_position():
    maps = torch.randn(1, 3, 2, 2, 4)
    blocks = maps[0].numpy().reshape(3, 4, 2, 2).transpose(0, 2, 1, 3).reshape(3, 2, 8)
    expected = np.concatenate([blocks.mean(-1), (blocks**2).mean(-1) - 1])
    expected /= np.linalg.norm(expected, axis=0)
    np.testing.assert_allclose(compute_fisher_vector(maps)[0], expected.ravel(), atol=1e-6)


@pytest.mark.parametrize("resolution", [1, 2, 4])
def test_the_backbone_ends_at_one_size(resolution):
    volumes = torch.empty(1, 1, *build_network_grid(resolution).shape, device="meta")
    assert Backbone(resolution).to("meta")(volumes).shape == (1, 64, 9, 11, 9)


@torch.no_grad()
def test_without_a_real_pet_the_synthetic_one_is_classified():
    network, (mri, pet) = Scfr(Generator(), 4), torch.rand(2, 1, 1, 36, 44, 36)
    log_odds, synthetic = network(mri)
    assert network(mri, synthetic)[0] == log_odds != network(mri, pet)[0]
