"""A worker: it leases tasks while its device has room, and gives each a turn on one thread.

One thread, because torch's default generators and cuDNN's flags belong to the whole process.
"""

import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from hctnet_ray.errors import InputError, is_cuda_error, is_out_of_memory
from hctnet_ray.runs.queue import STOP, RunQueue
from hctnet_ray.runs.tasks import Fallback, Lease, Outcome, Row, Task, WorkerResources
from hctnet_ray.runs.work import Paused, TaskContext, Work
from hctnet_ray.training.graphs import GraphMismatch
from hctnet_ray.training.shared_device import SharedDevice
from hctnet_ray.training.streams import NAP_S, CaptureError, Steps, Stream
from hctnet_ray.training.team import Team

OpenedWork = AbstractContextManager[tuple[Work, Callable[[], None]]]  # with `TaskContext.stored`

IDLE_WAIT_S = 1.0
ASK_EVERY_S = 0.1  # while it has tasks, and room for more


class _Unusable(Exception):
    """This process must not be given another task."""


@dataclass
class _Active:
    lease: Lease
    stream: Stream
    steps: Steps[Any]
    holdings: ExitStack


def _as_given(task: Task) -> OpenedWork:
    return nullcontext((task.work, lambda: None))


class Worker:
    """Under DDP every process has one, and all follow the leases of the first."""

    def __init__(
        self,
        name: str,
        resources: WorkerResources,
        queue: RunQueue,
        device: SharedDevice,
        open_work: Callable[[Task], OpenedWork] = _as_given,
        team: Team = Team(),
    ) -> None:
        self.name, self.resources, self.queue = name, resources, queue
        self.device, self.open_work, self.team = device, open_work, team
        self.active: list[_Active] = []
        self.next_asking = 0.0

    def serve(self) -> bool:
        """Work until the queue says to stop, or else until this process is unusable, and say which."""
        try:
            while self._admit():
                progress = [self._turn(active) for active in list(self.active)]
                if progress and not any(progress):
                    time.sleep(NAP_S)
        except _Unusable:
            self._drop_all()  # before another worker may write to the same folders
            self.queue.leave(self.name)
            return False
        finally:
            self._drop_all()
        return True

    def _admit(self) -> bool:
        """Take one more task if there is room for it, and say whether to go on serving."""
        if self.active and (
            len(self.active) >= self.resources.most_runs or time.monotonic() < self.next_asking
        ):
            return True
        wait_s = 0 if self.active else IDLE_WAIT_S
        lease = self.team.leaders(lambda: self.queue.lease(self.name, self.device.room, wait_s))
        if isinstance(lease, Lease):
            holdings = ExitStack()
            stream = holdings.enter_context(self.device.stream(lease.task.memory, lease.fallback is not None))
            steps = self._steps(lease, stream)
            holdings.callback(steps.close)
            self.active.append(_Active(lease, stream, steps, holdings))
        else:
            self.next_asking = time.monotonic() + ASK_EVERY_S
        return lease != STOP

    def _steps(self, lease: Lease, stream: Stream) -> Steps[Any]:
        def advance(first: int, rows: Sequence[Row]) -> bool:
            keep = not self.team.leads or self.queue.advance(self.name, lease.task.name, first, rows)
            return keep or self.team.size > 1  # one process alone must not pause

        with self.open_work(lease.task) as (work, stored):
            context = TaskContext(
                stream, self.team, advance, stored, self.device.checkpoint_every_s, lease.fallback
            )
            return (yield from work.function(context, *work.arguments))

    def _turn(self, active: _Active) -> bool:
        """Let a task launch what it can, and say whether that was anything."""
        name = active.lease.task.name
        try:
            with active.stream.current():
                return next(active.steps)
        except StopIteration as end:
            if self.team.leads:
                self.queue.end(self.name, name, Outcome(end.value))
        except Paused:
            self.queue.release(self.name, name)
        except Exception as error:
            self._handle_failure(active, error)
        self.active.remove(active)
        active.holdings.close()
        return True

    def _handle_failure(self, active: _Active, error: Exception) -> None:
        """Fail the task, unless the fast path may be to blame: then it is tried again alone and eagerly."""
        message = " ".join(f"{type(error).__name__}: {error}".split())
        fallback = _fallback_for(error, message)
        # CUDA reports an error at a later call, so it may be that of any task on the card.
        suspects = list(self.active) if fallback is Fallback.CUDA_ERROR else [active]
        for suspect in suspects:
            with suppress(Exception):
                suspect.steps.close()
            lease = suspect.lease
            if fallback and self.resources.gpus and not lease.alone:
                self.queue.release(self.name, lease.task.name, fallback)
            else:
                is_input_error = isinstance(error, InputError)
                line = str(error) if is_input_error else message
                outcome = Outcome(error=line, details=traceback.format_exc(), is_input_error=is_input_error)
                self.queue.end(self.name, lease.task.name, outcome)
        # Under DDP the other processes still wait for this one's part of a step.
        if fallback is Fallback.CUDA_ERROR or isinstance(error, CaptureError) or self.team.size > 1:
            raise _Unusable

    def _drop_all(self) -> None:
        while self.active:
            with suppress(Exception):
                self.active.pop().holdings.close()


def _fallback_for(error: Exception, message: str) -> Fallback | None:
    if is_out_of_memory(message):
        return Fallback.MEMORY
    if isinstance(error, GraphMismatch):
        return Fallback.MISMATCH
    if isinstance(error, CaptureError):
        return Fallback.CAPTURE
    return Fallback.CUDA_ERROR if is_cuda_error(message) else None
