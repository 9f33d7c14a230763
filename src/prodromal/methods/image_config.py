"""The image methods' hyperparameters. JSRL, its variants and its comparators share them."""

from dataclasses import dataclass, replace
from typing import Any

from prodromal.errors import InputError, format_list


@dataclass(frozen=True)
class JsrlConfig:
    #: Voxel size in mm.
    resolution: int = 4
    direction: str = "mri-to-pet"
    #: "jsrl", "scfr", or one of `HANDCRAFTED_CLASSIFIERS`.
    classifier: str = "jsrl"
    #: What step 1 trains: "gan", "hybrid" (both directions) or "none".
    synthesis: str = "gan"
    #: Which maps reach the classifier: "both", "source", "synthetic" or "none".
    sharing: str = "both"
    #: Whether step 2 trains the generator too.
    joint: bool = True
    #: "task" takes the task's classes. "stage" takes all MCI against all CN.
    labels: str = "task"
    final_norm: bool = False
    synthesis_epochs: int = 4
    #: The learning rates of the generator and of the discriminator.
    synthesis_rates: tuple[float, float] = (2e-3, 1e-4)
    joint_epochs: int = 6
    #: With `tuned`, validation selects the rate and the epoch, and the network is retrained.
    joint_rates: tuple[float, ...] = (1e-3,)
    tuned: bool = False
    #: Whether each update of step 2 compares a positive with a negative subject.
    paired: bool = True
    #: Step 2's optimiser: "adam" or "sgd".
    optimiser: str = "adam"
    #: Whether the learning rate rises briefly and then falls to zero.
    annealed: bool = True
    #: Subjects, or pairs of subjects, in one update.
    batch: int = 1
    #: Whether the source image varies in training as it would between scanners.
    augment: bool = False
    #: Whether the discriminator sees the source image too.
    conditional: bool = False
    #: The modalities of table features that the classifier gets as well.
    context: tuple[str, ...] = ()
    #: Whether JSRL's score includes a `LinearPath`. Stored models without this key have none.
    linear_path: bool = False

    @property
    def roles(self) -> tuple[str, str]:
        """The cohort's columns of the source image and of the synthesised image."""
        return DIRECTIONS[self.direction]

    @property
    def synthesises(self) -> bool:
        return self.synthesis != "none"

    @property
    def is_handcrafted(self) -> bool:
        """Whether the classifier is linear in fixed features, and so has no training epochs."""
        return self.classifier in HANDCRAFTED_CLASSIFIERS

    @property
    def training_roles(self) -> tuple[str, ...]:
        """The columns whose images training reads."""
        return self.roles[: 1 + self.synthesises]


_SCFR_RATE = 3e-4
HANDCRAFTED_CLASSIFIERS = ("roi", "pbm", "llep")
#: Those of them whose features are grey matter.
GREY_MATTER_KINDS = ("roi", "pbm")
#: The options that apply to step 1, and all of JSRL's options.
_SCHEDULE_OPTIONS = ("epochs", "synthesis_epochs", "batch")
GAN_OPTIONS = ("resolution", "precision", "augment", "conditional", *_SCHEDULE_OPTIONS)
JSRL_OPTIONS = (*GAN_OPTIONS, "direction", "joint_epochs", "context")
DIRECTIONS = {"mri-to-pet": ("t1", "pet"), "pet-to-mri": ("pet", "t1")}
PRESETS = {
    "default": JsrlConfig(linear_path=True),
    "paper": JsrlConfig(
        resolution=1,
        final_norm=True,
        synthesis_epochs=50,
        synthesis_rates=(2e-3, 2e-3),
        joint_epochs=30,
        joint_rates=(1e-2, 1e-3),
        tuned=True,
        paired=False,
        optimiser="sgd",
        annealed=False,
    ),
}


def parse_context_modalities(options: dict[str, Any]) -> tuple[str, ...]:
    """Return the modalities in the option `context`: a list, or a comma-separated string."""
    names = options.get("context", ())
    names = names.split(",") if isinstance(names, str) else names
    return tuple(filter(None, (name.strip().lower() for name in names)))


def build_config(preset: str, variant: dict[str, Any], options: dict[str, Any]) -> JsrlConfig:
    """Apply `variant` and the user's `options` to a preset. `epochs` sets both steps."""
    steps = ("synthesis_epochs", "joint_epochs")
    changes = dict.fromkeys(steps, options["epochs"]) if "epochs" in options else {}
    changes |= {name: options[name] for name in options.keys() & vars(PRESETS[preset])}
    changes["context"] = parse_context_modalities(options)
    if preset == "default" and variant.get("classifier") == "scfr":
        changes["joint_rates"] = (_SCFR_RATE,)
    config = replace(PRESETS[preset], **variant, **changes)
    if config.direction not in DIRECTIONS:
        raise InputError(
            f"`direction` is one of {format_list(DIRECTIONS)}, not '{config.direction}'."
        )
    if min(config.synthesis_epochs, config.joint_epochs) < 1:
        raise InputError("Each step of training needs at least one epoch.")
    if config.batch < 1:
        raise InputError(f"`batch` is at least 1, not {config.batch}.")
    if (synthesised := {"t1": "mri", "pet": "pet"}[config.roles[1]]) in config.context:
        raise InputError(
            f"`context` names {synthesised}, which is synthesised and never a required input."
        )
    return config
