import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from prodromal.methods.jsrl.winograd import convolve_reflected


@given(st.tuples(st.integers(1, 2), st.integers(1, 4), *[st.integers(2, 13)] * 3))
def test_any_shape_equals_a_direct_convolution_in_float64(shape):
    generator = torch.Generator().manual_seed(0)
    volumes = torch.randn(shape, generator=generator)
    weight = torch.randn((shape[1], shape[1], 3, 3, 3), generator=generator)
    padded = functional.pad(volumes.double(), [1] * 6, "reflect")
    expected = functional.conv3d(padded, weight.double())
    assert (convolve_reflected(volumes, weight) - expected).norm() < 1e-5 * expected.norm()
