"""The `Method` subclass of each family.

Each imports its family's package on first use, so that listing the methods stays fast.
"""

from __future__ import annotations

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from prodromal.methods.base import FitResult, Method
from prodromal.methods.image_config import JsrlConfig, build_config

if TYPE_CHECKING:
    from prodromal.cohort.eligibility import RequiredInputs
    from prodromal.cohort.participants import Participants
    from prodromal.execution.options import ExecutionOptions
    from prodromal.methods.tabular.base import TabularMethod
    from prodromal.methods.tabular.panels import PanelFolds
    from prodromal.methods.training_config import TrainingConfig


def _select_panel(
    method: Method, participants: Participants, config: TrainingConfig, execution: ExecutionOptions
) -> PanelFolds | None:
    from prodromal.methods.tabular.panels import PanelFolds

    if not (size := method.panel_size):
        return None
    cache, seed = execution.fold_cache, config.seed
    return PanelFolds.select(participants, size, cache, seed=seed, within_sites=config.harmonise)


@dataclass(frozen=True)
class ClassifierMethod(Method):
    """A classifier of table features."""

    #: The `TabularMethod` subclass, as "module:class" below `prodromal.methods.tabular`.
    classifier_path: str

    def build_classifier(self, **options: Any) -> TabularMethod[Any]:
        classifier_type = resolve_name(f"prodromal.methods.tabular.{self.classifier_path}")
        return classifier_type(**options | self.fixed_options)

    def fit(
        self, participants: Participants, config: TrainingConfig, execution: ExecutionOptions
    ) -> FitResult:
        from prodromal.methods.tabular.training import fit_classifier

        classifier = self.build_classifier(
            **self.select_options(config), criterion=config.criterion, random_state=config.seed
        )
        return fit_classifier(
            classifier,
            participants,
            execution,
            harmonise=config.harmonise,
            transform=config.transforms_skewed_features,
            is_storable=self.is_storable,
            panel_folds=_select_panel(self, participants, config, execution),
        )


class CoxMethod(Method):
    """Cause-specific Cox regression on table features."""

    requires_event_times = True

    def fit(
        self, participants: Participants, config: TrainingConfig, execution: ExecutionOptions
    ) -> FitResult:
        from prodromal.methods.survival.training import fit_cox

        return fit_cox(
            participants,
            config.seed,
            harmonise=config.harmonise,
            transform=config.transforms_skewed_features,
            panel_folds=_select_panel(self, participants, config, execution),
        )


class ImageMethod(Method):
    """JSRL, or one of its comparators. `fixed_options` are fields of `JsrlConfig`."""

    is_long_running = True

    def build_config(self, config: TrainingConfig) -> JsrlConfig:
        return build_config(config.preset, self.fixed_options, self.select_options(config))

    def get_required_inputs(self, config: TrainingConfig) -> RequiredInputs:
        return frozenset(self.build_config(config).roles[:1])

    def fit(
        self, participants: Participants, config: TrainingConfig, execution: ExecutionOptions
    ) -> FitResult:
        from prodromal.methods.handcrafted.training import fit_handcrafted
        from prodromal.methods.jsrl.image_split import ImageTrainingSplit
        from prodromal.methods.jsrl.training import fit_network

        split = ImageTrainingSplit(
            self.name, self.build_config(config), participants, config, execution
        )
        return fit_handcrafted(split) if split.config.is_handcrafted else fit_network(split)
