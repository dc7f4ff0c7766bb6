"""What early stopping saves, and what it costs: the same random points, with ASHA and each to its end.

    python benchmarks/search.py DATA --out DIR

The same command resumes. The last line is JSON.
"""

import argparse
import json
from pathlib import Path

import pandas as pd

import hctnet_ray

SIZE = {"input.height": 48, "input.width": 128, "tune.search": "random"}


def search(arguments: argparse.Namespace, stopping: str) -> dict:
    study = hctnet_ray.tune(
        arguments.data,
        arguments.out / stopping,
        preset="small",
        folds=2,
        epochs=arguments.epochs,
        trials=arguments.trials,
        seed=arguments.seed,
        settings=SIZE | {"tune.stopping": stopping},
    )
    trials = pd.read_csv(study.folder / "trials.csv")
    return {
        "epochs": int(trials["epochs"].sum()),
        "search_s": float(trials["seconds"].max()),
        "winner_validation_oa": float(trials.loc[trials["status"] == "completed", "score"].max()),
        "winner_locked_oa": study.summary.methods["hctnet"].metrics["oa"].mean,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--trials", type=int, default=24)
    parser.add_argument("--epochs", type=int, default=16)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    results = {stopping: search(arguments, stopping) for stopping in ("asha", "none")}
    print(json.dumps(results | {"share_of_epochs": results["asha"]["epochs"] / results["none"]["epochs"]}))


if __name__ == "__main__":
    main()
