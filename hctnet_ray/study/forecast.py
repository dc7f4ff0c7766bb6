"""Where a study's runs will train, and how long that should take."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hctnet_ray.config.catalogue import is_factory
from hctnet_ray.config.study import ResourceSettings
from hctnet_ray.distributed.capacity import Node, Placement, place
from hctnet_ray.distributed.device import is_out_of_memory
from hctnet_ray.distributed.workers import Workers
from hctnet_ray.errors import InputError
from hctnet_ray.runs.run import Run

START_UP_S = 5  # of a Ray Train run
MOST_ASKED = 64  # runs for which an autoscaler is asked at once
DESCRIPTOR_S = 0.003  # for each training scan


@dataclass(frozen=True)
class Forecast:
    nodes: Sequence[Node]
    placement: Placement
    hardware: str
    seconds: dict[str, float]  # by fingerprint

    @property
    def total(self) -> float:
        return self.placement.makespan(list(self.seconds.values()))


def forecast(
    workers: Workers, pending: Sequence[Run], planned: int, resources: ResourceSettings, together: int = 0
) -> Forecast:
    """Cores are shared among all `planned` runs, so that a resumed study computes as an unbroken one.

    In a search, `planned` counts trials, and a worker holds the state of `together` runs at once.
    """
    from hctnet_ray.runs.pace import Pace, measure_pace

    if pending and not any(run.sources.store for run in pending):
        resources = resources.model_copy(update={"gpus_per_run": 0, "workers_per_run": 1})
    nodes = workers.nodes(resources)
    first = place(nodes, resources, planned).share
    networks = {run.entry.label: run for run in pending if run.entry.is_network}
    calls = [(run.entry, len(run.classes), run.start) for run in networks.values()]
    paces: dict[str, Pace] = {}
    for (label, run), pace in zip(
        networks.items(),
        workers.call_each(measure_pace, calls, first),
        strict=True,
    ):
        if isinstance(pace, Pace):
            paces[label] = pace
        elif isinstance(pace, InputError):
            raise pace
        elif re.search("CUDA|cuDNN|CUBLAS", str(pace)) and not is_out_of_memory(str(pace)):
            raise InputError(f"The GPU cannot train {label}: {pace}\n`hctnet doctor` names the fix.")
        elif not is_factory(run.entry.method):  # a user's network fails in its runs, which keep the traceback
            size, batch = run.entry.input, run.entry.train.batch_size
            raise InputError(
                f"{label} cannot train on batches of {batch} scans of {size.height}×{size.width}: {pace}\n"
                "Change input.height and input.width, or train.batch_size."
            )
    needs = [
        pace.held(together or 1, networks[label].entry.train.cuda_graphs) for label, pace in paces.items()
    ]
    memory = max(needs, default=0)
    card = min((pace.gpu_memory for pace in paces.values()), default=0)
    placement = place(nodes, resources, planned, memory, card, left=0 if together else len(pending))
    if workers.grows:
        placement = replace(placement, crowd=0, beyond=MOST_ASKED)
    turns = (placement.per_gpu or 1) / placement.share.workers  # at worst, runs that share a GPU take turns
    siblings = Counter(run.entry.label for run in pending)

    def seconds(run: Run) -> float:
        pace = paces.get(run.entry.label)
        return START_UP_S + (
            pace.seconds(run, siblings[run.entry.label]) * turns if pace else DESCRIPTOR_S * len(run.train)
        )

    hardware = next((pace.hardware.partition(",")[0] for pace in paces.values()), "CPU")
    if placement.share.gpus and any(not pace.gpu_memory for pace in paces.values()):
        hardware = f"which torch cannot use: training is on {hardware}"
    return Forecast(nodes, placement, hardware, {run.fingerprint: seconds(run) for run in pending})
