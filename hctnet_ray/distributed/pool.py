"""Keeps as many workers serving a study's queue as its tasks can use. Subclasses say how one is started."""

import errno
import os
import shutil
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hctnet_ray.config.study import ResourceSettings
from hctnet_ray.distributed.capacity import Node, Placement, workers_that_fit
from hctnet_ray.errors import InputError, StudyError, is_disk_full
from hctnet_ray.runs.queue import DEATHS, RunQueue
from hctnet_ray.runs.run import Run
from hctnet_ray.runs.tasks import News, Outcome, Task, WorkerResources

POLL_S = 0.25
SLOW_START_S = 30  # a job that takes longer has probably lost its room to another user
MOST_ASKED = 64  # workers for which an autoscaler is asked, beyond those that fit


@dataclass
class Job:
    """A GPU's worker, or those on the cores of one node, with the driver's thread that waits for them."""

    name: str
    resources: WorkerResources  # of each worker
    size: int = 1
    thread: threading.Thread = field(init=False)
    began: float = field(default_factory=time.monotonic)
    error: str = ""

    @property
    def workers(self) -> list[str]:
        return [f"{self.name}.{index}" for index in range(self.size)]


class RoomLost(Exception):
    """Other work took a job's room before it could claim it."""


class WorkerPool(ABC):
    grows = False  # whether an autoscaler adds nodes

    def __init__(self, queue: RunQueue) -> None:
        self.queue = queue
        self.jobs: dict[str, Job] = {}
        self.nodes: Sequence[Node] = ()
        self.placement: Placement | None = None  # the latest plan's
        self._fruitless_starts = 0
        self._last_error = ""

    @abstractmethod
    def find_nodes(self, asked: ResourceSettings) -> list[Node]:
        """List the nodes. Refuses a GPU that torch cannot use, and has a cluster grow to what is `asked`."""

    @abstractmethod
    def _find_room(self, missing: Counter[WorkerResources]) -> list[tuple[WorkerResources, int]]:
        """Count, node by node, those of the missing workers that can start now."""

    @abstractmethod
    def _serve(self, job: Job) -> None:
        """Start a job's workers, and return when they have ended."""

    def submit(self, tasks: Sequence[Task]) -> None:
        self.queue.submit(tasks)

    def fetch(self, run: Run) -> None:
        """Bring what a worker has written of a run to where the driver reads it."""
        return

    def remove(self, part: Path) -> None:
        """Delete a folder of the study, whoever wrote it."""
        shutil.rmtree(part, ignore_errors=True)

    def warm_up(self, resources: WorkerResources, count: int) -> None:
        """Start workers before their tasks are known, so that they import while the driver works."""
        self._supply({resources: count}, self.queue.news())

    def run(self, tasks: Sequence[Task], watch: Callable[[News], None] = lambda news: None) -> list[Outcome]:
        """Have the tasks done, and give their outcomes in order. `watch` is called a few times a second."""
        self.submit(tasks)
        by_name = {task.name: task for task in tasks}
        outcomes: dict[str, Outcome] = {}
        while len(outcomes) < len(tasks):
            news = self.tend()
            for name in news.ended.keys() & by_name.keys():
                outcomes[name] = news.ended[name]
                for argument in by_name[name].work.arguments:
                    if isinstance(argument, Run):
                        self.fetch(argument)
            watch(news)
        return [outcomes[task.name] for task in tasks]

    def tend(self, wait_s: float = POLL_S) -> News:
        """Wait a moment for the queue's news, and start the workers that its tasks need."""
        for name, job in list(self.jobs.items()):
            if not job.thread.is_alive():
                for worker in job.workers:
                    self.queue.remove_worker(worker, job.error)
                self._last_error = job.error or self._last_error
                self._clean_up_after(name)
                del self.jobs[name]
        news = self.queue.news(wait_s)
        if news.refusal:
            raise InputError(news.refusal)
        if any(is_disk_full(outcome.details) for outcome in news.ended.values()):  # all would meet it
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._supply({kind: min(tasks, self._most(kind)) for kind, tasks in news.demand.items()}, news)
        return news

    def close(self) -> None:
        """Tell the workers to end, without waiting for them."""
        self.queue.close()

    def _most(self, resources: WorkerResources) -> int:
        if self.placement and self.placement.resources == resources:
            fitting = self.placement.workers
        else:
            fitting = workers_that_fit(self.nodes, resources)
        return max(1, fitting) + MOST_ASKED * self.grows

    def _supply(self, wanted: Mapping[WorkerResources, int], news: News) -> None:
        present = Counter(
            job.resources for job in self.jobs.values() for name in job.workers if name in news.workers
        )
        if any(news.workers.values()):
            self._fruitless_starts = 0
        # A worker that is starting has yet to claim its room, which a new request would take from it.
        is_starting = not all(news.workers.values())
        missing = Counter[WorkerResources]() if is_starting else Counter(wanted) - present
        granted = self._find_room(missing)
        if granted and self._fruitless_starts >= DEATHS:
            raise StudyError(f"No worker could start, in {DEATHS} tries: {self._last_error}")
        self._fruitless_starts += bool(granted)
        for resources, count in granted:
            self._start(resources, count)
        served = {*present, *dict(granted)}
        unserved = [resources for resources in missing if resources not in served]
        if unserved:
            self.queue.dismiss_idle()
        starting = [job for job in self.jobs.values() if news.workers.get(job.workers[0]) is False]
        slow = [job.resources for job in starting if time.monotonic() - job.began > SLOW_START_S]
        if news.running or not wanted:
            self._wait_for(None)
        elif unserved or slow:
            self._wait_for([*unserved, *slow][0])

    def _start(self, resources: WorkerResources, count: int) -> None:
        """Start workers that have room on one node.

        Each job costs Ray four more processes, so workers on cores share one. The death of one then ends them
        all, so after a death each gets its own.
        """
        share_a_job = not (resources.gpus or resources.processes > 1 or self._last_error)
        for size in [count] if share_a_job else [1] * count:
            job = Job(f"job-{uuid.uuid4().hex[:8]}", resources, size)
            job.thread = threading.Thread(target=self._serve_or_note_error, args=(job,), daemon=True)
            self.queue.add_workers(job.name, job.workers, resources)
            job.thread.start()
            self.jobs[job.name] = job

    def _serve_or_note_error(self, job: Job) -> None:
        try:
            self._serve(job)
        except RoomLost:
            self._fruitless_starts = 0  # the wait for room has its own limit
        except BaseException as error:
            job.error = str(error) or type(error).__name__

    def _wait_for(self, resources: WorkerResources | None) -> None:
        """Hear what the study is waiting for while nothing of it has a place, or None."""
        return

    def _clean_up_after(self, name: str) -> None:
        """End whatever is left of a worker."""
        return
