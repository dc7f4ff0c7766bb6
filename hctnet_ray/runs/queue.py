"""The queue from which workers lease a study's tasks.

It only decides who does what next. Results are in the runs' folders, so a lost queue loses none.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Final, Literal

from hctnet_ray.runs.tasks import Fallback, Lease, News, Outcome, Progress, Row, Task, WorkerResources

STOP: Final = "stop"
DEATHS = 4  # of its worker with no new epoch between them, before a task fails
IDLE_S = 60  # after which a worker gives its device back
CANCELLED = Outcome(error="It was cancelled.")


@dataclass
class _Queued:
    task: Task
    until: float
    lease: Lease | None = None
    worker: str | None = None
    outcome: Outcome | None = None
    fallback: Fallback | None = None
    is_cancelled: bool = False
    rows: list[Row] = field(default_factory=list)  # of every epoch that it has ever reached
    epochs: int = 0  # fewer than those, if it has had to go back to a checkpoint
    deaths: int = 0

    @property
    def is_paused(self) -> bool:
        return len(self.rows) >= self.until

    @property
    def seconds_left(self) -> float:
        return self.task.seconds * (1 - self.epochs / self.task.epochs)


@dataclass
class _Worker:
    resources: WorkerResources
    job: str  # the workers of one job hold their room together, and so leave together
    has_begun: bool = False
    last_busy: float = 0


class RunQueue:
    """Any thread may call it. The driver submits tasks and adds workers, and workers lease the tasks."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._tasks: dict[str, _Queued] = {}
        self._workers: dict[str, _Worker] = {}
        self._without_graphs: dict[str, Fallback] = {}  # by method
        self._shared: dict[str, bytes] = {}
        self._ended: dict[str, Outcome] = {}
        self._setbacks: list[tuple[str, str]] = []
        self._refusal = ""
        self._is_closed = False

    # The driver's side

    def submit(self, tasks: Iterable[Task]) -> None:
        """Add tasks, each after those that it needs. One that is queued already is left as it is."""
        with self._changed:
            for task in tasks:
                if task.name not in self._tasks or self._tasks[task.name].outcome:
                    self._ended.pop(task.name, None)
                    self._tasks[task.name] = _Queued(task, task.until or math.inf)
            self._changed.notify_all()

    def share(self, key: str, content: bytes) -> None:
        """Keep what many tasks have in common, so that it travels to each worker once."""
        self._shared[key] = content

    def cancel(self, names: Iterable[str]) -> None:
        """End tasks. One that is running ends after its epoch."""
        with self._changed:
            for queued in (self._tasks[name] for name in names if name in self._tasks):
                queued.is_cancelled = True
                if not (queued.worker or queued.outcome):
                    self._end(queued, CANCELLED)

    def add_workers(self, job: str, workers: Iterable[str], resources: WorkerResources) -> None:
        """Expect a job's workers. From now on the others leave them their share of the tasks."""
        with self._changed:
            self._workers |= {worker: _Worker(resources, job) for worker in workers}

    def remove_worker(self, worker: str, cause: str) -> None:
        """Take back the tasks of a worker that has ended, and count its death against them."""
        with self._changed:
            self._workers.pop(worker, None)
            for queued in self._held_by(worker):
                queued.deaths += 1
                if queued.deaths >= DEATHS:
                    error = (
                        f"Its worker died {DEATHS} times without finishing an epoch. "
                        "Is the node short of memory?"
                    )
                    self._end(queued, Outcome(error=error, details=cause))
                    continue
                if queued.deaths >= DEATHS // 2 and queued.task.resources.gpus:
                    queued.fallback = queued.fallback or Fallback.DEATHS
                self._setbacks.append((queued.task.name, "interrupted, and will go on from its last epoch"))
                self._take_back(queued)

    def dismiss_idle(self) -> None:
        """Have the workers that have nothing to do give their cores and GPUs back."""
        with self._changed:
            for job in {worker.job for worker in self._workers.values()}:
                self._dismiss_if_idle(job, 0)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def news(self, wait_s: float = 0) -> News:
        """Report on the tasks and the workers, as soon as a task has ended or after `wait_s`."""
        with self._changed:
            self._changed.wait_for(lambda: self._ended, wait_s)
            running = [queued for queued in self._tasks.values() if queued.worker]
            news = News(
                {q.task.name: Progress(q.epochs, q.rows[max(0, q.epochs - 3) : q.epochs]) for q in running},
                self._ended,
                self._setbacks,
                Counter(queued.task.resources for queued in (*running, *self._ready())),
                {name: worker.has_begun for name, worker in self._workers.items()},
                self._refusal,
            )
            self._ended, self._setbacks = {}, []
            return news

    # A trial's side

    def epoch_of(
        self, names: Sequence[str], epoch: int, until: int, wait_s: float
    ) -> list[Row | Outcome] | None:
        """Let tasks train up to `until`, and give each one's row of `epoch`, or how it ended before that.

        It gives None if they have not all come so far after `wait_s`. One failure is given at once, alone.
        """
        with self._changed:
            tasks = [self._tasks[name] for name in names]
            for queued in tasks:
                queued.until = max(queued.until, until)
            self._changed.notify_all()

            def answers() -> list[Row | Outcome] | None:
                if self._is_closed or any(queued.is_cancelled for queued in tasks):
                    return [CANCELLED]
                found = [q.rows[epoch - 1] if len(q.rows) >= epoch else q.outcome for q in tasks]
                if failure := next((one for one in found if isinstance(one, Outcome) and one.error), None):
                    return [failure]
                known = [one for one in found if one is not None]
                return known if len(known) == len(tasks) else None

            return self._changed.wait_for(answers, wait_s)

    # A worker's side

    def lease(self, worker: str, room: float, wait_s: float = 0) -> Lease | Literal["stop"] | None:
        """Give a worker that has `room` bytes to spare its next task, if one comes within `wait_s`."""
        with self._changed:
            return self._changed.wait_for(lambda: self._lease(worker, room), wait_s)

    def refuse(self, message: str) -> None:
        """Hear from a worker that its node is set up wrongly, which stops the study."""
        self._refusal = message

    def shared(self, key: str) -> bytes:
        return self._shared[key]

    def advance(self, worker: str, name: str, first: int, rows: Sequence[Row]) -> bool:
        """Hear of a task's epochs from the index `first` on, and say whether its worker should keep it."""
        with self._changed:
            queued = self._tasks[name]
            if self._is_closed or queued.worker != worker:
                return False
            queued.epochs = first + len(rows)
            if queued.epochs > len(queued.rows):
                queued.deaths = 0
            queued.rows[first : queued.epochs] = rows
            self._changed.notify_all()
            return not (queued.is_cancelled or queued.epochs >= queued.until or self._should_move(queued))

    def release(self, worker: str, name: str, fallback: Fallback | None = None) -> None:
        """Take back a task that can go on from its checkpoint, alone and eagerly after a `fallback`."""
        with self._changed:
            queued = self._tasks[name]
            if queued.worker != worker:
                return
            if fallback:
                queued.fallback = fallback
                self._setbacks.append((name, f"will go on alone and eagerly, because {fallback.value}"))
            if fallback in (Fallback.MISMATCH, Fallback.CAPTURE):
                self._without_graphs[queued.task.method] = fallback
            self._take_back(queued)

    def end(self, worker: str, name: str, outcome: Outcome) -> None:
        with self._changed:
            if self._tasks[name].worker == worker:
                self._end(self._tasks[name], outcome)

    def leave(self, worker: str) -> None:
        """Hear that a worker can serve no longer, through no fault of the tasks that it still has."""
        with self._changed:
            self._workers.pop(worker, None)
            for queued in self._held_by(worker):
                self._take_back(queued)

    # Who gets what

    def _lease(self, name: str, room: float) -> Lease | Literal["stop"] | None:
        worker = self._workers.get(name)
        if self._is_closed or not worker:
            return STOP
        held = self._held_by(name)
        if not worker.has_begun:
            worker.has_begun, worker.last_busy = True, time.monotonic()
        ready = self._ready(worker.resources)
        if not ready:
            return STOP if self._dismiss_if_idle(worker.job, IDLE_S) else None
        queued = self._most_urgent(worker.resources) or ready[0]
        lease = Lease(queued.task, queued.fallback or self._without_graphs.get(queued.task.method))
        if held:
            is_full = len(held) >= self._fair_share(worker.resources) or queued.task.memory > room
            if is_full or lease.alone or any(other.lease and other.lease.alone for other in held):
                return None
        queued.worker, queued.lease = name, lease
        return lease

    def _dismiss_if_idle(self, job: str, seconds: float) -> bool:
        """Dismiss a job's workers if they have all had nothing to do for so long, and say whether."""
        workers = {name: worker for name, worker in self._workers.items() if worker.job == job}
        for name, worker in workers.items():
            has_waited = worker.has_begun and time.monotonic() - worker.last_busy >= seconds
            if not has_waited or self._held_by(name) or self._ready(worker.resources):
                return False
        for name in workers:
            del self._workers[name]
        self._changed.notify_all()
        return True

    def _fair_share(self, resources: WorkerResources) -> int:
        """Give the most tasks that one worker should hold, so that no device stands idle."""
        tasks = len(self._running(resources)) + len(self._ready(resources))
        return min(resources.most_runs, math.ceil(tasks / len(self._workers_of(resources))))

    def _most_urgent(self, resources: WorkerResources) -> _Queued | None:
        """Find a waiting task that would end after all the others if it did not start now."""
        ready = self._ready(resources)
        if not ready:
            return None
        longest = max(ready, key=lambda queued: queued.seconds_left)
        total = sum(queued.seconds_left for queued in (*ready, *self._running(resources)))
        even_end = total / len(self._workers_of(resources))
        unreported = (
            longest.task.seconds / longest.task.epochs / 2
        )  # the others are in the middle of an epoch
        return longest if longest.seconds_left + unreported >= even_end > 0 else None

    def _should_move(self, queued: _Queued) -> bool:
        """Say whether a running task should make way, so that all the workers finish together."""
        resources, held = queued.task.resources, self._held_by(str(queued.worker))
        idle = [name for name in self._workers_of(resources) if not self._held_by(name)]
        if len(held) > 1:
            is_awaited = any(self._workers[name].has_begun for name in idle) and not self._ready(resources)
            return is_awaited and queued is held[-1] and len(held) > self._fair_share(resources)
        urgent = self._most_urgent(resources)
        return not idle and urgent is not None and urgent.seconds_left > queued.seconds_left

    def _ready(self, resources: WorkerResources | None = None) -> list[_Queued]:
        return [
            queued
            for queued in self._tasks.values()
            if not (queued.worker or queued.outcome or queued.is_paused)
            and resources in (None, queued.task.resources)
            and all(name not in self._tasks or self._tasks[name].outcome for name in queued.task.after)
        ]

    def _running(self, resources: WorkerResources) -> list[_Queued]:
        return [q for q in self._tasks.values() if q.worker and q.task.resources == resources]

    def _held_by(self, worker: str) -> list[_Queued]:
        return [queued for queued in self._tasks.values() if queued.worker == worker]

    def _workers_of(self, resources: WorkerResources) -> list[str]:
        return [name for name, worker in self._workers.items() if worker.resources == resources]

    def _take_back(self, queued: _Queued) -> None:
        if worker := self._workers.get(queued.worker or ""):
            worker.last_busy = time.monotonic()
        queued.worker = queued.lease = None
        if queued.is_cancelled and not queued.outcome:
            self._end(queued, CANCELLED)
        self._changed.notify_all()

    def _end(self, queued: _Queued, outcome: Outcome) -> None:
        name = queued.task.name
        queued.outcome = self._ended[name] = outcome
        self._take_back(queued)
        for other in self._tasks.values() if outcome.error else ():
            if name in other.task.after and not other.outcome:
                self._end(other, Outcome(error="It needs a run that failed."))
