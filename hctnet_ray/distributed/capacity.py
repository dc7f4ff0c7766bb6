"""What there is to train on, and how workers share it."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

from hctnet_ray.config.study import ResourceSettings
from hctnet_ray.data.cores import cores
from hctnet_ray.errors import InputError
from hctnet_ray.reporting.wording import plural
from hctnet_ray.runs.tasks import WorkerResources
from hctnet_ray.training.gpus import local_gpus

GIB = 2**30
WORKER_OVERHEAD = 1.5 * GIB  # Ray Train's processes and torch itself
MOST_PER_GPU = 8  # by default CUDA has so many hardware queues, and further streams would share them
CORES_PER_GPU = 4


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    memory: float

    def room_for(self, resources: WorkerResources) -> int:
        """Count the processes with these resources that its cores and GPUs take."""
        by_cores = self.cpus // resources.cpus
        return min(by_cores, self.gpus) if resources.gpus else by_cores


@dataclass(frozen=True)
class Placement:
    resources: WorkerResources
    workers: int  # that fit on today's nodes
    runs_per_worker: int = 1  # that are expected to fit on a GPU at once

    @property
    def at_once(self) -> int:
        return self.workers * self.runs_per_worker

    def makespan(self, durations: Sequence[float]) -> float:
        """Estimate when the last run ends. The queue moves runs so that all the workers end together."""
        return max([*durations, sum(durations) / self.at_once])


def this_machine(asked: ResourceSettings) -> Node:
    """Describe this machine, without starting CUDA if the CPU was asked for."""
    memory = 0.7 * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return Node(cores(), 0 if asked.gpus_per_run == 0 else local_gpus(), memory)


def workers_that_fit(nodes: Sequence[Node], resources: WorkerResources, run_memory: float = 0) -> int:
    """Count the workers that the nodes' cores, GPUs and memory take."""
    per_process = WORKER_OVERHEAD + (0 if resources.gpus else run_memory / resources.processes)
    processes = 0
    for node in nodes:
        by_memory = max(resources.processes, int(node.memory / per_process))
        processes += min(node.room_for(resources), by_memory)
    return processes // resources.processes


def allocate(
    nodes: Sequence[Node], asked: ResourceSettings, runs: int, run_memory: float = 0, gpu_room: float = 0
) -> Placement:
    """Decide what each worker gets. The largest run needs `run_memory`, and a card offers `gpu_room`."""
    gpus = sum(node.gpus for node in nodes)
    on_gpu = gpus > 0 if asked.gpus_per_run is None else asked.gpus_per_run > 0
    if not on_gpu or asked.workers > 1:
        most_runs = 1
    elif asked.gpus_per_run:
        most_runs = min(MOST_PER_GPU, math.floor(1 / asked.gpus_per_run))
    else:
        most_runs = MOST_PER_GPU

    def with_cores(cpus: int) -> WorkerResources:
        return WorkerResources(cpus, int(on_gpu), asked.workers, most_runs)

    def workers(cpus: int) -> int:
        fitting = workers_that_fit(nodes, with_cores(cpus), run_memory)
        return fitting if on_gpu else min(runs, fitting)

    least = with_cores(asked.cpus_per_run or 1)
    if sum(node.room_for(least) for node in nodes) < least.processes:
        raise InputError(
            f"Each run asks for {least}, but there {'is' if len(nodes) == 1 else 'are'} "
            f"{plural(len(nodes), 'node')} with {plural(gpus, 'GPU')} in all, and the largest has "
            f"{plural(max(node.cpus for node in nodes), 'core')}. Lower --gpus-per-run "
            "(0 trains on the CPU), resources.cpus_per_run or resources.workers_per_run."
        )
    # Side by side is faster than with more threads each, so cores are added only while no run must wait.
    most_cores = CORES_PER_GPU if on_gpu else max(node.cpus for node in nodes)
    cpus = asked.cpus_per_run or max(n for n in range(1, most_cores + 1) if workers(n) == workers(1))
    count = min(runs, workers(cpus))
    fitting_runs = int(gpu_room / run_memory) if gpu_room and run_memory else most_runs
    return Placement(with_cores(cpus), count, max(1, min(most_runs, fitting_runs, math.ceil(runs / count))))
