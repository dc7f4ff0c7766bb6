"""The driver's side of its workers' visits."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import ray

from hctnet_ray.distributed.visit import Home
from hctnet_ray.runs.folder import CHECKPOINTS
from hctnet_ray.runs.run import Run
from hctnet_ray.storage.mirror import Mirror
from hctnet_ray.storage.remote import patiently


@dataclass
class Link:
    home: Home
    mirror: Mirror | None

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

    def remove(self, part: Path) -> None:
        shutil.rmtree(part, ignore_errors=True)
        if self.mirror:
            patiently(partial(self.mirror.remove, part))


@contextmanager
def linked(study: Path, mirror: Mirror | None, cache: Path | None) -> Iterator[Link]:
    markers = study / ".workers"
    shutil.rmtree(markers, ignore_errors=True)
    (marker := markers / uuid.uuid4().hex).mkdir(parents=True)
    home = Home(
        ray.get_runtime_context().get_node_id(), study, mirror.remote if mirror else None, marker, cache
    )
    try:
        yield Link(home, mirror)
    finally:
        shutil.rmtree(markers, ignore_errors=True)
