"""Entries × folds × repeats, as runs."""

import platform
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date
from functools import cache
from importlib.metadata import version
from itertools import groupby

import numpy as np

from hctnet_ray.config.entry import Entry
from hctnet_ray.errors import InputError
from hctnet_ray.files import fingerprint
from hctnet_ray.runs.identity import Design
from hctnet_ray.runs.run import Run
from hctnet_ray.runs.start import find_start
from hctnet_ray.study.folder import earlier_manifest
from hctnet_ray.study.manifest import EntryRecord, Manifest
from hctnet_ray.study.optimism import warnings_for
from hctnet_ray.study.preparation import Preparation


def fitted(entry: Entry, design: Design) -> Entry:
    """With its epochs and input size worked out for this data."""
    folds = [fold for fold in range(design.splits.folds) if fold != design.splits.refit]
    training_scans = float(np.mean([len(design.splits.rows(fold, "train")) for fold in folds]))
    if (most := entry.spec.most_scans) and training_scans > most:
        raise InputError(
            f"{entry.label} would take too long on {training_scans:,.0f} training scans: "
            f"its limit is {most:,}. Use handcrafted-mlp, or a split.ratio that trains on fewer."
        )
    height, width = design.dataset.table[["height", "width"]].median()
    return entry.fitted_to(training_scans, (height, width))


def plan_runs(preparation: Preparation, entries: Iterable[Entry], design: Design | None = None) -> list[Run]:
    """All the runs of each entry in turn."""
    design = design or preparation.design
    if earlier := earlier_manifest(design.study):
        stored = frozenset(run.fingerprint for entry in earlier.entries for run in entry.runs)
        design = replace(design, stored=stored)
    sources, start = cache(preparation.sources), cache(find_start)

    @cache
    def run(entry: Entry, fold: int, repeat: int) -> Run:
        upstream = run(entry.upstream, fold, repeat) if entry.upstream else None
        before = [run(entry, other, repeat) for other in range(fold)] if fold == design.splits.refit else []
        return design.run(entry, fold, repeat, sources(entry), start(entry), upstream, before)

    return [
        run(entry, fold, repeat)
        for entry in (fitted(entry, design) for entry in entries)
        for repeat in range(preparation.settings.repeats)
        for fold in range(design.splits.folds)
    ]


def by_entry(runs: Sequence[Run]) -> list[list[Run]]:
    return [list(group) for _, group in groupby(runs, lambda run: run.entry.label)]


def plan_manifest(preparation: Preparation, runs: Sequence[Run]) -> Manifest:
    """Of the study that these runs make together with what its folder already holds."""
    design, settings, dataset = preparation.design, preparation.settings, preparation.dataset
    manifest = Manifest(
        classes=list(dataset.classes),
        scans=len(dataset),
        synthetic=dataset.synthetic,
        data_digest=design.data_digest,
        split_digest=fingerprint([design.split_digest(fold) for fold in range(design.splits.folds)]),
        seed=settings.seed,
        split=settings.split.model_dump(mode="json"),
        entries=[EntryRecord.of(group, settings.noise.psnr) for group in by_entry(runs)],
        notes=preparation.notes,
        presets=settings.presets,
        warnings=warnings_for(design, settings.chosen_on),
        provenance={
            "Date": date.today().isoformat(),
            "Preset": settings.preset,
            "Seed": str(settings.seed),
            "Data fingerprint": design.data_digest,
            "Python": platform.python_version(),
            **{name: version(name) for name in ("hctnet-ray", "torch", "ray", "timm")},
        },
    )
    if earlier := earlier_manifest(design.study):
        manifest = manifest.after(earlier, design.study)
    labels = [entry.label for entry in manifest.entries]
    if (reference := settings.report.reference) and reference not in labels:
        raise InputError(
            f"report.reference is {reference!r}, which is no entry. Use one of {', '.join(labels)}."
        )
    return manifest
