"""A search's trials as `trials.csv` and as a live table."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table

from hctnet_ray.files import read_json
from hctnet_ray.tuning.history import Trial

SHOWN = 16
FOLDER = "search"


def trial_frame(trials: Sequence[Trial], columns: Mapping[str, str]) -> pd.DataFrame:
    return pd.DataFrame(
        {"trial": trial.number}
        | {name: trial.point[key] for key, name in columns.items()}
        | {"score": trial.score, "epochs": len(trial.steps), "status": trial.status}
        | {"seconds": round(trial.seconds, 1)}
        for trial in trials
    )


def stored_searches(study: Path) -> dict[int | None, pd.DataFrame]:
    """The trials of each of a study's searches, by outer fold if they are nested."""
    searches = {}
    for stored in map(read_json, study.glob(f"{FOLDER}/**/search.json")):
        trials = [Trial.model_validate(trial) for trial in stored["trials"]]
        searches[stored["definition"]["outer fold"]] = trial_frame(trials, stored["definition"]["columns"])
    return dict(sorted(searches.items(), key=lambda pair: pair[0] or 0))


@contextmanager
def live_trials(console: Console, trials: Sequence[Trial], columns: Mapping[str, str]) -> Iterator[Any]:
    """Yields the function that hears of a changed trial. A log gets a line as each ends."""

    def table(most: int) -> Table:
        ranked = sorted(trials, key=lambda trial: (trial.status != "running", -(trial.score or 0)))
        shown = Table(
            "Trial", *columns.values(), "Score", "Epochs", "Status", box=box.SIMPLE_HEAD, show_edge=False
        )
        for trial in sorted(ranked[:most], key=lambda trial: trial.number):
            values = (str(trial.point[key]) for key in columns)
            shown.add_row(str(trial.number), *values, _score(trial), str(len(trial.steps)), trial.status)
        shown.caption = f"and {len(trials) - most} more, with lower scores" if len(trials) > most else None
        return shown

    def changed(trial: Trial) -> None:
        if live.is_started:
            live.update(table(SHOWN), refresh=True)
        if trial.error or (trial.status != "running" and not live.is_started):
            point = ", ".join(f"{name} {trial.point[key]}" for key, name in columns.items())
            outcome = trial.error or f"epoch {len(trial.steps)}, score {_score(trial)}"
            console.print(f"Trial {trial.number} ({point}): {trial.status}, {outcome}", soft_wrap=True)

    live = Live(console=console, auto_refresh=False, transient=True)
    if console.is_terminal or console.is_jupyter:
        live.start()
    try:
        yield changed
    finally:
        live.stop()
    console.print(table(SHOWN))


def _score(trial: Trial) -> str:
    return "" if trial.score is None else f"{trial.score:.2%}"
