"""Cross-validation: from a folder of scans to a report."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Unpack

from hctnet_ray.distributed.own_process import in_own_process
from hctnet_ray.distributed.pool import WorkerPool
from hctnet_ray.distributed.runtime import needs_own_process
from hctnet_ray.errors import InputError, StudyError
from hctnet_ray.evaluation.summary import Summary
from hctnet_ray.runs.run import Run
from hctnet_ray.study import conduct
from hctnet_ray.study.display import Display
from hctnet_ray.study.examples import write_examples
from hctnet_ray.study.final import add_final, check_final
from hctnet_ray.study.folder import inherited, undone_if_refused, write_definition
from hctnet_ray.study.manifest import Manifest
from hctnet_ray.study.models import publish_models
from hctnet_ray.study.options import Options, settings_from
from hctnet_ray.study.output import Output
from hctnet_ray.study.plan import by_entry, plan_manifest, plan_runs
from hctnet_ray.study.preparation import Preparation, prepare
from hctnet_ray.study.results import Gatherer, Study, write_results


def cross_validate(
    data: str | Path,
    out: str | Path,
    *,
    final: bool | str = False,
    dry_run: bool = False,
    quiet: bool = False,
    **options: Unpack[Options],
) -> Study:
    """Cross-validate methods on `data`, a folder or a table, and write the study to `out`.

    `out` is a folder or an `s3://` address.
    The options are those of `hctnet cv`, with `settings` for `--set`. The same call again resumes.
    `final` also trains the best method by validation score, or the one that it names, on all patients.
    Raises `InputError` for data, settings or resources that cannot be used, and `StudyError`, after writing
    the report, if a run failed.

        study = cross_validate("scans", "runs/first", preset="small", settings={"train.lr": 1e-3})
        study.summary.methods["hctnet"].metrics["oa"].mean
    """
    settings, display = settings_from(out, **options), Display(quiet)
    if needs_own_process(settings.resources.address):
        call = partial(cross_validate, data, out, final=final, dry_run=dry_run, quiet=quiet, **options)
        return in_own_process(call)
    output = Output.at(out, settings.resources.cache).require_safe(data)
    if searched := [key for key in options.get("settings") or () if key.startswith("tune")]:
        raise InputError(f"{searched[0]} has no effect on cross-validation. Use `hctnet tune`.")
    conduct.require_resources(settings, output)
    preparation = prepare(data, output, settings, display)
    with output.claimed() as folder, undone_if_refused(folder):
        settings = preparation.settings = inherited(settings, folder)
        runs = plan_runs(preparation, settings.entries)
        manifest = plan_manifest(preparation, runs)
        check_final(final, [entry.label for entry in manifest.entries])
        display.data(preparation.design, preparation.notes)
        display.methods(by_entry(runs))
        if not (dry_run and any(entry.has_results(folder) for entry in manifest.entries)):
            write_definition(preparation.design, settings, manifest)
        if dry_run:
            conduct.preview(preparation, runs)
            return Study(folder)
        return complete(preparation, runs, manifest, final)


def complete(
    preparation: Preparation,
    runs: Sequence[Run],
    manifest: Manifest,
    final: bool | str = False,
    pool: WorkerPool | None = None,
) -> Study:
    """Train what is missing of a defined study, and derive the rest of its folder."""
    preparation.list_skipped()
    with ExitStack() as stack:

        @cache
        def workers() -> WorkerPool:
            """Start Ray only when there is work for it."""
            return pool or stack.enter_context(conduct.workers_for(preparation))

        failures = []
        if conduct.has_work(preparation, runs):
            failures = conduct.conduct(preparation, runs, workers())
            if not final:
                workers().close()  # they end while the report is written
        summary = _derive_results(preparation, runs, manifest)
        if final and not failures and (failed := add_final(preparation, runs, manifest, final, workers)):
            raise StudyError(f"The study is complete, but its final model failed: {' '.join(failed)}")
    if failures:
        listed = "".join(f"\n  - {failure}" for failure in failures)
        raise StudyError(
            f"The report has gaps, because these failed:{listed}\nThe same command tries them again."
        )
    return Study(preparation.design.study, summary)


def _derive_results(preparation: Preparation, runs: Sequence[Run], manifest: Manifest) -> Summary:
    """Publish the models, and write the predictions and the report."""
    folder, settings = preparation.design.study, preparation.settings.report
    manifest.notes = list(dict.fromkeys([*manifest.notes, *preparation.notes]))
    manifest.write(folder)
    publish_models(folder, manifest, settings.metric)
    with preparation.display.status("Writing the report"):
        entries = Gatherer(folder, manifest).entries()
        for entry in entries if settings.examples else ():
            named = next((run.entry.method for run in runs if run.entry.label == entry.label), None)
            write_examples(folder, preparation.dataset.root, entry, manifest.classes, named)
        summary = write_results(folder, manifest, entries, settings)
    preparation.display.results(summary, preparation.output)
    return summary
