"""What each Ray Train worker of a run does."""

import gc
import os
import socket
import traceback
from typing import TYPE_CHECKING

import ray
import ray.train

from hctnet_ray.distributed.capacity import Share
from hctnet_ray.distributed.device import claim_device

if TYPE_CHECKING:
    import torch

    from hctnet_ray.distributed.visit import Home

RARE_COLLECTIONS = 100_000  # at Python's 700, a third of the time to import torch is spent collecting


class RunFailed(Exception):
    """Holds the traceback of an exception that would only happen again."""


def train_fold(stored: ray.ObjectRef, share: Share, home: "Home") -> None:
    """`stored` is the run."""
    gc.set_threshold(RARE_COLLECTIONS)
    if not share.gpus:  # Ray shows it every card, and torch's optimisers would take memory on the first
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    try:
        from hctnet_ray.distributed.visit import visiting
        from hctnet_ray.runs.execute import execute
        from hctnet_ray.training.team import Team

        run, device = ray.get(stored), claim_device(share)
        team = Team(ray.train.get_context().get_world_rank(), share.workers)
        with visiting(home, f"{run.fingerprint} {team.rank}") as visit:
            run = visit.here(run)
            if team.size > 1:
                _join_process_group(team.rank, team.size, device)
            execute(run, device, visit.send, team)
    except Exception as error:
        if isinstance(error, ray.exceptions.RayError) or (share.workers > 1 and _lost_a_peer(error)):
            raise
        raise RunFailed(traceback.format_exc()) from None


def _lost_a_peer(error: Exception) -> bool:
    from torch.distributed import DistError

    return isinstance(error, DistError) or "gloo" in str(error)


def _join_process_group(rank: int, size: int, device: "torch.device") -> None:
    """Listens on the address that Ray uses, where torch alone would listen on all."""
    from ray.train.collective import broadcast_from_rank_zero
    from torch import distributed

    host, port, descriptor = ray.util.get_node_ip_address(), 0, None
    if rank == 0:
        server = socket.create_server((host, 0))
        port, descriptor = server.getsockname()[1], server.detach()
    host, port = broadcast_from_rank_zero((host, port))
    store = distributed.TCPStore(host, port, size, is_master=rank == 0, master_listen_fd=descriptor)
    backend = "nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size)
