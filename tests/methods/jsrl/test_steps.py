import copy

import pytest
import torch
from torch.nn import functional

from prodromal.methods.jsrl import Discriminator, Jsrl, steps
from prodromal.methods.jsrl.device import TorchDevice
from prodromal.methods.jsrl.steps import (
    InputTensors,
    run_hybrid_step,
    run_joint_step,
    run_synthesis_step,
)

FLOAT32 = TorchDevice.select("cpu", "float32")


def build_inputs():
    torch.manual_seed(0)
    return Jsrl(resolution=4), Discriminator(), torch.rand(3, 1, 1, 36, 44, 36)


def assert_gradients(network, reference, loss):
    gradients = torch.autograd.grad(loss, list(reference.parameters()), retain_graph=True)
    for weight, gradient in zip(network.parameters(), gradients, strict=True):
        torch.testing.assert_close(weight.grad, gradient, atol=1e-5, rtol=1e-3)


def test_step_1_follows_equations_3_and_4():
    network, discriminator, (mri, pet, _) = build_inputs()
    generator, (reference, reference_discriminator) = (
        network.generator,
        copy.deepcopy((network.generator, discriminator)),
    )
    run_synthesis_step(generator, discriminator, mri, pet, FLOAT32)
    synthetic = reference(mri)
    adversarial_loss = ((reference_discriminator(synthetic) - 1) ** 2).mean()
    assert_gradients(
        generator, reference, 100 * functional.l1_loss(synthetic, pet) + adversarial_loss
    )
    squared_errors = ((reference_discriminator(pet) - 1) ** 2).mean() + (
        reference_discriminator(synthetic.detach()) ** 2
    ).mean()
    assert_gradients(discriminator, reference_discriminator, squared_errors / 2)


@pytest.mark.parametrize("max_voxels", [0, 10**6])
def test_step_2_follows_equation_5_for_a_pair_of_whom_one_has_no_pet(max_voxels, monkeypatch):
    monkeypatch.setattr(steps, "_MAX_PAIR_VOXELS", max_voxels)
    network, discriminator, (mri, pet, other) = build_inputs()
    reference = copy.deepcopy(network)
    network.generator.recompute = True  # which must change nothing
    subjects = [InputTensors(mri, pet, torch.ones(1)), InputTensors(other, None, torch.zeros(1))]
    run_joint_step(network, discriminator, subjects, FLOAT32)
    log_odds, synthetic = reference(mri, synthesise=True)
    synthesis = (
        100 * functional.l1_loss(synthetic, pet) + ((discriminator(synthetic) - 1) ** 2).mean()
    )
    assert_gradients(
        network, reference, synthesis + functional.softplus(reference(other)[0] - log_odds).sum()
    )


def test_hgan_has_voxel_cycle_and_adversarial_losses_in_both_directions():
    torch.manual_seed(0)
    generators = torch.nn.ModuleList(torch.nn.Conv3d(1, 1, 3, padding=1) for _ in range(2))
    discriminators = torch.nn.ModuleList(torch.nn.Bilinear(4, 4, 1) for _ in range(2))
    (reference, reference_discriminators), images = (
        copy.deepcopy((generators, discriminators)),
        torch.rand(2, 1, 1, 4, 4, 4),
    )
    run_hybrid_step(generators, discriminators, *images, FLOAT32)
    generator_loss = discriminator_loss = 0
    for direction in (0, 1):
        source, target = images[direction], images[1 - direction]
        synthetic = reference[direction](source)
        generator_loss += 100 * functional.l1_loss(synthetic, target)
        generator_loss += 10 * functional.l1_loss(reference[1 - direction](synthetic), source)
        generator_loss += ((reference_discriminators[direction](synthetic, source) - 1) ** 2).mean()
        discriminator_loss += (
            (reference_discriminators[direction](target, source) - 1) ** 2
        ).mean() / 2
        discriminator_loss += (
            reference_discriminators[direction](synthetic.detach(), source) ** 2
        ).mean() / 2
    assert_gradients(generators, reference, generator_loss)
    assert_gradients(discriminators, reference_discriminators, discriminator_loss)


@torch.no_grad()
def test_only_a_conditional_discriminator_sees_the_source():
    pet, source, other = torch.rand(3, 1, 1, 36, 44, 36)
    for conditional in (False, True):
        discriminator = Discriminator(conditional=conditional)
        assert torch.equal(discriminator(pet, source), discriminator(pet, other)) != conditional
