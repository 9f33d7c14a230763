"""The tabular methods as scikit-learn estimators."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import joblib
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from prodromal.cohort.columns import get_modality
from prodromal.methods.tabular.auto.ensemble import DiscriminantEnsemble
from prodromal.methods.tabular.base import TabularMethod
from prodromal.methods.tabular.baselines.gaussian_process import LinearGaussianProcess
from prodromal.methods.tabular.baselines.laplacian import LaplacianSvm
from prodromal.methods.tabular.baselines.logistic import PooledLogistic
from prodromal.methods.tabular.baselines.svm import MultiKernelSvm
from prodromal.methods.tabular.dtl.dtl import DomainTransfer
from prodromal.methods.tabular.training_set import TrainingSet

DOMAINS = ("target", "auxiliary", "both")


# The constructors come from dataclasses without scikit-learn's untyped base classes. With those,
# type checkers would accept any keyword.
@dataclass(kw_only=True, eq=False, repr=False)
class _Options[Params: Hashable](TabularMethod[Params]):
    modalities: ArrayLike | None = None
    n_jobs: int | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class _DomainTransferOptions(DomainTransfer, _Options): ...


@dataclass(kw_only=True, eq=False, repr=False)
class _SvmOptions(MultiKernelSvm, _Options): ...


class SearchedClassifier[Params: Hashable](ClassifierMixin, BaseEstimator, _Options[Params]):
    """A binary classifier that z-scores its input and tunes itself on inner folds.

    A high score means `classes_[1]`, the label that sorts last. With the strings "pMCI" and "sMCI"
    that is "sMCI". Pass `y = group == "pMCI"` for high scores to mean progression.

    Parameters
    ----------
    modalities : array-like of shape (n_features,), optional
        Each column's modality. The default is the prefix of column names such as
        "mri.hippocampus_left"; columns without a dot form one modality.
    folds : int, default=10
        The number of inner folds, reduced to the size of the smaller target class.
    criterion : {"auc", "accuracy"}, default="auc"
        The metric of the pooled held-out scores that the search maximises. With "auc", an SVM
        weights both classes equally if one has under a third of the rows.
    random_state : int, RandomState or None, default=0
        Seeds the inner folds.
    n_jobs : int, optional
        The number of threads over the inner folds. It does not change the result.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The sorted labels.
    coef_, intercept_, centre_ : ndarray of shapes (1, n_features), (1,) and (n_features,)
        A complete row scores `(X - centre_) @ coef_[0] + intercept_[0]`, in the units of `X`.
    formula_ : LinearCoefficients or None
        The weights, and the distribution that imputes missing values. None if it is not linear.
    best_params_ : dict
        The selected hyperparameters.
    support_ : ndarray of shape (n_features,) or None
        Mask of the selected features. None if the method does not select.
    inner_scores_ : ndarray of shape (n_target_rows,) or None
        Held-out scores. None if a target class has fewer than two rows.
    """

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        domain: ArrayLike | None = None,
        *,
        study: ArrayLike | None = None,
        site: ArrayLike | None = None,
        shared: dict[Any, Any] | None = None,
    ) -> Self:
        """Search the hyperparameters, and fit the best to all rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            One row per subject, in any units, with NaN for missing values.
        y : array-like of shape (n_samples,)
            Two distinct labels. The one that sorts last scores high: True, 1 or "sMCI".
        domain : array-like of shape (n_samples,), optional
            "target" (the default), "auxiliary" or "both". Only target rows are held out.
        study : array-like of shape (n_samples,), optional
            Each study among the auxiliary rows gets a separate weight.
        site : array-like of shape (n_samples,), optional
            If given, sites are harmonised, and prediction requires `site` too.
        shared : dict, optional
            A cache in which estimators that are fitted to the same rows share their inner folds.
        """
        training_set = self._build_training_set(X, y, domain, study, site)
        self.modalities_ = list(training_set.modality_names)
        self.studies_ = list(training_set.domain_names)
        self._result = result = self.fit_training_set(
            training_set, thread_count=joblib.effective_n_jobs(self.n_jobs), fold_cache=shared
        )
        self.formula_, self.best_params_ = result.coefficients, result.parameters
        if self.formula_:
            self.coef_, self.intercept_ = self.formula_.weights[:1], self.formula_.intercepts[:1]
        self.centre_, self.support_ = result.preprocessor.standardiser.centre, result.selected
        self.harmonisation_ = result.preprocessor.harmonisation
        self.inner_folds_, self.inner_scores_ = result.inner_fold_count, result.inner_scores
        return self

    def decision_function(self, X: ArrayLike, site: ArrayLike | None = None) -> np.ndarray:
        """Return scores of shape (n_samples,). A positive score means `classes_[1]`."""
        check_is_fitted(self)
        features = validate_data(self, X, reset=False, dtype=float, ensure_all_finite="allow-nan")
        if self.harmonisation_ and site is None:
            raise ValueError("`site` is required, because the estimator was fitted with `site`.")
        return self._result.compute_scores(features, _validate_names(site, len(features), "site"))

    def predict(self, X: ArrayLike, site: ArrayLike | None = None) -> np.ndarray:
        """Return labels from `classes_`, of shape (n_samples,)."""
        positive = self.decision_function(X, site) > 0
        return self.classes_[positive.astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = True
        return tags

    def _build_training_set(
        self,
        X: ArrayLike,
        y: ArrayLike,
        domain: ArrayLike | None,
        study: ArrayLike | None,
        site: ArrayLike | None,
    ) -> TrainingSet:
        features, y = validate_data(self, X, y, dtype=float, ensure_all_finite="allow-nan")
        check_classification_targets(y)
        if type_of_target(y) != "binary":
            raise ValueError("Only binary classification is supported.")
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        domains = np.full(len(features), "target") if domain is None else np.asarray(domain)
        if domains.shape != class_indices.shape or not np.isin(domains, DOMAINS).all():
            raise ValueError(f"`domain` must have one of {DOMAINS} for each row.")
        return TrainingSet.from_arrays(
            features,
            class_indices == 1,
            target=domains != "auxiliary",
            auxiliary=domains != "target",
            modalities=self._get_modalities(features.shape[1]),
            studies=_validate_names(study, len(features), "study"),
            sites=_validate_names(site, len(features), "site"),
        )

    def _get_modalities(self, column_count: int) -> ArrayLike:
        if self.modalities is None:
            columns = getattr(self, "feature_names_in_", [""] * column_count)
            return [get_modality(column) if "." in column else "features" for column in columns]
        if np.shape(self.modalities) != (column_count,):
            raise ValueError("`modalities` must have one name for each column.")
        return self.modalities


def _validate_names(names: ArrayLike | None, row_count: int, keyword: str) -> np.ndarray | None:
    if names is None:
        return None
    if np.shape(names) != (row_count,):
        raise ValueError(f"`{keyword}` must have one name for each row.")
    return np.asarray(names).astype(str)


class AutoClassifier(DiscriminantEnsemble, SearchedClassifier):
    """A weighted average of ridge and lasso linear discriminants: the method `auto`.

    z-scores are clipped to ±2.5. High scores mean `classes_[1]`: "sMCI" rather than "pMCI".

    Parameters
    ----------
    modalities, folds, criterion, random_state, n_jobs
        See `SearchedClassifier`, also for the attributes. `criterion` has no effect.
    """


class DomainTransferClassifier(SearchedClassifier, _DomainTransferOptions):
    """Domain transfer learning (Cheng et al. 2015): the method `dtl`.

    High scores mean `classes_[1]`: "sMCI" rather than "pMCI".

    Parameters
    ----------
    search_rounds : int, default=1
        How often the hierarchical search runs (section IV.B).
    selector : {"dtfs", "slr", "ttest"} or None, default="dtfs"
        The feature selector.
    select_people : bool, default=True
        Whether to select subjects by DTSS.
    batch : int or None, default=400
        The maximum number of subjects in one DTSS problem, whose cost is cubic. None sets no limit.
    modalities, folds, criterion, random_state, n_jobs
        See `SearchedClassifier`, also for the attributes.
    """


class MultiKernelSVC(SearchedClassifier, _SvmOptions):
    """An SVM with one linear kernel per modality: the method `svm`.

    High scores mean `classes_[1]`: "sMCI" rather than "pMCI".

    Parameters
    ----------
    selector : {"slr", "ttest", "m3t", "imtfs"} or None, default=None
        The feature selector.
    pooled : bool, default=False
        Whether to fit to the auxiliary rows too.
    modalities, folds, criterion, random_state, n_jobs
        See `SearchedClassifier`, also for the attributes.
    """


class PooledLogisticRegression(PooledLogistic, SearchedClassifier):
    """Ridge or lasso logistic regression on both domains pooled: the method `logistic`.

    High scores mean `classes_[1]`: "sMCI" rather than "pMCI".

    Parameters
    ----------
    modalities, folds, criterion, random_state, n_jobs
        See `SearchedClassifier`, also for the attributes.
    """


class LaplacianSVC(LaplacianSvm, SearchedClassifier):
    """A Laplacian SVM with the auxiliary rows as unlabelled data: the method `lapsvm`.

    High scores mean `classes_[1]`: "sMCI" rather than "pMCI".

    Parameters
    ----------
    modalities, folds, criterion, random_state, n_jobs
        See `SearchedClassifier`, also for the attributes.
    """


class GaussianProcess(LinearGaussianProcess, SearchedClassifier):
    """A Gaussian-process classifier with one linear kernel per modality: the method `gp`.

    High scores mean `classes_[1]`: "sMCI" rather than "pMCI".

    Parameters
    ----------
    modalities, folds, criterion, random_state, n_jobs
        See `SearchedClassifier`, also for the attributes. `criterion` has no effect.
    """
