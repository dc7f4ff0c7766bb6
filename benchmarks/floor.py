"""The least time in which this machine could do a study's arithmetic, or move its bytes.

    python benchmarks/floor.py STUDY

Operations are those of the convolutions and matrix products, at the rate of a large square product. Bytes are
the activations that a step keeps for its backward pass, written and read once, at the rate of a large copy.
The floor is the longer of the two times. The last line is JSON.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from hctnet_ray.data.cores import cores
from hctnet_ray.methods.architectures import build_network
from hctnet_ray.study.folder import stored_settings
from hctnet_ray.training.devices import mixed_dtype, synchronise
from hctnet_ray.training.gpus import local_gpus

DEVICE = torch.device("cuda:0" if local_gpus() else "cpu")


def seconds(work) -> float:
    synchronise(DEVICE)
    began = time.perf_counter()
    work()
    synchronise(DEVICE)
    return time.perf_counter() - began


def peak(dtype: torch.dtype) -> float:
    """Measure the best FLOP/s of some square products. As convolutions, a CPU's use another library."""
    rates = []
    for side in (4096, 8192) if DEVICE.type == "cuda" else (512, 1024, 2048):
        matrix = torch.randn(side, side, device=DEVICE).to(dtype)
        image, kernels = matrix.view(16, 1, side // 16, side).permute(0, 3, 1, 2), matrix[..., None, None]
        for product in partial(torch.mm, matrix, matrix), partial(torch.conv2d, image, kernels):
            rates.append(2 * side**3 / min(seconds(product) for _ in range(4)))
    return max(rates)


def bandwidth() -> float:
    """Measure the bytes a second that a large copy reads and writes."""
    source, target = torch.ones(2, 2**26, device=DEVICE)
    return 2 * source.nbytes / min(seconds(partial(target.copy_, source)) for _ in range(4))


def flops(entry, backward: bool = True) -> float:
    """Count the operations that our network needs for one scan."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        logits = build_network(entry, 4)(torch.zeros(2, 1, entry.input.height, entry.input.width))
        if backward:
            logits.sum().backward()
    return counter.get_total_flops() / 2


def activations(entry) -> float:
    """Count the values that the backward pass keeps of one scan."""

    def kept(scans: int) -> int:
        tensors = {}

        def keep(tensor):
            tensors[tensor.untyped_storage().data_ptr()] = tensor
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            build_network(entry, 4)(torch.zeros(scans, 1, entry.input.height, entry.input.width))
        return sum(tensor.untyped_storage().nbytes() // tensor.itemsize for tensor in tensors.values())

    return (kept(4) - kept(2)) / 2  # the weights cancel


def main(study: Path) -> None:
    torch.set_num_threads(1)
    entry, devices = stored_settings(study).entries[0], local_gpus() or cores()
    scans = pd.read_csv(study / "splits.csv").filter(like="fold_").stack().value_counts()
    dtype, epochs = mixed_dtype(DEVICE) or torch.float32, entry.train.epochs
    trained, forward = epochs * scans["train"], flops(entry, backward=False)
    mixed = trained * flops(entry) + epochs * scans["validation"] * forward
    exact = scans["test"] * (1 + entry.train.flip_test) * forward
    moved = 2 * trained * activations(entry) * dtype.itemsize
    by_operations = (mixed / peak(dtype) + exact / peak(torch.float32)) / devices
    by_bytes = moved / bandwidth() / devices
    result = {
        "tflop": (mixed + exact) / 1e12,
        "gigabytes": moved / 1e9,
        "by_operations_s": by_operations,
        "by_bytes_s": by_bytes,
        "floor_s": max(by_operations, by_bytes),
    }
    print(json.dumps({name: round(value, 1) for name, value in result.items()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
