"""A plain-language summary of an evaluation."""

from collections import Counter

import numpy as np
import pandas as pd

from prodromal.cohort.columns import get_modality
from prodromal.errors import format_list
from prodromal.evaluation.analyses.added_value import REFERENCE_NAME
from prodromal.evaluation.result import Evaluation
from prodromal.evaluation.statistics.metrics import MIN_CLASS_SIZE
from prodromal.report.text.panels import summarise_panels, summarise_permutations

#: A smaller difference does not show in two decimal places.
_MIN_AUC_DIFFERENCE = 0.01


def summarise_evaluation(result: Evaluation) -> list[str]:
    """Return a few short paragraphs, the most important first."""
    best = _get_best_metrics(result)
    if np.isnan(best["auc"]):
        return describe_auc_limits(result)
    paragraphs = [
        _describe_best_auc(result, best),
        _explain_metrics(result, best),
        *describe_auc_limits(result),
        describe_site_rates(result),
        _join_sentences(
            _describe_comparators(result, best),
            _describe_added_value(result, best),
            _describe_comparisons(result, best),
            summarise_permutations(result),
        ),
        _join_sentences(_describe_calibration(result, best), summarise_survival(result)),
        summarise_panels(result),
        _describe_generalisability(result),
    ]
    return [paragraph for paragraph in paragraphs if paragraph]


def _join_sentences(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def _get_method_titles(result: Evaluation) -> dict[str, str]:
    """Return each method's title, or its name if several methods have that title."""
    titles = {name: method.title for name, method in result.methods.items()}
    title_counts = Counter(titles.values())
    return {name: name if title_counts[title] > 1 else title for name, title in titles.items()}


def _get_best_metrics(result: Evaluation) -> pd.Series:
    return result.metrics[result.metrics["method"] == result.ranked_methods[0]].iloc[0]


def describe_auc_limits(result: Evaluation) -> list[str]:
    """Return why there is no AUC, or which other AUC would mislead."""
    best, paragraphs = _get_best_metrics(result), []
    if not result.has_enough_events:
        rarer_class = result.tested.task.class_names[int(best["positives"] > best["negatives"])]
        return [
            f"Too few events: fewer than {MIN_CLASS_SIZE} of the people scored are {rarer_class}. "
            "No AUC, comparison or curve can be estimated from so few."
        ]
    if np.isnan(best["auc"]):
        return [
            "Prediction cannot be told apart from recognising the site: too few people share a "
            "site with someone of the other class. Do not quote the measures that pool the sites."
        ]
    if result.is_site_confounded:
        cause = (
            "they compare risks from models that were trained on different sites"
            if result.held_out_sites
            else "site alone predicts the label, so recognising the site improves them"
        )
        paragraphs.append(
            f"Do not quote the AUC over all sites, or the other measures that pool them: {cause}. "
            "Methods are ranked and compared by the AUC within sites."
        )
    labelled_auc = best.get("auc_labelled", best["auc"])
    if labelled_auc - best.get("auc_at_risk", np.nan) >= _MIN_AUC_DIFFERENCE:
        paragraphs.append(
            "Some people have no label, because they converted between two visits on either side "
            "of the window's end. They are the hardest to rank. With them the AUC is "
            "{auc_at_risk:.2f} ({auc_at_risk_low:.2f} to {auc_at_risk_high:.2f}), which is the "
            "figure to expect in new people. Sensitivity, specificity and the ROC curve leave them "
            "out, and are a little high.".format_map(best)
        )
    return paragraphs


def summarise_survival(result: Evaluation) -> str:
    if result.survival.empty or np.isnan(result.survival["c_index"].iloc[0]):
        return ""
    event = result.tested.task.outcome_name or "conversion"
    row, scope = result.survival.iloc[0], " within sites" * result.is_site_confounded
    value = "{c_index:.2f} (95% interval {c_index_low:.2f} to {c_index_high:.2f})".format_map(row)
    return f"For the time to {event}, {row['method']} reached a C-index{scope} of {value}."


def _describe_best_auc(result: Evaluation, best: pd.Series) -> str:
    title = _get_method_titles(result)[best["method"]]
    method = f"the best method, {title}," if len(result.methods) > 1 else title
    value = "{auc:.2f} (95% interval {auc_low:.2f} to {auc_high:.2f})".format_map(best)
    auc = f"an AUC{'' if result.auc_strata is None else ' within sites'} of {value}"
    subject_count = best["positives"] + best["negatives"]
    if best["auc_low"] <= 0.5:
        caveat = "There is no clear sign of prediction better than chance"
        return f"{caveat}: in {subject_count} people, {method} reached {auc}."
    return f"In {subject_count} people whom it had not seen, {method} reached {auc}."


def _explain_metrics(result: Evaluation, best: pd.Series) -> str:
    positive, negative = result.tested.task.class_names
    is_within_sites = result.auc_strata is not None
    origin, scope = (
        (", both from the same site", ", over all sites,") if is_within_sites else ("", "")
    )
    pair = f"one {positive} and one {negative} person"
    if not (task := result.tested.task).diagnostic:
        pair = f"one person who went on to {task.outcome} ({positive}) and one who did not"
        pair += f" ({negative})"
    rank_percentage = round(100 * float(f"{best['auc']:.2f}"))  # rounded as in the headline
    return (
        f"Given {pair}{origin}, it ranked the first "
        f"higher {rank_percentage} times in 100, where guessing gives 50. At its threshold"
        f"{scope} it found {best['sensitivity']:.0%} of the {best['positives']} {positive} people, "
        f"and wrongly flagged {1 - best['specificity']:.0%} of the {best['negatives']} {negative} "
        "people."
    )


def describe_site_rates(result: Evaluation) -> str:
    """Name the site with the lowest sensitivity or specificity, if that is clearly below all."""
    best, groups, clauses = _get_best_metrics(result), result.subgroups, []
    sites = groups[(groups["by"] == "site") & (groups["method"] == best["method"])]
    for rate in ("sensitivity", "specificity"):
        if len(low := sites[sites[f"{rate}_high"] < best[f"{rate}_low"]]):
            site = low.loc[low[rate].idxmin()]
            limits = f"{site[f'{rate}_low']:.0%} to {site[f'{rate}_high']:.0%}"
            clauses.append(f"{rate} was only {site[rate]:.0%} ({limits}) at {site['group']}")
    if not clauses:
        return ""
    return f"Its threshold did not suit every site: {', and '.join(clauses)}."


def _describe_comparators(result: Evaluation, best: pd.Series) -> str:
    pairs = result.comparisons[result.comparisons["method"] == best["method"]].set_index("against")
    aucs, sentences = result.metrics.set_index("method")["auc"], []
    for name in result.comparators:
        pair, comparator = pairs.loc[name], f"{name} alone ({aucs[name]:.2f})"
        # Bonferroni correction, since the best method was selected among all.
        is_significant = pair["p_value"] < 0.05 / len(result.methods)
        if aucs[name] < 0.5:
            sentences.append(f"{comparator} did worse than chance, and may be reversed.")
        elif is_significant:
            verdict = "better" if pair["auc_difference"] > 0 else "worse"
            sentences.append(f"It did {verdict} than {comparator}.")
        else:
            sentences.append(f"Its difference from {comparator} could be chance.")
    return " ".join(sentences)


def _describe_comparisons(result: Evaluation, best: pd.Series) -> str:
    pairs = result.comparisons[~result.comparisons["against"].isin(result.comparators)]
    if not (pair_count := len(pairs)):
        return ""
    pairs = pairs[(pairs["method"] == best["method"]) | (pairs["against"] == best["method"])]
    comparators = pairs["against"].where(pairs["method"] == best["method"], pairs["method"])
    aucs = result.metrics.set_index("method")["auc"]
    comparators, titles = (
        comparators.sort_values(key=lambda names: -names.map(aucs)),
        _get_method_titles(result),
    )
    names = pd.Series(
        [f"{titles[name]} ({aucs[name]:.2f})" for name in comparators], comparators.index
    )
    # Bonferroni correction over all pairs, since the best method was selected among all.
    is_significant = pairs["p_value"] < 0.05 / pair_count
    sentences = []
    if is_significant.any():
        sentences.append(f"It was clearly ahead of {format_list(names[is_significant], 4)}.")
    if not is_significant.all():
        sentences.append(f"Its lead over {format_list(names[~is_significant], 4)} could be chance.")
    if sentences:
        sentences.append("The best of several methods looks a little better than it is.")
    return " ".join(sentences)


def _describe_added_value(result: Evaluation, best: pd.Series) -> str:
    gains = result.added_value.dropna()
    if result.reference is None or gains.empty:
        return ""
    gain = gains.set_index("method").loc[best["method"]]
    features = result.reference.get_input_features(REFERENCE_NAME)
    modalities = sorted(set(map(get_modality, features)))
    others = result.get_input_features(best["method"]) - features
    names = f"the {format_list(modalities)} features"
    if any(get_modality(name) in modalities for name in others):
        names = f"a model of {format_list(sorted(features), 4)}"
    reference = f"{names} alone ({gain['auc_without']:.2f})"
    if gain["low"] > 0:
        return f"It did better than {reference}."
    if gain["high"] < 0:
        return f"It did worse than {reference}."
    return f"There is no clear sign that it did better than {reference}."


def _describe_calibration(result: Evaluation, best: pd.Series) -> str:
    if np.isnan(best["mean_risk"]):
        return "It gives scores but no risks: it could not be calibrated."
    observed = "observed"
    causes = {"dropouts": result.follow_up.dropout_count, "deaths": result.follow_up.death_count}
    if result.follow_up.is_corrected:
        observed += f", allowing for {format_list(name for name in causes if causes[name])}"
    observed = f"{best['observed_risk']:.0%} {observed}"
    text = f"Its risks averaged {best['mean_risk']:.0%}, against {observed}."
    if best["calibration_slope_high"] < 1:
        return f"{text} They were too extreme: high risks too high, and low risks too low."
    if best["calibration_slope_low"] > 1:
        return f"{text} They were too cautious: high risks too low, and low risks too high."
    return text


def _describe_generalisability(result: Evaluation) -> str:
    if result.held_out_sites:
        return "Each site was scored by a model that had seen nobody from it."
    if result.design == "cross-validation":
        return "This holds for people like those in this cohort. Other centres usually see less."
    return ""
