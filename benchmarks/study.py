"""A whole study, against a plain Ray and PyTorch script, one that caches, and our own loop without Ray.

    python benchmarks/study.py DATA --preset NAME

Each side is timed as a whole process from an empty cache, compilation included, with the same architecture,
splits, batch size, epochs, augmentation and cores, and without the retina crop. DATA is a folder. Run it on
an idle machine. `ours_of_floor` is the floor of `floor.py` as a share of our time. The last line is JSON.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hctnet_ray.data.cores import cores
from hctnet_ray.training.gpus import local_gpus

HERE = Path(__file__).resolve().parent
EPOCHS = {"small": 6, "default": 6, "paper": 3}


def timed(work: Path, name: str, *arguments: object) -> tuple[float, str]:
    cold = {key: str(work / name / key) for key in ("HCTNET_CACHE", "TORCHINDUCTOR_CACHE_DIR")}
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=os.environ | cold, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{name} failed:\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}")
    print(f"{name}: {(seconds := time.perf_counter() - began):.1f} s", flush=True)
    return round(seconds, 1), done.stdout


def records(study: Path) -> list[dict]:
    return [json.loads(path.read_text()) for path in study.glob("runs/*/run.json")]


def overhead(study: Path, seconds: float) -> float | None:
    """Give the share of the cores' time in which no run was training or scoring. A GPU's runs overlap."""
    busy = [sum(record["seconds"].values()) for record in records(study)]
    return None if local_gpus() else round(1 - sum(busy) / min(cores(), len(busy)) / seconds, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--preset", choices=EPOCHS, default="small")
    parser.add_argument("--epochs", type=int, help=f"by default {EPOCHS}")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--against", default="plain,loop", help="of plain, plain-bf16, cached and loop")
    parser.add_argument("--trials", type=int, help="also time a search of so many trials")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of ours")
    arguments = parser.parse_args()
    data, epochs = arguments.data.resolve(), arguments.epochs or EPOCHS[arguments.preset]
    settings = ["input.crop=none", *["train.patience=null"] * (arguments.preset == "paper"), *arguments.set]
    options = ["--preset", arguments.preset, "--folds", arguments.folds, "--epochs", epochs]
    options += [f"--set={setting}" for setting in settings]
    for path in filter(Path.is_file, data.rglob("*")):
        path.read_bytes()  # or the first side alone would wait for the disk
    with tempfile.TemporaryDirectory() as scratch:
        work, study = Path(scratch), Path(scratch, "study")
        command = ["-m", "hctnet_ray", "cv", data, "--out", study, *options]
        seconds, _ = timed(work, "ours", *command)
        result = {
            "preset": arguments.preset,
            "epochs": epochs,
            "ours_s": seconds,
            "ours_oa": json.loads((study / "summary.json").read_text())["methods"]["hctnet"]["oa"]["mean"],
            "ours_overhead": overhead(study, seconds),
            "ours_fallbacks": sum(bool(record["notes"]) for record in records(study)),
            "again_s": timed(work, "ours", *command)[0],
            **json.loads(subprocess.check_output([sys.executable, HERE / "floor.py", study])),
        }
        result["ours_of_floor"] = round(result["floor_s"] / seconds, 3)
        if arguments.trials:
            search = ["-m", "hctnet_ray", "tune", data, "--out", work / "tuned", "--trials", arguments.trials]
            result["search_s"] = timed(work, "search", *search, *options)[0]
        scripts = {
            "plain": ["plain_ray.py"],
            "plain-bf16": ["plain_ray.py", "--bf16"],
            "cached": ["plain_ray.py", "--cached"],
            "loop": ["tuned_loop.py"],
        }
        for name in filter(None, arguments.against.split(",")):
            script, *flags = scripts[name]
            seconds, printed = timed(work, name, HERE / script, data, study, *flags)
            answer = next(line for line in reversed(printed.splitlines()) if line.startswith('{"oa"'))
            result |= {f"{name}_s": seconds, f"{name}_oa": json.loads(answer)["oa"]}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
