"""Hyperparameter search by cross-validation within the training set."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Executor

import numpy as np
import pandas as pd

from prodromal.methods.tabular.inner_folds import InnerFolds
from prodromal.methods.tabular.training_set import DecisionFunction, TrainingSet

#: The standard errors that a conservative search subtracts from each gain in AUC.
_GAIN_ERROR_COUNT = 2.0

#: Fits many candidates to one z-scored training set, sharing work. None marks a degenerate fit.
type Learner[Params] = Callable[[Sequence[Params]], Sequence[DecisionFunction | None]]


def compute_auc(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Return the AUC of each row of `scores`."""
    count = np.count_nonzero(positive)
    ranks = pd.DataFrame(scores.T).rank().to_numpy().T.reshape(scores.shape)
    rank_sums = ranks[..., positive].sum(axis=-1)
    return (rank_sums - count * (count + 1) / 2) / (count * (len(positive) - count))


def _compute_gain_bounds(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Return a lower bound on each row's AUC minus that of row 0.

    The standard error is DeLong's term for the smaller class, which dominates.
    """
    is_rare, sign = (positive, 1) if positive.mean() < 0.5 else (~positive, -1)
    table = pd.DataFrame(sign * scores.T)
    placements = (table.rank()[is_rare] - table[is_rare].rank()) / (~is_rare).sum()
    gains = placements.sub(placements[0], axis="index")
    return (gains.mean() - _GAIN_ERROR_COUNT * gains.sem()).to_numpy()


def _compute_accuracy(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    return ((scores > 0) == positive).mean(axis=-1)


CRITERIA = {"auc": compute_auc, "accuracy": _compute_accuracy}


class HyperparameterSearch[Params: Hashable]:
    """Evaluates candidate hyperparameters on the inner folds, and caches their held-out scores."""

    def __init__(
        self,
        folds: InnerFolds,
        make_learner: Callable[[TrainingSet], Learner[Params]],
        *,
        criterion: str,
        executor: Executor | None = None,
        is_conservative: bool = False,
    ) -> None:
        self.folds, self.is_conservative = folds, is_conservative
        #: The full training set, z-scored.
        self.training_set = folds.full.training_set
        self._criterion, self._positive = CRITERIA[criterion], folds.positive
        self._map = executor.map if executor else map
        self._learners = [make_learner(fold.training_set) for fold in folds.inner]
        self._scores: dict[Params, np.ndarray] = {}

    def fit_inner_folds(
        self, candidates: Sequence[Params]
    ) -> list[Sequence[DecisionFunction | None]]:
        """Return the decision functions, indexed by inner fold and then by candidate."""
        return list(self._map(lambda learner: learner(candidates), self._learners))

    def compute_scores(self, candidates: Sequence[Params]) -> np.ndarray:
        """Return held-out scores (candidates, target subjects), NaN where a fit is degenerate."""
        new = [params for params in dict.fromkeys(candidates) if params not in self._scores]
        scores = np.full((len(new), len(self._positive)), np.nan)
        for fold, functions in zip(self.folds.inner, self.fit_inner_folds(new), strict=True):
            # Many candidates share one function object, which is evaluated once.
            by_id = {id(None): np.full(len(fold.held_out), np.nan)}
            for function in filter(None, functions):
                if id(function) not in by_id:
                    by_id[id(function)] = function.compute_scores(fold.features, fold.missing_mask)
            scores[:, fold.held_out] = [by_id[id(function)] for function in functions] or np.nan
        self._scores.update(zip(new, scores, strict=True))
        return np.array([self._scores[params] for params in candidates])

    def select_best(self, candidates: Sequence[Params], fallback: Params) -> Params:
        """Return the best candidate, or `fallback` if all are degenerate or there are no folds.

        List the simplest candidate first: ties go to the lowest index. With `is_conservative`, a
        candidate replaces `fallback` only if its gain in AUC is larger than chance.
        """
        self.compute_scores(candidates)
        ranked = self.rank_candidates(candidates)
        if not (ranked and self.is_conservative):
            return next(iter(ranked), fallback)
        scores = self.compute_scores([fallback, *ranked])
        if np.isnan(scores[0]).any():
            return ranked[0]
        return [fallback, *ranked][np.argmax(_compute_gain_bounds(scores, self._positive))]

    def rank_candidates(self, candidates: Sequence[Params] | None = None) -> list[Params]:
        """Sort evaluated candidates (by default all) best first, dropping degenerate ones."""
        candidates = list(candidates or self._scores)
        if not candidates:
            return []
        scores = np.array([self._scores[params] for params in candidates])
        (valid,) = np.nonzero(~np.isnan(scores).any(axis=1))
        metrics = self._criterion(scores[valid], self._positive)
        return [candidates[index] for index in valid[np.argsort(-metrics, kind="stable")]]

    def compute_nested_scores(self, best: Params) -> np.ndarray | None:
        """Return held-out scores of the target subjects without the selection bias of `best`.

        The winner among hundreds of candidates has optimistic scores, and risks calibrated on them
        would be overconfident. So each fold is scored by the candidate that wins on the other
        folds, rescaled to the mean and standard deviation of `best`.
        """
        valid = set(self.rank_candidates())
        if best not in valid:
            return None
        best_scores = self._scores[best]
        scores = np.array([row for params, row in self._scores.items() if params in valid])
        nested = np.empty_like(best_scores)
        for rows in (fold.held_out for fold in self.folds.inner):
            metrics = self._criterion(np.delete(scores, rows, 1), np.delete(self._positive, rows))
            winner = scores[np.argmax(metrics)]
            z_scores = (winner[rows] - winner.mean()) / (winner.std() or 1)
            nested[rows] = best_scores.mean() + best_scores.std() * z_scores
        return nested
