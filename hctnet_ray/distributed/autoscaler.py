"""What a cluster's autoscaler can do, which Ray has no public call for.

This is the only file that uses private names of Ray. Where one is absent, it answers from what is public:
a cluster whose nodes belong to groups may grow, and no request counts as refused.
"""

import json
from contextlib import suppress
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup

_CHANGED = ImportError, AttributeError, KeyError, TypeError


def cluster_grows() -> bool:
    """Say whether an autoscaler may start nodes. A plain `ray start` has one too, which only watches."""
    with suppress(*_CHANGED):
        from ray.autoscaler.v2.utils import is_autoscaler_v2
        from ray.experimental.internal_kv import _internal_kv_get

        if not is_autoscaler_v2(fetch_from_server=True):
            status = json.loads(_internal_kv_get("__autoscaling_status") or "{}")
            kinds = (status.get("autoscaler_report") or {}).get("active_nodes", ())
            return any(not kind.startswith("node_") for kind in kinds)
    return any("ray.io/node-group" in node["Labels"] for node in ray.nodes() if node["Alive"])


def is_refused(group: PlacementGroup) -> bool:
    """Say whether the autoscaler has found that no node that it may start would hold `group`."""
    with suppress(*_CHANGED):
        state = _autoscaling_state()
        # Of a list of machines it learns what each has only once that has started.
        if state.pending_instances or state.pending_instance_requests:
            return False
        return any(group.id.hex() in request.details for request in state.infeasible_gang_resource_requests)
    return False


def _autoscaling_state() -> Any:
    from ray._private.worker import global_worker
    from ray.core.generated import autoscaler_pb2

    worker: Any = global_worker
    reply = vars(autoscaler_pb2)["GetClusterStatusReply"]
    return reply.FromString(worker.gcs_client.get_cluster_status()).autoscaling_state
