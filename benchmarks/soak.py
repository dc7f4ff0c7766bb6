"""Kills random processes of its own study, and checks that the results equal an unbroken study's.

    python benchmarks/soak.py [DATA] [--kills 20] [--seed 0]

Without DATA it uses synthetic scans. A victim is the command or any process that it started, Ray's own
included. When the command ends early, the same command is run again. The last line is JSON.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil

from hctnet_ray.data.phantoms import write_phantoms

SIZES = ["--preset", "small", "--folds", "3", "--set", "input.height=32", "--set", "input.width=64"]
HANG_S = 300


class Soak:
    def __init__(self, command: list[str], out: Path, seed: int) -> None:
        self.command, self.out, self.random = [*command, "--out", str(out)], out, random.Random(seed)
        self.started: set[psutil.Process] = set()
        self.victims: list[str] = []
        self.commands = 0

    def run(self, kills: int, epochs: int) -> None:
        """Kills are spread over all the study's `epochs`, and one in three falls in a start-up."""
        while True:
            self.commands += 1
            with self.out.with_suffix(".log").open("a") as log:
                study = psutil.Popen(self.command, stdout=log, stderr=log)
            seen, changed, due = self.trained(), time.monotonic(), self.next_moment()
            while study.poll() is None:
                family = self.family(study)
                if (trained := self.trained()) != seen:
                    seen, changed = trained, time.monotonic()
                if time.monotonic() - changed > HANG_S:
                    sys.exit(f"The study hangs, after the deaths of {self.victims}.")
                is_time = time.monotonic() > due or trained > epochs * (len(self.victims) + 1) / (kills + 2)
                if len(self.victims) < kills and is_time:
                    self.kill(self.random.choice(family))
                    due = self.next_moment()
                time.sleep(0.2)
            if study.returncode == 0:
                return
            if self.commands > kills:
                sys.exit(f"The study keeps failing:\n{self.out.with_suffix('.log').read_text()[-3000:]}")

    def next_moment(self) -> float:
        return time.monotonic() + (
            self.random.uniform(0, 12) if self.random.random() < 1 / 3 else float("inf")
        )

    def family(self, study: psutil.Process) -> list[psutil.Process]:
        family = [study]
        with suppress(psutil.Error):
            family += [child for child in study.children(recursive=True) if is_alive(child)]
        self.started.update(family)
        return family

    def trained(self) -> int:
        return sum(len(json.loads(path.read_bytes())) for path in self.out.glob("runs/*/curves.json"))

    def kill(self, process: psutil.Process) -> None:
        with suppress(psutil.Error, IndexError):
            words = process.cmdline()
            name = next(
                (Path(word).name for word in words[1:4] if word.endswith((".py", "hctnet_ray"))), None
            )
            name = name or Path(words[0]).name
            process.kill()
            self.victims.append(name)
            print(f"Killed {name} after {self.trained()} epochs", flush=True)


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def results(out: Path) -> tuple[dict, pd.DataFrame]:
    return json.loads((out / "summary.json").read_text()), pd.read_parquet(out / "predictions/hctnet.parquet")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        data = arguments.data or write_phantoms(work / "scans", patients_per_class=24, scans_per_patient=4)
        command = [
            sys.executable,
            "-m",
            "hctnet_ray",
            "cv",
            str(data),
            *SIZES,
            "--epochs",
            str(arguments.epochs),
        ]
        subprocess.run([*command, "--out", str(work / "unbroken")], check=True, capture_output=True)
        soak = Soak(command, work / "broken", arguments.seed)
        try:
            soak.run(arguments.kills, 3 * arguments.epochs)
        finally:
            left = list(filter(is_alive, soak.started))
            left = [process for process in psutil.wait_procs(left, timeout=90)[1] if is_alive(process)]
            for process in left:
                process.kill()
        (summary, rows), (expected, expected_rows) = results(work / "broken"), results(work / "unbroken")
    outcome = {
        "kills": len(soak.victims),
        "commands": soak.commands,
        "processes_left": len(left),
        "same_summary": summary == expected,
        "same_predictions": rows.equals(expected_rows),
    }
    print(json.dumps(outcome))
    sys.exit(
        not (outcome["same_summary"] and outcome["same_predictions"] and outcome["kills"] == arguments.kills)
    )


if __name__ == "__main__":
    main()
