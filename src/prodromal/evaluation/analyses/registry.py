"""The function behind each computed attribute of `Evaluation`.

To add a table, write a function of an `Evaluation`, list it here and declare its attribute there.
The function must not run a model: store what it needs in a field, from `runner` or `api`.
"""

from collections.abc import Callable

from prodromal.evaluation.analyses import (
    added_value,
    associations,
    calibration,
    missing_modalities,
    panels,
    performance,
    permutations,
    selection,
    sites,
    subgroups,
    survival,
    thresholds,
)
from prodromal.evaluation.result import Evaluation

ANALYSES: dict[str, Callable[[Evaluation], object]] = {
    "metrics": performance.compute_metric_table,
    "comparisons": performance.compare_methods,
    "delong": performance.compute_delong_tests,
    "bootstrap_tables": performance.compute_bootstrap_tables,
    "synthesis": performance.collect_synthesis_quality,
    "notes": performance.collect_notes,
    "selection": selection.compute_selection_frequencies,
    "strongest": selection.rank_strongest_features,
    "panels": panels.compute_panel_metrics,
    "panel_selection": panels.compute_panel_frequencies,
    "permutations": permutations.compute_permutation_tests,
    "subgroups": subgroups.compute_subgroup_metrics,
    "missing_patterns": missing_modalities.compute_pattern_metrics,
    "modality_gains": missing_modalities.compute_modality_gains,
    "added_value": added_value.compute_added_value,
    "associations": associations.compute_associations,
    "thresholds": thresholds.compute_threshold_metrics,
    "calibration": calibration.compute_calibration_curves,
    "net_benefit": calibration.compute_net_benefits,
    "site_check": sites.check_site_confounding,
    "is_site_confounded": sites.is_site_confounded,
    "auc_strata": sites.get_auc_strata,
    "survival": survival.compute_survival_metrics,
    "survival_curves": survival.compute_incidence_curves,
}
