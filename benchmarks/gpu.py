"""Checks and times the GPU path, in ten minutes at most.

    python benchmarks/gpu.py [DATA]

Without DATA, a folder of scans, it draws synthetic ones. The parts run in order of importance, and
one that runs out of time is stopped and says so. The last line is JSON.
"""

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

HERE, LIMIT_S, STOP_S = Path(__file__).resolve().parent, 600, 10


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


def main() -> None:
    if not local_gpus():
        sys.exit("torch finds no GPU here. `hctnet doctor` says why.")
    deadline, results = time.monotonic() + LIMIT_S - STOP_S, {}
    with tempfile.TemporaryDirectory() as folder:
        data = sys.argv[1] if sys.argv[1:] else draw_scans(Path(folder, "scans"), 3000, 3, (496, 512))
        study = [HERE / "study.py", data, "--preset", "paper", "--folds", 3]
        tests = ["-m", "pytest", "-q", HERE.parent / "tests/training/test_fast_paths.py", "-k"]
        two = ["-m", "hctnet_ray", "cv", data, "--out", f"{folder}/two", "--preset", "small", "--folds", 3]
        parts = {
            "doctor": (["-m", "hctnet_ray", "doctor"], 30),
            "fast paths": ([*tests, "not inductor"], 90),
            **({"two GPUs": ([*two, "--epochs", 2, "--gpus-per-run", 2], 120)} if local_gpus() > 1 else {}),
            "step": ([HERE / "step.py", "plain", "ours", "graphs"], 90),
            "study": ([*study, "--against", "plain"], 240),
            "study, graphs": ([*study, "--against", "", "--set", "train.cuda_graphs=true"], 90),
            "study, a GPU each": ([*study, "--against", "", "--set", "resources.gpus_per_run=1"], 90),
            "compiled paths": ([*tests, "inductor"], 120),
            "step, compiled": ([HERE / "step.py", "compiled-graphs"], 180),
        }
        for name, (arguments, seconds) in parts.items():
            print(f"== {name}", flush=True)
            left = min(seconds, deadline - time.monotonic())
            results[name] = run(arguments, left) if left > 0 else "out of time"
    print(json.dumps({"synthetic": not sys.argv[1:], **results}))
    sys.exit("failed" in results.values() or results["fast paths"] != "passed")


if __name__ == "__main__":
    main()
