"""Further measurements of a finished run's model: under noise, and against the clock."""

import time
from collections.abc import Mapping
from statistics import median

import numpy as np
import torch

from hctnet_ray.files import write_json
from hctnet_ray.methods.interface import Inputs
from hctnet_ray.runs.fit import load_run_model, open_inputs
from hctnet_ray.runs.run import Run, Sources
from hctnet_ray.runs.work import TaskContext
from hctnet_ray.training.devices import describe, synchronise, using_threads
from hctnet_ray.training.streams import Steps

TIMED_BATCH = {"cuda": 32, "cpu": 8}
TIMED_SECONDS = 0.3


def score_noisy(context: TaskContext, run: Run, noisy: Mapping[float, Sources]) -> Steps[None]:
    model = load_run_model(run, context.device)
    for psnr, sources in noisy.items():
        yield True
        probabilities = model.predict(open_inputs(sources), run.test)
        run.folder.write_predictions(run.predictions(run.test, probabilities), "test", psnr)


def measure_time(context: TaskContext, run: Run, preparation_ms: float) -> Steps[None]:
    """Time a run's model on one thread. The caller sees to it that nothing else uses the device."""
    yield True
    with using_threads(1):
        _write_timing(run, preparation_ms, context.device)


def _write_timing(run: Run, preparation_ms: float, device: torch.device) -> None:
    model, inputs = load_run_model(run, device), open_inputs(run.sources)
    rows = np.resize(run.train, TIMED_BATCH[device.type])
    batch = Inputs(
        None if inputs.scans is None else inputs.scans[rows],
        None if inputs.features is None else inputs.features.iloc[rows],
    )
    seconds: list[float] = []
    while len(seconds) < 4 or sum(seconds[1:]) < TIMED_SECONDS:
        synchronise(device)
        began = time.perf_counter()
        model.predict(batch, np.arange(len(rows)))
        synchronise(device)
        seconds.append(time.perf_counter() - began)
    timing = {
        "model_ms": 1000 * median(seconds[1:]) / len(rows),  # the first pass warms up
        "preparation_ms": preparation_ms,
        "batch_size": len(rows),
        "hardware": describe(device if run.sources.store else torch.device("cpu")),
    }
    write_json(run.folder.timing, timing)
