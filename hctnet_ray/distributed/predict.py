"""Spreads batches over a Ray cluster, where each worker loads the model once."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from itertools import cycle
from typing import Any

import ray

from hctnet_ray.distributed.capacity import Share
from hctnet_ray.distributed.device import claim_device
from hctnet_ray.distributed.reservation import cluster_nodes
from hctnet_ray.errors import StudyError

WORKER_MEMORY = 2**30
WAIT_S = 60


class _Worker:
    def __init__(self, load: Callable[..., Any], share: Share) -> None:
        self.load, self.share, self.model = load, share, None

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            self.model = self.model or self.load(device=claim_device(self.share))
            return function(self.model, *arguments)
        except Exception as error:  # so that the caller meets it as it would without Ray
            return error


def spread(
    load: Callable[..., Any],
    function: Callable[..., Any],
    calls: Iterable[tuple[Any, ...]],
    most: int,
    use_gpus: bool,
) -> Generator[Any, None, None]:
    """`function(load(device=...), *call)` for each call, in order, on at `most` so many workers.

    Only two calls wait for each worker, so memory stays flat.
    """
    shares = _shares(use_gpus)[:most]
    actor = ray.remote(max_restarts=3, max_task_retries=3)(_Worker)
    workers: list[Any] = [actor.options(num_cpus=s.cpus, num_gpus=s.gpus).remote(load, s) for s in shares]
    waiting: deque[Any] = deque()
    try:
        for worker, arguments in zip(cycle(_started(workers)), calls):
            waiting.append(worker.call.remote(function, *arguments))
            if len(waiting) >= 2 * len(workers):
                yield _result(waiting.popleft())
        while waiting:
            yield _result(waiting.popleft())
    except ray.exceptions.RayError as error:
        raise StudyError(f"A Ray worker failed: {error}") from None
    finally:
        for worker in workers:
            ray.kill(worker)


def _shares(use_gpus: bool) -> list[Share]:
    """One for each GPU, with its node's cores to decode on, or else one for each core."""
    nodes = cluster_nodes()
    on_gpus = [Share(node.cpus // node.gpus, 1) for node in nodes for _ in range(node.gpus * use_gpus)]
    return [share for share in on_gpus if share.cpus] or [
        Share(1, 0) for node in nodes for _ in range(min(node.cpus, max(1, int(node.memory / WORKER_MEMORY))))
    ]


def _started(workers: list[Any]) -> list[Any]:
    """On a busy cluster some may never get a place, and none must be waited for."""
    probes = {worker.__ray_ready__.remote(): worker for worker in workers}
    if not (probes and ray.wait(list(probes), timeout=WAIT_S)[0]):
        raise StudyError(
            f"The cluster had no free core within {WAIT_S} s. Try later, or predict without Ray."
        )
    return [probes[probe] for probe in ray.wait(list(probes), num_returns=len(probes), timeout=10)[0]]


def _result(pending: Any) -> Any:
    if isinstance(result := ray.get(pending), Exception):
        raise result
    return result
