"""Scores changes to a preset on validation patients, with a fifth of all patients locked away.

    python benchmarks/recipe.py DATA --preset small --folds 0,1 -- "" "train.flip=false train.lr=1e-3"

Each argument after `--` is one variant, written as `--set` takes it; `method=NAME` names another method.
The other patients make four folds, so a fold trains on as many scans as one of a five-fold study does. The
locked patients are never scored. Prints a JSON line for each variant and fold. One core, no Ray.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from hctnet_ray.config.study_file import parse_assignment
from hctnet_ray.distributed.capacity import Share
from hctnet_ray.distributed.worker import claim_device
from hctnet_ray.evaluation.metrics import confusion, overall
from hctnet_ray.methods.interface import log_loss
from hctnet_ray.runs.execute import Fit
from hctnet_ray.study.display import Display
from hctnet_ray.study.options import settings_from
from hctnet_ray.study.plan import plan_runs
from hctnet_ray.study.preparation import prepare


def trial(data: str, preset: str, variant: str, fold: int) -> dict:
    changes = dict(map(parse_assignment, variant.split()))
    method = changes.pop("method", "hctnet")
    settings = settings_from(
        preset=preset, methods=method, folds=4, settings=changes | {"split.holdout": 0.2}
    )
    with tempfile.TemporaryDirectory() as folder:
        preparation = prepare(data, Path(folder), settings, Display(quiet=True))
        run = plan_runs(preparation, settings.entries)[fold]
        preparation.build(run.entry)
    began = time.process_time()
    fit = Fit.begin(run, claim_device(Share(cpus=1, gpus=0)))
    while not fit.learner.finished:
        fit.advance()
    seconds = time.process_time() - began
    probabilities = fit.learner.model().predict(fit.fold.inputs, run.validation)
    labels, answers = run.labels(run.validation), probabilities.argmax(1)
    return {
        "variant": variant,
        "fold": fold,
        **{
            name: round(float(v), 4)
            for name, v in overall(confusion(labels, answers, len(run.classes))).items()
        },
        "loss": round(log_loss(probabilities, labels), 4),
        "cpu_s": round(seconds),
        "oa_by_epoch": [round(row["validation_oa"], 3) for row in fit.curves],
        "wrong": (run.validation[answers != labels]).tolist(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("variants", nargs="+")
    parser.add_argument("--preset", default="small")
    parser.add_argument("--folds", default="0,1,2,3")
    arguments = parser.parse_args()
    for variant in arguments.variants:
        for fold in map(int, arguments.folds.split(",")):
            print(json.dumps(trial(arguments.data, arguments.preset, variant, fold)), flush=True)


if __name__ == "__main__":
    main()
