"""Whether each node of a cluster can do a study's work."""

import os
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from hctnet_ray.distributed.visit import Home
from hctnet_ray.errors import InputError
from hctnet_ray.training.gpus import require_usable_gpu

ANSWER_S = 60


def ask_nodes(question: Callable[[], Any]) -> list[tuple[dict[str, Any], Any]]:
    """Each node that has cores to give, with its answer or Ray's error. It need have no room."""
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    task = ray.remote(num_cpus=0, max_calls=1)(lambda: _with_all_gpus(question))
    asked = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote()
        for node in nodes
    ]
    if asked:
        ray.wait(asked, num_returns=len(asked), timeout=ANSWER_S)

    def answer(pending: ray.ObjectRef) -> Any:
        try:
            return ray.get(pending, timeout=0)
        except ray.exceptions.RayError as error:
            return error

    return list(zip(nodes, map(answer, asked), strict=True))


def require_fit_nodes(home: Home | None) -> None:
    """A node that does not answer may be going away. If it stays, its workers check again."""

    def check() -> str:
        if home:
            home.require_writable()
        return version("hctnet-ray")

    for node, answer in ask_nodes(check):
        cause = getattr(answer, "cause", None)
        if isinstance(cause, InputError):
            raise cause
        if cause or (isinstance(answer, str) and answer != version("hctnet-ray")):
            has = f"has version {answer}" if not cause else f"cannot run it ({str(cause).splitlines()[-1]})"
            raise InputError(
                f"Every node needs hctnet-ray {version('hctnet-ray')}, and {node['NodeManagerAddress']} "
                f"{has}. Install it there, or use one image for all nodes."
            )


def require_no_unusable_gpus(for_the_cpu: str = "--gpus-per-run 0") -> None:
    """Refuse a cluster that counts no GPU although a node has one, such as a container that cannot see it."""
    for node, answer in ask_nodes(lambda: require_usable_gpu(for_the_cpu)):
        if isinstance(cause := getattr(answer, "cause", None), InputError):
            raise InputError(f"{node['NodeManagerAddress']}: {cause}")


def _with_all_gpus(question: Callable[[], Any]) -> Any:
    """Ask with the node's GPUs visible, which Ray may hide from a task that asked for none."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        del os.environ["CUDA_VISIBLE_DEVICES"]
    return question()
