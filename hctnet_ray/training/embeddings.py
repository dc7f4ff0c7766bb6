"""What a frozen backbone makes of a store's scans, computed once for all the folds and trials on a node."""

import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from hctnet_ray.files import replacing
from hctnet_ray.models.classifier import ScanClassifier
from hctnet_ray.training.batches import Scans
from hctnet_ray.training.devices import exact
from hctnet_ray.training.scoring import over_scans

CHUNK = 256


class Embeddings:
    """`folder` is named for the store and the backbone. Nothing in it is fitted, so it leaks nothing."""

    def __init__(self, classifier: ScanClassifier, store: np.ndarray, batch_size: int, folder: Path) -> None:
        self.classifier, self.store, self.batch_size, self.folder = classifier, store, batch_size, folder
        self.device = classifier.mean.device

    def of(self, rows: np.ndarray) -> Tensor:
        """(rows, views, features) in fp32. A classifier that averages with the mirror image has two views."""
        chunks, parts = np.unique(rows // CHUNK).tolist(), dict[int, np.ndarray]()
        self.folder.mkdir(exist_ok=True)
        for patience in (0, -1):  # first those that no other run is at, so that the runs share the work
            for chunk in (chunk for chunk in chunks if chunk not in parts):
                with suppress(Timeout), FileLock(self.folder / f"{chunk}.lock", timeout=patience):
                    parts[chunk] = self._chunk(chunk)[rows[rows // CHUNK == chunk] % CHUNK]
        by_chunk = np.concatenate([parts[chunk] for chunk in chunks])
        return torch.from_numpy(by_chunk[np.argsort(np.argsort(rows // CHUNK, kind="stable"))]).to(
            self.device
        )

    @torch.no_grad()
    def probabilities(self, rows: np.ndarray) -> Tensor:
        """Those of the whole classifier, which is run after all if it does more than apply its head."""
        network, scans = self.classifier.eval(), Scans(self.store, rows, self.device)
        assert network.head is not None
        with exact():
            some = next(scans.batches(2))
            if torch.allclose(network(some), network.head(network.embed(some)), atol=1e-6):
                return network.head(self.of(rows)).softmax(2).mean(1)
            return over_scans(network.probabilities, scans, self.batch_size)

    def _chunk(self, chunk: int) -> np.ndarray:
        path = self.folder / f"{chunk}.npz"
        with suppress(OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile), np.load(path) as stored:
            return stored["views"]  # the archive's checksum is verified

        def views(scans: Tensor) -> Tensor:
            seen = [scans, scans.flip(3)][: 1 + self.classifier.flip_test]
            return torch.stack(list(map(self.classifier.eval().embed, seen)), 1)

        rows = np.arange(chunk * CHUNK, min((chunk + 1) * CHUNK, len(self.store)))
        with exact():
            values = over_scans(views, Scans(self.store, rows, self.device), self.batch_size).cpu().numpy()
        with replacing(path) as temporary:
            np.savez(temporary, views=values)
        return values
