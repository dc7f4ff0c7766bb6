"""Asking the cluster for room. A reservation that is not yet held is demand that the autoscaler sees."""

import json
import time
from collections.abc import Callable
from typing import Any, Self

import ray
from ray.util.placement_group import placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from hctnet_ray.distributed.capacity import Node, Share
from hctnet_ray.errors import InputError, StudyError

SHOWN_AFTER_S = 3
SHOWN_EVERY_S = 60


class Reservation:
    def __init__(self, share: Share, load: float = 1) -> None:
        """With a `load` under 1, it takes turns on its cores."""
        self.share, self.load = share, load
        self.bundle = {"CPU": share.cpus * load} | ({"GPU": share.gpus} if share.gpus else {})
        self.group = placement_group([self.bundle] * share.workers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @property
    def held(self) -> bool:
        """It is lost again with its node."""
        return placement_group_table(self.group).get("state") == "CREATED"

    @property
    def strategy(self) -> PlacementGroupSchedulingStrategy:
        return PlacementGroupSchedulingStrategy(self.group)

    def release(self) -> None:
        """Ends whatever runs in it."""
        remove_placement_group(self.group)


class Waiting:
    """Shows, and limits, the time in which nothing of a study has a place."""

    def __init__(self, minutes: float, say: Callable[[str], None]) -> None:
        self.minutes, self.say = minutes, say
        self.end()

    def end(self) -> None:
        self._since: float | None = None
        self._next_shown: float = SHOWN_AFTER_S

    def go_on(self, share: Share) -> None:
        self._since = self._since or time.monotonic()
        waited = time.monotonic() - self._since
        if waited >= max(SHOWN_AFTER_S, 60 * self.minutes):
            raise StudyError(
                f"No room for {share} came within {self.minutes:g} min. {cluster_state()} What finished is "
                "kept. Run the same command again, or wait longer with --set resources.wait_minutes=N."
            )
        if waited >= self._next_shown:
            self._next_shown += SHOWN_EVERY_S
            self.say(f"for {share}, {self.minutes:g} min at most. {cluster_state()}")

    def until_held(self, reservation: Reservation) -> None:
        """Raises `InputError` if the autoscaler finds that no node that it may start would do."""
        while not reservation.held:
            self.go_on(reservation.share)
            if _is_refused(reservation):
                raise InputError(
                    f"Each run asks for {reservation.share}, and the cluster cannot grow to that. "
                    + cluster_state()
                )
            reservation.group.wait(0.5)
        self.end()


def cluster_nodes() -> list[Node]:
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Node(int(has.get("CPU", 0)), int(has.get("GPU", 0)), has.get("memory", 0)) for has in alive]


def cluster_grows() -> bool:
    """Whether an autoscaler may start nodes. A plain `ray start` has one too, which only watches."""
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.experimental.internal_kv import _internal_kv_get

    if is_autoscaler_v2(fetch_from_server=True):
        return any("ray.io/node-group" in node["Labels"] for node in ray.nodes() if node["Alive"])
    report = json.loads(_internal_kv_get("__autoscaling_status") or "{}").get("autoscaler_report") or {}
    return any(not kind.startswith("node_") for kind in report.get("active_nodes", ()))


def _is_refused(reservation: Reservation) -> bool:
    from ray._private.worker import global_worker
    from ray.core.generated import autoscaler_pb2

    worker: Any = global_worker
    status = vars(autoscaler_pb2)["GetClusterStatusReply"].FromString(worker.gcs_client.get_cluster_status())
    refused = status.autoscaling_state.infeasible_gang_resource_requests
    return any(reservation.group.id.hex() in request.details for request in refused)


def cluster_state() -> str:
    total, free = ray.cluster_resources(), ray.available_resources()
    parts = (
        f"{total.get(key, 0):g} {name}, {free.get(key, 0):g} free"
        for key, name in (("CPU", "cores"), ("GPU", "GPUs"))
    )
    return f"The cluster has {'; '.join(parts)}."
