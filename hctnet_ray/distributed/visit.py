"""A worker's way to the driver's inputs and to the study's folder, on whichever node it runs."""

import operator
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import ray

from hctnet_ray.distributed.copies import copy_of
from hctnet_ray.errors import InputError
from hctnet_ray.runs.run import Run, Sources, Start
from hctnet_ray.storage.mirror import Mirror
from hctnet_ray.storage.remote import Remote, patiently


@dataclass(frozen=True)
class Home:
    """Where the driver has things."""

    node: str
    study: Path
    remote: Remote | None
    marker: Path  # a folder in `study` that is new for this command
    cache: Path | None = None  # unless set, each node has its own default

    def require_writable(self, attempt: Callable[[Callable[[], None]], None] = operator.call) -> None:
        """A node with a folder of its own at that path would keep the results to itself."""
        name = f".{uuid.uuid4().hex}"
        try:
            if self.remote:
                attempt(partial((self.remote / name).write, b""))
                attempt((self.remote / name).delete)
            else:
                (self.marker / name).touch()
                (self.marker / name).unlink()
        except OSError as error:
            why = "it does not see that folder" if not self.remote and not self.marker.exists() else error
            raise InputError(
                f"The node {ray.util.get_node_ip_address()} cannot write to {self.remote or self.study}: "
                f"{why}. --out must be a folder that all nodes share, or an s3:// address open to them all."
            ) from None


class Visit:
    def __init__(self, home: Home, mirror: Mirror | None) -> None:
        self.home, self.mirror = home, mirror
        self.away = ray.get_runtime_context().get_node_id() != home.node
        self._copy_of = partial(copy_of, home.node, home.cache)

    def here(self, value: Any) -> Any:
        """An argument from the driver, with paths that hold on this node."""
        match value:
            case Run():
                return replace(self._built_on(value), sources=self.here(value.sources))
            case Sources() if self.away:
                store, features = (p and self._file(p, p.stem) for p in (value.store, value.features))
                return Sources(store, features)
            case Start() if self.away:
                return self._start(value)
            case dict():
                return {key: self.here(item) for key, item in value.items()}
        return value

    def folder(self, part: Path) -> Path:
        """A folder of the study."""
        if not self.mirror:
            return part
        local = self.mirror.folder / part.relative_to(self.home.study)
        patiently(partial(self.mirror.pull, local))
        return local

    def send(self) -> None:
        """What was written so far reaches the study, now or with the next."""
        if self.mirror:
            with suppress(OSError):
                self.mirror.push()

    def _built_on(self, run: Run) -> Run:
        """Without its inputs, which a run that builds on it does not read."""
        self.folder(run.folder.path)
        self.folder(run.events)
        return replace(
            run,
            study=self.mirror.folder if self.mirror else run.study,
            start=self.here(run.start),
            upstream=run.upstream and self._built_on(run.upstream),
            folds_before=tuple(map(self._built_on, run.folds_before)),
        )

    def _file(self, path: Path, content: str) -> Path:
        return self._copy_of(path.parent, [path], content) / path.name

    def _start(self, start: Start) -> Start:
        if start.model and start.weights:
            model = self._copy_of(start.model, start.model_files, start.digest)
            start = replace(start, model=model, weights=model / start.weights.name)
        elif start.weights:
            start = replace(start, weights=self._file(start.weights, start.digest))
        if start.code and start.editable:
            code = self._copy_of(start.code, start.editable, start.digest)
            files = frozenset(code / file.relative_to(start.code) for file in start.editable)
            start = replace(start, code=code, editable=files)
        return start


@contextmanager
def visiting(home: Home, purpose: str) -> Iterator[Visit]:
    """At the end of the block all is sent. No two workers have the same `purpose` at once."""
    if not home.remote:
        yield Visit(home, None)
        return
    mirror = Mirror(home.remote, purpose, home.cache)
    with mirror.lock:
        mirror.empty()  # what a killed worker left may never have been sent
        try:
            yield Visit(home, mirror)
            patiently(mirror.push)
        finally:
            shutil.rmtree(mirror.root, ignore_errors=True)
