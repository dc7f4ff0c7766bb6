"""The files in `cluster/`, each against its own schema or linter."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml

CLUSTER, PROGRAMS = Path(__file__).parents[2] / "cluster", Path(sys.executable).parent


def read(name):
    return yaml.safe_load((CLUSTER / name).read_text())


@pytest.mark.parametrize(
    ("linter", "name"), [("shellcheck", "local.sh"), ("shellcheck", "slurm.sh"), ("hadolint", "Dockerfile")]
)
def test_a_script_passes_its_linter(linter, name):
    done = subprocess.run([PROGRAMS / linter, CLUSTER / name], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize("name", ["machines.yaml", "aws.yaml"])
def test_a_ray_up_file_fits_rays_schema_with_a_token_and_a_private_dashboard(name):
    from ray.autoscaler._private.util import prepare_config, validate_config

    validate_config(config := prepare_config(read(name)))
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert "-e NVIDIA_VISIBLE_DEVICES=all" in config["docker"]["run_options"]


def test_the_rayjob_has_valid_pods_and_grows_gpu_workers_under_a_head_that_trains_nothing():
    from kubernetes_validate import utils
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    spec = read("rayjob.yaml")["spec"]["rayClusterSpec"]
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}} | group["template"]
        utils.validate(pod, utils.latest_version(), strict=True)
    scaling = _derive_autoscaling_config_from_ray_cr(
        {"metadata": {"name": "a", "namespace": "b"}, "spec": spec}
    )
    head, workers = (kind["resources"] for kind in scaling["available_node_types"].values())
    assert (head["CPU"], workers["GPU"]) == (0, 1)
    assert (spec["authOptions"]["mode"], spec["headGroupSpec"]["serviceType"]) == ("token", "ClusterIP")
