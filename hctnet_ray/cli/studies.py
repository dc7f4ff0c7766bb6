"""The commands that run studies and report on them."""

from typing import Annotated, Any

from typer import Argument, Context, Option

import hctnet_ray
from hctnet_ray.cli import options as o


def demo(out: o.Out = "runs/demo") -> None:
    """Run a whole small study on generated, synthetic scans."""
    hctnet_ray.demo(out)


def cv(
    context: Context,
    data: o.Data,
    out: o.Out,
    preset: o.Preset = None,
    config: o.Config = None,
    methods: o.Methods = None,
    folds: o.Folds = None,
    epochs: o.Epochs = None,
    seed: o.Seed = None,
    repeats: o.Repeats = None,
    gpus_per_run: o.GpusPerRun = None,
    address: o.Address = None,
    assignments: o.Assignments = None,
    init_from: o.InitFrom = None,
    independent_ids: o.IndependentIds = None,
    final: o.Final = False,
    final_method: o.FinalMethod = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Write splits.csv, print the plan and stop.")] = False,
) -> None:
    """Cross-validate methods and write the report."""
    hctnet_ray.cross_validate(**_arguments(context))


def tune(
    context: Context,
    data: o.Data,
    out: o.Out,
    preset: o.Preset = None,
    config: o.Config = None,
    methods: o.Methods = None,
    folds: o.Folds = None,
    epochs: o.Epochs = None,
    seed: o.Seed = None,
    repeats: o.Repeats = None,
    gpus_per_run: o.GpusPerRun = None,
    address: o.Address = None,
    assignments: o.Assignments = None,
    trials: Annotated[int | None, Option(metavar="N", help="Most trials; 24 unless set.")] = None,
    minutes: Annotated[float | None, Option(metavar="X", help="Time for searching.")] = None,
    nested: Annotated[bool | None, Option("--nested", help="Search inside each outer fold.")] = None,
    final: o.Final = False,
    final_method: o.FinalMethod = None,
) -> None:
    """Search a method's settings, then score the winner on patients that the search never saw."""
    hctnet_ray.tune(**_arguments(context))


def _arguments(context: Context) -> dict[str, Any]:
    """Flags have the names of the function's arguments."""
    arguments = dict(context.params)
    arguments["final"] = arguments.pop("final_method") or arguments["final"]
    return {"settings": o.assigned(arguments.pop("assignments")), **arguments}


def report(
    study: o.StudyFolder,
    metric: o.Metric = None,
    reference: o.Reference = None,
    positive: o.Positive = None,
    examples: Annotated[bool | None, Option(help="Show example scans.", show_default=False)] = None,
) -> None:
    """Rebuild the statistics and the report from a study's stored predictions."""
    from hctnet_ray.study.display import Display
    from hctnet_ray.study.output import Output

    summary = hctnet_ray.report(
        study, metric=metric, reference=reference, positive=positive, examples=examples
    )
    Display().results(summary, Output.at(study))


def compare(
    files: Annotated[list[str], Argument(metavar="FILE...", help="CSV or Parquet; a stem names its method.")],
    out: Annotated[str, Option(metavar="DIR", help="Where the report goes.")],
    metric: o.Metric = None,
    reference: o.Reference = None,
    positive: o.Positive = None,
) -> None:
    """Write the statistics and the report for prediction tables from any tool."""
    from hctnet_ray.study.display import Display
    from hctnet_ray.study.output import Output

    summary = hctnet_ray.compare(files, out, metric=metric or "oa", reference=reference, positive=positive)
    Display().results(summary, Output.at(out))
