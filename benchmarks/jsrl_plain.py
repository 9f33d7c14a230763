"""The same networks in plain PyTorch layers: the peer of the benchmarks, and the tests' oracle."""

import copy

import torch
from torch import nn

from prodromal.methods.jsrl import layers


class PlainConcatConv3d(nn.Conv3d):
    def forward(self, *maps):
        return super().forward(torch.cat(maps, dim=1))


PLAIN_LAYERS = {
    layers.InstanceNorm: nn.InstanceNorm3d,
    layers.Conv3d: nn.Conv3d,
    layers.ConvTranspose3d: nn.ConvTranspose3d,
    layers.BoxFilter: nn.AvgPool3d,
    layers.ReflectedConv3d: nn.Conv3d,
    layers.SingleInputConv3d: nn.Conv3d,
    layers.SingleOutputConv3d: nn.Conv3d,
    layers.StridedInputConv3d: nn.Conv3d,
    layers.MatmulOutputConv3d: nn.Conv3d,
    layers.ConcatConv3d: PlainConcatConv3d,
}


def build_plain_copy(network):
    """Copy `network` into PyTorch's standard layers and default memory format."""
    plain_network = copy.deepcopy(network)
    for layer in plain_network.modules():
        layer.__class__ = PLAIN_LAYERS.get(type(layer), type(layer))
    for weight in plain_network.parameters():
        weight.data = weight.data.flatten().view(weight.shape).clone()
    return plain_network
