"""A `TorchTrainer` that starts without blocking, in room that the driver has reserved.

Train's own `fit()` blocks a thread that nothing can stop, waits for room without limit or sign, and leaks
that room if its controller is killed. This file holds all our uses of Train's private names.
"""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import ray.train
from ray.train.backend import BackendConfig
from ray.train.v2._internal.execution.controller import TrainController
from ray.train.v2._internal.execution.worker_group import WorkerGroup
from ray.train.v2._internal.execution.worker_group.placement_group_handle import DefaultPlacementGroupHandle
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from hctnet_ray.distributed.reservation import Reservation
from hctnet_ray.files import environment

VARIABLES = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",  # also how soon a finished run is noticed
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a process for each run; we checkpoint every epoch anyway
}


class _NoProcessGroup(BackendConfig):
    """Train's would listen on every interface, even for one worker."""

    backend = "gloo"  # `TorchTrainer` asks


class _Controller(TrainController):
    def __init__(self, group: PlacementGroup, **arguments: Any) -> None:
        class Reserved(WorkerGroup):
            def _create_placement_group(self, *_: Any) -> DefaultPlacementGroupHandle:
                return DefaultPlacementGroupHandle(group)

        self.worker_group_cls = Reserved
        with environment(VARIABLES):
            super().__init__(**arguments)

    async def errors(self) -> list[BaseException]:
        await self.run()
        error: Any = self.get_training_failed_error()
        return list(getattr(error, "worker_failures", {0: error}).values()) if error else []


_CONTROLLER: Any = ray.remote(num_cpus=0)(_Controller)


@dataclass(frozen=True)
class Job:
    controller: Any
    ended: ray.ObjectRef

    def errors(self) -> list[BaseException]:
        """Once it has ended: what its workers raised, or Ray's account of what died."""
        try:
            return ray.get(self.ended)
        except ray.exceptions.RayError as error:
            return [error]

    def stop(self) -> None:
        ray.kill(self.controller)


def start_job(work: Callable[[], None], name: str, reservation: Reservation, scratch: Path) -> Job:
    """Train keeps its state in `scratch`, and never reads it again: a run's folder has all that it needs."""
    from ray.train.torch import TorchTrainer  # here, so that a controller need not import torch

    jobs = []

    class Trainer(TorchTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            return []  # they serve datasets, process groups and clean-up, at a process or two for each run

        def _initialize_and_run_controller(self, **arguments: Any) -> ray.train.Result:
            here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
            controller = _CONTROLLER.options(scheduling_strategy=here).remote(reservation.group, **arguments)
            jobs.append(Job(controller, controller.errors.remote()))
            return ray.train.Result(None, None, None, str(scratch))

    share, process_group = reservation.share, _NoProcessGroup()
    Trainer(
        work,
        torch_config=process_group,  # type: ignore[arg-type]
        scaling_config=ray.train.ScalingConfig(
            num_workers=share.workers, use_gpu=share.gpus > 0, resources_per_worker=reservation.bundle
        ),
        run_config=ray.train.RunConfig(
            name=f"{name}-{uuid.uuid4().hex[:6]}",
            storage_path=str(scratch),
            failure_config=ray.train.FailureConfig(controller_failure_limit=0),  # type: ignore[call-arg]
        ),
    ).fit()
    return jobs[0]
