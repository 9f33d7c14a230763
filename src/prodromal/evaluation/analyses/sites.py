"""Site confounding: whether site alone predicts the label, and AUCs within sites."""

from itertools import combinations

import numpy as np
import pandas as pd

from prodromal.cohort.participants import Participants
from prodromal.cohort.sites import get_sites
from prodromal.cohort.strata import get_site_names
from prodromal.evaluation.result import Evaluation
from prodromal.evaluation.statistics.concordance import (
    count_auc_pairs,
    count_smaller_class,
    estimate_auc,
)
from prodromal.evaluation.statistics.metrics import MIN_CLASS_SIZE, PredictionArrays
from prodromal.evaluation.statistics.uncertainty import (
    COMPARISON_COLUMNS,
    DELONG_COLUMNS,
    summarise_difference,
)

PERMUTATION_COUNT = 9999
WITHIN_SITE_COLUMNS = ["auc_within_sites", "auc_within_sites_low", "auc_within_sites_high"]

_SIGNIFICANCE_LEVEL = 0.05
#: A site's positive rate is shrunk toward the overall rate with the weight of this many subjects.
_PRIOR_WEIGHT = 2


def check_site_confounding(evaluation: Evaluation) -> pd.DataFrame:
    """Return one row for each cohort with sites: how well site separates its target classes."""
    return _tabulate_site_tests(evaluation.cohorts, evaluation.seed)


def is_site_confounded(evaluation: Evaluation) -> bool:
    """Return whether sites were held out, or site predicts the label of the scored subjects."""
    if evaluation.held_out_sites:
        return True
    return is_predicted_by_site(evaluation.tested, evaluation.seed)


def is_predicted_by_site(participants: Participants, seed: int) -> bool:
    return bool(_tabulate_site_tests([participants], seed)["predicts"].any())


def get_auc_strata(evaluation: Evaluation) -> np.ndarray | None:
    """Return each scored subject's site, if AUCs must compare subjects within sites."""
    return get_sites(evaluation.scored_cohort) if evaluation.is_site_confounded else None


def _tabulate_site_tests(cohorts: list[Participants], seed: int) -> pd.DataFrame:
    rows = []
    for participants in cohorts:
        cohort, target = participants.cohort, participants.target
        sites = get_site_names(cohort.take(target))
        if sites is None or min(participants.get_class_sizes(target)) < 2:
            continue
        codes = pd.factorize(sites)[0]
        sizes, positives = np.bincount(codes), np.bincount(codes, participants.positive[target])
        auc = compute_site_auc(sizes, positives)
        p_value = compute_site_p_value(sizes, positives, seed)
        is_significant = p_value < _SIGNIFICANCE_LEVEL
        rows.append((cohort.table.name, len(sizes), len(codes), auc, p_value, is_significant))
    return pd.DataFrame(rows, columns=["table", "sites", "people", "auc", "p_value", "predicts"])


def build_site_notes(site_check: pd.DataFrame) -> list[str]:
    return [
        f"Site alone predicts the label in {row['table']} (AUC {row['auc']:.2f}, p = "
        f"{row['p_value']:.2g}). A method can score well by recognising the site, so only the "
        "AUC within sites is a fair measure."
        for row in site_check.to_dict("records")
        if row["predicts"]
    ]


def compute_site_auc(sizes: np.ndarray, positives: np.ndarray) -> float:
    """Return the leave-pair-out AUC of the site's positive rate. Both arguments are (sites,).

    Leave-one-out and k-fold estimates fall below 0.5 by chance, since removing a positive subject
    lowers their site's rate. Both subjects of a pair are scored from the same data, so this cannot.
    """
    negatives = sizes - positives
    prior = _PRIOR_WEIGHT * (positives.sum() - 1) / (sizes.sum() - 2)
    positive_scores, negative_scores = (
        (positives - removed + prior) / (sizes - 1 + _PRIOR_WEIGHT) for removed in (1, 0)
    )
    signs = np.sign((positive_scores[:, np.newaxis] - negative_scores).round(12))
    np.fill_diagonal(signs, 0)
    return float(0.5 + positives @ signs @ negatives / positives.sum() / negatives.sum() / 2)


def compute_site_p_value(sizes: np.ndarray, positives: np.ndarray, seed: int) -> float:
    """Return the permutation p-value of Pearson's chi-square, which is valid for small sites."""
    rng = np.random.default_rng(seed)
    permuted = rng.multivariate_hypergeometric(sizes, int(positives.sum()), PERMUTATION_COUNT)
    # With fixed margins, chi-square is monotonic in this sum.
    observed, null_values = positives**2 @ (1 / sizes), permuted**2 @ (1 / sizes)
    return float((1 + (null_values >= observed - 1e-9).sum()) / (1 + PERMUTATION_COUNT))


def compute_within_site_aucs(evaluation: Evaluation) -> pd.DataFrame:
    """Return each method's fraction of concordant same-site pairs, with its 95% interval.

    When each site is held out in turn, an AUC over all sites compares risks from different models.
    A site with many converters leaves few in training and so gets low risks, which lowers that AUC.
    Features that reveal such a site can raise it. Pairs within a site have neither bias.
    """
    sites, error_factor = get_sites(evaluation.scored_cohort), evaluation.standard_error_factor
    rows = [
        estimate_auc(arrays.ranking, arrays.positive, error_factor, sites)
        for arrays in evaluation.prediction_arrays.values()
    ]
    return pd.DataFrame(rows, columns=WITHIN_SITE_COLUMNS)


def compute_within_site_difference(
    first: np.ndarray, second: np.ndarray, positive: np.ndarray, sites: np.ndarray
) -> tuple[float, float, float]:
    """Return the within-site AUCs of two (repeats, subjects) rankings, and their paired error.

    The standard error of their difference is DeLong's, stratified by site. All three are NaN if a
    class has fewer than `MIN_CLASS_SIZE` subjects with a pair.
    """
    counts, (second_concordant, _) = (
        count_auc_pairs(ranking, 1.0 * positive, 1.0 - positive, sites)
        for ranking in (first, second)
    )
    if count_smaller_class(counts, positive) < MIN_CLASS_SIZE:
        return np.nan, np.nan, np.nan
    (first_concordant, pair_counts), total = counts, counts[1].sum()
    first_auc, second_auc = first_concordant.sum() / total, second_concordant.sum() / total
    influences = first_concordant - second_concordant - (first_auc - second_auc) * pair_counts
    return first_auc, second_auc, float(np.linalg.norm(influences) / (total / 2))


def compute_stratified_delong_tests(
    arrays: dict[str, PredictionArrays], sites: np.ndarray
) -> pd.DataFrame:
    """Return the p-value of the within-site AUC difference for each pair of methods and repeat."""
    rows = []
    for (name, first), (other_name, second) in combinations(arrays.items(), 2):
        for index in range(len(first.ranking)):
            rankings = first.ranking[[index]], second.ranking[[index]]
            auc, other_auc, error = compute_within_site_difference(*rankings, first.positive, sites)
            *_, p_value = summarise_difference(auc - other_auc, error)
            rows.append((name, other_name, index + 1, p_value))
    return pd.DataFrame(rows, columns=DELONG_COLUMNS)


def compare_within_sites(evaluation: Evaluation) -> pd.DataFrame:
    """Return the difference in within-site AUC for each pair of methods, with its tests."""
    arrays, sites, rows = evaluation.prediction_arrays, get_sites(evaluation.scored_cohort), []
    for _, tests in evaluation.delong.groupby(["method", "against"], sort=False):
        name, other_name = tests["method"].iloc[0], tests["against"].iloc[0]
        auc, other_auc, error = compute_within_site_difference(
            arrays[name].ranking, arrays[other_name].ranking, arrays[name].positive, sites
        )
        error *= evaluation.standard_error_factor
        difference = summarise_difference(auc - other_auc, error, arrays[name].min_class_size)
        rows.append((name, other_name, *difference, np.median(tests["p_value"])))
    return pd.DataFrame(rows, columns=COMPARISON_COLUMNS)
