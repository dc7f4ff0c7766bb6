"""A study's workers on Ray."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

import ray

from hctnet_ray.config.study import ResourceSettings
from hctnet_ray.distributed.capacity import Node, Placement, Share
from hctnet_ray.distributed.checks import require_fit_nodes
from hctnet_ray.distributed.device import claim_device, outcome
from hctnet_ray.distributed.link import Link
from hctnet_ray.distributed.reservation import Reservation, cluster_grows, cluster_nodes
from hctnet_ray.distributed.visit import Home, visiting
from hctnet_ray.distributed.workers import Workers
from hctnet_ray.errors import InputError
from hctnet_ray.runs.run import Run

if TYPE_CHECKING:
    from hctnet_ray.tuning.search import Search


class RayWorkers(Workers):
    def __init__(self, link: Link, joined: bool) -> None:
        self.link, self.joined, self.grows = link, joined, joined and cluster_grows()
        self._has_gpus: bool | None = None  # or can start some, once the autoscaler has been asked
        if joined:
            require_fit_nodes(link.home)

    def nodes(self, asked: ResourceSettings | None = None) -> list[Node]:
        if asked and self.grows:
            # A plain GPU first: a refusal of more than that must not lead to training on CPUs.
            if asked.gpus_per_run is None and self._has_gpus is None:
                self._has_gpus = False
                with suppress(InputError):
                    self._has_gpus = bool(self._grown(Share(1, 1)))
            gpus = self._has_gpus if asked.gpus_per_run is None else asked.gpus_per_run > 0
            return self._grown(Share(asked.cpus_per_run or 1, int(bool(gpus)), asked.workers))
        return cluster_nodes()

    def _grown(self, share: Share) -> list[Node]:
        nodes = cluster_nodes()
        if sum(node.room_for(share) for node in nodes) >= share.workers:
            return nodes
        with Reservation(share) as reservation:
            self.link.waiting.until_held(reservation)
            return cluster_nodes()

    def call_each(
        self, function: Callable[..., Any], calls: Sequence[tuple[Any, ...]], share: Share, at_once: int = 1
    ) -> list[Any]:
        if not (self.joined or share.gpus) and min(at_once, len(calls)) == 1:
            return super().call_each(function, calls, share)  # on the same cores, with torch imported already
        share, results = Share(share.cpus, share.gpus), dict[int, Any]()
        # A process that has used a GPU holds some of its memory until it ends.
        task = ray.remote(num_cpus=share.cpus, num_gpus=share.gpus, max_calls=1 if share.gpus else 0)(_call)
        with ExitStack() as stack:
            places = [stack.enter_context(Reservation(share)) for _ in range(min(at_once, len(calls)))]
            queued, running = list(enumerate(calls)), dict[ray.ObjectRef, tuple[int, Reservation]]()
            while queued or running:
                held = [place for place in places if place.held]
                busy = [place for _, place in running.values()]
                self.link.waiting.end() if held else self.link.waiting.go_on(share)
                for place in [place for place in places if place not in busy]:
                    if queued and place in held:
                        index, arguments = queued.pop(0)
                        there = task.options(scheduling_strategy=place.strategy)
                        running[there.remote(self.link.home, share, function, *arguments)] = index, place
                    elif not queued:  # a call whose node is lost may need its room
                        place.release()
                        places.remove(place)
                if not running:
                    places[0].group.wait(0.25)
                for ended in ray.wait(list(running), timeout=0.25)[0] if running else ():
                    index, _ = running.pop(ended)
                    results[index] = self._result(ended, calls[index])
        return [results[index] for index in range(len(calls))]

    def _result(self, ended: ray.ObjectRef, arguments: tuple[Any, ...]) -> Any:
        for run in arguments:
            if isinstance(run, Run):
                self.link.fetch(run)
        try:
            return ray.get(ended)
        except ray.exceptions.RayError as error:
            return error

    def train(
        self, runs: Sequence[Run], placement: Placement, watch: Callable[[Sequence[Run]], None]
    ) -> dict[str, str]:
        from hctnet_ray.distributed.folds import train_runs

        return train_runs(runs, placement, self.link, watch)

    def search(self, search: "Search", folds: Sequence[Run], metric: str, placement: Placement) -> None:
        from hctnet_ray.distributed.trials import run_search

        run_search(search, folds, metric, placement, self.link)


def _call(home: Home, share: Share, function: Callable[..., Any], *arguments: Any) -> Any:
    def visit_and_call() -> Any:
        with visiting(home, uuid.uuid4().hex) as visit:
            return function(*map(visit.here, arguments), device=claim_device(share))

    return outcome(visit_and_call)
