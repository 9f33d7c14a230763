import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from prodromal.imaging.network_grid import load_template_mask, load_template_t1
from prodromal.methods.jsrl.augmentation import blur, simulate_scanner
from prodromal.methods.jsrl.dataset import convert_to_image, convert_to_tensor


@pytest.mark.parametrize("seed", range(10))
def test_a_simulated_scanner_keeps_the_brain_and_the_range_and_follows_its_seed(seed):
    image, brain = load_template_t1(4) / load_template_t1(4).max(), load_template_mask(4)
    volume = convert_to_tensor(image, torch.device("cpu"))
    changed, again = (
        convert_to_image(simulate_scanner(volume, 4, np.random.default_rng(seed))) for _ in range(2)
    )
    np.testing.assert_array_equal(changed, again)
    assert (changed.min(), changed.max(), changed.dtype) == (0, 1, np.float32)
    assert 0.8 < np.corrcoef(changed[brain], image[brain])[0, 1] < 0.999


def test_blur_equals_scipys_away_from_the_border():
    image, sigmas = np.random.default_rng(0).random((14, 18, 22), np.float32), [0.5, 1.0, 1.5]
    interior = (slice(6, -6),) * 3
    np.testing.assert_allclose(
        blur(torch.from_numpy(image), sigmas)[interior],
        gaussian_filter(image, sigmas)[interior],
        atol=1e-4,
    )
