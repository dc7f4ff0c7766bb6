"""One saved model, loaded."""

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from hctnet_ray.config.catalogue import is_factory
from hctnet_ray.config.entry import Entry
from hctnet_ray.methods.interface import Inputs, Model
from hctnet_ray.methods.network import NetworkModel
from hctnet_ray.models.layers import fold_norms
from hctnet_ray.runs.description import Description, intact, read_entry
from hctnet_ray.runs.familiarity import Familiarity
from hctnet_ray.runs.saved_model import load_model
from hctnet_ray.training.devices import exact

PART = 8
KEPT_BYTES = 31 * 2**20


@dataclass(frozen=True)
class Member:
    folder: Path
    description: Description
    entry: Entry
    model: Model
    familiarity: Familiarity
    device: torch.device

    @classmethod
    def load(
        cls, folder: Path, device: torch.device, factories: Collection[str], masks: Mapping[str, Any]
    ) -> Self:
        with intact(folder):
            familiarity = Familiarity.read(folder)
        model = load_model(folder, device, factories)
        if isinstance(model, NetworkModel):
            fold_norms(model.classifier)
        # Once glibc has freed a block this large, it keeps smaller ones, and batches stop faulting them in.
        np.empty(KEPT_BYTES, np.uint8)
        entry = read_entry(folder)
        if masks and entry.needs_features:
            entry = entry.changed({f"features.{name}": value for name, value in masks.items()})
        return cls(folder, Description.read(folder), entry, model, familiarity, device)

    def strangeness(self, inputs: Inputs, count: int) -> np.ndarray:
        """Above 1, a scan is unlike the training data."""
        distances = self.familiarity.strangeness(inputs, np.arange(count))
        return np.where(self.model.out_of_range(inputs), np.inf, distances)

    def probabilities(self, inputs: Inputs, count: int) -> np.ndarray:
        """Uncalibrated. A CPU's cores each take some scans, which beats sharing every layer among them."""
        threads, rows = torch.get_num_threads(), np.arange(count)
        # Nothing says that a user's network may be called from several threads.
        divisible = self.entry.is_network and not is_factory(self.entry.method) and self.device.type == "cpu"
        if not (divisible and 1 < threads <= count):
            return self.model.predict(inputs, rows)
        try:
            with (
                exact(),
                ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool,
            ):
                parts = np.array_split(rows, max(threads, count // PART))
                return np.concatenate(list(pool.map(partial(self.model.predict, inputs), parts)))
        finally:
            torch.set_num_threads(threads)
