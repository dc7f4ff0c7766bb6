"""For each fold, each patient's role: train, validation or test."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd

import numpy as np
import pandas as pd

from hctnet_ray.config.data import SplitSettings
from hctnet_ray.data.balance import deal
from hctnet_ray.data.columns import some
from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.own_folds import ROLES, TEST, TRAIN, VALIDATION, find_column, read_own_folds
from hctnet_ray.errors import InputError


@dataclass(frozen=True)
class Splits:
    roles: np.ndarray  # (folds, scans) indices into ROLES
    groups: np.ndarray  # (scans,) scans with one number have one role in every fold
    group_by: str | None = None

    @property
    def folds(self) -> int:
        """How many there are, the refit included."""
        return len(self.roles)

    @property
    def refit(self) -> int | None:
        """The last fold, if it has no validation rows."""
        return None if (self.roles[-1] == VALIDATION).any() else self.folds - 1

    def rows(self, fold: int, role: str) -> np.ndarray:
        return np.flatnonzero(self.roles[fold] == ROLES.index(role))

    def frame(self, dataset: Dataset) -> pd.DataFrame:
        """As `splits.csv`."""
        names = pd.Series(ROLES, dtype=str).array
        folds = {f"fold_{fold}": names.take(roles) for fold, roles in enumerate(self.roles)}
        return dataset.table[["image", "patient", "label"]].assign(**folds)


def make_splits(dataset: Dataset, settings: SplitSettings, seed: int) -> Splits:
    """Stratified folds that keep together each patient, each `group` and each value of `group_by`."""
    if len(dataset.classes) < 2:
        raise InputError(
            f"All scans have the class {some(dataset.classes)}, and a study needs two or more. "
            "Give the folder that holds the class folders, or a table with labels."
        )
    strata = _Strata(dataset, _groups(dataset.table, settings.group_by), settings.group_by)
    everyone = np.ones(len(dataset), bool)
    if settings.own_folds:
        roles = _own_roles(strata, settings, seed)
    elif settings.holdout is None:
        blocks = _blocks(settings.ratio, settings.folds)
        roles = _rotate(strata.deal(everyone, [1] * settings.folds, f"{seed}/folds"), blocks)
    else:
        held = min(max(round(settings.holdout * 1000), 1), 999)
        rest = strata.deal(everyone, [1000 - held, held], f"{seed}/holdout") == 0
        roles = strata.rotate_within(rest, settings.folds, f"{seed}/folds")
    if settings.refit and (roles[-1] == VALIDATION).any():
        if ((roles == TEST) != (roles[0] == TEST)).any():
            raise InputError("A refit needs the same test patients in every fold. Unset split.refit.")
        roles = np.vstack([roles, np.where(roles[0] == TEST, TEST, TRAIN).astype(np.int8)])
    return strata.checked(roles, settings.own_folds)


def inner_splits(dataset: Dataset, outer: Splits, fold: int, folds: int, seed: int) -> Splits:
    """Train and validation rotate over the outer fold's other patients; its test rows stay test."""
    strata = _Strata(dataset, outer.groups, outer.group_by)
    return strata.checked(strata.rotate_within(outer.roles[fold] != TEST, folds, f"{seed}/inner/{fold}"))


def _groups(table: pd.DataFrame, group_by: str | None) -> np.ndarray:
    """Number the sets of scans that a patient, a group or a `group_by` value joins, in order of patient."""
    from scipy.sparse import coo_array, csgraph

    patients, names = pd.factorize(table["patient"], sort=True)
    links = [table["group"]] if "group" in table else []
    if group_by:
        links.append(find_column(table, group_by, "split.group_by"))
    first, second = [patients], [patients]
    for link in links:
        first.append(patients)
        second.append(pd.Series(patients).groupby(pd.factorize(link)[0]).transform("min").to_numpy())
    edges = np.concatenate(first), np.concatenate(second)
    graph = coo_array((np.ones(len(edges[0]), bool), edges), shape=(len(names), len(names)))
    return pd.factorize(csgraph.connected_components(graph, directed=False)[1])[0][patients]


def _blocks(ratio: str | None, folds: int) -> list[int]:
    """How many of the `folds` parts are train, validation and test."""
    if ratio is None:
        if folds < 3:
            raise InputError(
                f"{folds} folds cannot give train, validation and test patients. Use 3 or more folds, "
                "or hold test patients out with --set split.holdout=0.2."
            )
        return [folds - 2, 1, 1]
    shares = [int(share) for share in ratio.split(":")]
    if any(share * folds % sum(shares) for share in shares):
        raise InputError(
            f"{folds} folds cannot be divided as {ratio}. "
            f"Use {sum(shares) // gcd(*shares)} folds, or a split.ratio that adds up to {folds}."
        )
    return [share * folds // sum(shares) for share in shares]


def _rotate(parts: np.ndarray, blocks: Sequence[int]) -> np.ndarray:
    """Fold k tests part k and those after it, validates on the next, and trains on the rest."""
    wheel = np.repeat(np.array([TEST, VALIDATION, TRAIN], np.int8), blocks[::-1])
    return np.stack([np.roll(wheel, fold)[parts] for fold in range(len(wheel))])


class _Strata:
    """A dataset's groups and classes, as numbers."""

    def __init__(self, dataset: Dataset, groups: np.ndarray, group_by: str | None) -> None:
        self.dataset, self.groups, self.group_by = dataset, groups, group_by
        self.labels, self.classes = dataset.labels, dataset.classes
        if len(self.classes) > 1000:
            raise InputError(
                f"There are {len(self.classes):,} classes, such as {some(self.classes)}, past the limit of "
                "1,000. Are these patients? Give the labels in a table with --set data.table=FILE."
            )
        self.first_of_patient = ~dataset.table.duplicated(["patient", "label"]).to_numpy()

    def deal(self, rows: np.ndarray, shares: Sequence[int], seed: str) -> np.ndarray:
        """Each scan's part; 0 for those outside `rows`."""
        groups, index = np.unique(self.groups[rows], return_inverse=True)
        cells, shape = index * len(self.classes) + self.labels[rows], (len(groups), len(self.classes))
        scans, patients = (
            np.bincount(counted, minlength=shape[0] * shape[1]).reshape(shape)
            for counted in (cells, cells[self.first_of_patient[rows]])
        )
        parts = np.zeros(len(rows), np.int64)
        parts[rows] = deal(scans, patients, shares, seed)[index]
        return parts

    def rotate_within(self, rows: np.ndarray, folds: int, seed: str) -> np.ndarray:
        """Roles for `rows` as (folds − 1):1, with all other scans as test."""
        roles = _rotate(self.deal(rows, [1] * folds, seed), [folds - 1, 1, 0])
        roles[:, ~rows] = TEST
        return roles

    def checked(self, roles: np.ndarray, own: bool = False) -> Splits:
        """Refuse a leak, and a partition that lacks a class."""
        splits = Splits(roles, self.groups, self.group_by)
        for fold, of_scan in enumerate(roles):
            self._refuse_leak(fold, of_scan)
        for fold, of_scan in enumerate(roles):
            cells = of_scan.astype(np.int64) * len(self.classes) + self.labels
            counts = np.bincount(cells, minlength=len(ROLES) * len(self.classes)).reshape(len(ROLES), -1)
            for role, label in np.argwhere(counts == 0):
                if not (fold == splits.refit and fold > 0 and role == VALIDATION):
                    raise InputError(self._too_few(label, f"{ROLES[role]} partition of fold {fold}", own))
        return splits

    def _refuse_leak(self, fold: int, roles: np.ndarray) -> None:
        of_group = np.empty(self.groups.max() + 1, np.int8)
        of_group[self.groups] = roles
        torn = np.isin(self.groups, self.groups[of_group[self.groups] != roles])
        if not torn.any():
            return
        table = self.dataset.table[torn].assign(role=roles[torn])
        spread = table.groupby("patient")["role"].nunique()
        if (spread > 1).any():
            who = f"scans of the patients {some(spread.index[spread > 1])}"
        else:
            shared = f"a scan or a {self.group_by}" if self.group_by else "a scan"
            who = f"patients who share {shared}, among them {some(spread.index)},"
        raise InputError(
            f"Your folds leak: {who} are in different partitions of fold {fold}. Move them to one, "
            "or unset split.fold_column and split.table to have folds made."
        )

    def _too_few(self, label: int, partition: str, own: bool) -> str:
        name, rows = self.classes[label], self.labels == label
        if own:
            return f"Your folds leave the class '{name}' out of the {partition}. Move patients of it there."
        patients, groups = self.first_of_patient[rows].sum(), len(np.unique(self.groups[rows]))
        joined = f" in {groups:,} inseparable {self.group_by or 'patient'} groups" * int(groups < patients)
        return (
            f"The class '{name}' has too few patients: {patients:,}{joined}, which leaves none for the "
            f"{partition}. Use fewer folds, add patients, or merge classes with data.label_map."
        )


def _own_roles(strata: _Strata, settings: SplitSettings, seed: int) -> np.ndarray:
    own = read_own_folds(strata.dataset, settings)
    if own.ndim == 1:
        return _rotate(own, _blocks(settings.ratio, own.max() + 1))
    if settings.ratio:
        raise InputError("split.ratio has no effect, since your folds name each scan's role. Unset it.")
    if not (own == VALIDATION).any():  # folds of train and test: a fifth of the former validates
        for fold, roles in enumerate(own):
            rest = roles == TRAIN
            roles[strata.deal(rest, [4, 1], f"{seed}/validation/{fold}") == 1] = VALIDATION
    elif not (own[-1] == VALIDATION).any() and ((own == TEST) != (own[-1] == TEST)).any():
        raise InputError(
            "The last of your folds has no validation patients, so it is a refit, but the other folds "
            "have other test patients. Give it validation patients, or give all folds the same test patients."
        )
    return own
