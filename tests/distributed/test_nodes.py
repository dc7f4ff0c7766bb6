"""Studies on several nodes, which see neither the scans nor the driver's cache."""

import json
import re
import shutil
import sys
from importlib.resources import files
from pathlib import Path

import pandas as pd
import pytest
import yaml

from hctnet_ray.storage.remote import Remote

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("no_other_host")]
TUNES_PROCESS = "ray::ResourceTrainable.train"  # as `tune.with_resources` names a trial's
TWO_FOLDS = ["--folds", 2, "--set", "split.holdout=0.3"]


@pytest.fixture
def cluster(start, own_mounts, s3, phantom_folder, flags, tmp_path):
    class Cluster:
        private = tmp_path / "private"
        scans = shutil.copytree(phantom_folder, private / "scans")
        nodes = start(*own_mounts, sys.executable, Path(__file__).with_name("nodes.py"), private)

        def tell(self, line):
            done = self.nodes.output.count("done")
            self.nodes.process.stdin.write(f"{line}\n".encode())
            self.nodes.process.stdin.flush()
            self.nodes.while_running(lambda: self.nodes.output.count("done") > done)

        @property
        def address(self):
            return re.search(r"listening (\S+)", self.nodes.output)[1]

        def run(self, command, out, *more):
            arguments = [command, self.scans, "--out", out, "--address", self.address, *flags, *more]
            return start("hctnet", *arguments, HCTNET_CACHE=self.private / "cache")

    made = Cluster()
    made.tell("add")
    made.tell("add")
    return made


def test_folds_and_trials_spread_to_s3_and_outlive_their_nodes(cluster, s3, unbroken, brake, tmp_path):
    def curves():
        names = (name for name in Remote.of(s3).files() if name.endswith("curves.json"))
        return {name: (Remote.of(s3) / name).read() for name in names}

    study = cluster.run("cv", s3, *TWO_FOLDS, "--epochs", 30, "--methods", "slow:build")
    study.while_running(lambda: sum(b'"epoch": 3' in rows for rows in curves().values()) == 2)
    earlier = curves()
    cluster.tell("remove")
    study.while_running(lambda: "interrupted, and will go on" in study.output)
    brake.unlink()
    assert study.wait() == 0, study.output
    assert "2 runs at a time" in study.output
    assert all(curves()[name].startswith(rows[:200]) for name, rows in earlier.items())
    (Remote.of(s3) / "predictions/slow-build.parquet").download(tmp_path / "got.parquet")
    settings = {"input.height": 32, "input.width": 64, "train.batch_size": 8, "split.holdout": 0.3}
    expected = unbroken(folds=2, epochs=30, methods="slow:build", settings=settings)
    assert pd.read_parquet(tmp_path / "got.parquet").equals(expected)

    cluster.tell("add")
    stores = {path: path.stat().st_mtime_ns for path in tmp_path.glob("node*/copies/*/*.npy")}
    assert len(stores) == 2
    brake.touch()
    searched = Remote.of(f"{s3} searched")
    more = ["--methods", "slow:build", "--trials", 2, "--epochs", 12, "--set", "tune.stopping=none"]
    search = cluster.run("tune", searched, "--folds", 2, *more)
    search.while_running(lambda: any("epoch_" in name for name in searched.files()))
    search.while_running(lambda: cluster.nodes.named(TUNES_PROCESS))
    cluster.nodes.kill_named(TUNES_PROCESS)
    cluster.nodes.kill_named("RayTrainWorker")
    brake.unlink()
    assert search.wait() == 0, search.output
    assert (searched / "trials.csv").read().count(b"completed") == 2
    assert not any("epoch_" in name for name in searched.files())
    assert {path: path.stat().st_mtime_ns for path in stores} == stores
    assert len(list(tmp_path.glob("node2/copies/*/*.npy"))) == 1


def test_two_workers_train_a_fold_as_one_does_and_unusable_clusters_are_refused(
    cluster, start, unbroken, tmp_path
):
    unshared = cluster.run("cv", cluster.private / "out")
    assert (unshared.wait(), "does not see that folder" in unshared.output) == (2, True), unshared.output
    doctor = start("hctnet", "doctor", "--address", cluster.address, "--out", cluster.private / "out")
    assert (doctor.wait(), doctor.output.count("127.0.0.1 GPU")) == (1, 2), doctor.output
    assert "does not see that folder" in doctor.output
    greedy = cluster.run("cv", "greedy", "--set", "resources.workers_per_run=3")
    assert (greedy.wait(), "3 workers of 1 core" in greedy.output) == (2, True), greedy.output

    # At a higher rate, a rounding that flips one max pool can grow past the tolerance.
    settings = {"split.holdout": 0.3, "train.precision": "fp32", "train.lr": 3e-5}
    changes = [f"--set={key}={value}" for key, value in (settings | {"resources.workers_per_run": 2}).items()]
    study = cluster.run("cv", "shared", "--folds", 2, "--epochs", 3, *changes)
    cluster.nodes.until(lambda: study.process.poll() is not None)
    assert study.wait() == 0, study.output
    assert "each with 2 workers" in study.output
    assert cluster.nodes.only_on_loopback, cluster.nodes.listened
    two = pd.read_parquet(tmp_path / "shared" / "predictions" / "hctnet.parquet")
    sizes = {"input.height": 32, "input.width": 64, "train.batch_size": 8}
    one = unbroken(folds=2, epochs=3, settings=sizes | settings)
    assert two[["fold", "image"]].equals(one[["fold", "image"]])
    assert two.filter(like="p_").to_numpy() == pytest.approx(one.filter(like="p_").to_numpy(), abs=1e-3)


def test_a_cluster_with_no_gpu_node_grows_and_a_wait_is_shown_and_limited(
    start, phantom_folder, flags, unbroken, tmp_path
):
    head_id = "f" * 51 + "00000"
    kinds = {
        "ray.head.default": {"resources": {"CPU": 2}, "node_config": {}, "max_workers": 0},
        "gpu": {"resources": {"CPU": 1, "GPU": 1}, "node_config": {}, "min_workers": 0, "max_workers": 2},
    }
    scaling = yaml.safe_load((files("ray.autoscaler") / "local" / "defaults.yaml").read_text()) | {
        "cluster_name": "simulated",
        "provider": {
            "type": "external",  # Ray's own provider of local processes, whose defaults its wheel lacks
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "disable_node_updaters": True,
            "launch_multiple": True,
        },
        "available_node_types": kinds,
        "head_node_type": "ray.head.default",
        "max_workers": 2,
        "head_start_ray_commands": [],
        "worker_start_ray_commands": [],
    }
    (tmp_path / "scaling.yaml").write_text(yaml.safe_dump(scaling))
    head = start(
        *(sys.executable, "-m", "hctnet_ray.distributed.head", "--autoscaling-config", "scaling.yaml"),
        *("--num-cpus", 2, "--include-dashboard", "false"),
        RAY_FAKE_CLUSTER=1,
        RAY_enable_autoscaler_v2=1,
        RAY_CLOUD_INSTANCE_ID=head_id,
        RAY_OVERRIDE_NODE_ID_FOR_TESTING=head_id,
        RAY_NODE_TYPE_NAME="ray.head.default",
        AUTOSCALER_UPDATE_INTERVAL_S=1,
    )
    head.while_running(lambda: "Ray runtime started" in head.output)

    def run(out, *more):
        command = ["cv", phantom_folder, "--out", out, "--address", "127.0.0.1:6379", *flags, *TWO_FOLDS]
        return start("hctnet", *command, *more)

    unbroken()
    predict = ["predict", "unbroken", phantom_folder, "--out", "answers.csv", "--address", "127.0.0.1:6379"]
    predicting = start("hctnet", *predict)
    assert predicting.wait() == 0, predicting.output
    assert len(head.named("raylet/raylet")) == 2  # it had a GPU node started

    never = run("never", "--set", "resources.cpus_per_run=2")  # the head has that many, but no GPU
    assert (never.wait(), "cannot grow to that" in never.output) == (2, True), never.output

    first = run("first", "--epochs", 9999)
    first.while_running(lambda: len(head.named("RayTrainWorker")) == 2)
    assert "more as the cluster grows" in first.output
    assert all(
        head_id not in " ".join(worker.parent().cmdline()).split("--node_id=")[1][:56]
        for worker in head.named("RayTrainWorker")
    )

    second = run("second", "--set", "resources.wait_minutes=0.1")
    assert second.wait() == 1, second.output
    assert re.search(r"Waiting +for 1 GPU and 1 core, 0.1 min at most.* 2 GPUs", second.output)
    assert "No room for" in second.output
    assert json.loads((tmp_path / "second" / "study.json").read_text())["scans"] == 36
