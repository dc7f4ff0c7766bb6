"""A Ray Train job: an unmodified `TorchTrainer`, whose function serves the queue."""

import pickle
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray.util.placement_group import remove_placement_group

from hctnet_ray.runs.queue import RunQueue
from hctnet_ray.runs.tasks import WorkerResources


def job_variables() -> dict[str, str]:
    return {
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "1",  # how soon a job's end is noticed
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a process for each job; runs keep checkpoints anyway
        "RAY_TRAIN_METRICS_ENABLED": "0",
        "RAY_CHDIR_TO_TRIAL_DIR": "0",  # a user's network may name files in a job's working folder
        # Or Train would ask whichever cluster this machine last joined whether our jobs are alive.
        "RAY_API_SERVER_ADDRESS": ray.get_runtime_context().gcs_address,
    }


def run_job(
    name: str, workers: list[str], resources: WorkerResources, queue: RunQueue, home: bytes, scratch: Path
) -> str:
    """Block until the job has ended, and give its error, if any.

    `home` is a pickled `Home`, which Train's controller need not load.
    Train keeps its own state in `scratch`, and nothing reads it again: a run's folder has all that it needs.
    """
    import ray.train  # here, since the driver has no use for it
    from ray.train.torch import TorchTrainer

    from hctnet_ray.distributed.train_worker import NoProcessGroup, serve_queue

    process_group: Any = NoProcessGroup()
    no_retries: Any = {"max_failures": 0, "controller_failure_limit": 0}  # the pool starts another job
    trainer = TorchTrainer(
        partial(serve_queue, name, workers, resources, queue, home),
        torch_config=process_group,
        scaling_config=ray.train.ScalingConfig(
            num_workers=len(workers) * resources.processes,
            use_gpu=resources.gpus > 0,
            resources_per_worker=bundle(resources),
        ),
        run_config=ray.train.RunConfig(
            name=name, storage_path=str(scratch), failure_config=ray.train.FailureConfig(**no_retries)
        ),
    )
    try:
        trainer.fit()
    except Exception as error:
        return str(error) or type(error).__name__
    return ""


def end_job(name: str, queue: RunQueue) -> None:
    """End a job's processes at once. Train has no call for that, so their room is taken from them."""
    with suppress(Exception):  # it never began, or Ray is gone
        remove_placement_group(pickle.loads(queue.shared(name)))


def bundle(resources: WorkerResources) -> dict[str, float]:
    return {"CPU": resources.cpus} | ({"GPU": resources.gpus} if resources.gpus else {})
