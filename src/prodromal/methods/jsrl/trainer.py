"""The two steps of training, for JSRL and for its comparators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam

from prodromal.methods.image_config import JsrlConfig
from prodromal.methods.jsrl import distributed
from prodromal.methods.jsrl.augmentation import simulate_scanner
from prodromal.methods.jsrl.checkpoint import Checkpoint
from prodromal.methods.jsrl.dataset import TrainingExample, convert_to_image, convert_to_tensor
from prodromal.methods.jsrl.device import TorchDevice
from prodromal.methods.jsrl.gan import Discriminator, Generator
from prodromal.methods.jsrl.linear_path import LinearPath
from prodromal.methods.jsrl.networks import Jsrl
from prodromal.methods.jsrl.scfr import Scfr
from prodromal.methods.jsrl.steps import (
    InputTensors,
    run_hybrid_step,
    run_joint_step,
    run_synthesis_step,
)
from prodromal.methods.jsrl.training_loop import History, TrainingLoop

#: The fields of `JsrlConfig` that step 1 depends on. The image keys cover the resolution.
_STEP_1_FIELDS = (
    *("synthesis", "final_norm", "conditional", "synthesis_epochs", "synthesis_rates"),
    *("annealed", "batch", "augment"),
)


class GeneratorOnlyNetwork(nn.Module):
    """The network of a method on handcrafted features: a generator, or nothing."""

    def __init__(self, generator: Generator | None) -> None:
        super().__init__()
        self.generator = generator


Network = Jsrl | Scfr | GeneratorOnlyNetwork


@dataclass(frozen=True)
class TrainingResult:
    network: Network
    history: History


class _TrainingJob(NamedTuple):
    examples: Sequence[TrainingExample]
    validation_examples: Sequence[TrainingExample]
    rate: float
    epochs: int


@dataclass(frozen=True)
class Trainer(TrainingLoop):
    def train(
        self,
        examples: Sequence[TrainingExample],
        validation_examples: Sequence[TrainingExample],
        *,
        rate: float,
        epochs: int,
    ) -> TrainingResult:
        """Train a new network on every rank.

        `rate` and `epochs` are those of step 2, which scores `validation_examples` every epoch.
        """
        job = _TrainingJob(examples, validation_examples, rate, epochs)
        worker = replace(self, advance=int)
        return distributed.run_on_all_ranks(
            partial(self._train_on_rank, job), partial(worker._train_on_rank, job)
        )

    def _train_on_rank(self, job: _TrainingJob) -> TrainingResult:
        if self.hardware.device.type == "cuda":
            distributed.assign_gpu()
        with self.hardware.activate():
            network, generators, discriminators = self._build_modules(len(job.examples[0].context))
            history: History = []
            step_1_key = ""
            if self.config.synthesises:
                pairs = [
                    TrainingExample(e.source, e.target, None) for e in job.examples if e.target
                ]
                history, step_1_key = self._train_synthesis(generators, discriminators, pairs)
            if not self.config.is_handcrafted:
                history += self._train_jointly(network, discriminators[0], job, step_1_key)
        return TrainingResult(network, history)

    def _build_modules(
        self, context_count: int
    ) -> tuple[Network, list[Generator], list[Discriminator]]:
        """Initialise the network, and a generator and a discriminator for each direction."""
        config, direction_count = self.config, 2 if self.config.synthesis == "hybrid" else 1
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)  # not the caller's CUDA generators
            discriminators = [
                Discriminator(conditional=config.conditional) for _ in range(direction_count)
            ]
            network = build_network(config, context_count)
            generators = [] if network.generator is None else [network.generator]
            generators += [Generator(final_norm=config.final_norm) for _ in discriminators[1:]]
        for generator in generators:
            generator.recompute = self.hardware.must_recompute(config.resolution)
        for module in (network, *generators, *discriminators):
            module.to(self.hardware.device)
        return network, generators, discriminators

    def _train_synthesis(
        self,
        generators: list[Generator],
        discriminators: list[Discriminator],
        pairs: list[TrainingExample],
    ) -> tuple[History, str]:
        """Run step 1. Methods that differ only in step 2 share its checkpoint."""
        config = self.config
        module_groups = nn.ModuleList(generators), nn.ModuleList(discriminators)
        optimisers = [
            Adam(group.parameters(), rate, (0.5, 0.999), fused=True)
            for group, rate in zip(module_groups, config.synthesis_rates, strict=True)
        ]
        cache_key = pairs, [getattr(config, field) for field in _STEP_1_FIELDS]
        checkpoint = self._build_checkpoint(cache_key, [*generators, *discriminators, *optimisers])

        def run_step(subjects: list[InputTensors]) -> dict[str, Tensor]:
            images = subjects[0].source, cast(Tensor, subjects[0].target)
            if config.synthesis == "hybrid":
                return run_hybrid_step(generators, discriminators, *images, self.hardware)
            return run_synthesis_step(generators[0], discriminators[0], *images, self.hardware)

        epochs = config.synthesis_epochs
        history = self.run_epochs(1, run_step, optimisers, [pairs], epochs, checkpoint)
        return history, checkpoint.name

    def _fit_linear_path(self, linear_path: LinearPath, labelled: list[TrainingExample]) -> None:
        if not distributed.is_main_process():  # only rank 0 scores and saves
            return
        rng, maps = np.random.default_rng(self.seed), []
        for example in labelled:
            volume = convert_to_tensor(self.store.read(example.source), self.hardware.device)
            if self.config.augment:
                volume = simulate_scanner(volume, self.config.resolution, rng)
            maps.append(linear_path.compute_maps(volume[0, 0]).cpu().numpy())
        context = np.array([example.context for example in labelled])
        labels, auxiliary = np.array([(e.label == 1, e.auxiliary) for e in labelled]).T
        linear_path.fit(np.array(maps), context, labels, auxiliary)

    def _train_jointly(
        self, network: Network, discriminator: Discriminator, job: _TrainingJob, step_1_key: str
    ) -> History:
        """Run step 2, with the discriminator frozen."""
        config, (examples, validation_examples, rate, epochs) = self.config, job
        labelled = [example for example in examples if example.label is not None]
        if isinstance(network, Jsrl) and network.linear_path is not None:
            self._fit_linear_path(network.linear_path, labelled)
        if network.generator is not None:
            network.generator.requires_grad_(config.joint)
        discriminator.requires_grad_(False)
        weights = [weight for weight in network.parameters() if weight.requires_grad]
        optimiser = {"adam": Adam, "sgd": SGD}[config.optimiser](weights, rate, fused=True)
        cache_key = step_1_key, config, labelled, validation_examples, rate, epochs
        checkpoint = self._build_checkpoint(cache_key, [network, optimiser])

        def run_step(subjects: list[InputTensors]) -> dict[str, Tensor]:
            if config.classifier == "scfr":
                subjects = [inputs._replace(second_input=inputs.target) for inputs in subjects]
            if not config.joint:
                subjects = [inputs._replace(target=None) for inputs in subjects]
            return run_joint_step(network, discriminator, subjects, self.hardware)

        def validate() -> dict[str, Any]:
            return {"scores": [self.score_example(network, e) for e in validation_examples]}

        classes = [[e for e in labelled if e.label == label] for label in (1, 0)]
        groups = classes if config.paired else [labelled]
        return self.run_epochs(2, run_step, [optimiser], groups, epochs, checkpoint, validate)

    def score_example(self, network: Network, example: TrainingExample) -> float:
        return score_image(network, self.store.read(example.source), example.context, self.hardware)

    def _build_checkpoint(self, cache_key: object, components: list[Any]) -> Checkpoint:
        return Checkpoint(self.store.directory, (cache_key, self.seed, self.hardware), components)


def build_network(config: JsrlConfig, context_count: int = 0) -> Network:
    """Initialise the network of `config`, for `context_count` table features."""
    resolution, final_norm = config.resolution, config.final_norm
    if config.classifier == "jsrl":
        return Jsrl(
            sharing=config.sharing,
            resolution=resolution,
            final_norm=final_norm,
            context=context_count,
            linear_path=config.linear_path,
        )
    generator = Generator(final_norm=final_norm) if config.synthesises else None
    if config.classifier == "scfr":
        return Scfr(generator, resolution)
    return GeneratorOnlyNetwork(generator)


def compute_log_odds(
    network: Network, volumes: Tensor, context: Sequence[float], hardware: TorchDevice
) -> Tensor:
    """Return one subject's log-odds, from the source image and table features alone."""
    features = volumes.new_tensor([context]) if len(context) else None
    with hardware.autocast():
        return cast(Jsrl | Scfr, network).compute_score(volumes, features)


@torch.no_grad()
def score_image(
    network: Network, image: np.ndarray, context: Sequence[float], hardware: TorchDevice
) -> float:
    with hardware.activate():
        volumes = convert_to_tensor(image, hardware.device)
        return compute_log_odds(network, volumes, context, hardware).item()


@torch.no_grad()
def synthesise_image(
    generator: Callable[[Tensor], Tensor], image: np.ndarray, hardware: TorchDevice
) -> np.ndarray:
    with hardware.activate(), hardware.autocast():
        return convert_to_image(generator(convert_to_tensor(image, hardware.device)))
