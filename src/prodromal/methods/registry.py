"""The methods by name, and the predictors by stored kind. A new method is one entry here."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol

from prodromal.errors import InputError, format_list, require_extra
from prodromal.methods.base import Arrays, Metadata, Method, Predictor, validate_cpu_options
from prodromal.methods.families import ClassifierMethod, CoxMethod, ImageMethod
from prodromal.methods.image_config import GAN_OPTIONS, HANDCRAFTED_CLASSIFIERS, JSRL_OPTIONS

if TYPE_CHECKING:
    from prodromal.cohort.cohort import Cohort
    from prodromal.cohort.eligibility import RequiredInputs
    from prodromal.execution.options import ExecutionOptions
    from prodromal.methods.training_config import TrainingConfig


class SklearnClassifier(Protocol):
    def fit(self, features: Any, labels: Any, /) -> object: ...


#: A method's name, the result of `own_method`, or a scikit-learn classifier.
type MethodSource = str | Method | SklearnClassifier


def _build_ablation(
    name: str, title: str, selection: str, selector: str | None, select_people: bool
) -> Method:
    return ClassifierMethod(
        name,
        title,
        f"was the domain transfer SVM {selection}, searched as in domain transfer learning",
        "dtl.dtl:DomainTransfer",
        options=("search_rounds",),
        fixed_options={"selector": selector, "select_people": select_people},
    )


def _build_selecting_svm(
    name: str, title: str, selection: str, selector: str, input_description: str = "table features"
) -> Method:
    return ClassifierMethod(
        name,
        title,
        f"selected features {selection}, and fitted a multi-kernel linear SVM, all on the target "
        "people alone. The search covered C, the selector's strength, then the kernel weights",
        "baselines.svm:MultiKernelSvm",
        uses_auxiliary=False,
        fixed_options={"selector": selector},
        input_description=input_description,
    )


def _build_image_method(
    name: str, title: str, description: str, options: tuple[str, ...], **fixed_options: Any
) -> Method:
    images = "T1 images" if fixed_options.get("synthesis") == "none" else "T1 and PET images"
    return ImageMethod(
        name,
        title,
        description,
        options=options,
        fixed_options=fixed_options,
        input_description=images,
    )


def _build_jsrl(name: str, title: str, difference: str, **fixed_options: Any) -> Method:
    description = (
        "trained a generative adversarial network to synthesise one image from the other, and then "
        f"a classifier on the generator's feature maps (Liu et al. 2022). {difference}"
    )
    return _build_image_method(name, title, description, JSRL_OPTIONS, **fixed_options)


def _build_image_comparators() -> Iterator[Method]:
    """Yield the JSRL paper's comparators, each with synthetic PET and with the T1 alone."""
    features = {
        "roi": "grey matter{} in each of the 116 AAL regions",
        "pbm": "grey matter{} in the 12 mm patches where a t-test separated the training groups "
        "best, which approximates patch-based morphometry (Liu et al. 2014)",
        "llep": "histograms of oriented filter responses to the T1{} around the landmarks where "
        "the training groups differed most, which approximates local energy patterns (Zhang et "
        "al. 2017)",
    }
    scfr = (
        "five convolutions {}, and a linear classifier on normalised first- and second-order "
        "statistics at each position, which approximates the method of Pan et al. (2020)"
    )
    pet_note = "Real PET trained it, and synthetic PET took its place for everyone scored"
    t1_only = {"synthesis": "none", "sharing": "source"}
    for kind, text in features.items():
        description = f"was a linear SVM on {text.format(' and PET')}. {pet_note}"
        yield _build_image_method(kind, kind.upper(), description, GAN_OPTIONS, classifier=kind)
        name, description = f"{kind}-m", f"was a linear SVM on {text.format('')}"
        yield _build_image_method(
            name, name.upper(), description, ("resolution",), classifier=kind, **t1_only
        )
    options = ("resolution", "epochs", "joint_epochs", "precision", "augment", "batch")
    yield _build_image_method(
        "hgan-scfr",
        "HGAN+SCFR",
        "first trained generators in both directions, with voxel, cycle and adversarial losses. "
        f"It then trained {scfr.format('for each image')}. {pet_note}",
        (*options, "synthesis_epochs"),
        classifier="scfr",
        synthesis="hybrid",
        joint=False,
    )
    description = f"trained {scfr.format('on the T1')}"
    yield _build_image_method(
        "scfr-m", "SCFR-M", description, options, classifier="scfr", joint=False, **t1_only
    )


METHODS = {
    method.name: method
    for method in (
        ClassifierMethod(
            "auto",
            "the automatic blend",
            "averaged ridge and lasso linear discriminants that trusted the auxiliary people to "
            "five degrees, each weighted by the likelihood of its inner predictions. Values "
            "counted as at most 2.5 standard deviations from the mean",
            "auto.ensemble:DiscriminantEnsemble",
            uses_preset=False,
        ),
        ClassifierMethod(
            "dtl",
            "domain transfer learning",
            "selected features by group-sparse logistic regression (penalty β), selected people "
            "by a multi-task lasso on Gaussian kernels (penalty λ, bandwidth σ), and fitted a "
            "multi-kernel linear SVM (Cheng et al. 2015). The search covered β and λ (17 × 17 "
            "values), then σ (7 values), then the modalities' kernel weights at C = 1. In fits "
            "where over a tenth lacked a modality, it began with C and left those weights fixed",
            "dtl.dtl:DomainTransfer",
            options=("search_rounds",),
        ),
        ClassifierMethod(
            "svm",
            "linear SVM",
            "was a multi-kernel linear support vector machine, trained on the target people alone. "
            "The search covered C (9 values), then the modalities' kernel weights",
            "baselines.svm:MultiKernelSvm",
            uses_auxiliary=False,
        ),
        ClassifierMethod(
            "logistic",
            "logistic regression",
            "was penalised logistic regression on all training people pooled. The search covered "
            "ridge and lasso penalties (9 strengths each)",
            "baselines.logistic:PooledLogistic",
        ),
        _build_ablation("dtsvm", "DTSVM", "with no selection", None, False),
        _build_ablation(
            "dtfs-dtsvm", "DTFS + DTSVM", "after feature selection alone", "dtfs", False
        ),
        _build_ablation("dtss-dtsvm", "DTSS + DTSVM", "after sample selection alone", None, True),
        _build_ablation(
            "ttest-dtsvm", "t-test + DTSVM", "after t-tests in the target people", "ttest", False
        ),
        _build_ablation(
            "slr-dtsvm", "SLR + DTSVM", "after a lasso in the target people", "slr", False
        ),
        _build_selecting_svm("slr-svm", "SLR + SVM", "by sparse logistic regression", "slr"),
        _build_selecting_svm(
            "m3t",
            "M3T",
            "jointly for the label and the clinical scores (after Zhang and Shen 2012)",
            "m3t",
            input_description="table features, a 'scores' or 'clinical' modality",
        ),
        _build_selecting_svm(
            "imtfs",
            "IMTFS",
            "by a lasso that keeps the modalities' fitted values close (after Liu et al. 2014)",
            "imtfs",
        ),
        ClassifierMethod(
            "lapsvm",
            "Laplacian SVM",
            "was a multi-kernel linear SVM smoothed over a nearest-neighbour graph, with the "
            "auxiliary people unlabelled. The search covered C with the smoothness γ, the "
            "neighbours k (1 to 10), then the kernel weights",
            "baselines.laplacian:LaplacianSvm",
        ),
        ClassifierMethod(
            "gp",
            "Gaussian process",
            "was a Gaussian-process classifier on all training people pooled, with a linear kernel "
            "for each modality, scaled by the marginal likelihood under Laplace's approximation",
            "baselines.gaussian_process:LinearGaussianProcess",
            uses_preset=False,
        ),
        ClassifierMethod(
            "zero",
            "zero imputation",
            "set missing z-scores to zero, and fitted a multi-kernel linear SVM to all training "
            "people pooled. The search covered C, then the kernel weights",
            "baselines.svm:MultiKernelSvm",
            fixed_options={"pooled": True},
        ),
        ClassifierMethod(
            "knn",
            "nearest-neighbour imputation",
            "filled each missing modality with the mean of the k nearest training people, and "
            "fitted a multi-kernel linear SVM to all of them pooled. The search covered C, k, then "
            "the kernel weights",
            "baselines.knn_imputation:KnnImputedSvm",
            is_storable=False,
        ),
        CoxMethod(
            "cox",
            "Cox regression",
            "was a ridge-penalised model of the hazard of conversion, with Efron's rule for ties, "
            "fitted to all who were at risk, however short their follow-up. The partial likelihood "
            "of inner predictions chose the penalty (9 strengths), and whether to shrink toward a "
            "multiple of any auxiliary people's discriminant. Its risks are cumulative incidences",
            uses_preset=False,
            input_description="table features, months, converted",
        ),
        _build_jsrl("jsrl", "JSRL", "In that second step the two were trained jointly"),
        _build_jsrl("jsrl-m", "JSRL-M", "Only the encoder's maps were used", sharing="source"),
        _build_jsrl("jsrl-p", "JSRL-P", "Only the decoder's maps were used", sharing="synthetic"),
        _build_jsrl(
            "jsrl-ojt", "JSRL-oJT", "The generator was frozen in the second step", joint=False
        ),
        _build_jsrl(
            "jsrl-ommrs",
            "JSRL-oMMRS",
            "In place of those maps, each image passed two convolutions of its own",
            sharing="none",
        ),
        _build_jsrl(
            "jsrl-dlt", "JSRL-dLT", "It learned to tell all MCI from all CN", labels="stage"
        ),
        *_build_image_comparators(),
    )
}
DEFAULT_METHOD = "auto"
DEFAULT_COMPARISON = ("auto", "dtl", "svm", "logistic")
#: The default numbers of outer folds and of repeats, without and with a long-running method.
TABLE_FOLDS, TABLE_REPEATS = 10, 10
IMAGE_FOLDS, IMAGE_REPEATS = 5, 1
MAX_PANEL_SIZE = 200

#: The `Predictor` subclass for each "kind" in `model.json`, as a path below `prodromal.methods`.
PREDICTORS = {
    "linear": "tabular.predictor:LinearPredictor",
    "cox": "survival.predictor:CoxPredictor",
    **dict.fromkeys(("jsrl", "scfr"), "jsrl.predictor:ImagePredictor"),
    **dict.fromkeys(HANDCRAFTED_CLASSIFIERS, "handcrafted.predictor:HandcraftedPredictor"),
}


def load_predictor(metadata: Metadata, arrays: Arrays, device: str, precision: str) -> Predictor:
    """Rebuild the predictor whose `get_state` returned `metadata` and `arrays`."""
    with require_extra("networks"):
        predictor_type = resolve_name(f"prodromal.methods.{PREDICTORS[metadata['kind']]}")
    return predictor_type.from_state(metadata, arrays, device, precision)


def own_method(
    classifier: SklearnClassifier, *, name: str | None = None, pooled: bool = False
) -> Method:
    """Wrap a scikit-learn classifier as a method for `evaluate`.

    Parameters
    ----------
    classifier
        An unfitted estimator. Each fit clones it, and passes z-scored features without missing
        values, of shape (people, features), and labels of 0 and 1.
    name
        The method's name in the results. The default is the name of the classifier's class.
    pooled
        Whether to train on the auxiliary people as well as on the target people.

    Returns
    -------
    Method
        An item for the argument `methods` of `evaluate`. `train` cannot save it.
    """
    if not hasattr(classifier, "fit") or isinstance(classifier, type):
        raise InputError(
            f"{classifier!r} is neither a method's name nor a scikit-learn classifier, such as "
            "RandomForestClassifier()."
        )
    name = name or type(classifier).__name__
    people = "target and auxiliary people pooled" if pooled else "the target people alone"
    return ClassifierMethod(
        name,
        name,
        f"was our own classifier, {' '.join(repr(classifier).split())}, trained on {people}",
        "baselines.sklearn_adapter:SklearnAdapter",
        uses_auxiliary=pooled,
        uses_preset=False,
        is_storable=False,
        is_custom=True,
        fixed_options={"classifier": classifier},
    )


def resolve_methods(
    sources: MethodSource | Sequence[MethodSource], config: TrainingConfig | None = None
) -> list[Method]:
    """Return the distinct methods for `sources`. Each option of `config` must apply to one."""
    methods: dict[str, Method] = {}
    if isinstance(sources, str) or not isinstance(sources, Sequence):
        sources = [sources]
    for method in map(_resolve_method, sources):
        if methods.setdefault(method.name, method) != method:
            raise InputError(
                f"Two methods are called '{method.name}'. "
                "Name each with prodromal.own_method(classifier, name=...)."
            )
    if config:
        _validate_options(methods, config)
    return list(methods.values())


def _resolve_method(source: MethodSource) -> Method:
    if not isinstance(source, str):
        return source if isinstance(source, Method) else own_method(source)
    if source.lower() not in METHODS:
        raise InputError(
            f"There is no method '{source}'. The methods are {format_list(METHODS, 50)}."
        )
    return METHODS[source.lower()]


def _validate_options(methods: dict[str, Method], config: TrainingConfig) -> None:
    for option in config.method_options:
        if not any(option in method.options for method in methods.values()):
            supporting = [name for name, method in METHODS.items() if option in method.options]
            alternative = f", or choose `method='{supporting[0]}'`" if supporting else ""
            raise InputError(
                f"`{option}` does not apply to {format_list(methods)}. Omit it{alternative}."
            )
    if config.preset != "default" and not any(method.uses_preset for method in methods.values()):
        raise InputError(
            f"`preset` does not apply to {format_list(methods)}. Omit it, or choose `method='dtl'`."
        )


def resolve_panel_sizes(
    sizes: int | Sequence[int] | None, methods: Sequence[Method], cohort: Cohort
) -> list[int]:
    """Return the distinct `sizes` in ascending order, validated for the features of `cohort`."""
    sizes = [] if sizes is None else list(sizes) if isinstance(sizes, Iterable) else [sizes]
    if sizes and all(method.is_long_running for method in methods):
        raise InputError(
            "`panel_size` selects table features, and does not apply to image methods."
        )
    feature_count = cohort.features.shape[1]
    for size in sizes:
        if size not in range(1, min(feature_count, MAX_PANEL_SIZE) + 1):
            raise InputError(
                f"`panel_size` is {size!r}. It must be a whole number from 1 to the number of "
                f"features ({feature_count}), and at most {MAX_PANEL_SIZE}."
            )
    return sorted(set(map(int, sizes)))


def get_required_inputs(methods: Iterable[Method], config: TrainingConfig) -> RequiredInputs:
    """Return the inputs that a person must have for all `methods` to score them."""
    return frozenset(name for method in methods for name in method.get_required_inputs(config))


@contextmanager
def prepare_execution(
    execution: ExecutionOptions,
    methods: Sequence[Method],
    config: TrainingConfig,
    cohorts: Sequence[Cohort],
) -> Iterator[ExecutionOptions]:
    """Yield `execution` with its threads and device resolved, ready for `Method.fit`.

    For image methods, this converts and validates every image of `cohorts` before any training.
    The first cohort is the training cohort.
    """
    from prodromal.execution import get_worker_count

    execution = replace(execution, thread_count=get_worker_count(execution.jobs))
    image_configs = [
        method.build_config(config) for method in methods if isinstance(method, ImageMethod)
    ]
    if not image_configs:
        validate_cpu_options(execution.device)
        yield replace(execution, device="cpu")
        return
    with require_extra("networks"):
        from prodromal.methods.jsrl.image_loading import prepare_images
    with prepare_images(execution, image_configs, config.precision, cohorts) as prepared:
        yield prepared
