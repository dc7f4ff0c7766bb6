"""A training step against eager PyTorch, on one core or one GPU, with its share of the matrix-multiply peak.

    python benchmarks/step.py [--preset paper] [VARIANT...]

Each variant has a process of its own. `first_s` is what its first steps cost beyond the later ones,
compilation included. The last line is JSON.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile

import numpy as np
import torch
from floor import DEVICE, flops, peak, seconds
from plain_model import PlainHCTNet

from hctnet_ray.config.keys import nested
from hctnet_ray.distributed.device import claim_device
from hctnet_ray.methods.interface import Fold, Inputs
from hctnet_ray.methods.network import NetworkMethod
from hctnet_ray.study.options import settings_from
from hctnet_ray.training.devices import describe
from hctnet_ray.training.streams import CudaStream, Stream, run_to_end

OURS = {
    "ours": {},
    "ours-fp32": {"train.precision": "fp32"},
    "no-graphs": {"train.cuda_graphs": False},
    "compiled": {"train.compile": True},
}


def plain_steps(entry, store: np.ndarray, dtype: torch.dtype | None):
    model = PlainHCTNet(4, store.shape[1:], nested(entry.effective())["model"]).to(DEVICE)
    optimiser = torch.optim.Adam(model.parameters(), entry.train.lr)
    scans = torch.from_numpy(store).to(DEVICE)[:, None] / 255
    labels = torch.arange(entry.train.batch_size, device=DEVICE) % 4

    def steps() -> None:
        for batch in scans.split(entry.train.batch_size):
            with torch.autocast(DEVICE.type, dtype, enabled=dtype is not None):
                loss = torch.nn.functional.cross_entropy(model(batch), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

    return steps


def our_steps(entry, store: np.ndarray):
    device, rows = claim_device(1, DEVICE.index), np.arange(len(store))
    stream = Stream(device)
    if device.type == "cuda":
        stream = CudaStream(torch.cuda.Stream(device))
        stream.resident = lambda store: torch.from_numpy(store).to(device)
    with stream.current():
        fold = Fold(Inputs(store), rows, rows[:0], rows % 4, 4, 0, device, stream=stream)
        learner = NetworkMethod(entry).learner(fold)

    def steps() -> None:
        with stream.current():
            run_to_end(learner.train_epoch())

    return steps, learner.loop.dtype


def measure(preset: str, variant: str) -> dict:
    entry = settings_from(preset=preset, epochs=99, settings=OURS.get(variant, {})).entries[0]
    count = entry.train.batch_size * (50 if DEVICE.type == "cuda" else 1 if preset == "paper" else 12)
    store = np.random.default_rng(0).integers(
        0, 256, (count, entry.input.height, entry.input.width), np.uint8
    )
    torch.set_num_threads(1)
    if variant in OURS:
        steps, dtype = our_steps(entry, store)
    else:
        torch.backends.cudnn.benchmark = True
        dtype = torch.bfloat16 if variant == "plain-bf16" or DEVICE.type == "cuda" else None
        steps = plain_steps(entry, store, dtype)
    first, *later = (seconds(steps) for _ in range(4))
    return {
        "ms_per_scan": round(1000 * min(later) / count, 3),
        "first_s": round(first - min(later), 1),
        "of_peak": round(flops(entry) * count / min(later) / (best := peak(dtype or torch.float32)), 3),
        "peak_gflops": round(best / 1e9),
        "hardware": describe(DEVICE),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("variants", nargs="*", help=f"of plain, plain-bf16, {', '.join(OURS)}")
    parser.add_argument("--preset", default="paper")
    arguments = parser.parse_args()
    if len(arguments.variants) == 1:
        print(json.dumps(measure(arguments.preset, *arguments.variants)))
        return
    results = {}
    for variant in arguments.variants or ("plain", "ours", "ours-fp32", "plain-bf16"):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, __file__, "--preset", arguments.preset, variant]
            printed = subprocess.check_output(command, env=os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache})
        results[variant] = json.loads(printed.splitlines()[-1])
        print(variant, results[variant], flush=True)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
