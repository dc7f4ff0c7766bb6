"""A search on Ray Tune.

Trials are plain Tune workers that are used again, not Train runs: most trials are stopped within seconds,
and would spend longer starting than training.
"""

import os
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from hctnet_ray.distributed.capacity import Placement, Share
from hctnet_ray.distributed.device import claim_device, is_out_of_memory
from hctnet_ray.distributed.link import Link
from hctnet_ray.distributed.visit import Home, visiting
from hctnet_ray.distributed.workers import DEATHS
from hctnet_ray.errors import StudyError, is_disk_full
from hctnet_ray.files import environment
from hctnet_ray.runs.folder import CHECKPOINTS
from hctnet_ray.runs.run import Run, Sources
from hctnet_ray.tuning.history import Status, Step, Trial
from hctnet_ray.tuning.search import Assignment, Search

FIRST_RUNG: Any = 1 / 8  # Ray annotates rungs as whole numbers, and takes any
REDUCTION = 4
FEWEST_EPOCHS = 2  # the first says little
MOST_WAITING = 8  # for an autoscaler; a trial that waits was chosen knowing less


def _trial(config: dict[str, Any], folds: Sequence[Run], metric: str, share: Share, home: Home) -> None:
    from hctnet_ray.tuning.trial import trial_steps

    # A stopped trial waits for its last checkpoint. After Tune's own 2 s, the next trial would be lost.
    os.environ["TUNE_FUNCTION_THREAD_TIMEOUT_S"] = "600"
    given: Assignment = config["assignment"]
    try:
        with visiting(home, given.checkpoints.name) as visit:
            own = replace(
                given, sources=visit.here(given.sources), checkpoints=visit.folder(given.checkpoints)
            )
            runs = [visit.here(replace(run, sources=Sources())) for run in folds]
            with closing(trial_steps(own, runs, metric, claim_device(share), visit.send)) as steps:
                for step in steps:
                    tune.report(step.model_dump())
    except ray.exceptions.RayError:  # no fault of the trial's
        raise
    except Exception as error:
        text = f"{type(error).__name__}: {error}"
        status = "diverged" if isinstance(error, FloatingPointError) else _failure(text)
        tune.report({"status": status, "error": text})


def _failure(error: str) -> Status:
    return "out of memory" if is_out_of_memory(error) else "failed"


class _Stateless:
    """Tune pickles its searcher and scheduler for its own resume, which the search's history replaces."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        pass


class _Proposals(_Stateless, Searcher):
    def __init__(self, search: Search) -> None:
        super().__init__()
        self.search = search

    def suggest(self, trial_id: str) -> Any:
        assignment = self.search.assign()
        return {"assignment": assignment} if assignment else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass  # `_Stopping` has told the search


class _Stopping(_Stateless, ASHAScheduler):
    """ASHA over the share of a trial's epochs, since trials may differ in their number."""

    def __init__(self, search: Search, watch: "_Watch") -> None:
        super().__init__(
            "progress", "best", "max", max_t=1, grace_period=FIRST_RUNG, reduction_factor=REDUCTION
        )
        self.search, self.watch = search, watch
        for past in search.history.trials:
            if past.status != "running":
                known = SimpleNamespace(trial_id=f"past-{past.number}")
                super().on_trial_add(None, known)  # type: ignore[arg-type]
                for count in range(1, len(past.steps) + 1):
                    self._halve(known, past.steps[:count])

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self.watch.actors = tune_controller._tune_controller._actor_manager
        super().on_trial_add(tune_controller, trial)

    def _halve(self, trial: Any, steps: Sequence[Step]) -> str:
        if len(steps) < FEWEST_EPOCHS or steps[-1].progress >= 1 or self.search.settings.stopping == "none":
            return self.CONTINUE
        result = {"progress": steps[-1].progress, "best": max(step.score for step in steps)}
        return super().on_trial_result(None, trial, result)  # type: ignore[arg-type]

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        number = trial.config["assignment"].number
        if "status" in result:
            self.watch.failed(number, result["status"], result["error"])
            return self.STOP
        heard: Trial = self.search.advance(number, Step.model_validate(result))
        behind = self._halve(trial, heard.steps) == self.STOP
        if number > 0 and (behind or self.search.out_of_time):  # the preset's point is the baseline
            self.search.end(number, "stopped")
        return self.CONTINUE if heard.status == "running" else self.STOP

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> None:
        pass

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        self.watch.died(trial)


class _Halt(BaseException):
    """Ends a `Tuner` at once. After an `Exception`, Tune would wait for every trial's epoch to end."""


class _Watch(_Stateless, tune.Callback):
    """Keeps a search going through what is no fault of a trial's, and does not let it learn from that."""

    def __init__(self, search: Search, placement: Placement, link: Link) -> None:
        self.search, self.placement, self.link = search, placement, link
        self.deaths, self.mourned = Counter[int](), set[str]()
        self.again = False  # whether a new `Tuner` must take up the trials from their checkpoints
        self.error: Exception | None = None
        self.actors: Any = None  # Tune's

    def failed(self, number: int, status: Status, error: str) -> None:
        if is_disk_full(error):
            self.error = StudyError(error)
        elif status == "out of memory" and 0 < self.placement.share.gpus < 1:
            self.placement, self.again = self.placement.with_whole_gpus(), True
        elif not (self.again or self.error):
            self.search.end(number, status, error)

    def died(self, trial: Any) -> None:
        error, number = repr(trial.get_error() or "Its worker died."), trial.config["assignment"].number
        self.mourned.add(trial.trial_id)
        self.deaths[number] += 1
        if self.deaths[number] < DEATHS:
            self.search.interrupt(number)
        else:
            self.search.end(number, _failure(error), error)

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        for trial in trials:
            # Tune tells no one of a worker that dies between two trials, and keeps the trial's place taken.
            if trial.status == "ERROR" and trial.trial_id not in self.mourned:
                self.died(trial)
                self.again = True
        statuses = {trial.status for trial in trials}
        try:
            self.link.require_ours()
            if "PENDING" in statuses and "RUNNING" not in statuses:
                self.link.waiting.go_on(self.placement.share)
            else:
                self.link.waiting.end()
        except StudyError as error:
            self.error = error
        if self.again or self.error:
            raise _Halt


def run_search(search: Search, folds: Sequence[Run], metric: str, placement: Placement, link: Link) -> None:
    """As `Workers.search`."""

    def prune(trial: Trial) -> None:
        if trial.status != "running":
            link.remove(search.checkpoints(trial))

    search.watchers.append(prune)
    watch = _Watch(search, placement, link)
    while search.has_more():
        try:
            with suppress(_Halt):
                _tune(watch, folds, metric)
        finally:
            if watch.actors:  # after Ctrl-C too, when Tune would keep the cores
                watch.actors.cleanup()
        if watch.error:
            raise watch.error
        watch.again = False
        for trial in search.history.trials:
            search.interrupt(trial.number)
    link.remove(search.history.folder / CHECKPOINTS)


def _tune(watch: _Watch, folds: Sequence[Run], metric: str) -> None:
    share, at_once = (
        watch.placement.share,
        watch.placement.at_once + min(watch.placement.beyond, MOST_WAITING),
    )
    trainable = tune.with_parameters(_trial, folds=folds, metric=metric, share=share, home=watch.link.home)
    variables = {
        "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints even when told to be silent
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
        "TUNE_MAX_PENDING_TRIALS_PG": str(at_once),
    }
    with environment(variables), tempfile.TemporaryDirectory(prefix="hctnet-tune-") as storage:
        tune.Tuner(
            tune.with_resources(trainable, {"cpu": share.cpus, "gpu": share.gpus}),
            tune_config=tune.TuneConfig(
                search_alg=_Proposals(watch.search),
                scheduler=_Stopping(watch.search, watch),
                num_samples=-1,
                max_concurrent_trials=at_once,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(name="search", storage_path=storage, verbose=0, callbacks=[watch]),
        ).fit()
