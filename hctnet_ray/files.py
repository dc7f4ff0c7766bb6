"""Writing files so that a reader, or a crash, never meets half of one."""

import hashlib
import json
import logging
import os
import re
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hctnet_ray.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        temporary.touch()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        usual = temporary.stat().st_mode
        yield temporary
        if temporary.stat().st_mode != usual:  # safetensors makes files that colleagues cannot read
            temporary.chmod(usual)
        with temporary.open("rb") as file:  # or a machine that loses power may keep the name alone
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def local_path(place: str | Path, flag: str = "--out") -> Path:
    if re.match(r"\w+://|s3:/", str(place)):
        raise InputError(f"{flag} of this command must be a path on this machine, not an address.")
    return Path(place).expanduser()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def require_format(path: Path | str, found: object, known: int) -> None:
    if str(found) != str(known):
        raise InputError(f"{path} has format {found}, and this version reads {known}. Upgrade hctnet-ray.")


def checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            total = zlib.crc32(block, total)
    return total


def fingerprint(*parts: Any) -> str:
    """A short, stable name for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set variables for the processes started in the block, and leave the caller's as they were."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def logging_only_to(logger: logging.Logger, handler: logging.Handler) -> Iterator[None]:
    """Send a library's messages to one handler in the block, and leave its logger as it was."""
    handlers, propagate, level = logger.handlers, logger.propagate, logger.level
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)
