"""Live progress of each fold, as the queue reports it."""

import time
from collections.abc import Sequence
from typing import Any, Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from hctnet_ray.runs.run import Run
from hctnet_ray.runs.tasks import News, Progress
from hctnet_ray.study.display import duration
from hctnet_ray.study.forecast import Forecast

LOG_EVERY_S = 15  # where the output is a file, such as a job's log


class FoldProgress:
    def __init__(self, console: Console, runs: Sequence[Run], forecast: Forecast) -> None:
        self.console, self.forecast, self.total = console, forecast, len(runs)
        self.unfinished = {run.fingerprint: run for run in runs}
        self.running: list[Run] = []
        self.progress: dict[Run, Progress] = {}  # of those that have begun
        self.changed: dict[Run, float] = {}  # when each last went on, or finished an epoch
        self.logged: dict[Run, float] = {}
        self.epoch_s: dict[str, float] = {}  # as last seen, by entry
        self.live = Live(console=console, auto_refresh=False, transient=True)
        self.shown = console.is_terminal or console.is_jupyter

    def __enter__(self) -> Self:
        if self.shown:
            self.live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.live.stop()

    def update(self, news: News) -> None:
        for name, setback in news.setbacks:
            if name in self.unfinished:
                self._say(self.unfinished[name], setback)
        for run in [self.unfinished.pop(name) for name in news.ended if name in self.unfinished]:
            self._say(
                run,
                f"finished, {self._scores(run.folder.read_curves())}" if run.folder.finished else "failed",
            )
        running = [run for name, run in self.unfinished.items() if name in news.running]
        for run in running:
            self._hear(run, news.running[run.fingerprint])
        self.running = running
        if self.shown:
            self.live.update(self._table(), refresh=True)

    def _hear(self, run: Run, progress: Progress) -> None:
        now, is_new = time.monotonic(), progress != self.progress.get(run)
        self.progress[run] = progress
        if is_new or run not in self.running:
            self.changed[run] = now
        if is_new and progress.latest and not run.folder.trained:  # a search's winner is only scored
            self.epoch_s[run.entry.label] = min(row["seconds"] for row in progress.latest)
            if not self.shown and now - self.logged.get(run, -LOG_EVERY_S) >= LOG_EVERY_S:
                self.logged[run] = now
                epoch, left = f"epoch {progress.epochs}/{run.epochs}", duration(self._left(run))
                self._say(run, f"{epoch}, {self._scores(progress.latest)}, {left} left")

    def _say(self, run: Run, text: str) -> None:
        self.console.print(f"{run.name}: {text}", soft_wrap=True)

    def _left(self, run: Run) -> float:
        done = self.progress[run].epochs if run in self.progress else 0
        if epoch_s := self.epoch_s.get(run.entry.label):
            expected = (run.epochs - done) * epoch_s
        else:
            expected = self.forecast.seconds.get(run.fingerprint, 0)
        return max(0, expected - (time.monotonic() - self.changed[run] if run in self.running else 0))

    def _table(self) -> Table:
        table = Table.grid(padding=(0, 2))
        for run in self.running:
            progress = self.progress[run]
            bar = ProgressBar(run.epochs, progress.epochs, width=14)
            left = f"{duration(self._left(run))} left"
            table.add_row(
                run.name, bar, f"{progress.epochs}/{run.epochs}", self._scores(progress.latest), left
            )
        left = duration(self.forecast.placement.makespan(list(map(self._left, self.unfinished.values()))))
        done = self.total - len(self.unfinished)
        bar = ProgressBar(self.total, done, width=14)
        table.add_row("All runs", bar, f"{done}/{self.total}", "", f"{left} left", style="bold")
        return table

    @staticmethod
    def _scores(curves: Sequence[dict[str, Any]]) -> str:
        if not curves:
            return "starting"
        loss, oa = curves[-1]["train_loss"], curves[-1].get("validation_oa")
        parts = [f"loss {loss:.3f}"] if loss is not None else []
        return ", ".join(parts + ([f"validation OA {oa:.1%}"] if oa is not None else [])) or "fitted"
