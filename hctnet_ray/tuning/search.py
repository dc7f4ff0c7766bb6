"""One search: which point comes next, and what became of each. Ray Tune drives it."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import optuna

from hctnet_ray.config.entry import Entry
from hctnet_ray.config.search import TuneSettings
from hctnet_ray.config.stored import fingerprinted_settings
from hctnet_ray.files import fingerprint
from hctnet_ray.tuning.history import History, Status, Step, Trial
from hctnet_ray.tuning.space import Point, Space

RANDOM_AT_FIRST = 8
MOST_REJECTED = 300  # proposals in a row that are impossible or known, before the space counts as spent


@dataclass(frozen=True)
class Assignment:
    """A trial that is to be trained."""

    number: int
    entry: Entry


class Search:
    """`watchers` hear of every change to a trial."""

    def __init__(
        self,
        space: Space,
        settings: TuneSettings,
        history: History,
        seed: int,
        watchers: Sequence[Callable[[Trial], None]] = (),
    ) -> None:
        self.space, self.settings, self.history, self.seed = space, settings, history, seed
        self.watchers = list(watchers)
        # Without a winner, what failed gets another chance: the resources may have been put right.
        again = ("running",) if history.winner else ("running", "out of memory", "failed")
        self._interrupted = [trial for trial in history.trials if trial.status in again]
        self._tried = {self._identity(space.base.changed(trial.point)) for trial in history.trials}
        self._points = space.grid() if settings.search == "grid" else self._sampled()
        self._upcoming: Point | None = None
        self._began: float | None = None

    @property
    def out_of_time(self) -> bool:
        return self.settings.minutes is not None and self._seconds() >= 60 * self.settings.minutes

    def has_more(self) -> bool:
        """Whether `assign` has a trial to give."""
        if self._interrupted or not self.history.trials:
            return True
        if len(self.history.trials) >= self.settings.trials or self.out_of_time:
            return False
        self._upcoming = self._upcoming or self._untried()
        return self._upcoming is not None

    def assign(self) -> Assignment | None:
        if not self.has_more():
            self.history.seconds = self._seconds()
            self.history.save()
            return None
        self._began = self._began or time.monotonic() - self.history.seconds
        if self._interrupted:
            trial = self._interrupted.pop(0)
            trial.status, trial.error, trial.steps = "running", "", []  # its folds tell their steps again
        else:
            trial = Trial(number=len(self.history.trials), point=self._upcoming or self.space.own_point())
            self.history.trials.append(trial)
            self._upcoming = None
        entry = self.space.base.changed(trial.point)
        self._tried.add(self._identity(entry))
        self._changed(trial)
        return Assignment(trial.number, entry)

    def advance(self, number: int, step: Step) -> Trial:
        trial = self.history.trials[number]
        trial.steps.append(step)
        if step.progress >= 1:
            self.end(number, "completed")
        else:
            self._changed(trial)
        return trial

    def end(self, number: int, status: Status, error: str = "") -> None:
        trial = self.history.trials[number]
        if trial.status == "running":
            trial.status, trial.error = status, error
            self._changed(trial)

    def interrupt(self, number: int) -> None:
        """Unless it has ended, it is assigned again."""
        if (trial := self.history.trials[number]).status == "running" and trial not in self._interrupted:
            self._interrupted.append(trial)

    def _seconds(self) -> float:
        return time.monotonic() - self._began if self._began else self.history.seconds

    def _changed(self, trial: Trial) -> None:
        trial.seconds = self.history.seconds = self._seconds()
        self.history.save()
        for watch in self.watchers:
            watch(trial)

    @staticmethod
    def _identity(entry: Entry) -> str:
        return fingerprint(fingerprinted_settings(entry))

    def _untried(self) -> Point | None:
        for rejected, point in enumerate(self._points):
            if (entry := self.space.entry(point)) and self._identity(entry) not in self._tried:
                return point
            if self.settings.search != "grid" and rejected >= MOST_REJECTED:
                break
        return None

    def _sampled(self) -> Iterator[Point]:
        """Each from all that is known by then. A rejected point is followed by a random one."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        distributions, asked_at = self.space.distributions(), -1
        random = optuna.create_study(sampler=optuna.samplers.RandomSampler(self.seed))
        while True:
            study, count = random, len(self.history.trials)
            if self.settings.search == "optuna" and count >= RANDOM_AT_FIRST and count != asked_at:
                sampler = optuna.samplers.TPESampler(n_startup_trials=2, seed=(self.seed + count) % 2**32)
                study = optuna.create_study(sampler=sampler, direction="maximize")
                for trial in self.history.trials:
                    if trial.status != "running" and (parameters := self.space.to_optuna(trial.point)):
                        value = trial.score or 0  # steers away from what diverged
                        study.add_trial(
                            optuna.create_trial(params=parameters, distributions=distributions, value=value)
                        )
            asked_at = count
            yield self.space.from_optuna(study.ask(distributions).params)
