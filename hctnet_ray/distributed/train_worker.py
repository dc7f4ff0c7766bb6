"""What each process of a Ray Train job does: it claims its device, and serves the queue."""

import gc
import os
import pickle
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.util.placement_group import get_current_placement_group

from hctnet_ray.distributed.device import claim_device, collect_rarely
from hctnet_ray.distributed.queue_actor import unpacker
from hctnet_ray.errors import InputError
from hctnet_ray.runs.queue import RunQueue
from hctnet_ray.runs.tasks import Task, WorkerResources

if TYPE_CHECKING:
    import torch

    from hctnet_ray.runs.work import Work

PEER_WAIT = timedelta(hours=2)  # while the first process alone scores a run
LOST_PEER = re.compile(
    "ncclRemoteError|remote process exited|Connection (closed|reset) by|Broken pipe|connection was closed"
)


class _Interrupted(BaseException):
    """Ends the worker, since what went wrong is no fault of the task's."""


class _SharedGpus(Backend):
    share_cuda_visible_devices = True  # NCCL needs each of a node's processes to see the others' cards


class NoProcessGroup(BackendConfig):
    """Train's own process group would listen on every interface, even for one worker.

    It is no `TorchConfig`, for which each job's controller would import torch.
    """

    backend = "gloo"  # `TorchTrainer` asks

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpus


def serve_queue(
    job: str, workers: list[str], resources: WorkerResources, queue: RunQueue, home: bytes
) -> None:
    queue.share(job, pickle.dumps(get_current_placement_group()))
    collect_rarely()
    if not resources.gpus:  # Ray may show it every card, and torch's optimisers would start CUDA
        os.environ["CUDA_VISIBLE_DEVICES"] = ""

    # What training needs is imported by all workers at once, and not by each at its first task.
    import torch._dynamo  # noqa: F401  The first optimiser would.

    import hctnet_ray.runs.execute  # noqa: F401
    from hctnet_ray.runs.worker import Worker
    from hctnet_ray.storage.remote import patiently
    from hctnet_ray.training.shared_device import shared
    from hctnet_ray.training.team import Team

    paths = pickle.loads(home)
    try:
        paths.require_writable(patiently)  # or a node that joined late would fail one run after another
        device = claim_device(resources.cpus, _own_gpu() if resources.gpus else None)
    except InputError as error:
        queue.refuse(f"{ray.util.get_node_ip_address()}: {error}")
        return
    index, rank = divmod(ray.train.get_context().get_world_rank(), resources.processes)
    team = Team(rank, resources.processes)
    if team.size > 1:
        _join_process_group(team.rank, team.size, device)
    open_work = partial(_opened, unpacker(queue), paths, team.rank, team.size)
    gc.freeze()  # what has been imported is not searched again after each run
    try:
        is_sound = Worker(workers[index], resources, queue, shared(device), open_work, team).serve()
    except _Interrupted as error:
        raise RuntimeError(str(error)) from None
    if not is_sound:
        raise RuntimeError("The worker gave up its process, which a failed task had left unusable.")


def _own_gpu() -> int | None:
    import ray.train.torch

    from hctnet_ray.training.gpus import require_usable_gpu

    require_usable_gpu()
    return ray.train.torch.get_device().index


@contextmanager
def _opened(
    unpack: Callable[[Task], "Work"], home: Any, rank: int, processes: int, task: Task
) -> Iterator[tuple["Work", Callable[[], None]]]:
    """Give a task's work with paths that hold on this node, and send its files when it ends."""
    from hctnet_ray.distributed.visit import visiting

    try:
        with visiting(home, f"{task.name} {rank}") as visit:
            work = unpack(task)
            yield replace(work, arguments=tuple(map(visit.here, work.arguments))), visit.send
    except Exception as error:
        if isinstance(error, ray.exceptions.RayError) or (processes > 1 and is_lost_peer(error)):
            raise _Interrupted(str(error)) from error
        raise


def is_lost_peer(error: Exception) -> bool:
    """Tell a process of the group that has gone from NCCL's other errors, which would only happen again."""
    from torch.distributed import DistNetworkError

    return isinstance(error, DistNetworkError) or bool(LOST_PEER.search(str(error)))


def _join_process_group(rank: int, size: int, device: "torch.device") -> None:
    """Join torch's process group on the address that Ray uses, where torch alone would listen on all."""
    from ray.train.collective import broadcast_from_rank_zero
    from torch import distributed

    host, port, descriptor = ray.util.get_node_ip_address(), 0, None
    if rank == 0:
        server = socket.create_server((host, 0))
        port, descriptor = server.getsockname()[1], server.detach()
    host, port = broadcast_from_rank_zero((host, port))
    store = distributed.TCPStore(host, port, size, is_master=rank == 0, master_listen_fd=descriptor)
    backend = "nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=PEER_WAIT)
