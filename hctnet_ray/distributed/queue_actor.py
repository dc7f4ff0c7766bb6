"""The Ray actor that holds the queue and starts the Train jobs, and tasks as the bytes that it passes on."""

import asyncio
import io
import pickle
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from typing import Any, cast

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from hctnet_ray.distributed.device import collect_rarely
from hctnet_ray.errors import StudyError
from hctnet_ray.runs.queue import RunQueue
from hctnet_ray.runs.tasks import Task

MOST_CALLS = 1000  # as Ray allows an actor by default


class _QueueActor:
    """Takes any number of calls at once, and starts a thread only for one that finds none free."""

    def __init__(self) -> None:
        collect_rarely()
        self.queue, self.threads = RunQueue(), ThreadPoolExecutor(MOST_CALLS)

    async def call(self, name: str, *arguments: Any, **options: Any) -> Any:
        return await self.run(getattr(self.queue, name), *arguments, **options)

    async def run(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Call a function such as `fit()`, which nothing could stop on a thread of the driver."""
        return await asyncio.wrap_future(self.threads.submit(function, *arguments, **options))


class _RemoteQueue:
    """Has the methods of `RunQueue`, and calls the actor's."""

    def __init__(self, actor: Any) -> None:
        self.actor = actor

    def __reduce__(self) -> tuple[Any, ...]:
        return _RemoteQueue, (self.actor,)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if not hasattr(RunQueue, name):
            raise AttributeError(name)

        def call(*arguments: Any, **options: Any) -> Any:
            try:
                return ray.get(self.actor.call.remote(name, *arguments, **options))
            except ray.exceptions.RayActorError:
                raise StudyError(
                    "The process with the study's queue died. What finished is kept. Run the same command "
                    "again to resume."
                ) from None

        return call


def start_queue(variables: dict[str, str]) -> tuple[RunQueue, Any]:
    """Start a queue on the driver's node, and give it with its actor. Its jobs inherit the `variables`."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    actor = (
        ray.remote(_QueueActor)
        .options(num_cpus=0, scheduling_strategy=here, runtime_env={"env_vars": variables})
        .remote()
    )
    return cast(RunQueue, _RemoteQueue(actor)), actor


class Packer:
    """Pickles tasks' work. Every run holds the dataset's table, which is sent once and not with each."""

    def __init__(self, queue: RunQueue) -> None:
        self.queue = queue
        self._keys: dict[int, tuple[str, Any]] = {}  # each table is kept, so that its id stays its own

    def pack(self, task: Task) -> Task:
        import pandas as pd

        key_of = self._key_of

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: Any) -> str | None:
                return key_of(value) if isinstance(value, pd.DataFrame) else None

        Pickler(content := io.BytesIO()).dump(task.work)
        return replace(task, work=content.getvalue())

    def _key_of(self, table: Any) -> str:
        if id(table) not in self._keys:
            self._keys[id(table)] = uuid.uuid4().hex, table
            self.queue.share(self._keys[id(table)][0], pickle.dumps(table))
        return self._keys[id(table)][0]


def unpacker(queue: RunQueue) -> Callable[[Task], Any]:
    """Give the function by which a worker gets a packed task's work."""

    @lru_cache(1)
    def table(key: str) -> Any:
        return pickle.loads(queue.shared(key))

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: str) -> Any:
            return table(key)

    return lambda task: Unpickler(io.BytesIO(task.work)).load()
