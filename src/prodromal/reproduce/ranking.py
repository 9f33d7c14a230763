"""Describe whether a run reproduces a paper's ranking of methods."""

from typing import NamedTuple

import pandas as pd

from prodromal.errors import format_list

#: AUCs that are closer than this print identically, and count as a tie.
_TIE_TOLERANCE = 0.0005


class RankingComparison(NamedTuple):
    #: Whether the paper's method has a higher AUC than all the paper's comparators.
    holds: bool
    text: str


def compare_ranking(block: pd.DataFrame, reference: str) -> RankingComparison | None:
    """Compare one block's results. Return None unless `reference` and a comparator both ran."""
    proposed = block[block["method"] == reference]
    others = block[block["method"] != reference].sort_values("auc", ascending=False, kind="stable")
    is_added = others["paper_name"] == ""
    comparators, added = others[~is_added], others[is_added]
    if proposed.empty or comparators.empty:
        return None
    auc, name = proposed["auc"].item(), _format_aucs(proposed)
    unbeaten = comparators[comparators["auc"] > auc - _TIE_TOLERANCE]
    if unbeaten.empty:
        sentences = [f"As in the paper, {name} has the highest AUC of the paper's methods."]
        if inconclusive := _format_aucs(comparators[~_is_significant(comparators)]):
            sentences.append(f"Its lead over {inconclusive} could be chance.")
    else:
        sentences = [f"The paper's ranking does not hold: {_describe_deficit(name, auc, unbeaten)}"]
    if proposed["auc_low"].item() <= 0.5:
        sentences.append(f"There is no clear sign that {reference} does better than chance.")
    sentences += _describe_reversals(block)
    if len(better := added[added["auc"] > auc - _TIE_TOLERANCE]):
        sentences.append(f"Beyond the paper's methods, {_describe_deficit(reference, auc, better)}")
    return RankingComparison(unbeaten.empty, " ".join(sentences))


def describe_trend(accuracy: pd.Series, subject_count: int) -> str:
    """Describe the change over the search rounds. Under one subject per repeat is no change."""
    change = (accuracy.iloc[-1] - accuracy.iloc[0]) * subject_count
    return "stays level" if round(abs(change), 6) < 1 else "rises" if change > 0 else "falls"


def _describe_deficit(name: str, auc: float, unbeaten: pd.DataFrame) -> str:
    is_ahead = unbeaten["auc"] >= auc + _TIE_TOLERANCE
    masks = {
        "clearly behind {}": is_ahead & _is_significant(unbeaten),
        "behind {}, which could be chance": is_ahead & ~_is_significant(unbeaten),
        "level with {}": ~is_ahead,
    }
    parts = [
        template.format(_format_aucs(unbeaten[rows]))
        for template, rows in masks.items()
        if rows.any()
    ]
    return f"{name} is {'; and '.join(parts)}."


def _describe_reversals(block: pd.DataFrame) -> list[str]:
    """Return a sentence on the pairs whose published order of AUCs is reversed, if any."""
    rows = block.dropna(subset="published_auc")
    published, observed = (
        rows[column].to_numpy()[:, None] - rows[column].to_numpy()
        for column in ("published_auc", "auc")
    )
    is_reversed = observed[published > 0] <= -_TIE_TOLERANCE
    if len(is_reversed) < 2 or not is_reversed.any():
        return []
    counts = f"{is_reversed.sum()} of the {len(is_reversed)}"
    return [f"The order is reversed in {counts} pairs that the paper ranks."]


def _is_significant(rows: pd.DataFrame) -> pd.Series:
    return rows["bootstrap_p"] < 0.05


def _format_aucs(rows: pd.DataFrame) -> str:
    return format_list(map("{} ({:.3f})".format, rows["method"], rows["auc"]), 20)
