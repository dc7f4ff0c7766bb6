"""A study's models, loaded and ready for new scans."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from hctnet_ray.config.catalogue import is_factory
from hctnet_ray.config.data import DataSettings
from hctnet_ray.config.entry import default_label
from hctnet_ray.config.features import MASK_SETTINGS
from hctnet_ray.data.cores import lots, on_all_cores
from hctnet_ray.errors import InputError
from hctnet_ray.inference.choice import Fold, choose_members, find_method
from hctnet_ray.inference.grouping import Grouping, check_unit
from hctnet_ray.inference.inputs import inputs_of
from hctnet_ray.inference.member import Member
from hctnet_ray.inference.reading import Reading, read
from hctnet_ray.inference.sources import Listing, Scan, Source, list_scans
from hctnet_ray.runs.calibration import calibrate
from hctnet_ray.runs.description import read_entry
from hctnet_ray.runs.run import FINAL, place
from hctnet_ray.runs.start import allow_import
from hctnet_ray.training.gpus import require_usable_gpu

if TYPE_CHECKING:
    from hctnet_ray.inference.evidence import Explanation

BATCH = 64
NO_MAP = "{} has no map of its evidence: it reads hand-crafted features, which sum up the whole retina."


@dataclass(frozen=True)
class Answers:
    """For some scans. Those that cannot be read have NaN probabilities."""

    scans: Sequence[Scan]
    readings: Sequence[Reading | str]
    by_member: np.ndarray  # (members, scans, classes)
    unfamiliar: np.ndarray

    def frame(self, classes: Sequence[str]) -> pd.DataFrame:
        probabilities, readings = self.by_member.mean(0), self.readings
        problems = [reading if isinstance(reading, str) else "" for reading in readings]
        chosen = np.array(classes, object)[probabilities.argmax(1)]
        return pd.DataFrame(
            {
                "image": [scan.name for scan in self.scans],
                "prediction": np.where(list(map(bool, problems)), "", chosen),
                **{f"p_{name}": column for name, column in zip(classes, probabilities.T, strict=True)},
                "unfamiliar": self.unfamiliar,
                "problem": problems,
                "note": ["" if isinstance(r, str) else " ".join(dict.fromkeys(r.notes)) for r in readings],
            }
        )

    def notes(self) -> Counter[str]:
        return Counter(n for r in self.readings if not isinstance(r, str) for n in dict.fromkeys(r.notes))


@dataclass(frozen=True, repr=False)
class TrainedModel:
    """One saved model or an ensemble, whose answer is the mean of its members' probabilities."""

    folder: Path
    members: Sequence[Member]
    calibrated: bool = True

    def __post_init__(self) -> None:
        if len({tuple(member.description.classes) for member in self.members}) > 1:
            raise InputError(f"The models in {self.folder} have different classes. Copy the folder again.")

    def __repr__(self) -> str:
        first, count = self.members[0], len(self.members)
        made = first.description.provenance  # its folder may have been renamed
        name = FINAL if set(first.description.data) == {"train"} else place(made.fold, made.repeat)
        which = f"ensemble of {count}" if count > 1 else name.replace("_", " ")
        synthetic = ", trained on synthetic scans" * made.synthetic
        return f"{self.label} ({which}, {'calibrated' if self.calibrated else 'uncalibrated'}{synthetic})"

    @property
    def label(self) -> str:
        first = self.members[0]
        return default_label(first.entry.method) if first.folder == self.folder else self.folder.name

    @property
    def classes(self) -> list[str]:
        return self.members[0].description.classes

    @property
    def is_network(self) -> bool:
        return self.members[0].entry.is_network

    @property
    def temperatures(self) -> list[float]:
        return [member.description.temperature if self.calibrated else 1 for member in self.members]

    def predict(
        self,
        scans: Source | Iterable[Source],
        *,
        per: str | None = None,
        settings: DataSettings | None = None,
    ) -> pd.DataFrame:
        """A row for each scan, or `per` patient or volume, as `hctnet predict` writes it.

        `scans` is a file, a folder, a table, an array, or several. An array is (height, width), with colour
        channels last, or a stack of such scans. One that cannot be read has a `problem`, and no prediction.
        """
        listing = list_scans(scans, settings or DataSettings(), self.classes, check_unit(per))
        tables = ((answers.scans, answers.frame(self.classes)) for answers in self.answers(listing))
        if not per:
            return pd.concat([table for _, table in tables], ignore_index=True)
        grouping = Grouping(per, self.classes)
        for batch, table in tables:
            grouping.add(batch, table)
        return grouping.frame()

    def explain(self, scan: Source, target: Sequence[int] = ()) -> "Explanation":
        """Where in one scan a network finds the evidence for its answer, or for the `target` classes."""
        from hctnet_ray.inference.evidence import explain

        if not self.is_network:
            raise InputError(NO_MAP.format(self.members[0].entry.method))
        if len(listing := list_scans(scan, DataSettings(), self.classes)) != 1:
            raise InputError(f"Explain one scan at a time, not {len(listing):,}.")
        answers = self.answer(list(listing))
        if isinstance(reading := answers.readings[0], str):
            raise InputError(reading)
        return explain(self.members, reading, target or [int(answers.by_member.mean(0).argmax())])

    def answer(self, scans: Sequence[Scan]) -> Answers:
        return self._answer(scans, list(on_all_cores(self._reader(), scans)))

    def answers(self, listing: Listing) -> Iterator[Answers]:
        """Batch by batch. The next is read while the members work on one."""
        entries = [member.entry for member in self.members]
        is_traced = any(entry.needs_features or entry.input.crop == "retina" for entry in entries)
        lot = max(1, min(BATCH // 4, len(listing) // 16))
        with closing(on_all_cores(self._reader(), listing, lot, len(listing) * is_traced)) as readings:
            for scans in lots(listing, BATCH):
                yield self._answer(scans, list(islice(readings, len(scans))))

    def _reader(self) -> Callable[[Scan], Reading | str]:
        return partial(read, entries=[member.entry for member in self.members])

    def _answer(self, scans: Sequence[Scan], readings: Sequence[Reading | str]) -> Answers:
        readable = [reading for reading in readings if isinstance(reading, Reading)]
        places = np.flatnonzero([isinstance(reading, Reading) for reading in readings])
        by_member = np.full((len(self.members), len(scans), len(self.classes)), np.nan, np.float32)
        strangeness = np.zeros(by_member.shape[:2])
        for index, member in enumerate(self.members if readable else ()):
            facts = member.description.facts
            needed = [*facts.get("kept_features", ()), *facts.get("ranges", ())]
            inputs = inputs_of(readable, member.entry, needed)
            by_member[index, places] = calibrate(
                member.probabilities(inputs, len(readable)), self.temperatures[index]
            )
            strangeness[index, places] = member.strangeness(inputs, len(readable))
        if not np.isfinite(by_member[:, places]).all():
            raise InputError(
                f"The models in {self.folder} give probabilities that are not numbers. Copy it again."
            )
        unfamiliar = np.median(strangeness, 0) > 1
        unfamiliar[places] |= np.array([not np.ptp(reading.pixels) for reading in readable], bool)
        return Answers(scans, readings, by_member, unfamiliar)


def load_model(
    source: str | Path,
    *,
    method: str | None = None,
    fold: Fold = None,
    calibrated: bool = True,
    factory: str | None = None,
    device: str | torch.device | None = None,
    masks: Mapping[str, Any] | None = None,
) -> TrainedModel:
    """The ensemble of a study's best method by validation score, unless `method` or `fold` choose otherwise.

    `source` is a study's folder or any folder from its `models/`. `fold` is a number or "final". A user's
    own network is imported only if `factory` or `method` names it as `module:function`. `masks` says how the
    new scans' masks differ from those in training, such as `{"pixel_um": 5.8}`.

        model = load_model("runs/first")
        model.predict(["new/scan.png", "more_scans"])
    """
    if wrong := [name for name in masks or () if name not in MASK_SETTINGS]:
        raise InputError(
            f"features.{wrong[0]} is part of the model. Only {', '.join(MASK_SETTINGS)} can change."
        )
    folder = find_method(source, method)
    factories = [name for name in (factory, method) if name and is_factory(name)]
    if factories:
        allow_import(Path.cwd())
    paths = choose_members(folder, fold)
    if str(device) != "cpu" and read_entry(paths[0]).needs_scans:
        require_usable_gpu("--device cpu")
    members = [Member.load(path, _device(device), factories, masks or {}) for path in paths]
    return TrainedModel(folder, members, calibrated)


def mask_notes(models: Iterable[TrainedModel], masks: Mapping[str, Any] | None) -> list[str]:
    """What is assumed of the masks. Refuses `masks` that no model reads."""
    read = [model.members[0].entry.features for model in models if model.members[0].entry.needs_features]
    if masks and not read:
        raise InputError(f"features.{min(masks)} has no effect on a network, which reads no masks.")
    return [
        f"A pixel is taken as {size:g} µm deep, as in training, unless its file says otherwise. For another "
        "scanner, set features.pixel_um."
        for size in dict.fromkeys(features.pixel_um for features in read)
        if size and "pixel_um" not in (masks or ())
    ]


def _device(name: str | torch.device | None) -> torch.device:
    if str(name) == "cpu":  # without starting CUDA
        return torch.device("cpu")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() * torch.cuda.is_available())]
    usable = [*["cuda"] * bool(gpus), *gpus, "cpu"]
    if name and str(name) not in usable:
        raise InputError(f"There is no device {str(name)!r} here. Use {' or '.join(usable)}.")
    return torch.device(name or usable[0])
