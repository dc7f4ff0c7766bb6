"""Puts a search's trials into the queue as ordinary runs, and stops those that fall behind."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler

from hctnet_ray.config.entry import Entry
from hctnet_ray.distributed.pool import WorkerPool
from hctnet_ray.runs.folder import CHECKPOINTS
from hctnet_ray.runs.run import Run
from hctnet_ray.runs.tasks import Task
from hctnet_ray.tuning.folds import TrialFolds
from hctnet_ray.tuning.history import Status, Step, Trial
from hctnet_ray.tuning.search import Search

RUNGS = (1 / 8, 1 / 2)  # as shares of a trial's epochs, since trials may differ in their number
FEWEST_EPOCHS = 2  # the first says little


class Trials:
    def __init__(
        self,
        search: Search,
        pool: WorkerPool,
        folds_of: Callable[[Entry], Sequence[Run]],
        task_of: Callable[[Run], Task],
        metric: str,
        at_once: int,
    ) -> None:
        """`folds_of` plans an entry's runs, and `task_of` builds a run's inputs and says how it trains."""
        self.search, self.pool, self.metric, self.at_once = search, pool, metric, at_once
        self.folds_of, self.task_of = folds_of, task_of
        self.running: dict[int, TrialFolds] = {}
        self._runs: dict[int, Sequence[Run]] = {}  # of the trials whose folders may still be there
        self._asha = _Asha()
        for past in search.history.trials:
            for count in range(len(past.steps)) if past.status != "running" else ():
                self._is_behind(past.number, past.steps[: count + 1])

    def start_next(self) -> TrialFolds | None:
        """Queue the folds of the search's next trial, if it has one."""
        if not (assignment := self.search.assign()):
            return None
        runs = self._runs[assignment.number] = self.folds_of(assignment.entry)
        epochs, pauses = runs[0].epochs, []
        if assignment.number > 0 and self.search.settings.stopping != "none":
            pauses = [max(FEWEST_EPOCHS, math.ceil(rung * epochs)) for rung in RUNGS]
        tasks = [replace(self.task_of(run), until=min(pauses, default=None)) for run in runs]
        self.pool.submit(tasks)
        folds = TrialFolds(assignment.number, [task.name for task in tasks], epochs, pauses, self.metric)
        self.running[folds.number] = folds
        return folds

    def hear(self, number: int, result: dict[str, Any]) -> bool:
        """Record a result of `TrialFolds.next_result`, and say whether its trial goes on."""
        if number not in self.running:
            return False
        if "status" in result:
            self.end(number, result["status"], result["error"])
            return False
        trial = self.search.advance(number, Step.model_validate(result))
        is_behind = self._is_behind(number, trial.steps)
        # The preset's own point is the baseline, and always trains to its end.
        if trial.status != "running" or (number > 0 and (is_behind or self.search.out_of_time)):
            self.end(number, "stopped")
        return number in self.running

    def end(self, number: int, status: Status, error: str = "") -> None:
        """Stop a trial's folds. A trial that has completed keeps that status."""
        self.search.end(number, status, error)
        self.pool.queue.cancel(self.running.pop(number).tasks)
        self._discard(self.search.history.trials[number])

    def interrupt(self, number: int) -> None:
        """Have a trial assigned again. Its folds train on meanwhile."""
        del self.running[number]
        self.search.interrupt(number)

    def stop_if_out_of_time(self) -> None:
        for number in [number for number in self.running if number > 0 and self.search.out_of_time]:
            self.end(number, "stopped")

    def tidy_up(self, keep: bool) -> None:
        """Delete the trials' runs, but for the winner's and the preset's if the study is to `keep` them."""
        while self.pool.tend().running:  # a cancelled run ends after its epoch
            pass
        history = self.search.history
        for trial in history.trials:
            if keep and self._may_be_scored(trial):
                for run in self._runs_of(trial):
                    self.pool.fetch(run)
            else:
                self._remove(trial)
        self.pool.remove(history.folder / CHECKPOINTS)  # where the first release kept its trials' state

    def _may_be_scored(self, trial: Trial) -> bool:
        return trial.status == "completed" and (trial.number == 0 or trial is self.search.history.winner)

    def _discard(self, trial: Trial) -> None:
        """Free the disk of a trial that cannot win, and of those that it has beaten."""
        beaten = [past for past in self.search.history.trials if past.status == "completed"]
        for past in [trial, *beaten]:
            if past.number in self._runs and not self._may_be_scored(past):
                self._remove(past)
                del self._runs[past.number]

    def _runs_of(self, trial: Trial) -> Sequence[Run]:
        return self._runs.get(trial.number) or self.folds_of(self.search.space.base.changed(trial.point))

    def _remove(self, trial: Trial) -> None:
        for run in self._runs_of(trial):
            if not run.folder.finished:
                self.pool.remove(run.folder.path)

    def _is_behind(self, number: int, steps: Sequence[Step]) -> bool:
        if len(steps) < FEWEST_EPOCHS or steps[-1].progress >= 1 or self.search.settings.stopping == "none":
            return False
        return self._asha.stops(number, steps[-1].progress, max(step.score for step in steps))


class _Asha:
    """Tune's ASHA, told of trials by their number, so that it can also learn of an earlier command's."""

    def __init__(self) -> None:
        first_rung: Any = RUNGS[0]  # Ray annotates rungs as whole numbers, and takes any
        self.scheduler: Any = ASHAScheduler(
            "progress", "best", "max", max_t=1, grace_period=first_rung, reduction_factor=RUNGS[1] / RUNGS[0]
        )
        self.known: set[int] = set()

    def stops(self, number: int, progress: float, best: float) -> bool:
        trial = SimpleNamespace(trial_id=str(number))
        if number not in self.known:
            self.known.add(number)
            self.scheduler.on_trial_add(None, trial)
        decision = self.scheduler.on_trial_result(None, trial, {"progress": progress, "best": best})
        return bool(decision == ASHAScheduler.STOP)
