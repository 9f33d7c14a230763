"""The loop of both training steps: sampling, the learning rate, losses and checkpoints."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from prodromal.methods.image_config import JsrlConfig
from prodromal.methods.jsrl import distributed
from prodromal.methods.jsrl.augmentation import mirror_and_shift, simulate_scanner
from prodromal.methods.jsrl.checkpoint import Checkpoint
from prodromal.methods.jsrl.dataset import DeviceCache, ImageStore, TrainingExample
from prodromal.methods.jsrl.device import TorchDevice
from prodromal.methods.jsrl.steps import InputTensors, Step

#: For each epoch: `step`, `epoch`, the mean of each loss and, in step 2, the validation `scores`.
History = list[dict[str, Any]]
#: Updates between two reads of the losses, by device. A read waits for all queued kernels.
_SYNC_INTERVALS = {"cuda": 64}


@dataclass(frozen=True)
class TrainingLoop:
    config: JsrlConfig
    store: ImageStore
    hardware: TorchDevice
    seed: int
    #: Called with the number of subjects processed since the last call.
    advance: Callable[[int], object]

    def run_epochs(
        self,
        step_number: int,
        step: Step,
        optimisers: Sequence[Optimizer],
        groups: list[list[TrainingExample]],
        epochs: int,
        checkpoint: Checkpoint,
        validate: Callable[[], dict[str, Any]] = dict,
    ) -> History:
        """Each update takes `batch` subjects from each of the `groups`, shared among the ranks.

        Its random choices follow from its index, so a resumed run repeats them, and so does a run
        with another world size.
        """
        batch, cache = self.config.batch, DeviceCache(self.store, self.hardware)
        record = checkpoint.restore() or {"update_count": 0, "losses": {}, "history": []}
        self.advance(record["update_count"] * len(groups) * batch)
        epoch_length = max(1, sum(map(len, groups)) // len(groups) // batch)
        total_updates = epochs * epoch_length
        sync_interval = _SYNC_INTERVALS.get(self.hardware.device.type, 1)
        rank, world_size = distributed.get_rank(), distributed.get_world_size()
        pending: list[tuple[str, Tensor]] = []
        for update in range(record["update_count"], total_updates):
            for sample_index in range(update * batch + rank, (update + 1) * batch, world_size):
                inputs = [
                    self._draw_example(cache, group, [step_number, index], sample_index)
                    for index, group in enumerate(groups)
                ]
                pending += step(inputs).items()
            self._update_weights(optimisers, update / total_updates)
            self.advance(len(groups) * batch)
            epoch, position = divmod(update, epoch_length)
            ends_epoch = position + 1 == epoch_length
            if ends_epoch or (position + 1) % sync_interval == 0:
                _record_losses(
                    pending, record["losses"], f"epoch {epoch + 1} of step {step_number}"
                )
                pending, record["update_count"] = [], update + 1
                if ends_epoch:
                    means = {name: float(np.mean(loss)) for name, loss in record["losses"].items()}
                    means |= validate() if distributed.is_main_process() else {}
                    record["history"].append({"step": step_number, "epoch": epoch + 1, **means})
                    record["losses"] = {}
                checkpoint.save(record, force=update + 1 == total_updates)
        return record["history"]

    def _update_weights(self, optimisers: Sequence[Optimizer], progress: float) -> None:
        for optimiser in optimisers:
            (group,) = optimiser.param_groups
            distributed.average_gradients(group["params"], self.config.batch)
            if self.config.annealed:
                group["lr"] = optimiser.defaults["lr"] * _compute_rate_factor(progress)
            optimiser.step()
            optimiser.zero_grad()

    def _draw_example(
        self, cache: DeviceCache, group: list[TrainingExample], stream: list[int], sample_index: int
    ) -> InputTensors:
        """Return the group's next subject, augmented. Each pass has a new order."""
        pass_index, position = divmod(sample_index, len(group))
        order = np.random.default_rng([self.seed, *stream, pass_index]).permutation(len(group))
        rng = np.random.default_rng([self.seed, *stream, pass_index, position + 1])
        example, resolution = group[order[position]], self.config.resolution
        volumes = [cache.get_volume(name) for name in (example.source, example.target) if name]
        if self.config.augment:
            volumes[0] = simulate_scanner(volumes[0], resolution, rng)
        source, *target = mirror_and_shift(volumes, resolution, rng)
        label, context = map(cache.get_constant, (example.label or 0.0, example.context))
        return InputTensors(source, next(iter(target), None), label, context)


def _record_losses(
    pending: list[tuple[str, Tensor]], losses: dict[str, list[float]], position: str
) -> None:
    """Append every rank's `pending` losses to `losses`. Raise if one is not finite."""
    values = torch.stack([loss for _, loss in pending]).tolist() if pending else []
    named = [(name, value) for (name, _), value in zip(pending, values, strict=True)]
    for name, value in distributed.gather_lists(named):
        if not np.isfinite(value):
            raise distributed.DistributedError(
                f"Training diverged: the {name} loss is {value} in {position}. "
                "Try `precision='float32'`, or another `preset` or `seed`."
            )
        losses.setdefault(name, []).append(value)


def _compute_rate_factor(progress: float) -> float:
    """Return the learning rate's factor: a short warm-up, then cosine decay to zero."""
    return float(min(1, 0.1 + 20 * progress) * (1 + np.cos(np.pi * progress)) / 2)
