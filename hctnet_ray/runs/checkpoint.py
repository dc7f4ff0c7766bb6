"""An unfinished training's state after its last two epochs, stored while the next one trains."""

import shutil
import zipfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import torch

from hctnet_ray.files import replacing
from hctnet_ray.training.streams import Steps

State = dict[str, Any]


class Checkpoints:
    """A context, at whose end the last state given is stored."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._writer = ThreadPoolExecutor(1)
        self._writes: list[Future[None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self._writer.shutdown()
        if kind is None:
            self._check()

    def latest(self) -> State | None:
        """The newest that is whole. Going on from an earlier one, or none, gives the same result."""
        for path in self._stored():
            # Damage shows as all kinds of errors, and torch.load does not check the sums that it stored.
            with suppress(Exception), zipfile.ZipFile(path) as archive:
                if not archive.testzip():
                    return torch.load(path, "cpu", weights_only=True)
        return None

    def save(self, epoch: int, state: State | None, then: Callable[[], None]) -> None:
        """Returns at once. If the disk is slower than the training, epochs in between are passed over."""
        self._writes = [write for write in self._writes if not write.cancel()]
        self._check()
        self._writes.append(self._writer.submit(self._write, epoch, _copy(state), then))

    def written(self) -> Steps[None]:
        """Let other runs have turns until the last state given is stored."""
        while not all(write.done() for write in self._writes):
            yield False
        self._check()

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _check(self) -> None:
        for write in [write for write in self._writes if write.done()]:
            self._writes.remove(write)
            write.result()

    def _write(self, epoch: int, state: State | None, then: Callable[[], None]) -> None:
        if state:
            newest = self.folder / f"epoch_{epoch:06}.pt"
            with replacing(newest) as temporary, temporary.open("wb") as file:
                torch.save(state, file)
            kept = [path for path in self._stored() if path <= newest][:2]
            for path in set(self.folder.iterdir()) - set(kept):
                path.unlink(missing_ok=True)
        then()

    def _stored(self) -> list[Path]:
        return sorted(self.folder.glob("epoch_*.pt"), reverse=True)


def _copy(value: Any) -> Any:
    """On the CPU, where the next epoch cannot change it."""
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return type(value)(map(_copy, value)) if isinstance(value, list | tuple) else value
