"""What there is to train on, and how runs share it."""

import math
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from hctnet_ray.config.study import ResourceSettings
from hctnet_ray.data.cores import cores
from hctnet_ray.errors import InputError

GIB = 2**30
RUN_OVERHEAD = 1.5 * GIB  # Ray Train's processes and torch itself
CUDA_CONTEXT = 0.7 * GIB
MOST_PER_GPU = 4  # processes take turns on a GPU, so more only fill its memory
THREADS_PER_GPU_RUN = 4


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    memory: float


@dataclass(frozen=True)
class Share:
    """What one run gets."""

    cpus: int
    gpus: float


@dataclass(frozen=True)
class Placement:
    share: Share
    at_once: int

    @property
    def per_gpu(self) -> int:
        return int(1 / self.share.gpus) if self.share.gpus else 0


def local_gpus() -> int:
    """Those that torch can use, which is fewer than Ray counts if the driver or the build is wrong."""
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def find_nodes() -> list[Node]:
    """Of the cluster if Ray is up, or else this machine."""
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        return [Node(int(has.get("CPU", 0)), int(has.get("GPU", 0)), has.get("memory", 0)) for has in alive]
    return [Node(cores(), local_gpus(), 0.7 * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))]


def place(
    nodes: Sequence[Node], asked: ResourceSettings, runs: int, memory: float = 0, gpu_memory: float = 0
) -> Placement:
    """`memory` is what the largest run needs on its device, and `gpu_memory` what a card has."""
    gpus = sum(node.gpus for node in nodes)
    on_gpu = gpus > 0 if asked.gpus_per_run is None else asked.gpus_per_run > 0
    usable = [node for node in nodes if node.cpus >= (asked.cpus_per_run or 1) and (node.gpus or not on_gpu)]
    if not usable:
        raise InputError(
            f"Each run asks for {asked.cpus_per_run or 1} cores"
            + (f" and {asked.gpus_per_run or 1:g} GPU" if on_gpu else "")
            + f", but the largest node has {max(node.cpus for node in nodes)} cores, "
            f"and there are {gpus} GPUs. "
            "Lower resources.cpus_per_run, or train on the CPU with --gpus-per-run 0."
        )
    gpu_share = asked.gpus_per_run or 0.0
    if on_gpu and not gpu_share:
        fit = int(0.85 * gpu_memory / (memory + CUDA_CONTEXT))
        per_gpu = max(1, min(fit, MOST_PER_GPU, math.ceil(runs / gpus)))
        gpu_share = math.floor(100 / per_gpu) / 100

    def room(node: Node, cpus: int) -> int:
        by_memory = max(1, int(node.memory / (RUN_OVERHEAD + (0 if on_gpu else memory))))
        return min(node.cpus // cpus, by_memory, node.gpus * int(1 / gpu_share) if on_gpu else runs)

    def total(cpus: int) -> int:
        return min(runs, sum(room(node, cpus) for node in usable))

    # Side by side is faster than with more threads each, so cores are added only while no run must wait.
    most = THREADS_PER_GPU_RUN if on_gpu else max(node.cpus for node in usable)
    cpus = asked.cpus_per_run or max(count for count in range(1, most + 1) if total(count) == total(1))
    return Placement(Share(cpus, gpu_share), total(cpus))
