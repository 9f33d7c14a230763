import pytest
import torch
from jsrl_plain import build_plain_copy
from torch import nn

from prodromal.methods.jsrl import Classifier, Discriminator, Generator, Jsrl, layers
from prodromal.methods.jsrl.device import TorchDevice

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@pytest.fixture(autouse=True)
def configure_torch(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(layers, "_SLAB_VALUES", 20_000)  # several slabs, even in small volumes
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def compute_outputs_and_gradients(network, *inputs):
    inputs = [tensor.clone().requires_grad_() for tensor in inputs]
    output = network(*inputs)
    direction = torch.linspace(-1, 2, output.numel(), device=output.device).sin().view(output.shape)
    return output, *torch.autograd.grad(
        (output * direction).sum(), [*inputs, *network.parameters()]
    )


def compute_max_relative_error(actual, expected):
    return max(((a - b).norm() / b.norm()).item() for a, b in zip(actual, expected, strict=True))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("layer", "channels"),
    [
        (lambda: layers.SingleInputConv3d(16), [1]),
        (lambda: layers.SingleOutputConv3d(16), [16]),
        (lambda: layers.ReflectedConv3d(8), [8]),
        (layers.BoxFilter, [3]),
        (lambda: layers.Conv3d(8, 16, 3, 2, 1), [8]),
        (lambda: layers.ConvTranspose3d(16), [16]),
        (lambda: layers.MatmulOutputConv3d(24), [24]),
        (lambda: layers.StridedInputConv3d(32), [1]),
        (lambda: layers.StridedInputConv3d(32, 2), [2]),
        (lambda: layers.ConcatConv3d(8, 4, stride=2), [3, 5]),
        (lambda: layers.InstanceNorm(4, affine=True), [4]),
    ],
)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 3e-2)])
def test_each_fast_layer_gives_plain_pytorchs_outputs_and_gradients(
    layer, channels, precision, tolerance, device
):
    layer, inputs = (
        layer().to(device),
        [torch.randn(2, n, 8, 12, 16, device=device) for n in channels],
    )
    expected = compute_outputs_and_gradients(build_plain_copy(layer), *inputs)
    layer.forward = TorchDevice.select(device, precision).autocast()(layer.forward)
    assert (
        compute_max_relative_error(compute_outputs_and_gradients(layer, *inputs), expected)
        < tolerance
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("network", [Generator, Discriminator])
def test_whole_networks_equal_plain_pytorch_in_float32(network, device):
    network, volumes = network().to(device), torch.rand(1, 1, 36, 44, 36, device=device)
    actual, expected = (
        compute_outputs_and_gradients(module, volumes)
        for module in (network, build_plain_copy(network))
    )
    assert compute_max_relative_error(actual[:1], expected[:1]) < 1e-4
    assert (
        compute_max_relative_error(actual, expected) < 1e-2
    )  # rounding tips a few of a million ReLUs


@pytest.mark.parametrize("device", DEVICES)
def test_mixed_precision_gives_every_weight_a_gradient_like_float32s(device):
    network, discriminator = Jsrl(resolution=4).to(device), Discriminator().to(device)
    volumes, gradients = torch.rand(1, 1, 36, 44, 36, device=device), []
    for precision in ("float32", "bfloat16"):
        with TorchDevice.select(device, precision).autocast():
            log_odds, synthetic = network(volumes, synthesise=True)
            loss = (
                log_odds.sum() + synthetic.square().mean() + discriminator(volumes).square().mean()
            )
        gradients.append(
            torch.autograd.grad(loss, [*network.parameters(), *discriminator.parameters()])
        )
    assert compute_max_relative_error(*gradients[::-1]) < 0.8


def test_the_generator_and_discriminator_have_the_papers_layers():
    def get_layer_shapes(network):
        kinds = nn.Conv3d | nn.ConvTranspose3d
        return [
            (c.out_channels, c.kernel_size[0], c.stride[0])
            for c in network.modules()
            if isinstance(c, kinds)
        ]

    encoder, decoder = [(16, 7, 1), (32, 3, 2), (64, 3, 2)], [(32, 3, 2), (16, 3, 2), (1, 7, 1)]
    assert get_layer_shapes(Generator()) == encoder + [(64, 3, 1)] * 12 + decoder
    assert get_layer_shapes(Discriminator()) == [
        (32, 4, 2),
        (64, 4, 2),
        (128, 4, 2),
        (256, 4, 1),
        (1, 4, 1),
    ]


@pytest.mark.parametrize("shape", [(2, 1, 16, 20, 12), (1, 1, 8, 8, 8)])
def test_the_generator_treats_each_volume_of_a_batch_independently(shape):
    generator, volumes = Generator(), torch.rand(shape)
    pet = generator(volumes)
    assert pet.shape == shape and pet.abs().max() <= 1
    torch.testing.assert_close(pet[:1], generator(volumes[:1]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("resolution", [1, 2, 4])
def test_the_head_sees_1280_values_at_every_resolution(resolution):
    sides = [side // resolution for side in (144, 176, 144)]
    with torch.device("meta"):
        body = Classifier(resolution=resolution).body
        assert body(torch.empty(1, 32, *(side // 2 for side in sides))).shape == (1, 16, 4, 5, 4)


@pytest.mark.parametrize(
    ("sharing", "decoder", "output"),
    [
        ("both", True, False),
        ("source", False, False),
        ("synthetic", True, False),
        ("none", True, True),
    ],
)
def test_a_variants_score_uses_the_parts_that_it_should(sharing, decoder, output):
    network = Jsrl(sharing=sharing, resolution=4)
    network(torch.rand(1, 1, 36, 44, 36))[0].backward()
    used = [
        part[0].weight.grad is not None
        for part in (network.generator.decode1, network.generator.output)
    ]
    assert used == [decoder, output]
