"""Joins the cluster that the user named, or starts a private Ray for one command."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from hctnet_ray.distributed.privacy import LOOPBACK, private_environment, read_at_import
from hctnet_ray.errors import InputError
from hctnet_ray.files import environment, logging_only_to
from hctnet_ray.training.gpus import local_gpus

ANSWER_S = 10

_imported_with: dict[str, str] = {}  # the variables under which we imported Ray


def named_cluster(address: str | None) -> str | None:
    """The cluster to join, if any. A Ray job has `RAY_ADDRESS` set."""
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        return ray.get_runtime_context().gcs_address
    address = address or os.environ.get("RAY_ADDRESS") or None
    return None if address == "local" else address  # Ray's word for a new one, which must be private too


def needs_own_process(address: str | None) -> bool:
    """Say whether Ray was imported in a way that cannot keep to loopback, as it must for this address."""
    ray = sys.modules.get("ray")
    if not ray or ray.is_initialized():
        return False
    return not _needed_at_import(named_cluster(address)).items() <= (os.environ | _imported_with).items()


def import_ray(address: str | None) -> None:
    """Import Ray so that it keeps to loopback, unless `address` is another machine's."""
    if "ray" not in sys.modules:
        _imported_with.update(_needed_at_import(address))
        with environment(_imported_with):
            import ray  # noqa: F401


@contextmanager
def connected(address: str | None, cache: Path, log: Path, use_gpus: bool = True) -> Iterator[None]:
    """Have Ray up inside the block. A connection that the caller made stays open.

    Import nothing that imports Ray before this, which must choose how Ray is imported.
    """
    address = named_cluster(address)
    import_ray(address)
    import ray

    with ExitStack() as stack:
        session = None
        if not ray.is_initialized():
            assert not needs_own_process(address)
            stack.callback(ray.shutdown)
            on_sigterm = signal.getsignal(signal.SIGTERM)
            context = _join(address) if address else _start(cache, use_gpus)
            session = context.address_info["session_dir"]
            with suppress(ValueError, TypeError):  # outside the main thread, Ray left it alone
                signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own handler prints a crash report
        stack.enter_context(_logging_to(log, session))
        yield


def _needed_at_import(address: str | None) -> dict[str, str]:
    is_this_machine = address is None or address.rpartition(":")[0] in (LOOPBACK, "localhost")
    return read_at_import(is_ours=address is None) if is_this_machine else {}


def _start(cache: Path, use_gpus: bool) -> Any:
    import ray

    with environment(private_environment(cache)):
        return ray.init(
            "local",
            num_gpus=local_gpus() if use_gpus else 0,
            object_store_memory=512 * 2**20,  # scans travel in the store, not through Ray
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
        )


def _join(address: str) -> Any:
    import ray

    if "://" in address:
        raise InputError(
            f"{address} is not the address of a Ray head, such as 10.0.0.1:6379. To train from another "
            "machine, use `ray job submit --address URL --working-dir . -- python jobs/cv.py ...`."
        )
    host, _, port = address.rpartition(":")
    try:
        if port.isdigit():  # Ray itself would try for minutes
            socket.create_connection((host.strip("[]"), int(port)), ANSWER_S).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"Nothing answers at {address} ({error}). Is the Ray head running there?") from None
    try:
        return ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.AuthenticationError) as error:
        fix = "\nInstall the same versions of Ray and Python everywhere." * ("Version mismatch" in str(error))
        raise InputError(f"Cannot join the Ray cluster at {address}: {error}{fix}") from None


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Say nothing: a full disk is reported once, elsewhere."""


@contextmanager
def _logging_to(log: Path, session: str | None) -> Iterator[None]:
    log.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        handler = _LogFile(log, encoding="utf-8")
        stack.callback(handler.close)
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        stack.enter_context(logging_only_to(logging.getLogger("ray"), handler))
        if session:
            logging.getLogger("ray").info("Ray's processes log to %s", Path(session, "logs"))
        yield
