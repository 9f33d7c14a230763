"""Time-to-event performance of the methods that give risks by horizon, on all subjects at risk."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from prodromal.cohort.follow_up import get_recorded_times
from prodromal.cohort.incidence import CONVERTED, EventTimes
from prodromal.cohort.time_to_event import get_tolerance
from prodromal.evaluation.result import Evaluation
from prodromal.evaluation.statistics.concordance import (
    count_c_index_pairs,
    estimate_auc,
    estimate_concordance,
)
from prodromal.methods.base import (
    SupportsHorizons,
    format_risk_column,
    get_default_horizons,
)

RISK_GROUPS = ("low", "middle", "high")
#: The steps of an incidence curve that does not end at a whole month.
_CURVE_STEP_COUNT = 120


def add_survival_risks(evaluation: Evaluation) -> Evaluation:
    """Set `survival_risks` and `horizons`, if a method gives risks by horizon."""
    tested = evaluation.tested
    fitted = [
        (result, predictor)
        for result in evaluation.fold_results
        if isinstance(predictor := result.model.predictor, SupportsHorizons)
    ]
    if not (fitted and tested.uses_event_times and (horizon := evaluation.follow_up.horizon)):
        return evaluation
    max_horizon = min(predictor.max_horizon for _, predictor in fitted)
    horizons = get_default_horizons(tested.window or np.ceil(horizon), max_horizon) or [max_horizon]
    columns = ["risk", *map(format_risk_column, horizons)]
    cohort, recorded, tables = evaluation.at_risk_cohort, get_recorded_times(tested), []
    for result, predictor in fitted:
        table_rows = [*result.predictions.index, *result.unresolved_risks.index]
        indices = cohort.people.index.get_indexer(pd.Index(table_rows))
        held_out = cohort.take(indices)
        risks = result.model.compute_horizon_risks(held_out, [predictor.horizon, *horizons])
        table = held_out.people[["subject"]].assign(
            method=result.model.method,
            repeat=result.repeat,
            fold=result.fold,
            months=recorded["months"].to_numpy()[indices],
            converted=recorded["converted"].to_numpy()[indices],
            **dict(zip(columns, risks.T, strict=True)),
        )
        tables.append(table)
    table = pd.concat(tables).sort_index(kind="stable")
    table = table.sort_values(["method", "repeat"], kind="stable", ignore_index=True)
    return replace(evaluation, survival_risks=table, horizons=horizons)


def compute_survival_metrics(evaluation: Evaluation) -> pd.DataFrame:
    """Return one row for each method and each horizon that the follow-up supports."""
    return pd.DataFrame(
        {"method": method, **row}
        for method, risks, times in _group_by_method(evaluation)
        for row in _summarise_horizons(evaluation, risks, times)
    )


def compute_incidence_curves(evaluation: Evaluation) -> pd.DataFrame:
    """Return one row for each method, month and tertile of the mean risk at the window."""
    curves = []
    for method, risks, times in _group_by_method(evaluation):
        end = evaluation.horizons[-1]
        grid = np.linspace(0, end, int(end) + 1 if end % 1 == 0 else _CURVE_STEP_COUNT + 1)
        months = _reshape_by_repeat(risks, "months")[0]
        mean_risks = _reshape_by_repeat(risks, "risk").mean(axis=0)
        tertiles = np.searchsorted(np.quantile(mean_risks, [1 / 3, 2 / 3]), mean_risks)
        for tertile in np.unique(tertiles):
            mask = tertiles == tertile
            group_times = times.take(mask)
            columns = {
                "method": method,
                "risk_group": RISK_GROUPS[tertile],
                "months": grid,
                "incidence": [group_times.estimate_outcomes(month).incidence for month in grid],
                "at_risk": mask.sum() - np.searchsorted(np.sort(months[mask]), grid),
            }
            curves.append(pd.DataFrame(columns))
    return pd.concat(curves, ignore_index=True) if curves else pd.DataFrame()


def _group_by_method(evaluation: Evaluation) -> Iterator[tuple[str, pd.DataFrame, EventTimes]]:
    """Yield each method, its `survival_risks`, and the event times in the same subject order."""
    if evaluation.horizons and (times := evaluation.follow_up.times):
        times = times.take(np.argsort(evaluation.at_risk_cohort.people.index))
        for method, risks in evaluation.survival_risks.groupby("method"):
            yield str(method), risks, times


def _reshape_by_repeat(risks: pd.DataFrame, column: str) -> np.ndarray:
    """Return `column` as (repeats, subjects)."""
    return risks[column].to_numpy().reshape(risks["repeat"].nunique(), -1)


def _name_interval(name: str, values: tuple[float, float, float]) -> dict[str, float]:
    return dict(zip([name, f"{name}_low", f"{name}_high"], values, strict=True))


def _summarise_horizons(
    evaluation: Evaluation, risks: pd.DataFrame, times: EventTimes
) -> Iterator[dict[str, float]]:
    error_factor, strata = evaluation.standard_error_factor, evaluation.at_risk_strata
    if strata is not None:
        strata = strata[np.argsort(evaluation.at_risk_cohort.people.index)]
    months, events = (_reshape_by_repeat(risks, name)[0] for name in ("months", "converted"))
    counts = count_c_index_pairs(_reshape_by_repeat(risks, "risk"), months, events, strata)
    event_count = int((events[counts[1] > 0] == CONVERTED).sum())
    c_index = _name_interval("c_index", estimate_concordance(counts, event_count, error_factor))
    window = np.ceil(evaluation.follow_up.horizon or 0)
    for horizon in evaluation.horizons:
        outcomes = times.estimate_outcomes(horizon, get_tolerance(horizon))
        if not (outcomes.is_supported if horizon > window else outcomes.is_complete):
            continue
        horizon_risks = _reshape_by_repeat(risks, format_risk_column(horizon))
        auc = estimate_auc(horizon_risks, outcomes.observed, error_factor, strata, outcomes.weights)
        yield {
            "months": horizon,
            **_name_interval("auc", auc),
            "mean_risk": horizon_risks.mean(),
            "incidence": outcomes.incidence,
            "converted": round(outcomes.observed.sum()),
            "at_risk": (months >= horizon).sum(),
            **c_index,
        }
