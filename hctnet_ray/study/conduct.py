"""Has the cluster do what a study's runs still lack: training, scores under noise, and timing."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from hctnet_ray.data.noise import calibrate
from hctnet_ray.distributed.capacity import Share
from hctnet_ray.distributed.runtime import connected
from hctnet_ray.distributed.worker import call_each
from hctnet_ray.runs.run import Run
from hctnet_ray.study.forecast import Forecast, forecast
from hctnet_ray.study.plan import by_entry
from hctnet_ray.study.preparation import Preparation
from hctnet_ray.study.progress import FoldProgress


def ray_for(preparation: Preparation) -> AbstractContextManager[None]:
    log = preparation.design.study / "logs" / "ray.log"
    return connected(preparation.settings.resources.address, preparation.cache, log)


def preview(preparation: Preparation, runs: Sequence[Run]) -> None:
    """Show where the runs would train. Starts no Ray."""
    if _untrained(runs):
        with ray_for(preparation) if preparation.cluster else nullcontext():
            placed(preparation, runs)


def conduct(preparation: Preparation, runs: Sequence[Run]) -> list[str]:
    """Returns a sentence for each thing that failed."""
    if not (_untrained(runs) or _noiseless(preparation, runs) or _untimed(runs)):
        return []
    with ray_for(preparation):
        plan = placed(preparation, runs)
        share = plan.placement.share
        failures = train(preparation, runs, plan)
        failures += _score_noisy(preparation, _noiseless(preparation, runs), share)
        return failures + _measure_times(preparation, _untimed(runs), Share(1, 1 if share.gpus else 0))


def placed(preparation: Preparation, runs: Sequence[Run]) -> Forecast:
    """Work out, and show, where those of the runs that are not finished will train."""
    pending, display = _untrained(runs), preparation.display
    with display.status("Trying a few steps"):
        plan = forecast(pending, len(runs), preparation.settings.resources)
    if pending:
        display.devices(plan, preparation.cluster, len(pending))
        display.time(plan)
    return plan


def train(preparation: Preparation, runs: Sequence[Run], plan: Forecast) -> list[str]:
    if not (pending := _untrained(runs)):
        return []
    from hctnet_ray.distributed.folds import train_runs

    for entry in dict.fromkeys(run.entry for run in pending):
        preparation.build(entry)
    preparation.display.watch(preparation.design.study)
    with FoldProgress(preparation.display.console, pending, plan) as progress:
        errors = train_runs(pending, plan.placement, progress.update)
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


def _score_noisy(preparation: Preparation, runs: Sequence[Run], share: Share) -> list[str]:
    if not runs:
        return []
    from hctnet_ray.runs.rescore import score_noisy

    settings = preparation.settings
    noises = [calibrate(preparation.dataset, psnr, settings.seed) for psnr in settings.noise.psnr]
    calls = [(run, {noise.psnr: preparation.build(run.entry, noise) for noise in noises}) for run in runs]
    with preparation.display.status("Scoring under noise"):
        outcomes = zip(runs, call_each(score_noisy, calls, share), strict=True)
        return [f"{run.name}, under noise: {error}" for run, error in outcomes if error]


def _measure_times(preparation: Preparation, runs: Sequence[Run], share: Share) -> list[str]:
    """One after another, and only now that all else is over."""
    from hctnet_ray.runs.rescore import measure_time

    failures = []
    with preparation.display.status("Timing the models"):
        for run in runs:
            preparation.build(run.entry)
            (error,) = call_each(measure_time, [(run, preparation.milliseconds_per_scan(run.entry))], share)
            failures += [f"{run.name}, being timed: {error}"] if error else []
    return failures
