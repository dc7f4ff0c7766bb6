"""One worker on a thread of this process, for what needs no Ray: a dry run's trial steps, and the tests."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hctnet_ray.config.study import ResourceSettings
from hctnet_ray.distributed.capacity import Node, this_machine
from hctnet_ray.distributed.pool import Job, WorkerPool
from hctnet_ray.runs.queue import RunQueue
from hctnet_ray.runs.tasks import WorkerResources
from hctnet_ray.training.gpus import require_usable_gpu

if TYPE_CHECKING:
    from hctnet_ray.training.shared_device import SharedDevice


class LocalPool(WorkerPool):
    """It has one worker at a time, since two would share torch's default generators."""

    def __init__(self) -> None:
        super().__init__(RunQueue())

    def find_nodes(self, asked: ResourceSettings) -> list[Node]:
        if asked.gpus_per_run != 0:
            require_usable_gpu()
        return [this_machine(asked)]

    def _find_room(self, missing: Counter[WorkerResources]) -> list[tuple[WorkerResources, int]]:
        return [(next(iter(missing)), 1)] if missing and not self.jobs else []

    def _serve(self, job: Job) -> None:
        from hctnet_ray.runs.worker import Worker
        from hctnet_ray.training.devices import using_threads

        with using_threads(job.resources.cpus):
            Worker(job.workers[0], job.resources, self.queue, self._device(job.resources)).serve()

    def _device(self, resources: WorkerResources) -> "SharedDevice":
        import torch

        from hctnet_ray.training.shared_device import shared

        return shared(torch.device("cuda", 0) if resources.gpus else torch.device("cpu"))


@contextmanager
def local_pool(pool: LocalPool | None = None) -> Iterator[LocalPool]:
    pool = pool or LocalPool()
    try:
        yield pool
    finally:
        pool.close()
        for job in pool.jobs.values():
            job.thread.join()
