"""Whether each node of a cluster can do a study's work."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from hctnet_ray.distributed.visit import Home
from hctnet_ray.errors import InputError

ANSWER_S = 60


def ask_nodes(question: Callable[[], Any]) -> list[tuple[dict[str, Any], Any]]:
    """Each node that has cores to give, with its answer or Ray's error. It need have no room."""
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    task = ray.remote(num_cpus=0, max_calls=1)(lambda: question())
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
