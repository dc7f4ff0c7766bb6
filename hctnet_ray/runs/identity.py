"""Lays out an entry's runs, each under a fingerprint of everything that decides its result."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from hctnet_ray import preprocessing
from hctnet_ray.config.entry import Entry
from hctnet_ray.config.stored import SWITCH_POSITIONS, fingerprinted_settings
from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.splits import Splits
from hctnet_ray.files import fingerprint
from hctnet_ray.runs.folder import RunFolder
from hctnet_ray.runs.run import Run, Sources, Start


@dataclass(frozen=True)
class Design:
    """What all the runs of a study share."""

    study: Path
    dataset: Dataset
    splits: Splits
    seed: int
    stored: frozenset[str] = frozenset()  # the fingerprints of the runs that the study already lists
    switched_on: tuple[str, ...] = ()  # the speed switches in the fingerprints of a first release's search

    @cached_property
    def data_digest(self) -> str:
        """Of the scans' content and labels, not of where they lie."""
        table = self.dataset.table
        return fingerprint(table["digest"].tolist(), table["label"].tolist())

    def split_digest(self, fold: int) -> str:
        return hashlib.sha256(self.splits.roles[fold].astype(np.int8).tobytes()).hexdigest()

    def _is_stored(self, name: str) -> bool:
        return name in self.stored or RunFolder.of(self.study, name).path.exists()

    def run(
        self,
        entry: Entry,
        fold: int,
        repeat: int,
        sources: Sources,
        start: Start,
        upstream: Run | None = None,
        folds_before: Sequence[Run] = (),
    ) -> Run:
        # The seed depends on no scan, so test patients cannot sway a training.
        seed = int(np.random.SeedSequence([self.seed, fold, repeat]).generate_state(1)[0])
        split_digest = self.split_digest(fold)

        def named(switched_on: tuple[str, ...]) -> str:
            return fingerprint(
                self.data_digest,
                split_digest,
                seed,
                entry.method,
                entry.spec.revision,
                fingerprinted_settings(entry, switched_on),
                preprocessing.REVISION,
                sources.features and sources.features.stem,  # named by its content, masks included
                start.digest,
                upstream and upstream.fingerprint,
                [run.fingerprint for run in folds_before],
            )

        # A run that the first release trained with a speed switch on keeps the name that it got then.
        name = next(filter(self._is_stored, map(named, SWITCH_POSITIONS)), None) or named(self.switched_on)
        return Run(
            fingerprint=name,
            study=self.study,
            entry=entry,
            fold=fold,
            repeat=repeat,
            seed=seed,
            scans=self.dataset.table,
            classes=self.dataset.classes,
            train=self.splits.rows(fold, "train"),
            validation=self.splits.rows(fold, "validation"),
            test=self.splits.rows(fold, "test"),
            sources=sources,
            start=start,
            upstream=upstream,
            folds_before=tuple(folds_before),
            synthetic=self.dataset.synthetic,
        )
