"""What there is to train on, and how runs share it."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hctnet_ray.config.study import ResourceSettings
from hctnet_ray.data.cores import cores
from hctnet_ray.errors import InputError
from hctnet_ray.reporting.wording import plural

GIB = 2**30
RUN_OVERHEAD = 1.5 * GIB  # Ray Train's processes and torch itself
CUDA_CONTEXT = 0.7 * GIB
MOST_PER_GPU = 5  # a usual study at once. Processes take turns on a GPU, so more only fill its memory
THREADS_PER_GPU_RUN = 4


@dataclass(frozen=True)
class Share:
    """What one run gets: so many workers, each with these cores and this share of a GPU."""

    cpus: int
    gpus: float
    workers: int = 1

    def __str__(self) -> str:
        each = f"{self.gpus:g} GPU and " * bool(self.gpus) + plural(self.cpus, "core")
        return each if self.workers == 1 else f"{self.workers} workers of {each}"


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    memory: float

    def room_for(self, share: Share) -> int:
        """How many such workers its cores and GPUs take."""
        return min(self.cpus // share.cpus, self.gpus * int(1 / share.gpus) if share.gpus else self.cpus)


@dataclass(frozen=True)
class Placement:
    share: Share
    at_once: int
    crowd: int = 0
    """How many may take turns on the cores, so that none is idle while the last runs finish."""
    beyond: int = 0
    """How many more are asked of an autoscaler."""

    @property
    def per_gpu(self) -> int:
        return int(1 / self.share.gpus) if self.share.gpus else 0

    @property
    def asked(self) -> int:
        return self.at_once + self.beyond

    def with_whole_gpus(self) -> "Placement":
        return replace(
            self, share=replace(self.share, gpus=1), at_once=math.ceil(self.at_once / self.per_gpu)
        )

    def loads(self, runs: int) -> list[float]:
        """The part of its share that each of so many runs takes, in order."""
        last = self.at_once + runs % self.at_once
        if last > min(runs, self.crowd):
            return [1] * runs
        return [1] * (runs - last) + [math.floor(100 * self.at_once / last) / 100] * last

    def makespan(self, durations: Sequence[float]) -> float:
        """When the last ends, if each starts in turn as soon as there is room."""
        if durations and self.loads(len(durations))[-1] < 1:
            return max(*durations, sum(durations) / self.at_once)
        ends = [0.0] * self.at_once
        for duration in durations:
            ends[ends.index(min(ends))] += duration
        return max(ends)


def local_gpus() -> int:
    """Those that torch can use, which is fewer than Ray counts if the driver or the build is wrong."""
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def this_machine() -> Node:
    return Node(cores(), local_gpus(), 0.7 * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))


def place(
    nodes: Sequence[Node],
    asked: ResourceSettings,
    runs: int,
    memory: float = 0,
    gpu_memory: float = 0,
    left: int = 0,
) -> Placement:
    """`memory` is what the largest run needs on its device, and `gpu_memory` what a card has.

    Cores are shared among all `runs`, and cards among those that are `left`.
    """
    gpus, workers = sum(node.gpus for node in nodes), asked.workers
    on_gpu = gpus > 0 if asked.gpus_per_run is None else asked.gpus_per_run > 0

    def by_memory(node: Node) -> int:
        return max(workers, int(node.memory / (RUN_OVERHEAD + (0 if on_gpu else memory / workers))))

    # Workers of one run cannot share a GPU.
    gpu_share = float(on_gpu and (workers > 1 or asked.gpus_per_run or 0))
    if on_gpu and not gpu_share:
        fit = int(0.85 * gpu_memory / (memory + CUDA_CONTEXT))
        # Ray fills one card before the next, so shares that cannot all be used would leave cards idle.
        fed = sum(min(node.cpus // (asked.cpus_per_run or 1), by_memory(node)) for node in nodes if node.gpus)
        per_gpu = max(1, min(fit, MOST_PER_GPU, math.ceil((left or runs) / gpus), fed // gpus))
        gpu_share = math.floor(100 / per_gpu) / 100
    least = Share(asked.cpus_per_run or 1, gpu_share, workers)
    if sum(node.room_for(least) for node in nodes) < workers:
        raise InputError(
            f"Each run asks for {least}, but there {'is' if len(nodes) == 1 else 'are'} "
            f"{plural(len(nodes), 'node')} with {plural(gpus, 'GPU')} in all, and the largest has "
            f"{plural(max(node.cpus for node in nodes), 'core')}. Lower --gpus-per-run "
            "(0 trains on the CPU), resources.cpus_per_run or resources.workers_per_run."
        )

    def total(cpus: int) -> int:
        rooms = (min(node.room_for(Share(cpus, gpu_share)), by_memory(node)) for node in nodes)
        return min(runs, sum(rooms) // workers)

    # Side by side is faster than with more threads each, so cores are added only while no run must wait.
    most = THREADS_PER_GPU_RUN if on_gpu else max(node.cpus for node in nodes)
    cpus = asked.cpus_per_run or max(count for count in range(1, most + 1) if total(count) == total(1))
    share = Share(cpus, gpu_share, workers)
    takes_turns = len(nodes) == 1 and share == Share(1, 0) and not asked.cpus_per_run
    return Placement(share, total(cpus), by_memory(nodes[0]) if takes_turns else 0)
