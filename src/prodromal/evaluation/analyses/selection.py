"""How often each feature was selected, and how much each contributes to a dense linear model."""

from collections import Counter
from typing import cast

import numpy as np
import pandas as pd

from prodromal.cohort.features import MIN_SUBJECT_COUNT
from prodromal.cohort.sites import get_sites
from prodromal.evaluation.result import Evaluation
from prodromal.methods.base import SupportsExplanation
from prodromal.methods.encoding import FeatureEncoder
from prodromal.model.model import Model

#: The columns of `strongest` that follow those of the methods.
SUMMARY_COLUMNS = ["importance", "direction", "direction_stability", "auc"]
_MAX_STRONGEST_COUNT = 20


def compute_selection_frequencies(evaluation: Evaluation) -> pd.DataFrame:
    """Return `feature` and, for each method that selects, the fraction of its fits that used it."""
    features, fractions = evaluation.tested.cohort.features.columns, {}
    for method in evaluation.methods:
        models = evaluation.get_models(method)
        if any(model.training.selected_features is not None for model in models):
            counts = Counter(name for model in models for name in _get_selected_features(model))
            fractions[method] = [counts[name] / len(models) for name in features]
    table = pd.DataFrame(fractions, index=features).rename_axis("feature")
    return table.iloc[np.argsort(-table.sum(axis="columns"), kind="stable")].reset_index()


def rank_strongest_features(evaluation: Evaluation) -> pd.DataFrame:
    """Rank the features of the linear methods that mostly keep all of them.

    A feature's importance in a fit is its standardised weight times the separation of the classes
    by that feature alone (Pratt's measure, on ranks), as a fraction of the total. A large weight on
    a feature without signal, such as one that cancels another's noise, therefore counts for little.
    Each method's column is the fraction of its fits in which the feature was among the strongest.
    """
    methods = [name for name in evaluation.methods if _is_dense(evaluation.get_models(name))]
    if not methods:
        return pd.DataFrame(columns=["feature", *SUMMARY_COLUMNS])
    columns = _measure_columns(evaluation)
    fits = [(name, model) for name in methods for model in evaluation.get_models(name)]
    predictors = (cast(SupportsExplanation, model.predictor) for _, model in fits)
    effects = pd.concat([predictor.compute_effects() for predictor in predictors], axis="columns")
    effects = effects.reindex(columns.index).fillna(0)
    products = effects.mul(columns["separation"], axis="index").groupby(columns["feature"]).sum()
    fractions = (products / products.abs().sum()).fillna(0)
    count = get_strongest_count(evaluation.tested.cohort.features.shape[1])
    is_strongest = (fractions.rank(ascending=False, method="first") <= count) & (fractions > 0)
    table = is_strongest.T.groupby(np.array([name for name, _ in fits]), sort=False).mean().T
    table["importance"] = fractions.mean(axis="columns")
    table = table.join(_summarise_directions(columns, effects)).rename_axis("feature")
    return table.sort_values("importance", ascending=False, kind="stable").reset_index()


def get_strongest_count(feature_count: int) -> int:
    """Return how many of a model's features count as strongest: a quarter, up to a limit."""
    return min(_MAX_STRONGEST_COUNT, -(-feature_count // 4))


def _measure_columns(evaluation: Evaluation) -> pd.DataFrame:
    """Return each encoded column's `feature`, its `auc` alone, and its signed class `separation`.

    The separation is proportional to the AUC's excess over 0.5, and to the fraction measured.
    """
    participants = evaluation.cohorts[0]
    cohort, positive = participants.cohort, participants.positive[participants.target]
    encoder = FeatureEncoder.from_cohort(cohort)
    values = pd.DataFrame(encoder.encode(cohort)[participants.target])
    is_stratified = evaluation.auc_strata is not None
    strata = get_sites(cohort)[participants.target] if is_stratified else np.zeros(len(values))
    excess, pair_counts = np.zeros((2, values.shape[1]))
    for mask in strata == np.c_[np.unique(strata)]:
        ranks = values[mask].rank()
        cases = ranks[positive[mask]]
        excess += (cases - ranks.mean()).sum().to_numpy()
        pair_counts += (cases.count() * (ranks.count() - cases.count())).to_numpy()
    pair_counts = np.maximum(pair_counts, 1)
    class_sizes = np.minimum(values[positive].count(), values[~positive].count())
    table = {
        "feature": encoder.column_features,
        "separation": excess / np.sqrt(pair_counts),
        "auc": np.where(class_sizes >= MIN_SUBJECT_COUNT, 0.5 + excess / pair_counts, np.nan),
    }
    return pd.DataFrame(table, index=encoder.column_names)


def _summarise_directions(columns: pd.DataFrame, effects: pd.DataFrame) -> pd.DataFrame:
    """Return, by feature, the values that raise the risk, how many fits agree, and their AUC.

    A categorical feature is described by its level with the largest mean effect.
    """
    means = effects.mean(axis="columns")
    is_rising, is_numeric = means > 0, columns.index == columns["feature"]
    levels = [name.removeprefix(f"{feature}=") for name, feature in columns["feature"].items()]
    directions = np.where(
        is_numeric,
        np.where(is_rising, "higher", "lower"),
        np.where(is_rising, "", "not ") + np.array(levels, str),
    )
    table = columns[["feature"]].assign(
        direction=np.where(means == 0, "", directions),
        direction_stability=(effects.mul(means, axis="index") > 0).mean(axis="columns"),
        auc=columns["auc"].where(is_rising, 1 - columns["auc"]),
    )
    return table.loc[means.abs().groupby(columns["feature"]).idxmax()].set_index("feature")


def _get_selected_features(model: Model) -> list[str]:
    selected = model.training.selected_features
    return model.predictor.encoder.features if selected is None else selected


def _is_dense(models: list[Model]) -> bool:
    """Return whether all `models` are linear, and at least half of them use every feature."""
    if not all(isinstance(model.predictor, SupportsExplanation) for model in models):
        return False
    uses_all = [
        (selected := model.training.selected_features) is None
        or (
            not model.training.reduced_modalities
            and len(selected) == len(model.predictor.encoder.features)
        )
        for model in models
    ]
    return 2 * sum(uses_all) >= len(models)
