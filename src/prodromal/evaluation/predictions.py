"""Score held-out subjects, and assemble the predictions of all folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.features import hide_modalities
from prodromal.cohort.follow_up import get_horizon
from prodromal.cohort.participants import Participants
from prodromal.methods.base import SupportsImages
from prodromal.model.calibration import can_score_unresolved
from prodromal.model.model import Model

if TYPE_CHECKING:  # that module imports PyTorch
    from prodromal.evaluation.images.diagnostics import ImageDiagnostics


@dataclass(frozen=True)
class FoldResult:
    """One fitted model and its outputs for the subjects who were held out of it."""

    repeat: int
    fold: int
    model: Model
    #: `Model.score_cohort` of the held-out target subjects, indexed by table row.
    predictions: pd.DataFrame
    #: Risks of the held-out unresolved subjects, indexed by table row. NaN if they lack an input.
    unresolved_risks: pd.Series
    image_diagnostics: "ImageDiagnostics | None"


def select_unresolved(
    participants: Participants, hidden_modalities: Sequence[str], rows: np.ndarray | None = None
) -> Cohort | None:
    """Return the unresolved subjects to score, or None if there are none or no event times."""
    unresolved = participants.unresolved
    if not len(unresolved) or get_horizon(participants) is None:
        return None
    return hide_modalities(unresolved if rows is None else unresolved.take(rows), hidden_modalities)


def score_held_out(
    model: Model, held_out: Cohort, unresolved: Cohort | None, repeat: int = 1, fold: int = 1
) -> FoldResult:
    """Apply `model` to held-out subjects: labelled ones, and those with a time but no label."""
    risks = pd.Series(np.nan, unresolved.people.index if unresolved else [], float)
    if unresolved and can_score_unresolved(model.predictor, unresolved):
        risks = model.score_cohort(unresolved)["risk"]
    predictions, diagnostics = model.score_cohort(held_out), None
    if isinstance(model.predictor, SupportsImages):
        from prodromal.evaluation.images.diagnostics import compute_image_diagnostics

        diagnostics = compute_image_diagnostics(model, held_out)
    return FoldResult(repeat, fold, model, predictions, risks, diagnostics)


def build_prediction_table(
    fold_results: list[FoldResult], tested: Participants, weights: np.ndarray
) -> pd.DataFrame:
    """Return one row for each method, repeat and subject. `weights` is (target subjects,)."""
    labels = pd.DataFrame(
        {"label": tested.positive[tested.target].astype(int), "weight": weights},
        index=tested.cohort.people.index[tested.target],
    )
    levels = ["method", "repeat", "fold"]
    keys = [(result.model.method, result.repeat, result.fold) for result in fold_results]
    table = pd.concat([result.predictions for result in fold_results], keys=keys, names=levels)
    table = table.reset_index(levels)
    table["order"] = pd.factorize(table["method"])[0]
    table = table.join(labels).reset_index(names="row").sort_values(["order", "repeat", "row"])
    # Risks from only the calibrated folds would be a biased sample, so all are dropped.
    table.loc[table["risk"].isna().groupby(table["method"]).transform("any"), "risk"] = None
    columns = ["subject", *levels, "label", "score", "risk", "predicted", "weight"]
    if "risk_without_pattern" in table:
        table = table.fillna({"risk_without_pattern": table["risk"]})
        columns.append("risk_without_pattern")
    return table[columns].reset_index(drop=True)


def stack_unresolved_risks(fold_results: list[FoldResult], unresolved: Cohort) -> np.ndarray:
    """Return one method's risks as (repeats, unresolved subjects), with NaN where it has none."""
    repeat_count = max(result.repeat for result in fold_results)
    risks = np.full((repeat_count, len(unresolved)), np.nan)
    for result in fold_results:
        columns = unresolved.people.index.get_indexer(result.unresolved_risks.index)
        risks[result.repeat - 1, columns] = result.unresolved_risks
    return risks
