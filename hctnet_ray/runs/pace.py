"""Tries a few steps of a network on blank scans, to plan a study's time and memory and to fail early."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch

from hctnet_ray.config.entry import Entry
from hctnet_ray.errors import InputError
from hctnet_ray.methods.interface import Fold, Inputs
from hctnet_ray.methods.network import NetworkMethod
from hctnet_ray.runs.run import Run, Start
from hctnet_ray.runs.start import use_code
from hctnet_ray.runs.work import TaskContext
from hctnet_ray.training.devices import describe
from hctnet_ray.training.shared_device import USABLE
from hctnet_ray.training.streams import Steps, run_to_end

TRIES = 4
CPU_PIXELS = 4 * 224 * 224  # a whole batch of a large network would take a CPU many seconds


@dataclass(frozen=True)
class Pace:
    train_s: float  # for each scan
    score_s: float
    memory: int  # bytes that a run needs on its device
    hardware: str
    gpu_room: float = 0  # bytes that the card offers to runs

    def seconds(self, run: Run, siblings: int) -> float:
        """If it trains for all its epochs. Its entry has so many runs to train."""
        scored = len(run.validation) + len(run.test)
        if run.entry.train.frozen:
            return self.score_s * (
                len(run.scans) / siblings if run.start.weights else len(run.train) + 2 * scored
            )
        epoch = self.train_s * len(run.train) + self.score_s * len(run.validation)
        return run.epochs * epoch + self.score_s * scored


def measure_pace(context: TaskContext, entry: Entry, classes: int, start: Start) -> Steps[dict[str, Any]]:
    """Time eager steps, which are the slowest that a run may have to take. It needs the device to itself."""
    yield True
    return asdict(_pace(entry, classes, start, context.device))


def _pace(entry: Entry, classes: int, start: Start, device: torch.device) -> Pace:
    use_code(start)
    size, on_gpu = (entry.input.height, entry.input.width), device.type == "cuda"
    whole = entry.train.batch_size
    batch = whole if on_gpu else min(whole, max(2, CPU_PIXELS // (size[0] * size[1])))
    rows = np.arange(batch * (8 if on_gpu else 1))
    inputs = Inputs(np.random.default_rng(0).integers(0, 256, (len(rows), *size), np.uint8))
    fold = Fold(inputs, rows, rows[:0], rows % classes, classes, 0, device, start=start.weights)
    trial = entry.changed(
        {
            "train.batch_size": batch,
            "train.epochs": TRIES + 1,
            "train.lr": 1e-9,
            "train.compile": False,
            "train.cuda_graphs": False,
        }
    )
    held: dict[int, int] = {}
    others = _reserved_from_now(device) if on_gpu else 0  # such as a store

    def hold(tensor: torch.Tensor) -> torch.Tensor:
        held[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    learner = NetworkMethod(trial).learner(fold)
    if (answer := learner.model().predict(inputs, rows[:2]).shape) != (2, classes):
        raise InputError(f"{entry.method} turns 2 scans into logits of shape {answer}, not (2, {classes}).")
    with torch.autograd.graph.saved_tensors_hooks(hold, lambda tensor: tensor):
        run_to_end(learner.train_epoch())
    if on_gpu:  # forget the scratch space in which cuDNN tried its algorithms
        _reserved_from_now(device)
    train_s = _fastest(lambda: run_to_end(learner.train_epoch())) / len(rows)
    model = learner.model()
    score_s = _fastest(lambda: model.predict(inputs, rows)) / len(rows)
    weights = model.facts()["parameters"] * 4
    state = 5 * weights  # with gradients, the optimiser's two moments and the best epoch
    if on_gpu:
        memory = torch.cuda.max_memory_reserved(device) - others + weights
        # A graph keeps a step's memory for itself, and its check copies the state.
        if entry.train.cuda_graphs:
            memory = 2 * memory + state
        return Pace(train_s, score_s, memory, describe(device), USABLE * torch.cuda.mem_get_info(device)[1])
    activations = max(sum(held.values()) - weights, 0) * whole // batch
    return Pace(train_s, score_s, 2 * activations + state, describe(device))


def _reserved_from_now(device: torch.device) -> int:
    """Forget the card's earlier peak, and give the bytes that are in use."""
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(device)
    return torch.cuda.memory_reserved(device)


def _fastest(work: Callable[[], object]) -> float:
    """The first few calls still choose kernels and grow buffers, so quick work is repeated."""
    seconds: list[float] = []
    while len(seconds) < TRIES and sum(seconds) < 0.5:
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return min(seconds)
