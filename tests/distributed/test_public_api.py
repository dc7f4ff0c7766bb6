"""The package keeps to what Ray and Python make public, so that it runs on the Ray that a cluster has."""

import ast
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from torch.distributed import DistBackendError, DistNetworkError

import hctnet_ray
from hctnet_ray.distributed import autoscaler
from hctnet_ray.distributed.train_worker import is_lost_peer

PACKAGE = Path(hctnet_ray.__file__).parent
INTERNAL = ("ray.autoscaler", "ray.experimental", "ray.core", "ray.train.v2", "ray.tune.execution")


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def private_names(path):
    tree = ast.parse(path.read_text())
    found = [name for name in imports(tree) if name.startswith("unittest")]
    from_ray = [name for name in imports(tree) if name.partition(".")[0] == "ray"]
    found += [name for name in from_ray if "._" in name or name.startswith(INTERNAL)]
    attributes = (node for node in ast.walk(tree) if from_ray and isinstance(node, ast.Attribute))
    private = (node for node in attributes if node.attr.startswith("_") and not node.attr.endswith("__"))
    return found + [ast.unparse(node) for node in private if ast.unparse(node.value) != "self"]


def test_nothing_is_patched_and_one_file_has_all_the_private_names_of_ray():
    found = {path.relative_to(PACKAGE).as_posix(): private_names(path) for path in PACKAGE.rglob("*.py")}
    assert [path for path, names in found.items() if names] == ["distributed/autoscaler.py"], found


@pytest.mark.parametrize(("labels", "grows"), [({"ray.io/node-group": "gpu"}, True), ({}, False)])
def test_without_those_names_the_autoscaler_is_known_by_its_labels(monkeypatch, labels, grows):
    for module in "ray.autoscaler.v2.utils", "ray.core.generated":
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr("ray.nodes", lambda: [{"Alive": True, "Labels": labels}])
    assert (autoscaler.cluster_grows(), autoscaler.is_refused(None)) == (grows, False)


@pytest.mark.parametrize("starting", ["", "pending_instances", "pending_instance_requests"])
def test_a_gpu_is_not_given_up_while_machines_are_still_starting(monkeypatch, starting):
    from ray.core.generated.autoscaler_pb2 import AutoscalingState

    state = AutoscalingState(infeasible_gang_resource_requests=[{"details": "abc:PACK|PENDING"}])
    if starting:
        getattr(state, starting).add()
    monkeypatch.setattr(autoscaler, "_autoscaling_state", lambda: state)
    assert autoscaler.is_refused(SimpleNamespace(id=SimpleNamespace(hex=lambda: "abc"))) == (not starting)


@pytest.mark.parametrize(
    ("error", "is_lost"),
    [
        (DistNetworkError("Failed to recv, got 0 bytes."), True),
        (DistBackendError("ncclRemoteError: A call failed possibly due to a network error"), True),
        (RuntimeError("[gloo/transport/tcp/pair.cc:534] Connection closed by peer [127.0.0.1]:1"), True),
        (DistBackendError("ncclInvalidUsage: Duplicate GPU detected"), False),
        (DistBackendError("ncclUnhandledCudaError: Cuda failure 'out of memory'"), False),
    ],
)
def test_only_a_lost_peer_is_taken_for_one(error, is_lost):
    assert is_lost_peer(error) == is_lost
