"""A search, and an honest score for its winner."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from hctnet_ray.config.entry import Entry
from hctnet_ray.config.features import MASK_SETTINGS
from hctnet_ray.config.stored import fingerprinted_settings
from hctnet_ray.config.study import StudySettings
from hctnet_ray.data.splits import TEST, inner_splits
from hctnet_ray.data.tables import write_csv
from hctnet_ray.distributed.own_process import in_own_process
from hctnet_ray.distributed.pool import WorkerPool
from hctnet_ray.distributed.runtime import needs_own_process
from hctnet_ray.errors import InputError, StudyError
from hctnet_ray.files import fingerprint
from hctnet_ray.runs.identity import Design
from hctnet_ray.runs.run import Run
from hctnet_ray.runs.tasks import Task
from hctnet_ray.study import conduct, optimism
from hctnet_ray.study.cv import complete
from hctnet_ray.study.display import Display
from hctnet_ray.study.final import check_final
from hctnet_ray.study.folder import earlier_manifest, inherited, write_definition, write_settings
from hctnet_ray.study.forecast import Forecast, forecast
from hctnet_ray.study.options import Options, settings_from
from hctnet_ray.study.output import Output
from hctnet_ray.study.plan import fitted, plan_manifest, plan_runs
from hctnet_ray.study.preparation import Preparation, prepare
from hctnet_ray.study.results import Study
from hctnet_ray.study.trial_table import FOLDER, live_trials, stored_searches
from hctnet_ray.tuning.history import History, Trial
from hctnet_ray.tuning.search import Search
from hctnet_ray.tuning.space import Space

LOCKED = 0.2
MOST_WAITING = 8  # trials for an autoscaler; one that waits was chosen knowing less


@dataclass(frozen=True)
class _Planned:
    search: Search
    folds_of: Callable[[Entry], list[Run]]  # on the patients that this search may see
    outer: int | None

    @property
    def best(self) -> Trial:
        if not (best := self.search.history.winner):
            first = self.search.history.trials[0]
            raise StudyError(f"No trial trained to its end. The preset's own {first.status}: {first.error}")
        return best

    @property
    def winner(self) -> Entry:
        return self.search.space.base.changed(self.best.point)


def tune(
    data: str | Path,
    out: str | Path,
    *,
    trials: int | None = None,
    minutes: float | None = None,
    nested: bool | None = None,
    final: bool | str = False,
    quiet: bool = False,
    **options: Unpack[Options],
) -> Study:
    """Search a method's settings, then compare the winner with the preset on patients that no trial saw.

    The other options are those of `cross_validate`. The same call again resumes. Beside a study's usual
    files, `out` gets `trials.csv`, and `best.yaml`, which `config` accepts.
    """
    limits = {"tune.trials": trials, "tune.minutes": minutes, "tune.nested": nested}
    given = {key: value for key, value in limits.items() if value is not None}
    options["settings"] = given | dict(options.get("settings") or {})
    settings = _with_locked_patients(settings_from(out, **options))
    if needs_own_process(settings.resources.address):
        return in_own_process(partial(tune, data, out, final=final, quiet=quiet, **options))
    if final and settings.tune.nested:
        raise InputError(
            "A nested search has a winner for each fold, so no final model. Leave out --final, and then run "
            "`hctnet cv --final` with its best.yaml as --config."
        )
    output, display = Output.at(out, settings.resources.cache).require_safe(data), Display(quiet)
    conduct.require_resources(settings, output)
    preparation = prepare(data, output, settings, display)
    *extractors, base = (fitted(entry, preparation.design) for entry in settings.entries)
    if extractors and extractors != [base.upstream]:
        raise InputError("A search takes one method. Name it with --methods, and give each its own --out.")
    space = Space.around(base, settings.tune.space)
    untuned = base.model_copy(update={"label": f"{base.label}-untuned"})
    check_final(final, [entry.label for entry in (*extractors, base, untuned)])
    with output.claimed(), ExitStack() as stack:
        searches, pool = _plan_searches(preparation, space), None
        display.data(preparation.design, preparation.notes)
        display.search(space, settings)
        if unfinished := [planned for planned in searches if planned.search.has_more()]:
            _begin(preparation, plan_runs(preparation, [*extractors, base, untuned]))
            pool = stack.enter_context(conduct.workers_for(preparation))
            for planned in unfinished:
                _search(preparation, pool, planned)
        _write_outcome(preparation, searches)
        settings = preparation.settings = inherited(settings, output.folder)
        winners = [
            run
            for planned in searches
            for run in plan_runs(preparation, [planned.winner])
            if planned.outer in (None, run.fold)
        ]
        runs = [*plan_runs(preparation, extractors), *winners, *plan_runs(preparation, [untuned])]
        manifest = plan_manifest(preparation, runs)
        write_definition(preparation.design, settings, manifest, tuned=True)
        return complete(preparation, runs, manifest, final, pool)


def _with_locked_patients(settings: StudySettings) -> StudySettings:
    split = settings.split
    if settings.tune.nested and split.holdout:
        raise InputError(
            "A nested search tests every patient once, so it takes no split.holdout. Leave one out."
        )
    if settings.tune.nested or split.holdout or split.own_folds:
        return settings
    if split.ratio:
        raise InputError(
            "split.ratio has no effect on a search with locked patients. Leave it out, or add --nested."
        )
    return settings.model_copy(update={"split": split.model_copy(update={"holdout": LOCKED})})


def _plan_searches(preparation: Preparation, space: Space) -> list[_Planned]:
    design, settings = preparation.design, preparation.settings.tune
    tested = design.splits.roles == TEST
    if settings.nested and design.splits.refit is not None:
        raise InputError("A nested search has no refit. Leave out the fold that has no validation patients.")
    if not settings.nested and (tested != tested[0]).any():
        raise InputError(
            "Your folds test different patients, so one search would see them all. Add --nested."
        )
    outers: Sequence[int | None] = range(design.splits.folds) if settings.nested else [None]
    if settings.minutes:
        settings = settings.model_copy(update={"minutes": settings.minutes / len(outers)})
    searches = []
    for outer in outers:
        place = design.study / FOLDER / ("" if outer is None else f"fold_{outer}")
        switched_on = History.switched_on(place)
        inner, base = replace(design, switched_on=switched_on), space.base
        if outer is not None:
            inner = replace(
                inner,
                splits=inner_splits(design.dataset, design.splits, outer, settings.inner_folds, design.seed),
            )
        folds_of = partial(_trial_runs, preparation, inner, outer)
        definition: dict[str, Any] = {
            "outer fold": outer,
            "columns": space.columns,
            "method": base.method,
            **fingerprinted_settings(base, switched_on),
            "data, folds, seed or code": fingerprint([run.fingerprint for run in folds_of(base)]),
            "report.metric": preparation.settings.report.metric,
            **{
                f"tune.{key}": settings.model_dump(mode="json")[key]
                for key in ("search", "stopping", "space")
            },
        }
        search = Search(space, settings, History.open(place, definition), design.seed)
        searches.append(_Planned(search, folds_of, outer))
    if stored_searches(design.study).keys() - set(outers):
        raise InputError(
            f"{design.study} holds a search with other outer folds. It is kept. Use another --out."
        )
    return searches


def _trial_runs(preparation: Preparation, design: Design, outer: int | None, entry: Entry) -> list[Run]:
    """Plan a trial's runs. Unless the search is nested, they are the runs that would test its settings."""
    if entry.upstream and outer is not None:
        upstream = entry.upstream.model_copy(update={"label": f"{entry.upstream.label}-inside-fold_{outer}"})
        entry = entry.model_copy(update={"upstream": upstream})
    return [run for run in plan_runs(preparation, [entry], design) if not run.repeat and not run.folds_before]


def _begin(preparation: Preparation, runs: Sequence[Run]) -> None:
    folder = preparation.design.study
    if (earlier := earlier_manifest(folder)) and any(entry.has_results(folder) for entry in earlier.entries):
        raise InputError(
            f"The test patients of {folder} have been scored, and searching on would let that score steer "
            "the choice. Its results are kept. Use another --out."
        )
    manifest = plan_manifest(preparation, runs).model_copy(update={"entries": []})
    write_definition(preparation.design, preparation.settings, manifest, tuned=True)
    preparation.display.watch(preparation.output)


def _search(preparation: Preparation, pool: WorkerPool, planned: _Planned) -> None:
    from hctnet_ray.distributed.trials import Trials
    from hctnet_ray.distributed.tuner import run_tuner
    from hctnet_ray.runs.execute import execute_trial
    from hctnet_ray.tuning.events import TrialEvents

    search, display, folder = planned.search, preparation.display, preparation.design.study
    if planned.outer is not None:
        display.say(f"Searching inside fold {planned.outer}", "bold")
    folds = planned.folds_of(search.space.base)
    if extractors := [run.upstream for run in folds if run.upstream and not run.upstream.folder.finished]:
        plan = conduct.placed(preparation, pool, extractors)
        if failures := conduct.train(preparation, pool, extractors, plan):
            raise StudyError("\n".join(["The extractor failed, so the search cannot start:", *failures]))
    plan = _plan_trials(preparation, pool, search.space, folds)

    def task_of(run: Run) -> Task:
        preparation.build(run.entry)
        return conduct.training_task(execute_trial, run, plan)

    # One more than fill the workers, so that none is idle while a trial waits for its last fold.
    at_once = -(-plan.placement.at_once // len(folds)) + 1 + MOST_WAITING * pool.grows
    trials = Trials(search, pool, planned.folds_of, task_of, preparation.settings.report.metric, at_once)
    search.history.save()
    columns = search.space.columns
    with live_trials(display.console, search.history.trials, columns) as show:
        events = TrialEvents(folder / "tensorboard" / search.history.folder.relative_to(folder), columns)
        search.watchers = [show, events]
        try:
            run_tuner(trials, display.interrupted.set)
        finally:
            _write_trials(folder)
    trials.tidy_up(keep=planned.outer is None)


def _plan_trials(preparation: Preparation, pool: WorkerPool, space: Space, folds: Sequence[Run]) -> Forecast:
    """Place the workers with room for the heaviest trial. If that cannot train at all, runs share no GPU."""
    asked, runs = preparation.settings.resources, preparation.settings.tune.trials * len(folds)
    gpus = asked.gpus_per_run and min(asked.gpus_per_run, 1)
    one_process = asked.model_copy(update={"gpus_per_run": gpus, "workers_per_run": 1})

    def plan_for(entry: Entry) -> Forecast:
        # Under a name of their own, since the base entry's runs may be trained already.
        probes = [replace(run, entry=entry, fingerprint="probe") for run in folds]
        return forecast(pool, probes, runs, one_process)

    with preparation.display.status("Trying a few steps"):
        try:
            plan = plan_for(space.heaviest())
        except InputError:
            plan = replace(plan_for(space.base), memory={space.base.label: sys.maxsize})
    preparation.display.devices(plan, preparation.cluster, runs, pool.grows)
    return plan


def _write_trials(folder: Path) -> None:
    tables = [
        table if outer is None else table.assign(fold=outer)
        for outer, table in stored_searches(folder).items()
    ]
    write_csv(pd.concat(tables), folder / "trials.csv")


def _write_outcome(preparation: Preparation, searches: Sequence[_Planned]) -> None:
    """`trials.csv` and `best.yaml`. Of nested searches, the latter takes the best inner score."""
    folder, settings = preparation.design.study, preparation.settings
    _write_trials(folder)
    winners = [planned.winner for planned in searches]
    best = max(searches, key=lambda planned: planned.best.steps[-1].score).winner
    chosen = {"entries": (*settings.entries[:-1], best), "chosen_on": optimism.chosen_on(preparation.design)}
    document = settings.model_copy(update=chosen).document()
    # These describe the search and its files. Another data set would be misread with them.
    del document["split"], document["report"], document["data"]
    for features in (part["features"] for part in (document, *document["methods"]) if "features" in part):
        for name in MASK_SETTINGS:
            features.pop(name, None)
    write_settings(folder / "best.yaml", document, preparation.design)
    for planned, winner in zip(searches, winners, strict=True):
        point = ", ".join(f"{key}={winner.values()[key]}" for key in planned.search.space.axes)
        sentence = (
            f"The search{'' if planned.outer is None else f' inside fold {planned.outer}'} chose {point}."
        )
        preparation.note(sentence)
