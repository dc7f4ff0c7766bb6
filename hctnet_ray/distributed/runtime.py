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
from unittest.mock import patch

from hctnet_ray.distributed.privacy import LOOPBACK, private_environment
from hctnet_ray.errors import InputError
from hctnet_ray.files import environment

ANSWER_S = 10


def named_cluster(address: str | None) -> str | None:
    """The cluster to join, if any. A Ray job has `RAY_ADDRESS` set."""
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        return ray.get_runtime_context().gcs_address
    address = address or os.environ.get("RAY_ADDRESS") or None
    return None if address == "local" else address  # Ray's word for a new one, which must be private too


@contextmanager
def connected(address: str | None, cache: Path, log: Path) -> Iterator[None]:
    """Ray is up inside the block. A connection that the caller made stays open."""
    import ray

    with ExitStack() as stack:
        if not ray.is_initialized():
            address = named_cluster(address)
            if address is None or address.rpartition(":")[0] in (LOOPBACK, "localhost"):
                # Ray reads the variable that does this at import, which may have happened already.
                stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
            stack.callback(ray.shutdown)
            on_sigterm = signal.getsignal(signal.SIGTERM)
            _join(address) if address else _start(cache)
            with suppress(ValueError, TypeError):  # outside the main thread, Ray left it alone
                signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own handler prints a crash report
        stack.enter_context(_logging_to(log))
        yield


def _start(cache: Path) -> None:
    import ray

    from hctnet_ray.distributed.capacity import local_gpus

    with environment(private_environment(cache)):
        ray.init(
            "local",
            num_gpus=local_gpus(),
            object_store_memory=512 * 2**20,  # scans travel in the store, not through Ray
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
        )


def _join(address: str) -> None:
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
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.AuthenticationError) as error:
        fix = "\nInstall the same versions of Ray and Python everywhere." * ("Version mismatch" in str(error))
        raise InputError(f"Cannot join the Ray cluster at {address}: {error}{fix}") from None


@contextmanager
def _logging_to(log: Path) -> Iterator[None]:
    import ray
    import ray.train  # each of Ray's libraries sets up its own logger when imported

    log.parent.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(log, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    session = Path(ray._private.worker.global_worker.node.get_logs_dir_path())

    def log_lines(message: dict[str, Any], ignore_prefix: bool) -> None:
        logging.getLogger("ray").warning("\n".join(message["lines"]))

    with ExitStack() as stack:
        stack.enter_context(patch.object(handler, "handleError"))  # a full disk is reported once, elsewhere
        stack.callback(handler.close)
        handler.emit(
            logging.LogRecord("hctnet", logging.INFO, "", 0, "Ray's processes log to %s", (session,), None)
        )
        for name in ("ray", "ray.train", "ray.tune", "ray.data"):
            logger = logging.getLogger(name)
            stack.enter_context(
                patch.multiple(logger, handlers=[handler], propagate=False, level=logging.INFO)
            )
        # Ray prints its account of a dead worker whatever the log's settings.
        stack.enter_context(patch("ray._private.worker.print_to_stdstream", log_lines))
        yield
