"""Run a user's scikit-learn classifier with the z-scoring and inner folds of the other methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from prodromal.methods.tabular.base import TabularMethod
from prodromal.methods.tabular.search import HyperparameterSearch, Learner
from prodromal.methods.tabular.training_set import DecisionFunction, TrainingSet


@dataclass(frozen=True, kw_only=True)
class SklearnDecisionFunction(DecisionFunction):
    classifier: Any  # duck-typed, as in scikit-learn
    columns: list[str]

    def compute_scores(self, features: np.ndarray, missing_mask: np.ndarray) -> np.ndarray:
        table = pd.DataFrame(features, columns=self.columns)
        if hasattr(self.classifier, "decision_function"):
            return self.classifier.decision_function(table)
        if hasattr(self.classifier, "predict_proba"):
            return self.classifier.predict_proba(table)[:, 1] - 0.5
        return self.classifier.predict(table) - 0.5


@dataclass(kw_only=True, eq=False, repr=False)
class SklearnAdapter(TabularMethod[None]):
    """Fits a clone of `classifier` to a DataFrame of mean-imputed z-scores, with labels 0 and 1."""

    classifier: Any

    def _make_learner(self, training_set: TrainingSet) -> Learner[None]:
        def fit(candidates: Sequence[None]) -> list[DecisionFunction]:
            classifier, columns = clone(self.classifier), list(training_set.feature_names)
            for name, value in classifier.get_params().items():
                if name.endswith("random_state") and value is None:
                    classifier.set_params(**{name: self.random_state})
            table = pd.DataFrame(training_set.features, columns=columns)
            classifier.fit(table, (training_set.labels > 0).astype(int))
            fitted = SklearnDecisionFunction(np.zeros(0), 0, classifier=classifier, columns=columns)
            return [fitted] * len(candidates)

        return fit

    def _select_hyperparameters(self, search: HyperparameterSearch[None]) -> None:
        return search.select_best([None], None)
