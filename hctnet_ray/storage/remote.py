"""An `s3://` address, and the objects under it."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

from hctnet_ray.errors import InputError
from hctnet_ray.files import environment, replacing

if TYPE_CHECKING:
    from pyarrow.fs import FileInfo, FileSystem

# One slash is what `Path` leaves of the two.
_ADDRESS = re.compile(r"s3://?(?P<keys>[^/?]*@)?(?P<path>[^?]*)(?P<options>\?.*)?", re.IGNORECASE)
_PASSING = re.compile("SLOW_DOWN|INTERNAL_FAILURE|UNAVAILABLE|NETWORK_CONNECTION|TIMEOUT|HTTP status 5")
PAUSES_S = (1, 2, 4, 8, 15, *[30] * 9)


@dataclass(frozen=True, repr=False)
class Remote:
    path: str  # the bucket, then the prefix
    server: str  # the bucket's address with its keys and options, which are never shown
    endpoint: str | None  # as the command's variables name it, which a worker's may not

    @classmethod
    def of(cls, place: str | Path) -> Self | None:
        """None for a local path."""
        if not (match := _ADDRESS.fullmatch(str(place))):
            if scheme := re.match(r"\w+://", str(place)):
                raise InputError(f"{scheme[0]} addresses cannot be used. Give a folder or an s3:// address.")
            return None
        parts = [part for part in match["path"].split("/") if part]
        if not parts or {".", ".."} & set(parts):
            raise InputError(f"s3://{match['path']} is not an address such as s3://bucket/study.")
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        return cls("/".join(parts), f"s3://{match['keys'] or ''}{parts[0]}{match['options'] or ''}", endpoint)

    def __repr__(self) -> str:
        return f"s3://{self.path}"

    def __truediv__(self, name: str) -> "Remote":
        return replace(self, path=f"{self.path}/{name}".rstrip("/"))

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def names(self) -> set[str]:
        """Of what lies directly under it."""
        return {info.base_name for info in self._list(recursive=False)}

    def files(self) -> dict[str, "FileInfo"]:
        """All under it, by relative path. A key that would lead out of a folder is no file of a study."""
        found = {info.path.removeprefix(f"{self.path}/"): info for info in self._list(recursive=True)}
        return {
            name: info
            for name, info in found.items()
            if info.is_file and not {"", ".."} & set(name.split("/"))
        }

    def read(self) -> bytes | None:
        with suppress(FileNotFoundError), self._filesystem.open_input_stream(self.path) as stream:
            return stream.read()
        return None

    def write(self, content: bytes) -> None:
        with self._filesystem.open_output_stream(self.path) as stream:
            stream.write(content)

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            self._filesystem.delete_file(self.path)

    def download(self, target: Path) -> None:
        from pyarrow import fs

        with replacing(target) as temporary:
            fs.copy_files(
                self.path,
                str(temporary),
                self._filesystem,
                fs.LocalFileSystem(),
                chunk_size=2**25,
                use_threads=False,
            )

    def upload(self, source: Path) -> None:
        from pyarrow import fs

        fs.copy_files(str(source), self.path, fs.LocalFileSystem(), self._filesystem, use_threads=False)

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Around a command's first requests, whose failure means a wrong address or wrong keys."""
        try:
            yield
        except OSError as error:
            raise InputError(
                f"Cannot use {self}: {error}. Check that the bucket exists, and AWS_ACCESS_KEY_ID, "
                "AWS_SECRET_ACCESS_KEY and, for a server other than Amazon's, AWS_ENDPOINT_URL."
            ) from None

    def _list(self, recursive: bool) -> list["FileInfo"]:
        from pyarrow.fs import FileSelector

        return self._filesystem.get_file_info(
            FileSelector(self.path, allow_not_found=True, recursive=recursive)
        )

    @property
    def _filesystem(self) -> "FileSystem":
        return _connect(self.server, self.endpoint)


def patiently(work: Callable[[], None]) -> None:
    """Sits out a server that is busy or out of reach for some minutes. `work` must bear repeating."""
    for pause in PAUSES_S:
        try:
            return work()
        except OSError as error:
            if not _PASSING.search(str(error)):
                raise
        time.sleep(pause)
    return work()


@cache
def _connect(server: str, endpoint: str | None) -> "FileSystem":
    from pyarrow import ArrowInvalid, fs

    variables = {"AWS_ENDPOINT_URL_S3": endpoint} if endpoint else {}
    # Without keys, Amazon's library asks the cloud's metadata address for some. Only Amazon would take them.
    if endpoint or "endpoint_override=" in server:
        variables["AWS_EC2_METADATA_DISABLED"] = "true"
    try:
        with environment(variables):
            return fs.FileSystem.from_uri(server)[0]
    except ArrowInvalid:  # its message would quote the keys
        raise InputError(
            "The s3:// address cannot be read. After the path it may have options such as "
            "?region=eu-west-1&endpoint_override=HOST:PORT&scheme=http"
        ) from None
