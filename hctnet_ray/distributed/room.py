"""Asking a cluster for room, before a job is started in it.

A placement group that is not yet placed is demand that an autoscaler sees. A Train job could wait for room
itself, but it would hold a process all the while, and could not be withdrawn.
"""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import ray
from ray.util.placement_group import (
    PlacementGroup,
    placement_group,
    placement_group_table,
    remove_placement_group,
)

from hctnet_ray.config.study import ResourceSettings
from hctnet_ray.distributed.autoscaler import is_refused
from hctnet_ray.distributed.capacity import Node
from hctnet_ray.distributed.train_job import bundle
from hctnet_ray.errors import InputError, StudyError
from hctnet_ray.runs.tasks import WorkerResources

SHOWN_AFTER_S = 3
SHOWN_EVERY_S = 60
ANSWER_S = 0.5  # in which room that is free is granted


class RoomRequests:
    def __init__(self) -> None:
        self._asked: list[tuple[WorkerResources, PlacementGroup]] = []

    def granted(self, missing: Counter[WorkerResources]) -> list[tuple[WorkerResources, int]]:
        """Ask for room for these workers, and count by node those that got it. It is then free again."""
        surplus = Counter(resources for resources, _ in self._asked) - missing
        for resources in surplus.elements():
            request = next(request for request in reversed(self._asked) if request[0] == resources)
            self._asked.remove(request)
            remove_placement_group(request[1])
        unasked = missing - Counter(resources for resources, _ in self._asked)
        new = [(resources, _ask(resources)) for resources in unasked.elements()]
        self._asked += new
        deadline = time.monotonic() + ANSWER_S
        for _, group in new:
            while not _is_placed(group) and time.monotonic() < deadline:
                time.sleep(0.01)
        granted = Counter(
            (resources, _node_of(group)) for resources, group in self._asked if _is_placed(group)
        )
        if granted:
            self.withdraw()
        return [(resources, count) for (resources, _), count in granted.items()]

    def withdraw(self) -> None:
        while self._asked:  # the last first, or it would take the room of one before it
            remove_placement_group(self._asked.pop()[1])


class Waiting:
    """Shows, and limits, the time in which nothing of a study has a place."""

    def __init__(self, minutes: float, say: Callable[[str], None]) -> None:
        self.minutes, self.say = minutes, say
        self.end()

    def end(self) -> None:
        self._since: float | None = None
        self._next_shown: float = SHOWN_AFTER_S

    def go_on(self, resources: WorkerResources) -> None:
        self._since = self._since or time.monotonic()
        waited = time.monotonic() - self._since
        if waited >= max(SHOWN_AFTER_S, 60 * self.minutes):
            raise StudyError(
                f"No room for {resources} came within {self.minutes:g} min. {cluster_state()} What finished "
                "is kept. Run the same command again, or wait longer with --set resources.wait_minutes=N."
            )
        if waited >= self._next_shown:
            self._next_shown += SHOWN_EVERY_S
            self.say(f"for {resources}, {self.minutes:g} min at most. {cluster_state()}")


class Growth:
    """Has an autoscaler start the first node that some work needs."""

    def __init__(self, waiting: Waiting) -> None:
        self.waiting = waiting
        self._can_have_gpus: bool | None = None

    def nodes_for(self, asked: ResourceSettings) -> list[Node]:
        """List the nodes once one has what is asked. Unless that is the CPU, a GPU is asked for first."""
        if asked.gpus_per_run is None and self._can_have_gpus is None:
            # A plain GPU: a refusal of more than that must not lead to training on CPUs.
            self._can_have_gpus = False
            with suppress(InputError):
                self._can_have_gpus = bool(self._grown(WorkerResources(1, 1)))
        on_gpu = bool(self._can_have_gpus if asked.gpus_per_run is None else asked.gpus_per_run)
        return self._grown(WorkerResources(asked.cpus_per_run or 1, int(on_gpu), asked.workers))

    def _grown(self, resources: WorkerResources) -> list[Node]:
        if sum(node.room_for(resources) for node in cluster_nodes()) < resources.processes:
            group = _ask(resources)
            try:
                self._wait_until_placed(group, resources)
            finally:
                remove_placement_group(group)
        return cluster_nodes()

    def _wait_until_placed(self, group: PlacementGroup, resources: WorkerResources) -> None:
        while not _is_placed(group):
            self.waiting.go_on(resources)
            if is_refused(group):
                self.waiting.end()
                raise InputError(
                    f"Each run asks for {resources}, and the cluster cannot grow to that. {cluster_state()}"
                )
            time.sleep(ANSWER_S)
        self.waiting.end()


def cluster_nodes() -> list[Node]:
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Node(int(has.get("CPU", 0)), int(has.get("GPU", 0)), has.get("memory", 0)) for has in alive]


def cluster_state() -> str:
    total, free = ray.cluster_resources(), ray.available_resources()
    parts = (
        f"{total.get(key, 0):g} {name}, {free.get(key, 0):g} free"
        for key, name in (("CPU", "cores"), ("GPU", "GPUs"))
    )
    return f"The cluster has {'; '.join(parts)}."


def _ask(resources: WorkerResources) -> PlacementGroup:
    return placement_group([bundle(resources)] * resources.processes)


def _is_placed(group: PlacementGroup) -> bool:
    return placement_group_table(group).get("state") == "CREATED"


def _node_of(group: PlacementGroup) -> str:
    return placement_group_table(group)["bundles_to_node_id"][0]
