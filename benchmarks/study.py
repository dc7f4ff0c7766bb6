"""A whole study, against a plain Ray and PyTorch script and against our own loop without Ray.

    python benchmarks/study.py DATA --preset NAME

Each side is timed as a whole process from an empty cache, compilation included, with the same architecture,
splits, batch size, epochs, augmentation and cores, and without the retina crop. DATA is a folder. Run it on
an idle machine. The last line is JSON.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from hctnet_ray.data.cores import cores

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


def overhead(study: Path, seconds: float) -> float:
    """The share of the devices' time in which no run was training or scoring on them.

    Where runs take turns on a core, one that starts up slows the others, and that counts as their training.
    """
    from hctnet_ray.training.gpus import local_gpus

    spans = []
    for path in study.glob("runs/*/run.json"):
        record, end = json.loads(path.read_text()), path.stat().st_mtime
        spans.append((end - sum(record["seconds"].values()), end))
    starts, ends = np.array(spans).T
    moments = np.arange(starts.min(), ends.max(), 0.01)[:, None]
    devices = min(local_gpus() or cores(), len(spans))
    busy = np.minimum(((starts <= moments) & (moments < ends)).sum(1), devices).sum() * 0.01 / devices
    return round(1 - busy / seconds, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--preset", choices=EPOCHS, default="small")
    parser.add_argument("--epochs", type=int, help=f"by default {EPOCHS}")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--against", default="plain,loop", help="of plain, plain-bf16, cached and loop")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of ours")
    arguments = parser.parse_args()
    data, epochs = arguments.data.resolve(), arguments.epochs or EPOCHS[arguments.preset]
    settings = ["input.crop=none", *["train.patience=null"] * (arguments.preset == "paper"), *arguments.set]
    options = ["--preset", arguments.preset, "--folds", arguments.folds, "--epochs", epochs]
    for path in filter(Path.is_file, data.rglob("*")):
        path.read_bytes()  # or the first side alone would wait for the disk
    with tempfile.TemporaryDirectory() as scratch:
        work, study = Path(scratch), Path(scratch, "study")
        command = [
            "-m",
            "hctnet_ray",
            "cv",
            data,
            "--out",
            study,
            *options,
            *(f"--set={s}" for s in settings),
        ]
        seconds, _ = timed(work, "ours", *command)
        result = {
            "preset": arguments.preset,
            "epochs": epochs,
            "ours_s": seconds,
            "ours_oa": json.loads((study / "summary.json").read_text())["methods"]["hctnet"]["oa"]["mean"],
            "ours_overhead": overhead(study, seconds),
            "again_s": timed(work, "ours", *command)[0],
        }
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
