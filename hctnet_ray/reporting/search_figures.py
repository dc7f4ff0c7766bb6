"""What a search tried, which settings mattered, and how it progressed."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from hctnet_ray.reporting.canvas import ACCENT, ALERT, INK, dress, panels, room, to_svg
from hctnet_ray.reporting.picture import Picture, short
from hctnet_ray.reporting.wording import UNDEFINED, listing

_OUTCOME = ("trial", "score", "epochs", "status", "seconds")
_LEGEND = [("completed", ACCENT), ("stopped early", "#9db7d5"), ("no score", ALERT)]


def search_pictures(title: str, trials: pd.DataFrame) -> tuple[Picture, Picture]:
    """Score against each setting; then importance and progress."""
    trials = trials.assign(
        score=pd.to_numeric(trials["score"]).where(trials["status"].isin(["completed", "stopped"]))
    )
    settings = [name for name in trials.columns if name not in _OUTCOME]
    figure, axes = panels(len(settings), min(3, len(settings)), 2.0, widest=4, legend=_LEGEND)
    for index, (ax, name) in enumerate(zip(axes, settings, strict=True)):
        dress(ax, x=short(name, 36), y="" if index % 3 else "Validation score")
        _scatter(ax, _positions(ax, trials[name]), trials)
    statuses = listing(f"{n} {status}" for status, n in trials["status"].value_counts().items())
    note = (
        f"Trials: {statuses}. The ring marks the preset's own point. A trial that was stopped early has "
        "the score of fewer epochs. These scores chose the winner, so they are optimistic."
    )
    scores = Picture("search-settings", "Score against each setting", note, to_svg(figure), title)

    names = [short(name) for name in settings]
    figure, (left, right) = panels(
        2, 2, max(2.0, 0.22 * len(names)), left=room(names), gap=0.8, legend=_LEGEND
    )
    shares = importance(trials, settings)
    dress(left, "Importance", "Share of the variation in score (%)", grid="x")
    left.barh(range(len(names)), [100 * shares.get(name, 0) for name in settings], 0.5, color=ACCENT)
    left.set_yticks(range(len(names)), names, color=INK)
    left.set(xlim=(0, 100), ylim=(len(names) - 0.5, -0.5))
    if not shares:
        left.text(0.5, 0.5, UNDEFINED, transform=left.transAxes, ha="center", color=ALERT)
    trials = trials.sort_values("seconds")
    unit, seconds = ("Minutes", 60) if trials["seconds"].max() > 300 else ("Seconds", 1)
    dress(right, "Progress", f"{unit} since the search began", "Validation score")
    best = trials["score"].where(trials["status"] == "completed").cummax().ffill()
    right.step(trials["seconds"] / seconds, best, where="post", color=ACCENT, linewidth=1)
    _scatter(right, trials["seconds"].to_numpy(float) / seconds, trials)
    note = (
        "Importance is by functional ANOVA over the trials with a score, and is rough when they are few. "
        "The line is the best completed trial so far."
    )
    return scores, Picture("search-progress", "Importance and progress", note, to_svg(figure), title)


def importance(trials: pd.DataFrame, settings: Sequence[str]) -> dict[str, float]:
    """Each setting's share of the variation in score. Empty where too few trials differ to tell."""
    scored = trials[np.isfinite(trials["score"])]
    varied = [name for name in settings if scored[name].astype(str).nunique() > 1]
    if len(scored) < 4 or scored["score"].nunique() < 2 or not varied:
        return {}
    import optuna

    # Ranks, so that a log range and a list of sizes need no scale of their own.
    params, space = {}, {}
    for name in varied:
        column = scored[name]
        if _numeric(column):
            params[name] = column.rank(method="dense").tolist()
            space[name] = optuna.distributions.FloatDistribution(0.5, column.nunique() + 0.5)
        else:
            params[name] = list(map(str, column))
            space[name] = optuna.distributions.CategoricalDistribution(sorted(set(params[name])))  # type: ignore[assignment]
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize")
    optuna.logging.set_verbosity(verbosity)
    for point, score in zip(pd.DataFrame(params).to_dict("records"), scored["score"], strict=True):
        study.add_trial(optuna.create_trial(params=point, distributions=dict(space), value=score))
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=16, seed=0)
        return optuna.importance.get_param_importances(study, evaluator=evaluator)


def _numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf" and bool(column.notna().all())


def _positions(ax: Axes, column: pd.Series) -> np.ndarray:
    """Where each value lies on an axis that suits the setting."""
    if not _numeric(column) or column.nunique() <= 6:
        values = column if _numeric(column) else pd.Series(list(map(str, column)))
        codes, names = pd.factorize(values, sort=True)
        texts = [
            f"{name:.3g}" if isinstance(name, float) else short(str(name), max(4, 36 // len(names)))
            for name in names
        ]
        ax.set_xticks(range(len(names)), texts)
        ax.set_xlim(-0.5, len(names) - 0.5)
        return codes
    if 0 < 10 * column.min() <= column.max():
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(
            LogLocator(subs=(1, 3) if column.max() < 300 * column.min() else (1,), numticks=5)
        )
        ax.xaxis.set_minor_locator(NullLocator())
        ax.xaxis.set_major_formatter("{x:g}")
    elif column.dtype.kind in "iu":
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return column.to_numpy(float)


def _scatter(ax: Axes, x: np.ndarray, trials: pd.DataFrame) -> None:
    score = trials["score"].to_numpy(float)
    for status, (_, shade) in (("stopped", _LEGEND[1]), ("completed", _LEGEND[0])):
        rows = (trials["status"] == status).to_numpy()
        ax.plot(x[rows], score[rows], "o", color=shade, markersize=5.5, markeredgewidth=0)
    preset, lost = (trials["trial"] == 0).to_numpy(), np.isnan(score)
    ax.plot(x[preset], score[preset], "o", color=INK, markersize=10, markerfacecolor="none")
    ax.plot(
        x[lost], np.zeros(lost.sum()), "x", color=ALERT, transform=ax.get_xaxis_transform(), clip_on=False
    )
