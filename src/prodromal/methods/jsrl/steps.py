"""The losses, and the forward and backward passes of each training step (section 3.2.4).

The adversarial terms are least squares, since those printed in Eq. 3 and 4 are unbounded.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, functional

from prodromal.methods.jsrl.device import TorchDevice

#: The largest volume at which two subjects' feature maps are held at once: 2 mm, not 1 mm.
_MAX_PAIR_VOXELS = 1_000_000
#: Eq. 3 sums the L1 term over voxels. Here it is a mean, with this weight at every resolution.
_RECONSTRUCTION_WEIGHT = 100.0
_CYCLE_WEIGHT = 10.0


class InputTensors(NamedTuple):
    """One subject's inputs, on the device."""

    source: Tensor
    #: The real image that the generator should synthesise from `source`.
    target: Tensor | None
    label: Tensor
    #: The network's second input: table features for JSRL, and the real PET for SCFR.
    second_input: Tensor | None = None


#: Adds one subject's, or one pair's, gradients to the parameters, and returns the losses by name.
Step = Callable[[list[InputTensors]], dict[str, Tensor]]


def run_synthesis_step(
    generator: Module,
    discriminator: Module,
    source: Tensor,
    target: Tensor,
    hardware: TorchDevice,
    inverse_generator: Module | None = None,
) -> dict[str, Tensor]:
    """Run step 1 for both networks. An `inverse_generator` adds HGAN's cycle loss.

    Both see the same discriminator and the same synthetic image, so one pass serves both losses.
    """
    with hardware.autocast():
        synthetic = generator(source)
        on_synthetic, on_real = discriminator(synthetic, source), discriminator(target, source)
    error = (synthetic - target).abs().mean()
    discriminator_loss = _compute_discriminator_loss(on_real, on_synthetic)
    discriminator_loss.backward(inputs=list(discriminator.parameters()), retain_graph=True)
    loss, weights = _compute_generator_loss(error, on_synthetic), list(generator.parameters())
    if inverse_generator is not None:
        with hardware.autocast():
            cycle_error = (inverse_generator(synthetic) - source).abs().mean()
            loss = loss + _CYCLE_WEIGHT * cycle_error
        weights += inverse_generator.parameters()
    loss.backward(inputs=weights)
    return {"reconstruction": error.detach(), "discriminator": discriminator_loss.detach()}


def run_hybrid_step(
    generators: Sequence[Module],
    discriminators: Sequence[Module],
    source: Tensor,
    target: Tensor,
    hardware: TorchDevice,
) -> dict[str, Tensor]:
    """Run HGAN's step 1 in both directions, and return the forward direction's losses."""
    forward, inverse = generators
    run_synthesis_step(inverse, discriminators[1], target, source, hardware, forward)
    return run_synthesis_step(forward, discriminators[0], source, target, hardware, inverse)


def run_joint_step(
    network: Module, discriminator: Module, subjects: Sequence[InputTensors], hardware: TorchDevice
) -> dict[str, Tensor]:
    """Run step 2: the hybrid loss of Eq. 5, or only its classification term without a `target`.

    `subjects` has one subject, or a positive and a negative one. A pair is classified by the
    difference of its log-odds, so that what aligned brains share cancels in the gradient. Above
    `_MAX_PAIR_VOXELS` the second subject has two forward passes: one for the first subject's loss,
    and one for its gradient.
    """

    def run_forward(inputs: InputTensors) -> tuple[Tensor, Tensor | None]:
        with hardware.autocast():
            return network(inputs.source, inputs.second_input, synthesise=inputs.target is not None)

    weights = [weight for weight in network.parameters() if weight.requires_grad]
    other_log_odds, named_losses = subjects[0].label.new_zeros(1), {}
    outputs: Iterable[tuple[Tensor, Tensor | None]] = map(run_forward, subjects)  # one at a time
    if len(subjects) == 2 and subjects[1].source.numel() <= _MAX_PAIR_VOXELS:
        outputs = list(outputs)
        other_log_odds = outputs[1][0].detach()
    elif len(subjects) == 2:
        with torch.no_grad():
            other_log_odds, _ = run_forward(subjects[1]._replace(target=None))
    for inputs, (log_odds, synthetic) in zip(subjects, outputs, strict=True):
        with hardware.autocast():
            loss = _compute_classification_loss(log_odds - other_log_odds, inputs.label)
            named_losses["classification"] = loss.detach()
            if synthetic is not None and inputs.target is not None:
                error = (synthetic - inputs.target).abs().mean()
                on_synthetic = discriminator(synthetic, inputs.source)
                loss = loss + _compute_generator_loss(error, on_synthetic)
                named_losses["reconstruction"] = error.detach()
        loss.backward(inputs=weights)
        other_log_odds = log_odds.detach()
    return named_losses


def _compute_generator_loss(error: Tensor, on_synthetic: Tensor) -> Tensor:
    """Eq. 3, from the mean absolute error and the discriminator's output for that image."""
    return _RECONSTRUCTION_WEIGHT * error + (on_synthetic.float() - 1).square().mean()


def _compute_discriminator_loss(on_real: Tensor, on_synthetic: Tensor) -> Tensor:
    """Eq. 4."""
    return ((on_real.float() - 1).square().mean() + on_synthetic.float().square().mean()) / 2


def _compute_classification_loss(log_odds: Tensor, labels: Tensor) -> Tensor:
    """Eq. 6. The hybrid loss of Eq. 5 adds it to Eq. 3, with λ = 1."""
    return functional.binary_cross_entropy_with_logits(log_odds, labels)
