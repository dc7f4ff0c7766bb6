"""From the user's files to an audited, split dataset and the inputs that methods read."""

import time
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from hctnet_ray import preprocessing
from hctnet_ray.config.entry import Entry
from hctnet_ray.config.study import StudySettings
from hctnet_ray.data.audit import Audit, audit
from hctnet_ray.data.cache import cache_folder
from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.discovery import find_dataset
from hctnet_ray.data.noise import Noise
from hctnet_ray.data.scans import read_scan
from hctnet_ray.data.splits import make_splits
from hctnet_ray.data.store import build_store, store_path
from hctnet_ray.data.tables import write_csv
from hctnet_ray.distributed.runtime import named_cluster
from hctnet_ray.evaluation.summary import positive_class
from hctnet_ray.files import replacing
from hctnet_ray.runs.identity import Design
from hctnet_ray.runs.run import Sources
from hctnet_ray.study.display import Display
from hctnet_ray.study.origin import check_overlap
from hctnet_ray.study.output import Output

TIMED_SCANS = 8


@dataclass
class Preparation:
    settings: StudySettings
    output: Output
    design: Design
    audit: Audit
    cache: Path
    display: Display
    notes: list[str]
    """For the report. It grows as inputs are built."""
    cluster: str | None
    """The one to join, as it was before any Ray of ours started."""
    _built: set[Path] = field(default_factory=set)

    @property
    def dataset(self) -> Dataset:
        return self.design.dataset

    def sources(self, entry: Entry, noise: Noise | None = None) -> Sources:
        """Where the entry's inputs will lie, once `build` has made them."""
        store = features = None
        if scans := entry.needs_scans:
            gpu = self.settings.resources.decode_on_gpu
            store = store_path(self.dataset, scans, self.cache, noise=noise, gpu=gpu)
        if entry.needs_features:
            from hctnet_ray.features.table import feature_path

            features = feature_path(self.dataset, entry.features, self.cache, noise=noise)
        return Sources(store, features)

    def build(self, entry: Entry, noise: Noise | None = None) -> Sources:
        sources = self.sources(entry, noise)
        if sources.store and sources.store not in self._built:
            self._build_store(entry, noise)
        if sources.features and sources.features not in self._built:
            self._build_features(entry, noise)
        self._built.update(filter(None, (sources.store, sources.features)))
        return sources

    def list_skipped(self) -> None:
        """Beside the report, not in it: a report holds no file names."""
        if self.audit.skipped:
            write_csv(pd.DataFrame({"image": self.audit.skipped}), self.design.study / "skipped.csv")
            self.note("skipped.csv in the study's folder lists the scans that were left out.")

    def milliseconds_per_scan(self, entry: Entry) -> float:
        """From a file to the entry's input, on one core."""
        sample = self.dataset.table.sample(min(TIMED_SCANS, len(self.dataset)), random_state=0)
        began = time.perf_counter()
        if scans := entry.needs_scans:
            for image in sample["image"]:
                preprocessing.prepare(
                    read_scan(self.dataset.root, image), scans.height, scans.width, scans.crop
                )
        if entry.needs_features:
            from hctnet_ray.features.table import feature_table

            feature_table(Dataset(self.dataset.root, sample.reset_index(drop=True)), entry.features, None)
        return 1000 * (time.perf_counter() - began) / len(sample)

    def _build_store(self, entry: Entry, noise: Noise | None) -> None:
        scans, gpu = entry.needs_scans, self.settings.resources.decode_on_gpu
        assert scans is not None
        with self.display.bar(
            f"Decoding scans at {scans.height}×{scans.width}", len(self.dataset)
        ) as advance:
            store = build_store(self.dataset, scans, self.cache, noise=noise, gpu=gpu, progress=advance)
        if store.uncropped and not noise:
            write_csv(
                self.dataset.table.loc[list(store.uncropped), ["image"]], self.design.study / "uncropped.csv"
            )
            self.note(
                f"No retina was found in {len(store.uncropped):,} of the scans, so they were used whole. "
                "uncropped.csv in the study's folder lists them."
            )

    def _build_features(self, entry: Entry, noise: Noise | None) -> None:
        from hctnet_ray.features.table import feature_table

        with self.display.bar("Describing scans", len(self.dataset)) as advance:
            table = feature_table(self.dataset, entry.features, self.cache, noise=noise, progress=advance)
        if noise:
            return
        for note in table.notes:
            self.note(note)
        if table.thickness_columns:
            with replacing(self.design.study / "thickness.parquet") as temporary:
                table.frame[table.thickness_columns].assign(label=self.dataset.table["label"]).to_parquet(
                    temporary
                )

    def note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)
            self.display.note(note)


def prepare(data: str | Path, output: Output, settings: StudySettings, display: Display) -> Preparation:
    cache = cache_folder(settings.resources.cache)
    found = find_dataset(Path(data).expanduser(), settings.data)
    with display.bar("Checking scans", len(found)) as advance:
        checked = audit(found, settings.data, cache, progress=advance)
    checked.require_usable()
    dataset = checked.dataset
    check_overlap(settings.entries, dataset, settings.data.independent_ids)
    positive_class(dataset.classes, settings.report.positive)
    splits = make_splits(dataset, settings.split, settings.seed)
    notes = list(dict.fromkeys([*dataset.notes, *(finding.summary for finding in checked.findings)]))
    design, cluster = (
        Design(output.folder, dataset, splits, settings.seed),
        named_cluster(settings.resources.address),
    )
    return Preparation(settings, output, design, checked, cache, display, notes, cluster)
