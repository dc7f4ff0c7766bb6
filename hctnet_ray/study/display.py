"""What a study says in the terminal before and after it trains."""

import shlex
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from rich.console import Console

from hctnet_ray.config.study import StudySettings
from hctnet_ray.errors import StudyError
from hctnet_ray.evaluation.summary import Summary
from hctnet_ray.reporting.bar import bar
from hctnet_ray.reporting.wording import plural
from hctnet_ray.runs.identity import Design
from hctnet_ray.runs.run import Run
from hctnet_ray.study.forecast import Forecast
from hctnet_ray.study.output import Output

if TYPE_CHECKING:
    from hctnet_ray.tuning.space import Space


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class Display:
    def __init__(self, quiet: bool = False) -> None:
        self.console = Console(quiet=quiet, markup=False, highlight=False, emoji=False)
        self.interrupted = threading.Event()  # Ctrl-C, for work on another thread than the main one

    def say(self, text: str, style: str | None = None) -> None:
        self.console.print(text, style=style, soft_wrap=True)

    def note(self, text: str) -> None:
        self.say(f"  Note: {text}", "dim")

    def status(self, text: str) -> AbstractContextManager[object]:
        return self.console.status(text)

    @contextmanager
    def bar(self, title: str, total: int) -> Iterator[Callable[[int], None]]:
        with bar(self.console, title, total) as advance:

            def advance_unless_interrupted(count: int) -> None:
                if self.interrupted.is_set():
                    raise StudyError("It was interrupted.")
                advance(count)

            yield advance_unless_interrupted

    def data(self, design: Design, notes: Sequence[str]) -> None:
        dataset, splits = design.dataset, design.splits
        counts = dataset.table["label"].value_counts()
        self.row(
            "Data",
            f"{len(dataset):,} {'synthetic ' * dataset.synthetic}scans of "
            f"{dataset.table['patient'].nunique():,} patients: "
            + ", ".join(f"{name} {counts[name]:,}" for name in dataset.classes),
        )
        for note in notes:
            self.note(note)
        sizes = ", ".join(f"{len(splits.rows(0, role)):,} {role}" for role in ("train", "validation", "test"))
        folds = plural(splits.folds - (splits.refit is not None), "fold")
        self.row(
            "Splits",
            f"{folds} by patient{' and a refit' * (splits.refit is not None)}; scans in fold 0: {sizes}",
        )

    def methods(self, groups: Sequence[Sequence[Run]]) -> None:
        for index, runs in enumerate(groups):
            entry, done = runs[0].entry, sum(run.folder.finished for run in runs)
            parts = [plural(len(runs), "run") + (f" ({done} finished)" if done else "")]
            if entry.is_network:
                crop = " retina" if entry.input.crop == "retina" else ""
                parts += [f"{entry.input.height}×{entry.input.width}{crop}", plural(runs[0].epochs, "epoch")]
            self.row("" if index else "Methods", f"{entry.label}: {', '.join(parts)}")

    def devices(self, forecast: Forecast, cluster: str | None, runs: int, grows: bool) -> None:
        placement, nodes, resources = forecast.placement, forecast.nodes, forecast.placement.resources
        where = f"{plural(len(nodes), 'node')} at {cluster}" if cluster else "this machine"
        if resources.gpus:
            has = plural(sum(node.gpus for node in nodes), "GPU")
        else:
            has = plural(sum(node.cpus for node in nodes), "CPU core")
        at_once, workers = min(placement.at_once, runs), min(placement.workers, runs)
        each = f"sharing {plural(workers, 'GPU')}" if at_once > workers else f"each with {resources}"
        more = ", and more as the cluster grows" * (grows and runs > workers)
        self.row(
            "Devices",
            f"{has} ({forecast.hardware}) of {where}: {plural(at_once, 'run')} at a time, {each}{more}",
        )

    def search(self, space: "Space", settings: StudySettings) -> None:
        limit = f" or {settings.tune.minutes:g} minutes" if settings.tune.minutes else ""
        where = "inside each fold" if settings.tune.nested else "without the test patients"
        self.row(
            "Search", f"{space.base.label}: up to {plural(settings.tune.trials, 'trial')}{limit}, {where}"
        )
        for key, axis in space.axes.items():
            values = (
                ", ".join(map(str, axis)) if isinstance(axis, list) else f"{axis.low:.3g} to {axis.high:.3g}"
            )
            self.row("", f"{key}: {values}")

    def time(self, forecast: Forecast) -> None:
        self.row("Time", f"about {duration(forecast.total)} of training, if no run stops early")

    def results(self, summary: Summary, output: Output) -> None:
        from hctnet_ray.reporting.terminal import show_summary

        self.console.print()
        show_summary(summary, self.console)
        self.console.print()
        if output.mirror:
            self.row("Study", f"{output}, of which this machine keeps a copy")
        self.row("Report", str(output.folder / "report.html"))

    def watch(self, output: Output) -> None:
        self.row("Watch", f"tensorboard --logdir {shlex.quote(f'{output}/tensorboard')}")

    def row(self, title: str, text: str) -> None:
        self.console.print(f"{title:<9}", style="bold", end="")
        self.say(text)
