"""The driver's side of its workers' visits."""

import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import ray

from hctnet_ray.distributed.reservation import Waiting
from hctnet_ray.distributed.visit import Home
from hctnet_ray.runs.folder import CHECKPOINTS, CURVES
from hctnet_ray.runs.run import Run
from hctnet_ray.storage.mirror import Mirror
from hctnet_ray.storage.remote import patiently


@dataclass
class Link:
    home: Home
    mirror: Mirror | None
    waiting: Waiting
    _fetched: float = 0

    def fetch(self, run: Run) -> None:
        """What a worker has sent of it."""
        if self.mirror:
            patiently(
                partial(self.mirror.pull, run.folder.path, lambda name: CHECKPOINTS not in name.split("/"))
            )
            patiently(partial(self.mirror.pull, run.events))
            return
        # NFS remembers that a file was missing, until its folder is read.
        for folder in (run.folder.path.parent, run.folder.path):
            with suppress(FileNotFoundError):
                list(folder.iterdir())

    def require_ours(self) -> None:
        if self.mirror:
            self.mirror.require_ours()

    def fetch_curves(self, *runs: Run, at_most_every_s: float = 0) -> None:
        if self.mirror and time.monotonic() - self._fetched >= at_most_every_s:
            for run in runs:
                with suppress(OSError):  # they only show progress
                    self.mirror.pull(run.folder.path, lambda name: name.endswith(CURVES))
            self._fetched = time.monotonic()

    def remove(self, part: Path) -> None:
        shutil.rmtree(part, ignore_errors=True)
        if self.mirror:
            patiently(partial(self.mirror.remove, part))


@contextmanager
def linked(study: Path, mirror: Mirror | None, waiting: Waiting, cache: Path | None) -> Iterator[Link]:
    markers = study / ".workers"
    shutil.rmtree(markers, ignore_errors=True)
    (marker := markers / uuid.uuid4().hex).mkdir(parents=True)
    home = Home(
        ray.get_runtime_context().get_node_id(), study, mirror.remote if mirror else None, marker, cache
    )
    try:
        yield Link(home, mirror, waiting)
    finally:
        shutil.rmtree(markers, ignore_errors=True)
