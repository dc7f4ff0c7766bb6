"""Real studies on a real Ray, started in each of the ways that users have."""

import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

import pandas as pd
import pytest

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("no_other_host")]
ROOT = Path(__file__).parents[2]


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def test_the_demo_runs_from_an_installed_wheel_and_keeps_to_this_machine(start, tmp_path):
    source = shutil.copytree(ROOT / "hctnet_ray", tmp_path / "source" / "hctnet_ray").parent
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*install, "--target", tmp_path / "site", source], check=True, capture_output=True)

    # Ray notes the last cluster that a machine joined, and Train would ask that one about our jobs.
    with tempfile.TemporaryDirectory() as rays_own, socket.create_server(("127.0.0.1", 0)) as other_cluster:
        Path(rays_own, "ray").mkdir()
        Path(rays_own, "ray", "ray_current_cluster").write_text(f"127.0.0.1:{other_cluster.getsockname()[1]}")
        paths = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
        demo = start(tmp_path / "site" / "bin" / "hctnet", "demo", PYTHONPATH=paths, RAY_TMPDIR=rays_own)
        demo.wait()
        assert select.select([other_cluster], [], [], 0)[0] == []
    assert demo.wait() == 0, demo.output
    summary = summary_of(tmp_path / "runs" / "demo")
    assert (list(summary["methods"]), summary["synthetic"]) == (["hctnet", "vit"], True)
    assert summary["methods"]["hctnet"]["oa"]["mean"] > 0.7
    assert demo.output.rstrip().endswith("report.html")
    assert not any(noise in demo.output for noise in ("INFO", "WARNING", "pid="))
    assert demo.only_on_loopback, demo.listened
    demo.until(lambda: not demo.survivors(), seconds=20)


def status_without_token(url):
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5).status
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return None


def test_jobs_run_on_the_local_head(start, phantom_folder, flags, tmp_path):
    work, address = shutil.copytree(ROOT / "jobs", tmp_path / "work" / "jobs").parent, "http://127.0.0.1:8265"
    (work / "mine.py").write_text(
        "from torch import nn\n\n"
        "def build(classes, input_size):\n"
        "    return nn.Sequential(nn.Flatten(), nn.Linear(input_size[0] * input_size[1], classes))\n"
    )
    head = start(ROOT / "cluster" / "local.sh")
    head.until(lambda: "Ray runtime started" in head.output or head.process.poll() is not None)
    assert status_without_token(f"{address}/api/jobs/") == 401, head.output

    def submit(script, out, *more):
        command = ["ray", "job", "submit", "--address", address, "--working-dir", work, "--"]
        job = start(*command, "python", script, phantom_folder, "--out", out, *flags, "--epochs", 2, *more)
        head.until(lambda: job.process.poll() is not None)
        return job

    lost = submit("jobs/cv.py", "runs/first")
    assert lost.process.returncode != 0
    assert "vanishes with the job" in lost.output

    cv = submit("jobs/cv.py", tmp_path / "cv", "--folds", 3, "--methods", "mine:build")
    assert cv.process.returncode == 0, cv.output
    assert len(summary_of(tmp_path / "cv")["methods"]["mine-build"]["oa"]["folds"]) == 3

    tune = submit("jobs/tune.py", tmp_path / "tune", "--folds", 2, "--trials", 2)
    assert tune.process.returncode == 0, tune.output
    assert pd.read_csv(tmp_path / "tune" / "trials.csv")["status"].tolist() == ["completed"] * 2

    long = ["python", "jobs/cv.py", phantom_folder, "--out", tmp_path / "long", *flags, "--epochs", 9999]
    job = start(
        "ray",
        "job",
        "submit",
        "--address",
        address,
        "--working-dir",
        work,
        "--submission-id=long",
        "--",
        *long,
    )
    job.while_running(lambda: "epoch" in job.output.partition("Watch")[2])
    assert head.named("RayTrainWorker")
    assert start("ray", "job", "stop", "--address", address, "long").wait() == 0
    head.until(lambda: not head.named("RayTrainWorker") + head.named("TrainController"), seconds=10)
    job.wait()
    assert "Run the same command again to resume." in job.output

    assert head.only_on_loopback, head.listened
    head.process.send_signal(signal.SIGTERM)
    head.wait()
    head.until(lambda: not head.survivors(), seconds=30)


SCRIPT = """
import os, signal, sys, tempfile, threading, time
from pathlib import Path
from hctnet_ray.distributed.privacy import private_environment

os.environ.update(private_environment(Path(tempfile.mkdtemp(dir="."))))
import ray
import hctnet_ray

ray.init("local", num_cpus=2, num_gpus=1, include_dashboard=False, log_to_driver=False)
settings = {"input.height": 32, "input.width": 64, "tune.space": {"train.lr": [1e30]}}
options = {"preset": "small", "folds": 2, "trials": 2, "gpus_per_run": 0.5, "settings": settings}

def interrupt():
    while not list(Path("stopped").glob("runs/**/epoch_*")):
        time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGINT)

threading.Thread(target=interrupt, daemon=True).start()
try:
    hctnet_ray.tune(sys.argv[1], "stopped", epochs=9999, **options)
except KeyboardInterrupt as error:
    kept = error  # as a notebook keeps it
settings["resources.wait_minutes"] = 1
study = hctnet_ray.tune(sys.argv[1], "out", epochs=2, **options)
assert ray.is_initialized()
print("folds:", len(study.summary.methods["hctnet"].metrics["oa"].folds))
"""


def test_a_script_shares_one_simulated_gpu_of_its_own_ray_and_outlives_ctrl_c_and_a_diverging_trial(
    start, phantom_folder, tmp_path
):
    (tmp_path / "script.py").write_text(SCRIPT)
    script = start(sys.executable, "script.py", phantom_folder)
    assert script.wait() == 0, script.output
    assert "2 runs at a time, sharing 1 GPU" in script.output
    assert "folds: 2" in script.output
    assert pd.read_csv(tmp_path / "out" / "trials.csv")["status"].tolist() == ["completed", "diverged"]


def test_a_killed_search_resumes_with_its_history_and_stops_poor_trials(
    start, phantom_folder, flags, tmp_path
):
    command = [Path(sys.executable).parent / "hctnet", "tune", phantom_folder, "--out", "out", *flags]
    command += ["--folds", 2, "--epochs", 16, "--trials", 8]
    stored = tmp_path / "out" / "search" / "search.json"

    def ended():
        trials = json.loads(stored.read_text())["trials"] if stored.exists() else []
        return [trial for trial in trials if trial["status"] != "running"]

    first = start(*command)
    first.until(lambda: len(ended()) >= 2 or first.process.poll() is not None)
    first.kill()
    before = ended()
    assert 2 <= len(before) < 8, first.output

    second = start(*command)
    assert second.wait() == 0, second.output
    assert all(trial in ended() for trial in before)
    trials = pd.read_csv(tmp_path / "out" / "trials.csv")
    assert (len(trials), trials["status"][0], set(trials["status"])) == (
        8,
        "completed",
        {"completed", "stopped"},
    )
    assert (trials["epochs"] == 16).equals(trials["status"] == "completed")


NOTEBOOK = """
import sys
import ray
import hctnet_ray

settings = {"input.height": 32, "input.width": 64}
study = hctnet_ray.cross_validate(sys.argv[1], "out", preset="small", folds=3, epochs=1, settings=settings)
print("rows:", len(study.predictions("hctnet")), "connected:", ray.is_initialized())
try:
    hctnet_ray.cross_validate(sys.argv[1], "out", preset="small", folds=4, epochs=1, settings=settings)
except hctnet_ray.InputError as error:
    print("refused:", error)
"""


def test_a_script_that_has_imported_ray_still_keeps_to_this_machine(start, phantom_folder, tmp_path):
    (tmp_path / "notebook.py").write_text(NOTEBOOK)
    script = start(sys.executable, "notebook.py", phantom_folder)
    assert script.wait() == 0, script.output
    assert all(
        text in script.output for text in ("finished, loss", "rows: 36 connected: False", "folds was 3")
    )
    assert script.only_on_loopback, script.listened
