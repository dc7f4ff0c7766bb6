"""What the driver and its workers tell each other. The queue's process loads this, so it imports little."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

from hctnet_ray.reporting.wording import plural

Row = dict[str, Any]  # one epoch of a run's curves


@dataclass(frozen=True)
class WorkerResources:
    """What one worker holds. It has several processes only under DDP."""

    cpus: int  # for each process
    gpus: int = 0  # for each process: none or one
    processes: int = 1
    most_runs: int = 1  # that train at once

    def __str__(self) -> str:
        each = "1 GPU and " * self.gpus + plural(self.cpus, "core")
        return each if self.processes == 1 else f"{self.processes} workers of {each}"


class Fallback(Enum):
    """Why a task is tried again alone on its device and eagerly. The value completes a sentence."""

    MISMATCH = "a CUDA graph did not reproduce this network's eager step"
    CAPTURE = "this network's step could not be recorded as a CUDA graph"
    CUDA_ERROR = "CUDA reported an error"
    MEMORY = "the GPU ran out of memory"
    DEATHS = "its worker kept dying"

    @property
    def note(self) -> str:
        return f"It trained alone and without CUDA graphs, because {self.value}."


@dataclass(frozen=True)
class Task:
    """A piece of work for any worker that has these resources."""

    name: str
    work: Any  # a `Work`, or its bytes on the way to another process
    resources: WorkerResources
    after: tuple[str, ...] = ()  # the tasks that must succeed first
    method: str = ""  # a method whose graph has failed once is not recorded again
    memory: int = 0  # bytes on the device
    seconds: float = 0  # expected, for all its epochs
    epochs: int = 1
    until: int | None = None  # the epoch after which it pauses, until the queue is told to go on
    alone: bool = False  # whether its worker must do nothing else meanwhile


@dataclass(frozen=True)
class Lease:
    """A task in the hands of one worker."""

    task: Task
    fallback: Fallback | None = None

    @property
    def alone(self) -> bool:
        return self.task.alone or self.fallback is not None


@dataclass(frozen=True)
class Outcome:
    """How a task ended: with a value, or with an error."""

    value: Any = None  # of built-in types, or the queue's process would import its module
    error: str = ""  # one line
    details: str = ""  # the traceback, or Ray's account of a death
    is_input_error: bool = False


@dataclass(frozen=True)
class Progress:
    """A task under way."""

    epochs: int
    latest: list[Row]  # the last few


@dataclass(frozen=True)
class News:
    """The state of a queue, and what has happened since it was last asked."""

    running: dict[str, Progress]
    ended: dict[str, Outcome]
    setbacks: list[tuple[str, str]]  # a task's name, and why it will be tried again
    demand: dict[WorkerResources, int]  # tasks that are running or ready to
    workers: dict[str, bool]  # whether each that was added has begun to serve
    refusal: str  # why a worker cannot use its node, if one cannot
