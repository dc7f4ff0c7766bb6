"""Taking `--out` for one command, without harm to anything in it."""

import fnmatch
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from hctnet_ray.errors import InputError, StudyError, is_disk_full
from hctnet_ray.runs.folder import CHECKPOINTS
from hctnet_ray.storage.lease import Taken, leased
from hctnet_ray.storage.mirror import Mirror
from hctnet_ray.storage.remote import Remote

STUDY = ("study.json", "runs/" + "[0-9a-f]" * 20)  # many projects have a runs/ of their own
_WRITTEN = (
    *("study.yaml", "splits.csv", "summary.json", "report.html", "best.yaml", "trials.csv", "skipped.csv"),
    *("predictions", "models", "figures", "tables", "examples"),
)


@dataclass(frozen=True)
class Output:
    folder: Path
    """Where the command works: `--out` itself, or the mirror of an address."""
    mirror: Mirror | None = None

    @classmethod
    def at(cls, place: str | Path, cache: Path | None = None) -> Self:
        if remote := Remote.of(place):
            mirror = Mirror(remote, "command", cache)
            return cls(mirror.folder, mirror)
        return cls(Path(place).expanduser().resolve())

    def __str__(self) -> str:
        return str(self.mirror.remote if self.mirror else self.folder)

    def holds(self, patterns: Collection[str]) -> list[str]:
        """Those of the paths that it has. The last part of one may be a pattern."""
        if not self.mirror:
            return [pattern for pattern in patterns if any(self.folder.glob(pattern))]
        remote, paths = self.mirror.remote, {pattern: pattern.rpartition("/") for pattern in patterns}
        with remote.reaching():
            parents = {parent for parent, _, _ in paths.values()}
            found = {parent: (remote / parent if parent else remote).names() for parent in parents}
        return [
            pattern for pattern, (parent, _, name) in paths.items() if fnmatch.filter(found[parent], name)
        ]

    def require_safe(self, data: str | Path | None = None, marks: Collection[str] = STUDY) -> Self:
        """`marks` tell this command's own folders."""
        if "runtime_resources" in self.folder.parts:
            raise InputError(
                f"--out {self} lies in the job's temporary working folder, which vanishes with the job. "
                "Give an absolute path outside it."
            )
        if data and not self.mirror and self.folder.is_relative_to(Path(data).expanduser().resolve()):
            raise InputError(
                f"--out {self} lies inside the data, where its files could pass for scans. Use another."
            )
        if (taken := self.holds(_WRITTEN)) and not self.holds(marks):
            raise InputError(
                f"{self} holds other results, and its {taken[0]} would be overwritten. Use another --out."
            )
        return self

    @contextmanager
    def claimed(self, marks: Collection[str] = STUDY) -> Iterator[Path]:
        """The system lets go of the lock when a process dies, so a dead command blocks nothing."""
        is_new = not self.folder.exists()
        try:
            with ExitStack() as stack:
                self._claim(stack, marks)
                if is_new:
                    stack.callback(self._leave_no_empty_folder)
                yield self.folder
        except Exception as error:
            if is_disk_full(f"{error} {error.__context__}") and not isinstance(error, InputError):
                raise StudyError(
                    f"The disk of {self.folder}, or of a worker's cache, is full. What finished is kept. "
                    "Make room, and run the same command again to resume."
                ) from None
            if self.mirror and isinstance(error, InputError | StudyError):
                raise type(error)(str(error).replace(str(self.folder), str(self))) from None
            raise

    def _leave_no_empty_folder(self) -> None:
        if {path.name for path in self.folder.glob("*")} <= {".lock"}:
            shutil.rmtree(self.folder, ignore_errors=True)

    def _claim(self, stack: ExitStack, marks: Collection[str]) -> None:
        mirror = self.mirror

        def pull() -> None:
            """Nothing of a bucket that holds other things, and no checkpoint, which only workers read."""
            assert mirror is not None
            if self.holds(marks):
                mirror.pull(wanted=lambda name: CHECKPOINTS not in name.split("/"))
            else:
                mirror.empty()
            self.folder.mkdir(parents=True, exist_ok=True)

        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(
                (mirror.lock if mirror else FileLock(self.folder / ".lock")).acquire(timeout=0)
            )
            if mirror:
                stack.enter_context(leased(mirror, pull))
        except (Timeout, Taken):
            raise InputError(f"Another command is using {self}. Wait for it, or use another --out.") from None
        except OSError as error:
            if is_disk_full(str(error)):
                raise
            raise InputError(
                f"Cannot write to {self}: {error.strerror or error}. Use another --out."
            ) from None
