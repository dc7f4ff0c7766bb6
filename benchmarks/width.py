"""Times every command on synthetic scans of 96×160 pixels, to find what scales badly.

    python benchmarks/width.py SCANS CLASSES [--methods A,B] [--python]

Studies have three folds of one epoch at 32×64, so that little but the work around training is timed. With
`--python` the functions are called in one process, which imports once. The last line is JSON.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import hctnet_ray
from hctnet_ray.data import phantoms
from hctnet_ray.data.cores import on_all_cores

FAMILIES = "hctnet,timm:resnet18.a1_in1k,inception-transfer,handcrafted-svm,hybrid"
SIZES = {"input.height": 32, "input.width": 64}


def draw_scans(folder: Path, scans: int, classes: int, size: tuple[int, int], seed: int = 0) -> Path:
    """Beyond three, a class looks like another."""
    each = max(1, min(10, scans // (5 * classes)))
    phantoms.mark_synthetic(folder)
    draw = partial(draw_patient, folder, classes, each, size, seed)
    list(on_all_cores(draw, range(scans // each), lot=8, traced=scans))
    return folder


def draw_patient(
    folder: Path, classes: int, scans: int, size: tuple[int, int], seed: int, number: int
) -> None:
    rng, label = np.random.default_rng([seed, number]), number % classes
    (patient := folder / f"class{label:02}" / f"patient{seed}-{number}").mkdir(parents=True)
    for scan in range(scans):
        pixels = phantoms.draw(phantoms.CLASSES[label % 3], rng, size)[0]
        Image.fromarray(pixels).save(patient / f"{scan}.jpeg", quality=90)


def command(name: str, *paths: object, settings: dict | None = None, **options: object) -> None:
    flags = [
        f"--{key.replace('_', '-')}" + f"={value}" * (value is not True) for key, value in options.items()
    ]
    flags += [f"--set={key}={value}" for key, value in (settings or {}).items()]
    done = subprocess.run(
        [sys.executable, "-m", "hctnet_ray", name, *map(str, paths), *flags], capture_output=True
    )
    if done.returncode:
        sys.exit(done.stderr.decode())


def function(name: str, *paths: object, **options: object) -> None:
    called = getattr(hctnet_ray, {"cv": "cross_validate", "features": "extract_features"}.get(name, name))
    quiet = {"quiet": True} if name in ("cv", "tune", "evaluate") else {}
    called(*([list(paths)] if name == "compare" else paths), **options, **quiet)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scans", type=int)
    parser.add_argument("classes", type=int)
    parser.add_argument("--methods", default=FAMILIES, help="hctnet first")
    parser.add_argument("--python", action="store_true")
    arguments, times = parser.parse_args(), {}

    def timed(title: str, *paths: object, **options: object) -> None:
        began = time.perf_counter()
        (function if arguments.python else command)(title.split()[0], *paths, **options)
        times[title] = round(time.perf_counter() - began, 1)
        print(title, times[title], flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        work, study = Path(scratch), Path(scratch, "study")
        os.environ["HCTNET_CACHE"] = str(work / "cache")
        data = draw_scans(work / "scans", arguments.scans, arguments.classes, (96, 160))
        others = draw_scans(work / "others", max(100, arguments.scans // 10), arguments.classes, (96, 160), 1)
        options = {"preset": "small", "folds": 3, "epochs": 1}
        timed("doctor")
        timed("inspect", data, out=work / "inspection")
        timed("cv --dry-run", data, out=study, dry_run=True, settings=SIZES, **options)
        for method in arguments.methods.split(","):
            sizes = {"input.height": 96, "input.width": 96} if "inception" in method else SIZES
            own = {"preset": "small", "folds": 3} if "svm" in method else options | {"settings": sizes}
            timed(f"cv {method}", data, out=study, methods=method, **own)
        timed("cv finished", data, out=study, settings=SIZES, **options)
        timed("report", study)
        timed("compare", *(study / "predictions").glob("*.parquet"), out=work / "comparison")
        timed("tune", data, out=work / "search", trials=2, settings=SIZES, **options | {"folds": 2})
        timed("predict a tenth", study, others, out=work / "answers.csv", method="hctnet")
        timed("evaluate a tenth", study, others, out=work / "evaluation", methods="hctnet")
        timed("features a tenth", others, out=work / "features.csv")
        timed("export", study, out=work / "model.onnx", method="hctnet")
    print(json.dumps(times))


if __name__ == "__main__":
    main()
