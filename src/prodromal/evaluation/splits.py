"""Cross-validation splits: repeated stratified folds, or one fold for each site."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from prodromal.cohort.participants import Participants
from prodromal.cohort.sites import format_sites, get_sites
from prodromal.errors import InputError, format_list
from prodromal.methods.registry import IMAGE_FOLDS, IMAGE_REPEATS, TABLE_FOLDS, TABLE_REPEATS

_NO_SITE_REASON = "no site given"


class Split(NamedTuple):
    """The subjects that one fold holds out. `repeat` and `fold` start at 1."""

    repeat: int
    fold: int
    #: Indices into `Participants.cohort`. If empty, only time-to-event methods run on the split.
    held_out: np.ndarray
    #: Indices into `Participants.unresolved`.
    unresolved: np.ndarray
    #: The held-out site in lower case, or "".
    site: str = ""

    def select_training(self, participants: Participants) -> Participants:
        """Return the participants that this split does not hold out."""
        if self.site:
            return _drop_site(participants, self.site)
        training = participants.take(np.delete(np.arange(len(participants.cohort)), self.held_out))
        unresolved_rows = np.delete(np.arange(len(training.unresolved)), self.unresolved)
        return replace(training, unresolved=training.unresolved.take(unresolved_rows))


def validate_split_options(
    split: str, *, folds: int | None, repeats: int | None, has_test: bool
) -> None:
    """Raise `InputError` if the options name an unknown design, or more than one."""
    if split not in ("random", "site"):
        raise InputError(f"`split` must be random or site, not '{split}'.")
    has_fold_options = folds is not None or repeats is not None
    if split == "site" and (has_test or has_fold_options):
        raise InputError(
            "`folds`, `repeats` and `test` do not apply with `split='site'`, which holds out each "
            "site once. Omit them."
        )
    if has_test and has_fold_options:
        raise InputError("`folds` and `repeats` do not apply with `test`, which scores once.")


def build_stratified_splits(
    participants: Participants,
    *,
    folds: int | None,
    repeats: int | None,
    seed: int,
    is_long_running: bool = False,
) -> list[Split]:
    """Return repeated stratified folds. The default `folds` is capped at the smaller class size."""
    from sklearn.model_selection import RepeatedStratifiedKFold  # slow, and `validate` fits nothing

    participants.validate_class_sizes(3)
    class_size, class_name = _find_smaller_class(participants)
    if folds is None:
        folds = min(IMAGE_FOLDS if is_long_running else TABLE_FOLDS, class_size)
    if repeats is None:
        repeats = IMAGE_REPEATS if is_long_running else TABLE_REPEATS
    if folds < 2 or repeats < 1:
        raise InputError("`folds` must be at least 2, and `repeats` at least 1.")
    if folds > class_size:
        raise participants.cohort.table.build_error(
            f"{class_size} {class_name} cannot fill {folds} folds. "
            f"Use `folds={class_size}` or fewer."
        )
    target, rng = np.flatnonzero(participants.target), np.random.default_rng(seed)
    splitter = RepeatedStratifiedKFold(n_splits=folds, n_repeats=repeats, random_state=seed)
    unresolved = [
        _split_unresolved(participants.unresolved.people, folds, rng) for _ in range(repeats)
    ]
    splits = []
    for index, (_, held_out) in enumerate(splitter.split(target, participants.positive[target])):
        repeat, fold = divmod(index, folds)
        splits.append(Split(repeat + 1, fold + 1, target[held_out], unresolved[repeat][fold]))
    return splits


def _find_smaller_class(participants: Participants) -> tuple[int, str]:
    """Return the size and the name of the smaller target class."""
    sizes = participants.get_class_sizes(participants.target)
    return min(zip(sizes, participants.task.class_names, strict=True))


def _split_unresolved(
    people: pd.DataFrame, fold_count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return each fold's indices, stratified by event type and by time."""
    order = np.lexsort([people["months"], people["converted"].fillna(0)])
    blocks = np.tile(np.arange(fold_count), (len(order) // fold_count + 1, 1))
    assignments = rng.permuted(blocks, axis=1).ravel()[: len(order)]
    return [np.sort(order[assignments == fold]) for fold in range(fold_count)]


def build_site_splits(participants: Participants) -> tuple[Participants, list[Split], list[str]]:
    """Return the participants with a known site, one split for each scored site, and notes."""
    table = participants.cohort.table
    if "site" not in participants.cohort.headers:
        raise table.build_error(
            "`split='site'` needs a 'site' column. Name it with `site_column`. "
            f"The columns are {format_list(table.cells, 12)}."
        )
    participants.validate_class_sizes(3)
    participants, notes = _exclude_unknown_sites(participants)
    sites, target = get_sites(participants.cohort), participants.target
    if len(target_sites := sorted(set(sites[target].tolist()))) < 2:
        location = f"{target_sites[0]} alone" if target_sites else "none"
        raise table.build_error(
            f"`split='site'` needs target people at two sites or more, and they are at {location}. "
            "Fill in the sites, or omit `split`."
        )
    unresolved_sites, unlabelled_sites, splits = get_sites(participants.unresolved), [], []
    if participants.uses_event_times:
        unlabelled_sites = sorted(set(unresolved_sites.tolist()) - set(target_sites))
    for fold, site in enumerate([*target_sites, *unlabelled_sites], 1):
        held_out = np.flatnonzero(target & (sites == site))
        split = Split(1, fold, held_out, np.flatnonzero(unresolved_sites == site), site)
        training = split.select_training(participants)
        class_size, class_name = _find_smaller_class(training)
        if class_size < 2:
            raise table.build_error(
                f"without site {site}, {class_size} {class_name} would be left to learn from, and "
                "2 are needed. Omit `split`."
            )
        if participants.auxiliary.any() and not training.auxiliary.any():
            notes.append(
                f"Without site {site} an auxiliary class is empty: nothing is transferred."
            )
        splits.append(split)
    single_class_sites = [
        site for site in target_sites if 0 in participants.get_class_sizes(target & (sites == site))
    ]
    unscored_sites = sorted(set(sites) - {*target_sites, *unlabelled_sites})
    for template, names in (
        ("Only one class, and so no AUC within the site: {}.", single_class_sites),
        ("Sites without target people, held out for cox alone: {}.", unlabelled_sites),
        ("Sites without target people, always in training: {}.", unscored_sites),
    ):
        if names:
            notes.append(template.format(format_sites(names, participants.used_cohort)))
    return participants, splits, notes


def _exclude_unknown_sites(participants: Participants) -> tuple[Participants, list[str]]:
    """Exclude the subjects without a site, who might come from the held-out one."""
    cohorts = (participants.cohort, participants.unresolved, participants.unlabelled)
    people = pd.concat(cohort.people for cohort in cohorts)
    people = people[~people.index.duplicated()]
    if (unknown_rows := people.index[people["site"] == ""]).empty:
        return participants, []
    retained = _drop_site(participants, "")
    tables = (retained.cohort.people, retained.unresolved.people, retained.excluded)
    dropped = people[["subject", "group"]].drop(
        [row for table in tables for row in table.index], errors="ignore"
    )
    reasons = np.where(
        dropped.index.isin(unknown_rows), _NO_SITE_REASON, "the other auxiliary class is absent"
    )
    excluded = pd.concat([retained.excluded, dropped.assign(reason=reasons)]).sort_index()
    return replace(retained, excluded=excluded), [
        f"{len(unknown_rows)} people are left out, with {_NO_SITE_REASON}. They might come from "
        "the site that is held out. To use them, give them a site."
    ]


def _drop_site(participants: Participants, site: str) -> Participants:
    """Remove the subjects of `site`, and all auxiliary subjects if one of their classes empties."""
    is_other_site = get_sites(participants.cohort) != site
    auxiliary = participants.auxiliary & is_other_site
    auxiliary &= min(participants.get_class_sizes(auxiliary)) > 0
    unresolved, unlabelled = (
        cohort.take(get_sites(cohort) != site)
        for cohort in (participants.unresolved, participants.unlabelled)
    )
    participants = replace(
        participants, auxiliary=auxiliary, unresolved=unresolved, unlabelled=unlabelled
    )
    return participants.take(is_other_site & (participants.target | auxiliary))
