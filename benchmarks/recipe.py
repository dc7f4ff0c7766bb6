"""Scores variants of a recipe on validation patients, with a fifth of all patients locked away.

    python benchmarks/recipe.py DATA --out DIR [NAME...]
    hctnet compare DIR/*.parquet --reference small --out DIR/report

The other patients make four folds, so a fold trains on as many scans as one of a five-fold study does. The
locked patients are never scored. Each variant takes one core and no Ray, and prints a line of JSON.
"""

import argparse
import json
import time
from pathlib import Path

import pandas as pd

from hctnet_ray.config.presets import SMALL
from hctnet_ray.config.train import AUGMENTATION
from hctnet_ray.distributed.device import claim_device
from hctnet_ray.runs.fit import Fit
from hctnet_ray.runs.validation import validation_scores
from hctnet_ray.study.display import Display
from hctnet_ray.study.options import settings_from
from hctnet_ray.study.output import Output
from hctnet_ray.study.plan import plan_runs
from hctnet_ray.study.preparation import prepare
from hctnet_ray.training.streams import Stream, run_to_end

SIZES = {key: value for key, value in SMALL.shared.items() if key.startswith(("input.", "model."))}
PAPERS_MODEL = {"input.crop": "none", "model.norm": "none", "model.widen": 1, "model.conv_pool": "none"}
VARIANTS = {
    "small": {},
    "paper-recipe": {"preset": "paper", "settings": SIZES | PAPERS_MODEL},
    "no-crop": {"settings": {"input.crop": "none"}},
    "no-norm": {"settings": {"model.norm": "none"}},
    "no-one-cycle": {
        "settings": {"train.optimizer": "adam", "train.weight_decay": 1e-4}
        | {"train.schedule": "step", "train.lr": 3e-4}
    },
    "no-augmentation": {"settings": {f"train.{name}": 0 for name in AUGMENTATION}},
    "no-widening-or-pool": {"settings": {"model.widen": 1, "model.conv_pool": "none"}},
    "no-smoothing": {"settings": {"train.label_smoothing": 0}},
    "no-balance": {"settings": {"train.class_balance": 0}},
    "no-flip-test": {"settings": {"train.flip_test": False}},
    "default": {"preset": "default"},
    "resnet18": {"methods": "timm:resnet18.a1_in1k"},
    "convnext": {"methods": "timm:convnext_tiny.fb_in22k", "epochs": 5},
    "dinov2": {"methods": "timm:vit_small_patch14_dinov2.lvd142m", "epochs": 5},
}


def trial(data: str, out: Path, name: str, fold: int) -> pd.DataFrame:
    options = {"preset": "small", "folds": 4, "settings": {}} | VARIANTS[name]
    settings = settings_from(**options | {"settings": options["settings"] | {"split.holdout": 0.2}})
    preparation = prepare(data, Output.at(out), settings, Display(quiet=True))
    run = plan_runs(preparation, settings.entries)[fold]
    preparation.build(run.entry)
    began, curve = time.process_time(), []
    fit = Fit.begin(run, Stream(claim_device(cpus=1)))
    while not fit.learner.finished:
        accuracy = run_to_end(fit.advance())["validation_oa"]
        curve.append((round(time.process_time() - began), round(accuracy, 3)))
    probabilities = fit.learner.model().predict(fit.fold.inputs, run.validation)
    scores = validation_scores(run.labels(run.validation), probabilities)
    print(json.dumps({"variant": name, "fold": fold, **scores, "cpu_s_and_oa": curve}), flush=True)
    return run.predictions(run.validation, probabilities).assign(fold=fold)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(VARIANTS)}; all by default")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--folds", default="1", help="of 0,1,2,3. The recipe was chosen mostly on fold 0")
    arguments = parser.parse_intermixed_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or VARIANTS:
        folds = map(int, arguments.folds.split(","))
        tables = [trial(arguments.data, arguments.out, name, fold) for fold in folds]
        pd.concat(tables).to_parquet(arguments.out / f"{name}.parquet")


if __name__ == "__main__":
    main()
