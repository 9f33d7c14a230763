"""Fit a network to a cohort's images, and select its learning rate and epoch."""

from typing import Any

import numpy as np

from prodromal.methods.base import FitResult
from prodromal.methods.jsrl.image_split import ImageTrainingSplit
from prodromal.methods.tabular.search import compute_auc

#: The mean score of at most this many target people becomes zero.
_MAX_CENTRING_COUNT = 100


def fit_network(split: ImageTrainingSplit) -> FitResult:
    """Keep the last epoch, or with `config.tuned` retrain on all people to the best one by AUC."""
    config, target = split.config, split.participants.target
    positive = split.participants.positive[target][split.validation_indices]
    example_sets = [split.training_examples] * len(config.joint_rates)
    example_sets += [split.examples] * config.tuned
    with split.open_trainer(example_sets, config.joint_epochs) as trainer:
        results = {
            rate: trainer.train(
                split.training_examples,
                split.validation_examples,
                rate=rate,
                epochs=config.joint_epochs,
            )
            for rate in config.joint_rates
        }
        candidates = [
            (rate, epoch)
            for rate, result in results.items()
            for epoch in result.history
            if "scores" in epoch
        ]
        rate, epoch = candidates[-1]
        network: Any = results[rate].network
        if config.tuned:
            rate, epoch = max(
                candidates, key=lambda pair: _summarise_epoch(pair[1], positive)["auc"]
            )
            network = trainer.train(split.examples, [], rate=rate, epochs=epoch["epoch"]).network
    scores = np.array(epoch["scores"])
    if config.paired:
        # A pairwise loss leaves the offset free. Centred scores can be pooled across folds.
        rows = np.flatnonzero(target)[:_MAX_CENTRING_COUNT]
        offset = np.mean([trainer.score_example(network, split.examples[row]) for row in rows])
        network.shift_scores(-float(offset))
        scores -= offset
    history = [_summarise_epoch(entry, positive) for entry in results[rate].history]
    record = split.build_record(example_sets[-1], {"epochs": epoch["epoch"], "rate": rate}, history)
    predictor = split.build_predictor(network, example_sets[-1])
    return FitResult(predictor, split.validation_indices, scores, record)


def _summarise_epoch(epoch: dict[str, Any], positive: np.ndarray) -> dict[str, Any]:
    """Return the epoch's record with an AUC in place of the individual scores."""
    summary = {name: value for name, value in epoch.items() if name != "scores"}
    if "scores" in epoch:
        summary["auc"] = float(compute_auc(np.array(epoch["scores"]), positive))
    return summary
