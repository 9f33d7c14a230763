"""The report's section on selected features."""

import pandas as pd
from matplotlib.figure import Figure

from prodromal.cohort.columns import get_modality
from prodromal.evaluation.analyses.selection import SUMMARY_COLUMNS, get_strongest_count
from prodromal.evaluation.result import Evaluation
from prodromal.report.figures.brain_maps import MAX_REGION_COUNT, get_install_hint, plot_brain_maps

_MAX_METHOD_COUNT, _MAX_FEATURE_COUNT = 4, 20
_UNUSED_DETAILS = {"importance": 0, "direction": "", "direction_stability": 0}


def build_selection_section(result: Evaluation) -> dict[str, object]:
    """Return the values of `selection.html`, or none if no method ranks features."""
    frequencies = _combine_frequencies(result)
    if frequencies.columns.empty:
        return {}
    table = frequencies.iloc[:, :_MAX_METHOD_COUNT]
    details = result.strongest.set_index("feature")[SUMMARY_COLUMNS]
    # The sort is stable, so importance breaks the ties between frequencies.
    details = details.reindex(details.index.union(table.index, sort=False)).fillna(_UNUSED_DETAILS)
    totals = (
        table.sum(axis="columns").reindex(details.index).sort_values(ascending=False, kind="stable")
    )
    return {
        "frequencies": table.loc[totals.index[:_MAX_FEATURE_COUNT]],
        "details": details,
        "full_shape": frequencies.shape,
        "weight_ranked_methods": [name for name in table if name in result.strongest.columns[1:]],
        "strongest_count": get_strongest_count(len(frequencies)),
        "max_region_count": MAX_REGION_COUNT,
        "install_hint": get_install_hint(_get_map_frequencies(frequencies)),
    }


def plot_selection_figures(result: Evaluation) -> dict[str, Figure]:
    frequencies = _combine_frequencies(result)
    maps = {} if frequencies.columns.empty else plot_brain_maps(_get_map_frequencies(frequencies))
    return {f"brain_map_{modality}": figure for modality, figure in maps.items()}


def _combine_frequencies(result: Evaluation) -> pd.DataFrame:
    """Return features × methods: those that select come before those that only weight."""
    selection, strongest = result.selection.set_index("feature"), result.strongest
    strongest = strongest.set_index("feature").drop(columns=SUMMARY_COLUMNS)
    return selection.drop(columns=strongest.columns, errors="ignore").join(strongest).fillna(0)


def _get_map_frequencies(frequencies: pd.DataFrame) -> pd.Series:
    """Return the first method's frequencies, with 0 for a modality that it always keeps whole."""
    first = frequencies.iloc[:, 0]
    return first.where(first.groupby(get_modality).transform("min") < 1, 0)
