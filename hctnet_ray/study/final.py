"""One more model of a method, trained on all patients. It has no part in the splits or the statistics."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from hctnet_ray.config.catalogue import suggestion
from hctnet_ray.config.entry import default_label
from hctnet_ray.data.splits import TRAIN
from hctnet_ray.distributed.pool import WorkerPool
from hctnet_ray.errors import InputError
from hctnet_ray.inference.choice import find_method
from hctnet_ray.runs.run import FINAL, Run
from hctnet_ray.study.conduct import conduct, has_work
from hctnet_ray.study.folder import stored_settings
from hctnet_ray.study.manifest import Manifest
from hctnet_ray.study.models import publish, write_cards
from hctnet_ray.study.plan import plan_runs
from hctnet_ray.study.preparation import Preparation


def check_final(final: bool | str, labels: Sequence[str]) -> None:
    if isinstance(final, str) and default_label(final) not in labels:
        raise InputError(
            f"--final-method {final} names no entry.{suggestion(final, list(labels))} "
            f"Use one of {', '.join(labels)}."
        )


def add_final(
    preparation: Preparation,
    runs: Sequence[Run],
    manifest: Manifest,
    final: bool | str,
    workers: Callable[[], WorkerPool],
) -> list[str]:
    """For the entry that `final` names, or else the best by validation score. Returns what failed."""
    study = preparation.design.study
    folder = find_method(study, final if isinstance(final, str) else None)
    own = [run for run in runs if run.entry.label == folder.name]
    if not own:  # an earlier command added it to the study
        own = plan_runs(preparation, [e for e in stored_settings(study).entries if e.label == folder.name])
    recorded = {run.fingerprint for e in manifest.entries if e.label == folder.name for run in e.runs}
    if not own or not recorded >= {run.fingerprint for run in own}:
        raise InputError(
            f"Another command chose the settings of {folder.name}. Add --final-method to that one."
        )
    folds = [run for run in own if not run.repeat and len(run.validation)]
    if not all(run.folder.finished for run in folds):
        return [f"{folder.name} {FINAL}: It needs the runs of all its folds."]
    run = _final_run(preparation, folds)
    # Given with their folds, the final runs are not timed again.
    chain = [*(r.upstream for r in own if r.upstream), *filter(None, [run.upstream]), *own, run]
    failures = conduct(preparation, chain, workers(), sharing=1) if has_work(preparation, chain) else []
    if run.folder.finished:
        publish(run.folder, folder / FINAL)
        write_cards(folder)
        preparation.display.row("Final", f"{folder / FINAL}, trained on all {len(run.train):,} scans")
    return failures


def _final_run(preparation: Preparation, folds: Sequence[Run]) -> Run:
    design, first = preparation.design, folds[0]
    roles = np.vstack([design.splits.roles, np.full_like(design.splits.roles[0], TRAIN)])
    upstream = (
        _final_run(preparation, [run.upstream for run in folds if run.upstream]) if first.upstream else None
    )
    whole = replace(design, splits=replace(design.splits, roles=roles))
    return whole.run(first.entry, design.splits.folds, 0, first.sources, first.start, upstream, folds)
