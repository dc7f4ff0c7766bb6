"""All the settings of a study."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from hctnet_ray.config.data import DataSettings, SplitSettings
from hctnet_ray.config.entry import Entry
from hctnet_ray.config.keys import nested
from hctnet_ray.config.presets import Recipe
from hctnet_ray.config.report import ReportSettings
from hctnet_ray.config.search import TuneSettings
from hctnet_ray.config.section import SEVERAL, Section

Preset = Literal["paper", "default", "small"]


class NoiseSettings(Section):
    psnr: Annotated[tuple[Annotated[float, Field(ge=8, le=55)], ...], SEVERAL] = ()
    """Mean PSNRs, in dB, at which the trained models are scored again under Gaussian noise."""


class ResourceSettings(Section):
    address: str | None = None
    """The Ray cluster to join. Without it, or `RAY_ADDRESS`, a private Ray starts on this machine."""
    gpus_per_run: float | None = Field(None, ge=0, le=1024)
    """GPUs for each run: a share of one, several, or 0 for the CPU. By default, runs that fit share one."""
    cpus_per_run: int | None = Field(None, ge=1)
    """Cores for each of a run's workers. By default the cores are shared out among the runs."""
    workers_per_run: int | None = Field(None, ge=1, le=1024)
    """Workers that share each batch of a network's run. By default one, or one for each of its GPUs."""
    wait_minutes: float = Field(30, gt=0)
    """How long to wait while the cluster has no room for anything of the study."""
    decode_on_gpu: bool = False
    """Have DALI decode on the GPU."""
    cache: Path | None = None
    """Folder of the stores. By default `HCTNET_CACHE`, or `hctnet` in the user's cache folder."""

    @field_validator("gpus_per_run")
    @classmethod
    def _countable(cls, share: float | None) -> float | None:
        if share and (share < 0.01 or (share > 1 and share % 1)):
            raise ValueError("give 0, a share from 0.01 to 1, or a whole number")
        return share

    @model_validator(mode="after")
    def _a_gpu_for_each_worker(self) -> Self:
        if self.gpus_per_run and self.workers != math.ceil(self.gpus_per_run):
            raise ValueError("each of several workers takes one whole GPU: leave out workers_per_run")
        return self

    @property
    def workers(self) -> int:
        return self.workers_per_run or max(1, int(self.gpus_per_run or 0))


class StudySettings(Section):
    preset: Preset = "default"
    """The model and recipe that the other settings change."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the splits, the trainings and the noise."""
    repeats: int = Field(1, ge=1, le=100)
    """Trainings of each fold, with different seeds."""
    data: DataSettings = DataSettings()
    split: SplitSettings = SplitSettings()
    noise: NoiseSettings = NoiseSettings()
    report: ReportSettings = ReportSettings()
    resources: ResourceSettings = ResourceSettings()
    tune: TuneSettings = TuneSettings()
    chosen_on: str | None = None
    """Written into `best.yaml`: digests of scans of the patients on whom a search chose these settings."""
    entries: tuple[Entry, ...]
    for_all: frozenset[str] = frozenset()  # the entries' settings that were given for the whole study
    presets: dict[str, Recipe]  # those against which the entries were resolved

    @model_validator(mode="after")
    def _labels_differ(self) -> Self:
        labels = [entry.label.casefold() for entry in self.entries]  # some file systems ignore case
        if twice := next((label for label in labels if labels.count(label) > 1), None):
            raise ValueError(f"two entries have the label {twice}: give each its own `label` in a study file")
        return self

    def document(self, tuned: bool = False) -> dict[str, Any]:
        """A study file that resolves to these settings.

        Only what was given for all entries stands on top, where it also reaches a method that is added later.
        """
        own = [entry.effective() for entry in self.entries]
        shared = {
            key: value
            for settings in own
            for key, value in settings.items()
            if key in self.for_all and all(other.get(key, value) == value for other in own)
        }
        methods = [
            {"method": entry.method, "label": entry.label}
            | ({"extractor": entry.upstream.label} if entry.upstream else {})
            | ({"init_from": entry.init_from} if entry.init_from else {})
            | nested({key: value for key, value in settings.items() if key not in shared})
            for entry, settings in zip(self.entries, own, strict=True)
        ]
        # Resources are left out: they belong to a machine, and a copied file must not join its cluster.
        idle = {name: set(value.idle()) for name, value in self if isinstance(value, Section)}
        left_out = ["entries", "for_all", "presets", "resources", "chosen_on", *([] if tuned else ["tune"])]
        study = self.model_dump(mode="json", exclude={**idle, **dict.fromkeys(left_out, True)})
        return (
            study
            | nested(shared)
            | {"methods": methods}
            | self.model_dump(include={"chosen_on"}, exclude_none=True)
        )
