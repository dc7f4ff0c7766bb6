"""Has the workers do what a study's runs still lack: training, scores under noise, and timing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from hctnet_ray.config.study import StudySettings
from hctnet_ray.data.cache import cache_folder
from hctnet_ray.data.noise import calibrate
from hctnet_ray.distributed.capacity import allocate, this_machine
from hctnet_ray.distributed.local_pool import local_pool
from hctnet_ray.distributed.pool import WorkerPool
from hctnet_ray.distributed.runtime import connected, named_cluster
from hctnet_ray.files import write_text
from hctnet_ray.runs.run import Run, Sources
from hctnet_ray.runs.tasks import News, Task
from hctnet_ray.study.forecast import Forecast, forecast
from hctnet_ray.study.output import STUDY, Output
from hctnet_ray.study.plan import by_entry
from hctnet_ray.study.preparation import Preparation
from hctnet_ray.study.progress import FoldProgress
from hctnet_ray.training.gpus import require_usable_gpu

FEW_SCANS = 5000  # are decoded while the workers start. More would delay the refusal of a bad network


@contextmanager
def workers_for(preparation: Preparation) -> Iterator[WorkerPool]:
    resources, output = preparation.settings.resources, preparation.output
    log = output.folder / "logs" / "ray.log"
    with connected(resources.address, preparation.cache, log, use_gpus=resources.gpus_per_run != 0):
        from hctnet_ray.distributed.link import linked
        from hctnet_ray.distributed.ray_pool import ray_pool
        from hctnet_ray.distributed.room import Waiting

        waiting = Waiting(resources.wait_minutes, partial(preparation.display.row, "Waiting"))
        with (
            linked(output.folder, output.mirror, resources.cache and preparation.cache) as link,
            ray_pool(link, waiting, joined=bool(preparation.cluster)) as pool,
        ):
            yield pool


def require_resources(settings: StudySettings, output: Output) -> None:
    """Refuse what can never be placed before a new study's scans are read, which can take minutes."""
    asked, is_local = settings.resources, not named_cluster(settings.resources.address)
    if output.holds(STUDY):
        return
    if is_local and asked.gpus_per_run != 0 and any(entry.needs_scans for entry in settings.entries):
        require_usable_gpu()
    if not (asked.gpus_per_run or asked.cpus_per_run or asked.workers > 1):
        return
    if is_local:
        allocate([this_machine(asked)], asked, 1)
        return
    cache = cache_folder(asked.cache)
    with connected(asked.address, cache, cache / "ray.log"):
        from hctnet_ray.distributed.autoscaler import cluster_grows
        from hctnet_ray.distributed.room import cluster_nodes

        if not cluster_grows():
            allocate(cluster_nodes(), asked, 1)


def preview(preparation: Preparation, runs: Sequence[Run]) -> None:
    """Show where the runs would train. It starts no Ray, and no node."""
    if not _unfinished(runs):
        return
    with workers_for(preparation) if preparation.cluster else local_pool() as pool:
        if pool.grows:
            preparation.display.row("Devices", f"as many as the autoscaler at {preparation.cluster} starts")
        else:
            placed(preparation, pool, runs, is_dry_run=True)


def has_work(preparation: Preparation, runs: Sequence[Run]) -> bool:
    return bool(_unfinished(runs) or _without_noisy_scores(preparation, runs) or _untimed(runs))


def conduct(preparation: Preparation, runs: Sequence[Run], pool: WorkerPool, sharing: int = 0) -> list[str]:
    """Do what the runs lack, and return a sentence for each thing that failed.

    The cores are divided among all the runs, or among `sharing` of them.
    """
    plan = placed(preparation, pool, runs, sharing)
    failures = train(preparation, pool, runs, plan)
    failures += _score_noisy(preparation, pool, _without_noisy_scores(preparation, runs), plan)
    return failures + _measure_times(preparation, pool, _untimed(runs), plan)


def placed(
    preparation: Preparation,
    pool: WorkerPool,
    runs: Sequence[Run],
    sharing: int = 0,
    is_dry_run: bool = False,
) -> Forecast:
    """Work out, and show, where those of the runs that are not finished will train."""
    pending, display = _unfinished(runs), preparation.display
    if pool.placement and all(run.folder.trained for run in pending):  # a search's workers score its winner
        return Forecast(pool.nodes, pool.placement)

    def decode() -> None:
        if not is_dry_run and len(preparation.dataset) <= FEW_SCANS:
            _build_inputs(preparation, pending)

    with display.status("Trying a few steps"):
        plan = forecast(pool, pending or runs, sharing or len(runs), preparation.settings.resources, decode)
    if pending:
        display.devices(plan, preparation.cluster, len(pending), pool.grows)
        display.time(plan)
    return plan


def train(preparation: Preparation, pool: WorkerPool, runs: Sequence[Run], plan: Forecast) -> list[str]:
    if not (pending := _unfinished(runs)):
        return []
    from hctnet_ray.runs.execute import execute

    _build_inputs(preparation, pending)
    preparation.display.watch(preparation.output)
    by_name = {run.fingerprint: run for run in pending}
    with FoldProgress(preparation.display.console, pending, plan) as progress:

        def watch(news: News) -> None:
            for name in news.ended.keys() & by_name.keys():
                folder, outcome = by_name[name].folder, news.ended[name]
                if outcome.details and not folder.finished:
                    write_text(folder.error, outcome.details)
            progress.update(news)

        outcomes = pool.run([training_task(execute, run, plan) for run in pending], watch)
    failures = []
    for run, outcome in zip(pending, outcomes, strict=True):
        if not run.folder.finished:
            blocker = next((before for before in run.waits_for if not before.folder.finished), None)
            error = f"It needs {blocker.name}, which failed." if blocker else outcome.error
            failures.append(f"{run.name}: {error}" + f" (see {run.folder.error})" * bool(outcome.details))
    return failures


def training_task(function: Callable[..., Any], run: Run, plan: Forecast) -> Task:
    """Describe the task in which `function` trains a run, once the runs that it builds on have finished."""
    from hctnet_ray.runs.work import Work

    return Task(
        run.fingerprint,
        Work(function, (run,)),
        plan.resources_for(run, trains=not run.folder.trained),
        after=tuple(before.fingerprint for before in run.waits_for if not before.folder.finished),
        method=run.entry.method,
        memory=plan.memory.get(run.entry.label, 0),
        seconds=plan.seconds.get(run.fingerprint, 0),
        epochs=run.epochs,
    )


def _build_inputs(preparation: Preparation, runs: Sequence[Run]) -> None:
    for entry in dict.fromkeys(run.entry for run in runs):
        preparation.build(entry)


def _unfinished(runs: Sequence[Run]) -> list[Run]:
    """List each unfinished run once. Entries with the same settings share their runs."""
    first = {run.fingerprint: run for run in reversed(runs)}
    return [run for run in runs if first[run.fingerprint] is run and not run.folder.finished]


def _without_noisy_scores(preparation: Preparation, runs: Sequence[Run]) -> dict[Run, list[float]]:
    """Give the PSNRs that each finished run has yet to be scored at."""
    psnrs = preparation.settings.noise.psnr
    tested = {run.fingerprint: run for run in reversed(runs) if run.folder.finished and len(run.test)}
    lacking = {
        run: [psnr for psnr in psnrs if not run.folder.predictions("test", psnr).exists()]
        for run in reversed(tested.values())
    }
    return {run: own for run, own in lacking.items() if own}


def _untimed(runs: Sequence[Run]) -> list[Run]:
    """List one finished run of each entry that has no timing yet."""
    groups = [[run for run in group if run.folder.finished] for group in by_entry(runs)]
    return [group[0] for group in groups if group and not any(run.folder.timing.exists() for run in group)]


def _score_noisy(
    preparation: Preparation, pool: WorkerPool, lacking: dict[Run, list[float]], plan: Forecast
) -> list[str]:
    if not lacking:
        return []
    from hctnet_ray.runs.rescore import score_noisy
    from hctnet_ray.runs.work import Work

    psnrs = {psnr for own in lacking.values() for psnr in own}
    noises = {psnr: calibrate(preparation.dataset, psnr, preparation.settings.seed) for psnr in psnrs}
    tasks = []
    for run, own in lacking.items():
        noisy: dict[float, Sources] = {psnr: preparation.build(run.entry, noises[psnr]) for psnr in own}
        work, resources = Work(score_noisy, (run, noisy)), plan.resources_for(run, trains=False)
        tasks.append(Task(f"noise {run.fingerprint}", work, resources, alone=True))
    with preparation.display.status("Scoring under noise"):
        outcomes = zip(lacking, pool.run(tasks), strict=True)
    return [f"{run.name}, under noise: {outcome.error}" for run, outcome in outcomes if outcome.error]


def _measure_times(
    preparation: Preparation, pool: WorkerPool, runs: Sequence[Run], plan: Forecast
) -> list[str]:
    """Time the models one after another, and only now that all else is over."""
    from hctnet_ray.runs.rescore import measure_time
    from hctnet_ray.runs.work import Work

    failures = []
    with preparation.display.status("Timing the models"):
        _build_inputs(preparation, runs)
        for run in runs:
            work = Work(measure_time, (run, preparation.milliseconds_per_scan(run.entry)))
            task = Task(f"time {run.fingerprint}", work, plan.resources_for(run, trains=False), alone=True)
            (outcome,) = pool.run([task])
            failures += [f"{run.name}, being timed: {outcome.error}"] * bool(outcome.error)
    return failures
