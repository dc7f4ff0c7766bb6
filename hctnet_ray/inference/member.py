"""One saved model, loaded."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch

from hctnet_ray.config.entry import Entry
from hctnet_ray.methods.interface import Model
from hctnet_ray.runs.description import Description, intact, read_entry
from hctnet_ray.runs.familiarity import Familiarity
from hctnet_ray.runs.saved_model import load_model


@dataclass(frozen=True)
class Member:
    folder: Path
    description: Description
    entry: Entry
    model: Model
    familiarity: Familiarity

    @classmethod
    def load(cls, folder: Path, device: torch.device, factories: Collection[str]) -> Self:
        with intact(folder):
            familiarity = Familiarity.read(folder)
        model = load_model(folder, device, factories)
        return cls(folder, Description.read(folder), read_entry(folder), model, familiarity)
