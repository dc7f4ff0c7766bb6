"""An entry of a study: one method with all its settings, under a label."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import field_validator, model_validator

from hctnet_ray.config.catalogue import MethodSpec, method_spec
from hctnet_ray.config.features import FeatureSettings, MlpSettings, SelectionSettings, SvmSettings
from hctnet_ray.config.input import InputSettings
from hctnet_ray.config.keys import build, nested
from hctnet_ray.config.model import ModelSettings
from hctnet_ray.config.section import Section
from hctnet_ray.config.train import TrainSettings

SECTIONS = ("input", "model", "train", "features", "selection", "mlp", "svm")
LABEL = re.compile(r"\w[\w.+-]{0,79}")


def default_label(method: str) -> str:
    return method.replace(":", "-")[:80]


@dataclass(frozen=True)
class Origin:
    """A saved network to fine-tune."""

    folder: Path
    method: str
    settings: Mapping[str, Any]  # those that its weights fix


class Entry(Section):
    label: str
    method: str
    input: InputSettings = InputSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    features: FeatureSettings = FeatureSettings()
    selection: SelectionSettings = SelectionSettings()
    mlp: MlpSettings = MlpSettings()
    svm: SvmSettings = SvmSettings()
    upstream: "Entry | None" = None
    init_from: str | None = None  # the folder of the saved network that it starts from

    @field_validator("label")
    @classmethod
    def _file_safe(cls, label: str) -> str:
        if not LABEL.fullmatch(label):
            raise ValueError("a label names files, so use up to 80 letters, digits and . _ + -")
        return label

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        if self.why_idle("model.patch_size"):
            return self
        model, side = self.model, self.model.stride * self.model.patch_size
        if model.embedding % model.heads:
            raise ValueError(f"model.heads ({model.heads}) must divide model.embedding ({model.embedding})")
        if not self.input.scale and (self.input.height % side or self.input.width % side):
            fitting = ", ".join(map(str, self.patch_sizes()))
            raise ValueError(
                f"input.height and input.width ({self.input.height}×{self.input.width}) must be multiples of "
                f"4 × model.stem_stride × model.patch_size ({side}). Change them"
                + (f", or set model.patch_size to one of {fitting}" if fitting else "")
            )
        return self

    @property
    def spec(self) -> MethodSpec:
        return method_spec(self.method)

    @property
    def is_network(self) -> bool:
        return self.spec.is_network

    @property
    def is_pretrained(self) -> bool:
        return self.model.pretrained and not self.why_idle("model.pretrained")

    @property
    def needs_features(self) -> bool:
        return "features" in self.spec.reads

    @property
    def needs_scans(self) -> InputSettings | None:
        """The store that it reads, itself or through its extractor."""
        if self.upstream:
            return self.upstream.needs_scans
        return self.input if self.is_network else None

    def patch_sizes(self) -> list[int]:
        """Those that divide the feature map."""
        height, width, stride = self.input.height, self.input.width, self.model.stride
        return [
            p for p in range(1, height // stride + 1) if not (height % (p * stride) or width % (p * stride))
        ]

    def why_idle(self, key: str) -> str | None:
        """Why the setting `section.name` has no effect on this entry, or None if it has one."""
        section, _, name = key.partition(".")
        if not {section, key} & self.spec.reads:
            return f"{self.method} does not read it"
        if key == "train.init" and (self.init_from or self.is_pretrained):
            return "it starts from trained weights"
        return getattr(self, section).idle().get(name)

    def effective(self) -> dict[str, Any]:
        """Every setting that has an effect, as `section.name` → JSON value."""
        return {key: value for key, value in self.values().items() if not self.why_idle(key)}

    def changed(self, settings: Mapping[str, Any]) -> "Entry":
        """A checked copy with other values for some `section.name`s."""
        names = {name: value for name, value in self if name not in SECTIONS}
        return build(Entry, names | nested(self.values() | dict(settings)))

    def fitted_to(self, training_scans: float, scan_size: tuple[float, float]) -> "Entry":
        """A copy in which the settings that follow the data have become numbers."""
        if self.upstream:
            return self.model_copy(update={"upstream": self.upstream.fitted_to(training_scans, scan_size)})
        if not self.is_network:
            return self
        settings: dict[str, Any] = {"train.epochs": self.train.epochs_for(training_scans)}
        if scale := self.input.scale:
            step = 1 if self.why_idle("model.patch_size") else self.model.stride * self.model.patch_size
            height, width = (max(1, round(side * scale / step)) * step for side in scan_size)
            settings |= {"input.height": height, "input.width": width, "input.scale": None}
        return self.changed(settings)

    def values(self) -> dict[str, Any]:
        """Every setting, whether it has an effect or not."""
        return {
            f"{section}.{name}": value
            for section in SECTIONS
            for name, value in getattr(self, section).model_dump(mode="json").items()
        }
