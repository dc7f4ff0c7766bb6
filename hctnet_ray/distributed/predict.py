"""Spreads batches over a Ray cluster, where each worker loads the model once."""

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from itertools import cycle
from typing import Any

import ray

from hctnet_ray.config.study import ResourceSettings
from hctnet_ray.distributed.autoscaler import cluster_grows
from hctnet_ray.distributed.capacity import Node
from hctnet_ray.distributed.checks import require_no_unusable_gpus
from hctnet_ray.distributed.device import claim_device
from hctnet_ray.distributed.room import Growth, Waiting, cluster_nodes
from hctnet_ray.errors import StudyError
from hctnet_ray.runs.tasks import WorkerResources
from hctnet_ray.training.gpus import require_usable_gpu

WORKER_MEMORY = 2**30
WAIT_S = 60
FOR_THE_CPU = "--device cpu"


class _Worker:
    def __init__(self, load: Callable[..., Any], resources: WorkerResources) -> None:
        self.load, self.resources, self.model = load, resources, None

    def has_started(self) -> bool:
        return True

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            if not self.model:
                if self.resources.gpus:
                    require_usable_gpu(FOR_THE_CPU)
                gpu = 0 if self.resources.gpus else None  # Ray shows an actor only its own
                self.model = self.load(device=claim_device(self.resources.cpus, gpu))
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
    shares = _workers(_nodes(use_gpus), use_gpus)[:most]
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


def _nodes(use_gpus: bool) -> list[Node]:
    """List the nodes, once an autoscaler has started one if there is none to predict on."""
    asked = ResourceSettings(gpus_per_run=None if use_gpus else 0)
    waiting = Waiting(asked.wait_minutes, lambda text: print(f"Waiting {text}", file=sys.stderr))
    nodes = Growth(waiting).nodes_for(asked) if cluster_grows() else cluster_nodes()
    if use_gpus and not any(node.gpus for node in nodes):
        require_no_unusable_gpus(FOR_THE_CPU)
    return nodes


def _workers(nodes: list[Node], use_gpus: bool) -> list[WorkerResources]:
    """Plan a worker for each GPU, with its node's cores to decode on, or else one for each core."""
    on_gpus = [
        WorkerResources(node.cpus // node.gpus, 1) for node in nodes for _ in range(node.gpus * use_gpus)
    ]
    on_cores = sum(min(node.cpus, max(1, int(node.memory / WORKER_MEMORY))) for node in nodes)
    return [worker for worker in on_gpus if worker.cpus] or [WorkerResources(1)] * on_cores


def _started(workers: list[Any]) -> list[Any]:
    """On a busy cluster some may never get a place, and none must be waited for."""
    probes = {worker.has_started.remote(): worker for worker in workers}
    if not (probes and ray.wait(list(probes), timeout=WAIT_S)[0]):
        raise StudyError(
            f"The cluster had no free core within {WAIT_S} s. Try later, or predict without Ray."
        )
    return [probes[probe] for probe in ray.wait(list(probes), num_returns=len(probes), timeout=10)[0]]


def _result(pending: Any) -> Any:
    if isinstance(result := ray.get(pending), Exception):
        raise result
    return result
