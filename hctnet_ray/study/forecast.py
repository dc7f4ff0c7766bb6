"""Where a study's runs will train, and how long that should take."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from hctnet_ray.config.catalogue import is_factory
from hctnet_ray.config.study import ResourceSettings
from hctnet_ray.distributed.capacity import Node, Placement, allocate
from hctnet_ray.distributed.pool import WorkerPool
from hctnet_ray.errors import InputError, is_cuda_error, is_out_of_memory
from hctnet_ray.runs.run import Run
from hctnet_ray.runs.tasks import Outcome, Task, WorkerResources

if TYPE_CHECKING:
    from hctnet_ray.runs.pace import Pace

MOST_WARMED = 8  # workers that start before it is known how many fit in memory
DESCRIPTOR_S = 0.003  # for each training scan
SAVING_S = 0.5  # for each run


@dataclass(frozen=True)
class Forecast:
    nodes: Sequence[Node]
    placement: Placement
    hardware: str = "CPU"
    seconds: dict[str, float] = field(default_factory=dict)  # by fingerprint
    memory: dict[str, int] = field(default_factory=dict)  # that a run needs on its device, by label

    @property
    def total(self) -> float:
        return self.placement.makespan(list(self.seconds.values()))

    def resources_for(self, run: Run, trains: bool) -> WorkerResources:
        """Choose the kind of worker that trains a run, or that only scores it."""
        resources = self.placement.resources
        if resources.gpus and not run.sources.store:  # descriptors' classifiers gain nothing from a GPU
            return WorkerResources(cpus=1)
        is_worth_dividing = trains and run.entry.is_network and not run.entry.train.frozen
        return resources if is_worth_dividing else replace(resources, processes=1)


def forecast(
    pool: WorkerPool,
    pending: Sequence[Run],
    planned: int,
    asked: ResourceSettings,
    meanwhile: Callable[[], None] = lambda: None,
) -> Forecast:
    """Try a few steps of each network, and place the workers. The driver does `meanwhile` as they start.

    Cores are shared among all `planned` runs, so that a resumed study computes as an unbroken one.
    """
    if not any(run.sources.store for run in pending):
        asked = asked.model_copy(update={"gpus_per_run": 0, "workers_per_run": 1})
    pool.nodes = pool.find_nodes(asked)
    first = allocate(pool.nodes, asked, planned)
    if first.resources.processes == 1:
        pool.warm_up(first.resources, min(first.workers, len(pending), MOST_WARMED))
    meanwhile()
    networks = {run.entry.label: run for run in pending if run.entry.is_network and not run.folder.trained}
    paces = _measure_paces(pool, networks, replace(first.resources, processes=1))
    memory = {label: pace.memory for label, pace in paces.items()}
    gpu_room = min((pace.gpu_room for pace in paces.values()), default=0)
    placement = pool.placement = allocate(
        pool.nodes, asked, planned, max(memory.values(), default=0), gpu_room
    )

    sharing = min(placement.runs_per_worker, -(-len(pending) // placement.workers))
    slowdown = sharing / placement.resources.processes  # at worst, the runs on a GPU take turns
    siblings = Counter(run.entry.label for run in pending)

    def seconds(run: Run) -> float:
        if pace := paces.get(run.entry.label):
            return SAVING_S + pace.seconds(run, siblings[run.entry.label]) * slowdown
        return SAVING_S + DESCRIPTOR_S * len(run.train)

    hardware = next((pace.hardware.partition(",")[0] for pace in paces.values()), "CPU")
    if placement.resources.gpus and any(not pace.gpu_room for pace in paces.values()):
        hardware = f"which torch cannot use: training is on {hardware}"
    durations = {run.fingerprint: seconds(run) for run in pending}
    return Forecast(pool.nodes, placement, hardware, durations, memory)


def _measure_paces(
    pool: WorkerPool, networks: Mapping[str, Run], resources: WorkerResources
) -> dict[str, "Pace"]:
    from hctnet_ray.runs.pace import Pace, measure_pace
    from hctnet_ray.runs.work import Work

    tasks = [
        Task(
            f"pace {label}",
            Work(measure_pace, (run.entry, len(run.classes), run.start)),
            resources,
            alone=True,
        )
        for label, run in networks.items()
    ]
    paces = {}
    for (label, run), outcome in zip(networks.items(), pool.run(tasks), strict=True):
        if outcome.error:
            _refuse(run, outcome)
        else:
            paces[label] = Pace(**outcome.value)
    return paces


def _refuse(run: Run, outcome: Outcome) -> None:
    """Raise for a network that cannot train. A user's own fails in its runs, which keep the traceback."""
    entry, error = run.entry, outcome.error
    if outcome.is_input_error:
        raise InputError(error)
    if is_cuda_error(error) and not is_out_of_memory(error):
        raise InputError(f"The GPU cannot train {entry.label}: {error}\n`hctnet doctor` names the fix.")
    if not is_factory(entry.method):
        raise InputError(
            f"{entry.label} cannot train on batches of {entry.train.batch_size} scans of "
            f"{entry.input.height}×{entry.input.width}: {error}\n"
            "Change input.height and input.width, or train.batch_size."
        )
