"""Our training code in one process, with no Ray, checkpoints, saved models or report.

    python benchmarks/tuned_loop.py DATA STUDY

It takes the settings from STUDY's `study.yaml`. On a CPU each fold is a thread. The last line is JSON.
"""

import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import torch

from hctnet_ray.distributed.device import claim_device
from hctnet_ray.runs.fit import Fit
from hctnet_ray.study.display import Display
from hctnet_ray.study.options import settings_from
from hctnet_ray.study.output import Output
from hctnet_ray.study.plan import plan_runs
from hctnet_ray.study.preparation import prepare
from hctnet_ray.training.gpus import local_gpus
from hctnet_ray.training.streams import Stream, run_to_end


def accuracy(run) -> float:
    fit = Fit.begin(run, Stream(claim_device(1, 0 if local_gpus() else None)))
    while not fit.learner.finished:
        run_to_end(fit.advance())
    return float(
        (fit.learner.model().predict(fit.fold.inputs, run.test).argmax(1) == run.labels(run.test)).mean()
    )


def main(data: str, study: str) -> None:
    settings = settings_from(config=f"{study}/study.yaml")
    with tempfile.TemporaryDirectory() as folder:
        preparation = prepare(data, Output.at(folder), settings, Display(quiet=True))
        runs = plan_runs(preparation, settings.entries)
        preparation.build(runs[0].entry)
    with ThreadPoolExecutor(1 if torch.cuda.is_available() else len(runs)) as pool:
        scores = list(pool.map(accuracy, runs))
    print(json.dumps({"oa": sum(scores) / len(scores)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
