"""Sentences for the methods section on how each method was trained."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from prodromal.errors import format_list
from prodromal.evaluation.result import Evaluation
from prodromal.methods.base import Method
from prodromal.methods.tabular.harmonisation import COVARIATE_MODALITIES, MIN_SITE_SIZE
from prodromal.model.model import Model

_SYMBOLS = {"beta": "β", "lambda": "λ", "sigma": "σ"}
#: With more methods than this, their hyperparameters are reported only in run.json.
_MAX_DETAILED_METHODS = 8


def describe_methods(result: Evaluation) -> list[str]:
    """Return a paragraph for each method. Variants of a method share one."""
    families = defaultdict(list)
    for method in result.methods.values():
        families[method.title, method.description].append(method)
    return [" ".join(_describe_family(methods, result)) for methods in families.values()]


def describe_learning(result: Evaluation) -> Iterator[str]:
    if not (models := _get_tabular_models(result)):
        return
    if any(model.predictor.encoder.transforms for model in models):
        yield "Skewed features had a shifted log transform, learned from the training people."
    yield "Features were z-scored by the training people alone."
    fold_counts = {model.training.inner_fold_count or 0 for model in models}
    if nonzero_counts := fold_counts - {0}:
        count = " to ".join(map(str, sorted({min(nonzero_counts), max(nonzero_counts)})))
        yield f"Inner predictions came from {count} folds of the training people."
        if tuned := [model for model in models if result.methods[model.method].uses_preset]:
            criterion = str(tuned[0].training.criterion).replace("auc", "AUC")
            yield f"Searches chose settings by the {criterion} of those predictions, pooled."
    if any("competing_strength" in model.training.parameters for model in models):
        yield "Competing events had a second Cox model, and risks allow for both hazards."
    if any("class weights" in model.training.parameters for model in models):
        yield (
            "Where a class was under a third of the people, the SVMs weighted both classes "
            "equally, searched C from 0.01, and changed a setting only for a gain of over two "
            "standard errors."
        )
    if 0 in fold_counts:
        yield "Fits with too few people for inner folds kept the default settings."


def describe_imputation(result: Evaluation) -> Iterator[str]:
    models, cohorts = _get_tabular_models(result), [result.scored_cohort, result.cohorts[0].cohort]
    if not models or not any(cohort.features.isna().any(axis=None) for cohort in cohorts):
        return
    names = dict.fromkeys(model.method for model in models if model.predictor.imputes_conditionally)
    if not names:
        yield "A missing value counted as the training people's mean, except as stated."
        return
    yield (
        f"With {format_list(names, 8)}, except as stated, a missing value was replaced by its "
        "conditional mean under a Gaussian factor model of the training people's features. Risks "
        "from linear scores were integrated over the remaining variance."
    )


def describe_harmonisation(result: Evaluation) -> Iterator[str]:
    if not any(model.training.harmonised_sites for model in _get_tabular_models(result)):
        return
    covariates = [name for name in result.scored_cohort.modalities if name in COVARIATE_MODALITIES]
    yield (
        "Each site's shift and scale were removed from the features, after ComBat (Johnson et al. "
        "2007), as estimated from the training people alone."
    )
    yield (
        f"The effects of {format_list(['auxiliary group', *covariates])} were preserved, and so "
        "was each site's case mix where the features predicted the outcome within sites."
    )
    yield (
        f"Sites with fewer than {MIN_SITE_SIZE} training people were left as they were"
        f"{', and so was each held-out site' if result.held_out_sites else ''}."
    )


def describe_auxiliary_studies(result: Evaluation) -> Iterator[str]:
    training = result.cohorts[0]
    studies = set(training.cohort.people["study"][training.auxiliary].str.lower()) - {""}
    if len(studies) < 2:
        return
    yield f"The auxiliary people came from {len(studies)} studies."
    models = _get_tabular_models(result)
    weighted = (model for model in models if "studies" in model.training.parameters)
    if methods := dict.fromkeys(model.method for model in weighted):
        yield f"With {format_list(methods, 8)}, each had its own weight, which run.json gives."


def _get_tabular_models(result: Evaluation) -> list[Model]:
    models = (fold.model for fold in result.fold_results)
    return [model for model in models if model.training.inner_fold_count is not None]


def _describe_family(methods: list[Method], result: Evaluation) -> Iterator[str]:
    title, names = methods[0].title, [method.name for method in methods]
    if names != [title]:
        title = f"{title[0].upper()}{title[1:]} ({'; '.join(names)})"
    yield f"{title} {methods[0].description}."
    for method in methods:
        models = result.get_models(method.name)
        if sentences := list(models[0].predictor.describe_training(models[0].training)):
            yield from sentences
        elif len(result.methods) <= _MAX_DETAILED_METHODS and (
            clauses := list(_describe_tabular_variant(method, models))
        ):
            yield f"{f'“{method.name}”' if len(methods) > 1 else 'It'} {format_list(clauses)}."


def _describe_tabular_variant(method: Method, models: list[Model]) -> Iterator[str]:
    """Yield clauses whose grammatical subject is the method."""
    if method.modalities:
        yield f"saw only {format_list(method.modalities)}"
    if (rounds := (models[0].training.options | method.fixed_options).get("search_rounds", 1)) > 1:
        yield f"ran its search {rounds} times over"
    hyperparameters, count = Counter(map(_format_hyperparameters, models)).most_common(1)[0]
    if hyperparameters and len(models) == 1:
        yield f"chose {hyperparameters}"
    elif hyperparameters:
        yield f"most often chose {hyperparameters} ({count} of {len(models)} fits)"


def _format_hyperparameters(model: Model) -> str:
    return ", ".join(
        f"{_SYMBOLS.get(name, name)} = {value}"
        for name, value in model.training.parameters.items()
        if not isinstance(value, dict)
    )
