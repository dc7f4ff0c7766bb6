"""A study's workers on Ray: Train jobs that serve the queue's actor."""

import pickle
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import ray

from hctnet_ray.config.study import ResourceSettings
from hctnet_ray.distributed.autoscaler import cluster_grows
from hctnet_ray.distributed.capacity import Node
from hctnet_ray.distributed.checks import require_fit_nodes, require_no_unusable_gpus
from hctnet_ray.distributed.link import Link
from hctnet_ray.distributed.pool import POLL_S, Job, RoomLost, WorkerPool
from hctnet_ray.distributed.queue_actor import Packer, start_queue
from hctnet_ray.distributed.room import Growth, RoomRequests, Waiting, cluster_nodes
from hctnet_ray.distributed.train_job import end_job, job_variables, run_job
from hctnet_ray.errors import StudyError
from hctnet_ray.runs.run import Run
from hctnet_ray.runs.tasks import News, Task, WorkerResources
from hctnet_ray.training.gpus import require_usable_gpu

STOP_S = 5


class RayPool(WorkerPool):
    def __init__(self, link: Link, waiting: Waiting, joined: bool, scratch: Path) -> None:
        if joined:
            require_fit_nodes(link.home)
        queue, self._actor = start_queue(job_variables())
        super().__init__(queue)
        self.link, self.waiting, self.joined, self.scratch = link, waiting, joined, scratch
        self.grows = joined and cluster_grows()
        self._growth, self._room, self._packer = Growth(waiting), RoomRequests(), Packer(queue)

    def find_nodes(self, asked: ResourceSettings) -> list[Node]:
        nodes = self._growth.nodes_for(asked) if self.grows else cluster_nodes()
        # A worker checks the GPU that it is given. This is for those that Ray does not even count.
        if asked.gpus_per_run != 0 and not any(node.gpus for node in nodes):
            require_no_unusable_gpus() if self.joined else require_usable_gpu()
        return nodes

    def submit(self, tasks: Sequence[Task]) -> None:
        super().submit([self._packer.pack(task) for task in tasks])

    def fetch(self, run: Run) -> None:
        self.link.fetch(run)

    def remove(self, part: Path) -> None:
        self.link.remove(part)

    def tend(self, wait_s: float = POLL_S) -> News:
        self.link.require_ours()
        return super().tend(wait_s)

    def close(self) -> None:
        self._room.withdraw()
        with suppress(StudyError):  # the queue has died
            super().close()

    def stop(self) -> None:
        """End the workers now. On a cluster that lives on, Train gets a moment to end its other processes."""
        self.close()
        deadline = time.monotonic() + STOP_S * self.joined
        while time.monotonic() < deadline:
            alive = [job for job in self.jobs.values() if job.thread.is_alive()]
            if not alive:
                break
            for job in alive:
                end_job(job.name, self.queue)
            alive[0].thread.join(POLL_S)
        ray.kill(self._actor)
        for job in self.jobs.values():
            job.thread.join()  # a thread that calls Ray after its shutdown ends the process

    def _find_room(self, missing: Counter[WorkerResources]) -> list[tuple[WorkerResources, int]]:
        return self._room.granted(missing)

    def _serve(self, job: Job) -> None:
        home = pickle.dumps(self.link.home)
        ended = self._actor.run.remote(
            run_job, job.name, job.workers, job.resources, self.queue, home, self.scratch
        )
        if error := ray.get(ended):
            raise RoomLost if "startup timed out" in error else RuntimeError(error)

    def _wait_for(self, resources: WorkerResources | None) -> None:
        self.waiting.go_on(resources) if resources else self.waiting.end()

    def _clean_up_after(self, name: str) -> None:
        end_job(name, self.queue)


@contextmanager
def ray_pool(link: Link, waiting: Waiting, joined: bool) -> Iterator[RayPool]:
    with tempfile.TemporaryDirectory(prefix="hctnet-train-", ignore_cleanup_errors=True) as scratch:
        pool = RayPool(link, waiting, joined, Path(scratch))
        try:
            yield pool
        finally:
            pool.stop()
