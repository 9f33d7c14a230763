"""The sentences on panels and on the permutation test."""

from collections.abc import Iterator

import pandas as pd

from prodromal.errors import format_list
from prodromal.evaluation.result import Evaluation

#: A panel whose AUC is at most this far below the full model's counts as close to it.
AUC_MARGIN = 0.02


def select_best_panels(result: Evaluation) -> pd.DataFrame:
    """Return the rows of `panels` for the highest-ranked method that has any."""
    panels = result.panels
    method = next(name for name in result.ranked_methods if name in set(panels["method"]))
    return panels[panels["method"] == method]


def summarise_panels(result: Evaluation) -> str:
    if result.panels["auc"].isna().all():
        return ""
    rows = select_best_panels(result)
    close = rows[rows["auc_difference"] >= -AUC_MARGIN]
    row = close.iloc[0] if len(close) else rows.iloc[-1]
    text = (
        "With a panel of {panel_size}, {method} reached an AUC of {auc:.2f} (95% interval "
        "{auc_low:.2f} to {auc_high:.2f}), against {auc_full:.2f} with all features."
    ).format_map(row)
    if row["auc_low"] <= 0.5:
        return f"{text} There is no clear sign that this panel predicts better than chance."
    if close.empty:
        return f"{text} No size that was tried came within {AUC_MARGIN} of that."
    if len(rows) > 1:
        text += (
            f" Of {len(rows)} sizes, it is the smallest that lost at most {AUC_MARGIN}. The size "
            "was picked by these results, so its AUC looks a little better than it is."
        )
    if row["low"] < -AUC_MARGIN:
        text += f" The true loss could be as large as {-row['low']:.2f}."
    return text


def summarise_permutations(result: Evaluation) -> str:
    tests = result.permutations
    if tests.empty:
        return ""
    row = tests[tests["method"] == result.ranked_methods[0]].iloc[0]
    count, p_value = row["permutations"], row["adjusted_p_value"]
    return (
        f"In {count} reruns on shuffled data, {round(p_value * (count + 1)) - 1} gave an AUC as "
        f"high as that of {row['method']} (permutation test, p = {p_value:.2g})."
    )


def describe_panels_and_permutations(result: Evaluation) -> Iterator[str]:
    """Yield the sentences of the methods section."""
    if not result.panels.empty:
        yield (
            f"Panels of {format_list(map(str, result.panels['panel_size'].unique()), 20)} features "
            "were selected by forward ridge regression on normal scores, anew in each training set "
            "and in each of its inner folds."
        )
    if not result.permutations.empty:
        yield (
            f"The whole procedure, with the first repeat's folds, was rerun on "
            f"{len(result.permuted_aucs)} permutations of the target people's features within "
            "sites. P-values were adjusted by the maximum AUC over all methods and panels."
        )
