"""Live progress of each fold, read from the curves that the workers store."""

import time
from collections.abc import Sequence
from typing import Any, Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from hctnet_ray.runs.run import Run
from hctnet_ray.study.display import duration
from hctnet_ray.study.forecast import START_UP_S, Forecast

LOG_EVERY_S = 15  # where the output is a file, such as a job's log


class FoldProgress:
    def __init__(self, console: Console, runs: Sequence[Run], forecast: Forecast) -> None:
        self.console, self.forecast, self.total = console, forecast, len(runs)
        self.waiting = list(runs)
        self.curves: dict[Run, list[dict[str, Any]]] = {}  # of those under way
        self.changed: dict[Run, float] = {}  # when each began, or last finished an epoch
        self.logged: dict[Run, float] = {}
        self.epoch_s: dict[str, float] = {}  # as last seen, by entry
        self.live = Live(console=console, auto_refresh=False, transient=True)
        self.shown = console.is_terminal or console.is_jupyter

    def __enter__(self) -> Self:
        if self.shown:
            self.live.start()
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if kind is None:
            self.update([])
        self.live.stop()

    def update(self, active: Sequence[Run]) -> None:
        now = time.monotonic()
        for run in [run for run in self.curves if run not in active]:
            del self.curves[run]
            outcome = self._scores(run.folder.read_curves()) if run.folder.finished else self._failure(run)
            self.console.print(f"{run.name}: {'finished, ' * run.folder.finished}{outcome}", soft_wrap=True)
        self.waiting = [run for run in self.waiting if run not in active]
        for run in active:
            curves = run.folder.read_curves()
            is_new = run not in self.curves or len(curves) != len(self.curves[run])
            self.curves[run] = curves
            if is_new:
                self.changed[run] = now
            if is_new and curves:
                self.epoch_s[run.entry.label] = min(row["seconds"] for row in curves[-3:])
                if not self.shown and now - self.logged.get(run, -LOG_EVERY_S) >= LOG_EVERY_S:
                    self.logged[run] = now
                    line = f"epoch {len(curves)}/{run.epochs}, {self._scores(curves)}"
                    self.console.print(
                        f"{run.name}: {line}, {duration(self._left(run))} left", soft_wrap=True
                    )
        if self.shown:
            self.live.update(self._table(), refresh=True)

    def _left(self, run: Run) -> float:
        done = len(self.curves.get(run, ()))
        if epoch_s := self.epoch_s.get(run.entry.label):
            expected = (run.epochs - done) * epoch_s + (0 if done else START_UP_S)
        else:
            expected = self.forecast.seconds[run.fingerprint]
        return max(0, expected - (time.monotonic() - self.changed[run] if run in self.curves else 0))

    def _table(self) -> Table:
        table = Table.grid(padding=(0, 2))
        for run, curves in self.curves.items():
            bar = ProgressBar(run.epochs, len(curves), width=14)
            left = f"{duration(self._left(run))} left"
            table.add_row(run.name, bar, f"{len(curves)}/{run.epochs}", self._scores(curves), left)
        unfinished = [*self.curves, *self.waiting]
        left = duration(self.forecast.placement.makespan([self._left(run) for run in unfinished]))
        done = self.total - len(unfinished)
        bar = ProgressBar(self.total, done, width=14)
        table.add_row("All runs", bar, f"{done}/{self.total}", "", f"{left} left", style="bold")
        return table

    @staticmethod
    def _failure(run: Run) -> str:
        return "failed" if run.folder.error.exists() else "interrupted, and will go on from its last epoch"

    @staticmethod
    def _scores(curves: Sequence[dict[str, Any]]) -> str:
        if not curves:
            return "starting"
        loss, oa = curves[-1]["train_loss"], curves[-1].get("validation_oa")
        parts = [f"loss {loss:.3f}"] if loss is not None else []
        return ", ".join(parts + ([f"validation OA {oa:.1%}"] if oa is not None else [])) or "fitted"
