"""Checks the GPU path, and times it against its targets.

    python benchmarks/gpu.py [DATA] [--parts a,b] [--minutes 10]

Without DATA, a folder of scans, it draws synthetic ones. The parts run in order of importance, and one that
runs out of time is stopped and says so. Ten minutes do not cover them all. The last line is JSON.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from width import draw_scans

from hctnet_ray.training.gpus import local_gpus

HERE, STOP_S = Path(__file__).resolve().parent, 10


def run(arguments: list, seconds: float) -> object:
    """The JSON of its last line, or how it ended."""
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True, start_new_session=True
    )
    try:
        printed = process.communicate(timeout=seconds)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        print(process.communicate()[0])
        return "out of time"
    except KeyboardInterrupt:
        os.killpg(process.pid, signal.SIGINT)
        raise
    print(printed, end="", flush=True)
    last = printed.strip().rpartition("\n")[2]
    return "failed" if process.returncode else json.loads(last) if last.startswith("{") else "passed"


def parts(data: object, out: Path) -> dict[str, list]:
    study = [HERE / "study.py", data, "--preset"]
    default = [*study, "default", "--epochs", 40]  # the preset's own number for 1,000 training scans
    tests = ["-m", "pytest", "-q", HERE.parent / "tests/training/test_fast_paths.py", "-k"]
    two = ["-m", "hctnet_ray", "cv", data, "--out", out, "--preset", "small", "--folds", 3, "--epochs", 2]
    return {
        "doctor": ["-m", "hctnet_ray", "doctor"],
        "checks": [*tests, "not inductor"],
        **({"ddp": [*two, "--gpus-per-run", 2]} if local_gpus() > 1 else {}),
        "default": [*default, "--against", ""],
        "step": [HERE / "step.py", "--preset", "default", "plain", "no-graphs", "ours"],
        "peers": [*default, "--against", "cached,plain"],
        "search": [*default, "--against", "", "--trials", 24],
        "paper": [*study, "paper", "--epochs", 30, "--against", "plain"],
        "one-at-a-time": [*default, "--against", "", "--set", "resources.gpus_per_run=1"],
        "compiled-checks": [*tests, "inductor"],
        "compiled": [*default, "--against", "", "--set", "train.compile=true"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?")
    parser.add_argument("--parts", help=f"of {', '.join(parts('', Path()))}; all by default")
    parser.add_argument("--minutes", type=float, default=10)
    arguments = parser.parse_args()
    if not local_gpus():
        sys.exit("torch finds no GPU here. `hctnet doctor` says why.")
    deadline, results = time.monotonic() + 60 * arguments.minutes - STOP_S, {}
    with tempfile.TemporaryDirectory() as folder:
        data = arguments.data or draw_scans(Path(folder, "scans"), 1700, 3, (496, 512))
        commands = parts(data, Path(folder, "ddp"))
        for name in arguments.parts.split(",") if arguments.parts else commands:
            print(f"== {name}", flush=True)
            left = deadline - time.monotonic()
            results[name] = run(commands[name], left) if left > 0 else "out of time"
    print(json.dumps({"synthetic": not arguments.data, **results}))
    sys.exit("failed" in results.values() or results.get("checks", "passed") != "passed")


if __name__ == "__main__":
    main()
