"""Read a new table the way that the training table was read."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from msgspec import Struct, field

from prodromal.cohort.cohort import PREPROCESSING_FILE, PREPROCESSING_FORMAT, Cohort
from prodromal.cohort.columns import get_modality
from prodromal.cohort.config import build_schema
from prodromal.cohort.eligibility import FEATURE_INPUTS, RequiredInputs, require_images
from prodromal.cohort.features import (
    MIN_SUBJECT_COUNT,
    get_tracer,
    hide_modalities,
    mark_tested_modalities,
    normalise_modalities,
)
from prodromal.cohort.preparation import RowFilter
from prodromal.cohort.reader import apply_defaults, read_categories, read_required_numbers
from prodromal.cohort.run_config import export_column_settings
from prodromal.cohort.schema import ROLES, Schema
from prodromal.cohort.sites import get_sites
from prodromal.errors import InputError, format_list
from prodromal.files.numbers import NumberReader
from prodromal.files.tables import get_header_key
from prodromal.methods.encoding import FeatureEncoder

_CODES = np.arange(-1.0, 5.0)
_MAX_CODE_COUNT = 4
#: The roles that a prediction does not read.
_TRAINING_ROLES = {"months", "last_stable_months", "converted", "study"}
#: Pairs of opposite categories, each with its spellings. Digits have no fixed meaning.
_SYNONYM_PAIRS = [
    ({"female", "f", "woman", "women", "w"}, {"male", "m", "man", "men"}),
    ({"yes", "y", "true", "t"}, {"no", "n", "false", "f"}),
    ({"positive", "pos", "+"}, {"negative", "neg", "-"}),
    ({"left", "l"}, {"right", "r"}),
]


class InputSchema(Struct, frozen=True, forbid_unknown_fields=True):
    """The layout of the training table. Each `name=` is a key of `model.json`."""

    #: The header of each role and feature, where that differs from the standard name.
    headers: dict[str, str] = field(name="headers")
    sites: list[str] = field(name="sites")
    tracer: str | None = field(name="tracer")
    #: The options of `preprocess` that made the features, where known.
    preprocessing: dict[str, Any] = field(name="preprocessing", default_factory=dict)
    #: The unit of the column of times, where that was stated.
    time_unit: str | None = field(name="time_unit", default=None)
    #: The sorted values of each numeric feature that holds only small codes, such as 0 and 1.
    codes: dict[str, list[float]] = field(name="codes", default_factory=dict)
    #: The type, label, unit, missing codes and recoding of the columns, by header pattern.
    columns: dict[str, dict[str, Any]] = field(name="columns", default_factory=dict)
    #: The ranges to which `filter` limited the people, such as "age>=60".
    filters: list[str] = field(name="filters", default_factory=list)

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> Self:
        headers = {name: header for name, header in cohort.headers.items() if name != header}
        site_names, site_sizes = np.unique(get_sites(cohort), return_counts=True)
        return cls(
            headers,
            site_names[(site_sizes >= MIN_SUBJECT_COUNT) & (site_names != "")].tolist(),
            get_tracer(cohort),
            _read_preprocessing_options(cohort),
            cohort.schema.time_unit,
            _find_codes(cohort.features),
            export_column_settings(cohort),
            _find_range_filters(cohort),
        )

    def apply(
        self,
        cohort: Cohort,
        encoder: FeatureEncoder,
        *,
        required_inputs: RequiredInputs = FEATURE_INPUTS,
        hidden: Sequence[str] = (),
        optional: Collection[str] = (),
    ) -> Cohort:
        """Return `cohort` with exactly the features of `encoder`, each of its type in training.

        The features of `hidden` modalities are missing, as are `optional` ones without a column.
        """
        cohort = apply_defaults(cohort, self.schema)
        require_images(cohort, required_inputs - FEATURE_INPUTS)
        numbers = NumberReader(cohort.table, cohort.schema.decimal)
        required_names = [name for name in encoder.features if get_modality(name) not in hidden]
        headers = self._find_feature_headers(cohort, required_names, optional)
        # An optional modality without a column does not show that nobody had the test.
        unread = sorted(set(encoder.column_modalities).difference(map(get_modality, headers)))
        cohort = mark_tested_modalities(cohort, self._find_hidden_tests(cohort, encoder, unread))
        columns = {}
        for name in encoder.features:
            if name not in headers:
                columns[name] = pd.Series(np.nan, cohort.people.index)
            elif name in encoder.categories:
                categories = read_categories(cohort.table.cells[headers[name]])
                columns[name] = _translate_synonyms(categories, encoder.categories[name])
            elif name in cohort.features and cohort.features[name].dtype == float:
                columns[name] = cohort.features[name]
            else:
                columns[name] = read_required_numbers(numbers, headers[name])
        features = pd.DataFrame(columns, index=cohort.people.index, copy=False)
        cohort = replace(cohort, features=features, headers=cohort.role_headers | headers)
        _validate_preprocessing(cohort, self.preprocessing)
        if (tracer := get_tracer(cohort)) not in (None, self.tracer):
            raise cohort.table.build_error(
                f"its PET is {tracer}, and the model was trained on {self.tracer}. "
                "Add `hide=['pet']` to predict without it."
            )
        return hide_modalities(cohort, hidden)

    def drop_training_issues(self, cohort: Cohort, encoder: FeatureEncoder) -> Cohort:
        """Return `cohort` without the errors that change no risk: leakage, and unread columns."""
        used_features = set(encoder.features)
        used_headers = {
            cohort.table.find_header(self.headers.get(name, name)) for name in used_features
        }
        used_names = used_features | set(ROLES) - _TRAINING_ROLES
        unused_headers = {
            header for name, header in cohort.headers.items() if name not in used_names
        } - used_headers
        issues = [
            issue
            for issue in cohort.issues
            if not issue.leakage and issue.column not in unused_headers
        ]
        return replace(cohort, issues=tuple(issues))

    @property
    def schema(self) -> Schema:
        """The training table's roles and column settings, as defaults for another table."""
        roles = {role: header for role, header in self.headers.items() if role in ROLES}
        schema = build_schema({"columns": self.columns, "time_unit": self.time_unit})
        return replace(schema, roles=roles)

    def _find_hidden_tests(
        self, cohort: Cohort, encoder: FeatureEncoder, hidden: Sequence[str]
    ) -> pd.DataFrame:
        """Return who has a value of each `hidden` modality, or NaN if it has no column."""
        tested = {}
        for modality in hidden:
            names = [name for name in encoder.features if get_modality(name) == modality]
            headers = list(filter(None, (self._find_header(cohort, name) for name in names)))
            has_value = np.zeros(len(cohort.table.cells), bool)
            for header in headers:
                if not has_value.all():
                    has_value |= read_categories(cohort.table.cells[header]).notna().to_numpy()
            tested[modality] = pd.Series(has_value if headers else np.nan, cohort.table.cells.index)
        return pd.DataFrame(tested, cohort.people.index, dtype=float)

    def _find_header(self, cohort: Cohort, name: str) -> str | None:
        return cohort.headers.get(name) or cohort.table.find_header(self.headers.get(name, name))

    def _find_feature_headers(
        self, cohort: Cohort, names: list[str], optional: Collection[str]
    ) -> dict[str, str]:
        expected = {name: self.headers.get(name, name) for name in names}
        headers = {name: self._find_header(cohort, name) for name in names}
        if missing := [
            name for name, header in headers.items() if not (header or name in optional)
        ]:
            raise cohort.table.build_error(
                f"it lacks {format_list(expected[name] for name in missing)}, which the model "
                "needs. Add each column, empty if it was not measured, or use "
                f"`hide=['{get_modality(missing[0])}']` to do without that modality."
            )
        return {name: header for name, header in headers.items() if header}


def validate_hidden_modalities(
    hide: Sequence[str], features: Iterable[str], required_inputs: RequiredInputs
) -> list[str]:
    """Return `hide` in standard spelling. A method that scores a T1 accepts "pet" too."""
    names = [get_header_key(name) for name in normalise_modalities(hide)]
    modalities = list(dict.fromkeys(map(get_modality, features)))
    image_modalities = {
        "mri" if role == "t1" else role for role in required_inputs - FEATURE_INPUTS
    }
    if image_modalities.intersection(names):
        raise InputError("`hide` names the image that a method predicts from.")
    allowed = list(dict.fromkeys(modalities + ["pet"] * ("t1" in required_inputs)))
    if unknown := [name for name in names if name not in allowed]:
        raise InputError(
            f"`hide` names {format_list(unknown)}, but the modalities are "
            f"{format_list(allowed) or 'none'}."
        )
    if required_inputs & FEATURE_INPUTS and set(names) >= set(modalities):
        raise InputError("`hide` names every modality, so nothing is left to predict from.")
    return names


def _read_preprocessing_options(cohort: Cohort) -> dict[str, Any]:
    """Return the options behind the cohort's features, if `preprocess` wrote its table.

    The keys are stored in `model.json`.
    """
    path = cohort.table.path and cohort.table.path.with_name(PREPROCESSING_FILE)
    if not path or not path.is_file():
        return {}
    try:
        record = json.loads(path.read_bytes())
        if record.get("format", 1) > PREPROCESSING_FORMAT:
            raise InputError(f"{path} is from a newer prodromal. Upgrade prodromal.")
        settings = record["settings"]
        atlas = settings["atlas"] and Path(settings["atlas"]).name
        mri_options = {"method version": record["method"], "--atlas": atlas}
        pet_options = {
            "--reference": settings["reference"],
            "--smooth-to": settings["smooth_to"],
            "--pvc": settings["pvc"],
        }
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged. Run `prodromal preprocess` again.") from error
    measured = cohort.features.columns[cohort.features.notna().any()]
    if any(name.startswith("pet.") for name in measured):
        return mri_options | pet_options
    return mri_options if any(name.startswith("mri.") for name in measured) else {}


def _validate_preprocessing(cohort: Cohort, expected: dict[str, Any]) -> None:
    """Raise if `preprocess` made the cohort's features with other options than `expected`."""
    for option, value in (_read_preprocessing_options(cohort) if expected else {}).items():
        if value != expected.get(option, value):
            raise cohort.table.build_error(
                f"it was preprocessed with {option} {value}, and the model's training data with "
                f"{expected[option]}. Run `prodromal preprocess` again as for the training data."
            )


def _find_range_filters(cohort: Cohort) -> list[str]:
    """Return the filters that bound a feature. Other filters may name a person or a site."""
    feature_headers = {cohort.headers.get(name) for name in cohort.features}
    return [
        row_filter.text
        for row_filter in map(RowFilter.from_text, cohort.schema.filters)
        if row_filter.comparison in ("<", "<=", ">", ">=")
        and row_filter.find_header(cohort.table, cohort.schema) in feature_headers
    ]


def _find_codes(features: pd.DataFrame) -> dict[str, list[float]]:
    """Return the codes of the features that have few, each shared by `MIN_SUBJECT_COUNT` people."""
    numbers = features.select_dtypes("number")
    values = numbers.to_numpy(float)
    counts = np.array([(values == code).sum(axis=0) for code in _CODES])
    is_frequent = counts >= MIN_SUBJECT_COUNT
    is_coded = (counts * is_frequent).sum(axis=0) == (~np.isnan(values)).sum(axis=0)
    is_coded &= np.isin(is_frequent.sum(axis=0), range(2, _MAX_CODE_COUNT + 1))
    return {
        numbers.columns[index]: _CODES[is_frequent[:, index]].tolist()
        for index in np.flatnonzero(is_coded)
    }


def _translate_synonyms(categories: pd.Series, levels: list[str]) -> pd.Series:
    """Replace other spellings of the training `levels`, such as 'f' for 'female'."""
    for pair in _SYNONYM_PAIRS:
        matches = [sorted(spellings.intersection(levels)) for spellings in pair]
        if all(matches):
            translation = {
                spelling: known[0]
                for spellings, known in zip(pair, matches, strict=True)
                for spelling in spellings.difference(levels)
            }
            return categories.replace(translation)
    return categories
