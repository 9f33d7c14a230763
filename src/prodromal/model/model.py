"""A trained model: predict, save and load."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from textwrap import shorten
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd
from msgspec import structs

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.config import Config
from prodromal.cohort.eligibility import FEATURE_INPUTS, get_exclusion_reasons
from prodromal.cohort.features import normalise_modalities
from prodromal.cohort.issues import raise_errors, resolve_issues
from prodromal.cohort.reader import raise_read_errors, read_cohort
from prodromal.cohort.run_config import CohortSource, accept_config, to_cohort
from prodromal.cohort.tasks import Task, resolve_task
from prodromal.cohort.validation.feature_values import find_cohort_value_issues, has_both_units
from prodromal.errors import InputError
from prodromal.methods.base import (
    MIN_CLASS_SIZE,
    Predictor,
    SupportsExplanation,
    SupportsHorizons,
    format_risk_column,
    get_default_horizons,
)
from prodromal.methods.feature_statistics import UNUSUAL_LIMITS
from prodromal.methods.registry import METHODS, load_predictor
from prodromal.methods.training_config import validate_threshold
from prodromal.methods.training_record import TrainingRecord
from prodromal.model.applicability import ApplicabilityDomain
from prodromal.model.calibration import Calibration, Missingness
from prodromal.model.coefficients import tabulate_coefficients
from prodromal.model.input_schema import InputSchema, validate_hidden_modalities
from prodromal.model.prediction_warnings import list_prediction_warnings
from prodromal.model.storage import StoredModel, StoredTask, read_model_files, write_model_files

NO_RISK_MESSAGE = (
    f"There are no risks: calibration needs held-out scores of {MIN_CLASS_SIZE} target people "
    "in each class. `prodromal validate --recalibrate` on a labelled cohort will supply them."
)
#: In log-odds. A model of format 1 to 3 gives no risk if its missing terms are typically larger.
_MAX_UNMODELLED_ERROR = 0.3


@dataclass(frozen=True, kw_only=True)
class Model:
    """A trained model, from `train` or `load_model`. It holds no participant's ID or row.

    Attributes
    ----------
    method : str
        The method's name.
    task : Task
        The classes that it separates.
    threshold : float
        A person is predicted positive if their risk exceeds that of this score.
    window : float or None
        The months within which the outcome occurs, if the training table stated them.
    """

    method: str
    task: Task
    input_schema: InputSchema
    predictor: Predictor
    #: None if there were too few target people. The model then gives scores, and no risks.
    calibration: Calibration | None
    threshold: float
    window: float | None
    training: TrainingRecord
    #: The options of study.toml that trained it, without paths or IDs.
    config: dict[str, Any] = field(default_factory=dict)
    #: The thresholds of `find_rule_thresholds`, for an evaluation. They are not saved.
    rule_thresholds: dict[str, float] = field(default_factory=dict, compare=False)

    def __repr__(self) -> str:
        return f"<Model {self.method}: {self.task.title}>"

    def _repr_html_(self) -> str:
        """Return the summary that a notebook displays."""
        positive, negative = self.task.class_names
        positives, negatives = self.training.target_sizes
        images = sorted(self.predictor.required_inputs - FEATURE_INPUTS)
        inputs = [f"{role.upper()} image" for role in images]
        inputs += [f"{len(self.predictor.encoder.features)} table features"]
        threshold = f"score above {self.threshold:.3g} (not calibrated: no risks)"
        if self.calibration:
            threshold = f"risk above {self.calibration.compute_risks(np.array(self.threshold)):.0%}"
        summary = {
            "Method": self.method,
            "Task": self.task.title,
            "Window": f"{self.window:g} months" if self.window else "not stated",
            "Inputs": ", ".join(inputs),
            "Target people": f"{positives} {positive}, {negatives} {negative}",
            "Auxiliary people": str(sum(self.training.auxiliary_sizes)),
            "Predicts positive": threshold,
            "Training data": "simulated" if self.training.simulated else "not marked as simulated",
        }
        return pd.DataFrame({"value": summary}).to_html(header=False)

    @property
    def coefficients(self) -> pd.DataFrame:
        """The equation of a linear model, strongest feature first. Empty for an image model.

        The log-odds of a person with all values is the first row's `coefficient`, plus the sum of
        `coefficient` × `term` over the other rows. A `term` is a `feature` in its own unit, a
        category (0 or 1), or the stated logarithm of a skewed feature. It is clipped to
        `lower_limit` and `upper_limit`. `coefficient_per_sd` is for one standard deviation, and
        `column` is the feature's header. For cox they are log hazard ratios, with no intercept.
        A model without risks gives its score, and a harmonising one adjusts for site first.
        """
        return tabulate_coefficients(self.predictor, self.calibration, self.input_schema.headers)

    @property
    def applicability_domain(self) -> ApplicabilityDomain:
        encoder, statistics = self.predictor.encoder, self.predictor.feature_statistics
        return ApplicabilityDomain(self.task, encoder, statistics, self.input_schema)

    @accept_config("predict")
    def predict(
        self,
        cohort: CohortSource | None = None,
        *,
        config: Config = None,
        hide: Sequence[str] = (),
        horizons: Sequence[float] = (),
    ) -> pd.DataFrame:
        """Predict the risk of each person in a table.

        Parameters
        ----------
        cohort
            A `Cohort`, a DataFrame or the path of a table, with one row for each person and the
            columns of training. It needs no labels.
        config
            A study.toml, or its options. It supplies the arguments that are omitted.
        hide
            Modalities whose values are withheld. Their columns need not be in the table.
        horizons
            For a Cox model, the times in months at which to add a risk. The default is the
            window, and 12, 24, 36, 60 and 120 months as far as the follow-up in training reaches.

        Returns
        -------
        pandas.DataFrame
            One row for each person: `subject`, `score`, `risk` (0 to 1), `predicted` (0 or 1),
            `window` (months), a column such as `risk_24m` for each horizon, and `note`. A row
            that cannot be scored has no risk, and its `note` gives the reason.
            `attrs["horizons"]` lists the horizons in months.

        Raises
        ------
        InputError
            If a column is absent, or has another unit or coding than in training.
        """
        cohort = self.apply_schema(to_cohort(cohort), hide=hide)
        raise_read_errors(cohort)
        reasons = self._validate_rows(cohort)
        usable = cohort.take((reasons == "").to_numpy())
        scores, read_errors = self.predictor.compute_readable_scores(usable)
        reasons.update(pd.Series(read_errors, dtype="str"))
        scored = self._tabulate_scores(usable, scores).drop(index=list(read_errors))
        table = cohort.people[["subject"]].join(scored.drop(columns="subject"))
        table["predicted"] = table["predicted"].astype("Int64")
        table["window"] = np.nan if self.window is None else self.window
        horizons = self._resolve_horizons(horizons)
        horizon_risks = pd.DataFrame(
            self.compute_horizon_risks(usable, horizons) if self.calibration else np.nan,
            usable.people.index,
            list(map(format_risk_column, horizons)),
        )
        table, domain = table.join(horizon_risks), self.applicability_domain
        if self.calibration:  # people at another stage keep their score, which still ranks them
            columns = ["risk", "predicted", *horizon_risks.columns]
            table.loc[domain.find_non_target_rows(cohort), columns] = np.nan
        notes = pd.Series(list(map("; ".join, self.list_warnings(cohort))), table.index, "str")
        table["note"] = notes.mask(reasons != "", "not scored, " + reasons)
        table.attrs["horizons"] = horizons
        return table.reset_index(drop=True)

    def list_warnings(self, cohort: Cohort) -> list[list[str]]:
        """Return the warnings in each row's `note`, for a cohort from `apply_schema`."""
        domain, predictor = self.applicability_domain, self.predictor
        return list_prediction_warnings(
            cohort,
            domain,
            self.training,
            self.window,
            self.calibration,
            imputes_conditionally=predictor.imputes_conditionally,
            used_features=predictor.used_features,
        )

    def save(self, model_directory: str | Path) -> None:
        """Write `model.json`, `weights.safetensors` `study.toml` and `coefficients.csv`.

        Parameters
        ----------
        model_directory
            It is created if necessary. A model that it holds is replaced.

        Raises
        ------
        InputError
            If the method is for evaluation only, or another program's file would be replaced.
        """
        predictor_metadata, arrays = self.predictor.get_state()
        stored = StoredModel(
            method=self.method,
            task=StoredTask(**asdict(self.task)),
            window=self.window,
            threshold=self.threshold,
            calibration=self.calibration,
            input_schema=self.input_schema,
            predictor=predictor_metadata,
            training=self.training,
            config=self.config,
        )
        write_model_files(Path(model_directory), stored, arrays, self.coefficients)

    def apply_schema(self, cohort: Cohort, *, hide: Sequence[str] = ()) -> Cohort:
        """Return `cohort` with exactly the model's features, and without the modalities `hide`."""
        encoder, inputs = self.predictor.encoder, self.predictor.required_inputs
        dropped = set(self.training.reduced_modalities) - set(encoder.column_modalities)
        hide = [name for name in normalise_modalities(hide) if name not in dropped]
        return self.input_schema.apply(
            cohort,
            encoder,
            required_inputs=inputs,
            hidden=validate_hidden_modalities(hide, encoder.features, inputs),
            optional=set(encoder.features).difference(self.predictor.used_features),
        )

    def score_cohort(self, cohort: Cohort) -> pd.DataFrame:
        """Return `subject`, `score`, `risk` and `predicted`, without the checks of `predict`.

        If the risks include who had which test, `risk_without_pattern` excludes that.
        """
        scores = self.predictor.compute_scores(cohort)
        table = self._tabulate_scores(cohort, scores)
        if self.calibration and self.calibration.patterns:
            model = replace(self, calibration=structs.replace(self.calibration, patterns=[]))
            table["risk_without_pattern"] = model._tabulate_scores(cohort, scores)["risk"]
        return table

    def compute_horizon_risks(self, cohort: Cohort, horizons: Sequence[float]) -> np.ndarray:
        """Return (people, horizons), for a cohort from `apply_schema`, even if uncalibrated."""
        if not isinstance(self.predictor, SupportsHorizons):
            return np.zeros((len(cohort), 0))
        scores = self.predictor.compute_log_odds(cohort, horizons).T
        calibration = self.calibration or Calibration(1.0, 0.0)
        missingness = Missingness.from_cohort(self.predictor, cohort)
        return calibration.compute_risks(calibration.adjust_scores(scores, missingness)).T

    def compute_risk_intervals(
        self, cohort: Cohort, scores: np.ndarray | None = None
    ) -> np.ndarray:
        """Return (2, people): each risk's range or NaN, for a cohort from `apply_schema`."""
        predictor, errors = self.predictor, np.full(len(cohort), np.nan)
        if self.calibration is None:
            return np.array([errors, errors])
        if isinstance(predictor, SupportsExplanation):
            errors = predictor.compute_score_errors(cohort)
        scores = predictor.compute_scores(cohort) if scores is None else scores
        missingness = Missingness.from_cohort(predictor, cohort)
        return self.calibration.compute_risk_intervals(scores, errors, missingness)

    def get_exclusion_reasons(self, cohort: Cohort) -> pd.Series:
        """Return why each row of a cohort from `apply_schema` must get no risk, if any."""
        reasons = self.applicability_domain.get_exclusion_reasons(cohort)
        slope = self.calibration.slope if self.calibration else 0
        errors = slope * self.predictor.compute_unmodelled_errors(cohort)
        return reasons.mask(
            (errors > _MAX_UNMODELLED_ERROR) & (reasons == ""),
            "an influential value is missing, and the model's format cannot allow for that "
            "(train it again)",
        )

    def replace_threshold(self, risk: float | None) -> Self:
        """Return the model that predicts positive above `risk`. None keeps the threshold."""
        if risk is None:
            return self
        validate_threshold(risk)
        if self.calibration is None:
            raise InputError(f"`threshold` is a risk, and there are none. {NO_RISK_MESSAGE}")
        training = structs.replace(self.training, threshold_rule=risk)
        return replace(self, threshold=self.calibration.invert_risk(risk), training=training)

    def replace_outcome_name(self, name: str | None) -> Self:
        """Return the model whose reports call the event `name`. None keeps the current name."""
        return replace(self, task=resolve_task(self.task, outcome_name=name))

    def _tabulate_scores(self, cohort: Cohort, scores: np.ndarray) -> pd.DataFrame:
        adjusted, risks = scores, np.full(len(scores), np.nan)
        if self.calibration:
            missingness = Missingness.from_cohort(self.predictor, cohort)
            adjusted = self.calibration.adjust_scores(scores, missingness)
            risks = self.calibration.compute_risks(adjusted)
        predicted = (adjusted > self.threshold).astype(int)
        return cohort.people[["subject"]].assign(score=scores, risk=risks, predicted=predicted)

    def _resolve_horizons(self, horizons: Sequence[float]) -> list[float]:
        """Return `horizons` sorted and validated, or the predictor's defaults if there are none."""
        predictor = self.predictor
        if not isinstance(predictor, SupportsHorizons):
            if len(horizons):
                raise InputError("`horizons` needs a model trained with `method='cox'`. Omit it.")
            return []
        horizons = sorted(set(horizons))
        horizons = horizons or get_default_horizons(predictor.horizon, predictor.max_horizon)
        predictor.validate_horizons(horizons, "`horizons`")
        return list(map(float, horizons))

    def _validate_rows(self, cohort: Cohort) -> pd.Series:
        """Raise on a column in another unit or coding. Return why each row is unscored, or ""."""
        domain = self.applicability_domain
        reasons = get_exclusion_reasons(cohort, self.predictor.required_inputs)
        usable = cohort.take((reasons == "").to_numpy())
        issues = domain.find_column_issues(usable)
        raise_errors(resolve_issues(issues, cohort.schema, cohort.table.name))
        # A code such as 999 can lie within the training range, and show only beside its neighbours.
        value_issues = list(find_cohort_value_issues(usable))
        for issue in value_issues:
            is_accepted = cohort.schema.is_accepted(issue.check, issue.column)
            if issue.check == "missing-code" and not is_accepted:
                reasons.loc[list(issue.rows)] = f"a code for a missing value: {issue.column}"
        domain_reasons = self.get_exclusion_reasons(usable)
        reasons.update(domain_reasons[domain_reasons != ""])
        # Units that are only a small factor apart, as kg and lb, can both be within that range.
        scored_rows = reasons.index[reasons == ""]
        issues = [issue for issue in value_issues if has_both_units(usable, scored_rows, issue)]
        raise_errors(resolve_issues(issues, cohort.schema, cohort.table.name))
        return reasons


def load_model(
    model_directory: str | Path, *, device: str = "auto", precision: str = "auto"
) -> Model:
    """Load a saved model. This reads JSON and arrays, and runs no code from the files.

    Parameters
    ----------
    model_directory
        A directory that `Model.save` or `prodromal train` wrote, in this or an earlier release.
    device
        Where a network runs: "auto", "cpu", "cuda" or "cuda:N". Table models use the CPU.
    precision
        The arithmetic of a network: "auto", "float32" or "bfloat16".

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If the directory holds no model, a damaged one, or one of a newer format.
    """
    model_directory = Path(model_directory)
    metadata, arrays = read_model_files(model_directory)
    try:
        stored = msgspec.convert(metadata, StoredModel)
        if stored.method not in METHODS:
            raise ValueError(f"there is no method '{stored.method}'")
        model = Model(
            method=stored.method,
            task=Task(**structs.asdict(stored.task)),
            input_schema=stored.input_schema,
            predictor=load_predictor(stored.predictor, arrays, device, precision),
            calibration=stored.calibration,
            threshold=stored.threshold,
            window=stored.window,
            training=stored.training,
            config=stored.config,
        )
        if model.predictor.required_inputs == FEATURE_INPUTS:
            _validate_array_shapes(model)
    except InputError as error:
        raise InputError(f"{model_directory}: {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        # Backticks would make the command line render a stored key as an option.
        detail = f"it lacks {error}" if type(error) is KeyError else str(error).replace("`", "'")
        raise InputError(
            f"{model_directory} is damaged, or from a newer prodromal ({shorten(detail, 120)}). "
            "Upgrade prodromal, or train the model again."
        ) from error
    return model


def _validate_array_shapes(model: Model) -> None:
    """Score dummy rows, which raises unless the arrays match the features and each other."""
    encoder = model.predictor.encoder
    cohort = read_cohort(pd.DataFrame({"subject": ["a", "b", "c"]}))
    row: dict[str, float | str] = dict.fromkeys(encoder.numeric, 1.0)
    row |= {name: levels[0] for name, levels in encoder.categories.items()}
    rows = [row, {}, row]  # the empty row reads the arrays that impute missing values
    cohort = replace(cohort, features=pd.DataFrame(rows, index=cohort.people.index))
    with np.errstate(all="ignore"):
        # Two row counts, because an array of the wrong shape can broadcast against one of them.
        for subset in (cohort, cohort.take(np.arange(2))):
            model.applicability_domain.find_outliers(subset, UNUSUAL_LIMITS)
            if not np.isfinite(model.score_cohort(subset)["score"]).all():
                raise ValueError("its scores are not finite")
