"""Has the cluster do what a study's runs still lack: training, scores under noise, and timing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

from hctnet_ray.config.study import StudySettings
from hctnet_ray.data.cache import cache_folder
from hctnet_ray.data.noise import calibrate
from hctnet_ray.distributed.capacity import Placement, Share, place, this_machine
from hctnet_ray.distributed.runtime import connected, named_cluster
from hctnet_ray.distributed.workers import Workers
from hctnet_ray.runs.run import Run, Sources
from hctnet_ray.study.forecast import Forecast, forecast
from hctnet_ray.study.output import STUDY, Output
from hctnet_ray.study.plan import by_entry
from hctnet_ray.study.preparation import Preparation
from hctnet_ray.study.progress import FoldProgress


@contextmanager
def workers_for(preparation: Preparation) -> Iterator[Workers]:
    from hctnet_ray.distributed.cluster import RayWorkers
    from hctnet_ray.distributed.link import linked
    from hctnet_ray.distributed.reservation import Waiting

    resources, output = preparation.settings.resources, preparation.output
    waiting = Waiting(resources.wait_minutes, partial(preparation.display.row, "Waiting"))
    with (
        connected(resources.address, preparation.cache, output.folder / "logs" / "ray.log"),
        linked(output.folder, output.mirror, waiting, resources.cache and preparation.cache) as link,
    ):
        yield RayWorkers(link, joined=bool(preparation.cluster))


def require_resources(settings: StudySettings, output: Output) -> None:
    """Before a new study's scans are read, which can take minutes."""
    asked = settings.resources
    if not (asked.gpus_per_run or asked.cpus_per_run or asked.workers > 1) or output.holds(STUDY):
        return
    if not named_cluster(asked.address):
        place([this_machine()], asked, 1)
        return
    from hctnet_ray.distributed.reservation import cluster_grows, cluster_nodes

    cache = cache_folder(asked.cache)
    with connected(asked.address, cache, cache / "ray.log"):
        if not cluster_grows():
            place(cluster_nodes(), asked, 1)


def preview(preparation: Preparation, runs: Sequence[Run]) -> None:
    """Show where the runs would train. Starts no Ray, and no node."""
    if not _untrained(runs):
        return
    if not preparation.cluster:
        placed(preparation, Workers(), runs)
        return
    with workers_for(preparation) as workers:
        if workers.grows:
            preparation.display.row("Devices", f"as many as the autoscaler at {preparation.cluster} starts")
        else:
            placed(preparation, workers, runs)


def conduct(
    preparation: Preparation, runs: Sequence[Run], workers: Workers | None = None, sharing: int = 0
) -> list[str]:
    """Returns a sentence for each thing that failed. Starts `workers` only if there is work for them.

    The cores are divided among all the runs, or among `sharing` of them.
    """
    if not (_untrained(runs) or _noiseless(preparation, runs) or _untimed(runs)):
        return []
    with nullcontext(workers) if workers else workers_for(preparation) as workers:
        plan = placed(preparation, workers, runs, sharing)
        failures = train(preparation, workers, runs, plan)
        failures += _score_noisy(preparation, workers, _noiseless(preparation, runs), plan.placement)
        alone = Share(1, 1 if plan.placement.share.gpus else 0)
        return failures + _measure_times(preparation, workers, _untimed(runs), alone)


def placed(preparation: Preparation, workers: Workers, runs: Sequence[Run], sharing: int = 0) -> Forecast:
    """Work out, and show, where those of the runs that are not finished will train."""
    pending, display = _untrained(runs), preparation.display
    with display.status("Trying a few steps"):
        plan = forecast(workers, pending, sharing or len(runs), preparation.settings.resources)
    if pending:
        display.devices(plan, preparation.cluster, len(pending))
        display.time(plan)
    return plan


def train(preparation: Preparation, workers: Workers, runs: Sequence[Run], plan: Forecast) -> list[str]:
    if not (pending := _untrained(runs)):
        return []
    for entry in dict.fromkeys(run.entry for run in pending):
        preparation.build(entry)
    preparation.display.watch(preparation.output)
    with FoldProgress(preparation.display.console, pending, plan) as progress:
        errors = workers.train(pending, plan.placement, progress.update)
    return [_explained(run, errors[run.fingerprint]) for run in pending if run.fingerprint in errors]


def _untrained(runs: Sequence[Run]) -> list[Run]:
    """Entries with the same settings share their runs."""
    first = {run.fingerprint: run for run in reversed(runs)}
    return [run for run in runs if first[run.fingerprint] is run and not run.folder.finished]


def _noiseless(preparation: Preparation, runs: Sequence[Run]) -> list[Run]:
    psnrs = preparation.settings.noise.psnr
    finished = [run for run in runs if run.folder.finished and len(run.test)]
    return [
        run for run in finished if not all(run.folder.predictions("test", psnr).exists() for psnr in psnrs)
    ]


def _untimed(runs: Sequence[Run]) -> list[Run]:
    """One finished run of each entry that has no timing yet."""
    groups = [[run for run in group if run.folder.finished] for group in by_entry(runs)]
    return [group[0] for group in groups if group and not any(run.folder.timing.exists() for run in group)]


def _explained(run: Run, error: str) -> str:
    return f"{run.name}: {error}" + (f" (see {run.folder.error})" if run.folder.error.exists() else "")


def _score_noisy(
    preparation: Preparation, workers: Workers, runs: Sequence[Run], placement: Placement
) -> list[str]:
    if not runs:
        return []
    from hctnet_ray.runs.rescore import score_noisy

    settings = preparation.settings
    noises = [calibrate(preparation.dataset, psnr, settings.seed) for psnr in settings.noise.psnr]

    def lacking(run: Run) -> dict[float, Sources]:
        new = (noise for noise in noises if not run.folder.predictions("test", noise.psnr).exists())
        return {noise.psnr: preparation.build(run.entry, noise) for noise in new}

    calls = [(run, lacking(run)) for run in runs]
    with preparation.display.status("Scoring under noise"):
        errors = workers.call_each(score_noisy, calls, placement.share, placement.at_once)
        return [f"{run.name}, under noise: {error}" for run, error in zip(runs, errors, strict=True) if error]


def _measure_times(
    preparation: Preparation, workers: Workers, runs: Sequence[Run], share: Share
) -> list[str]:
    """One after another, and only now that all else is over."""
    from hctnet_ray.runs.rescore import measure_time

    with preparation.display.status("Timing the models"):
        for run in runs:
            preparation.build(run.entry)
        calls = [(run, preparation.milliseconds_per_scan(run.entry)) for run in runs]
        errors = workers.call_each(measure_time, calls, share)
        return [f"{run.name}, being timed: {error}" for run, error in zip(runs, errors, strict=True) if error]
