"""The commands that use a study's models."""

import os
import sys
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import hctnet_ray
from hctnet_ray.cli import options as o
from hctnet_ray.errors import InputError, StudyError

if TYPE_CHECKING:
    from hctnet_ray.config.study import StudySettings
    from hctnet_ray.inference.choice import Fold

Models = Annotated[str, Argument(metavar="DIR", help="A study's folder, or any folder from its models/.")]
Method = Annotated[str | None, Option(metavar="LABEL", help="By default the best by validation score.")]
OneFold = Annotated[int | None, Option(metavar="N", help="One fold's model instead of the ensemble.")]
Final = Annotated[bool, Option("--final", help="The model that a study's --final trained on all patients.")]
Calibration = Annotated[bool, Option(help="Calibrate each model as its validation scans ask.")]
Factory = Annotated[
    str | None, Option(metavar="MODULE:FUNCTION", help="Allow importing the factory of your own network.")
]
Device = Annotated[str | None, Option(metavar="cpu|cuda", help="By default a GPU if there is one.")]


def predict(
    study: Models,
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Files, folders or tables of scans.")],
    out: Annotated[str | None, Option(metavar="FILE.csv", help="By default standard output.")] = None,
    method: Method = None,
    fold: OneFold = None,
    final: Final = False,
    calibration: Calibration = True,
    per: Annotated[
        str | None, Option(metavar="patient|volume", help="One row for each, not each scan.")
    ] = None,
    explain: Annotated[
        str | None, Option(metavar="DIR", help="Draw where each scan's evidence lies.")
    ] = None,
    factory: Factory = None,
    device: Device = None,
    ray: Annotated[bool, Option("--ray", help="Spread the scans over Ray.")] = False,
    address: o.Address = None,
    assignments: o.Assignments = None,
) -> None:
    """Classify new scans with a study's models."""
    _share_cores()
    from hctnet_ray.reporting.wording import plural, printable
    from hctnet_ray.runs.description import NOTICE

    flags = o.assigned(assignments)
    settings = o.settings_for(None, flags, "data", "features") if flags else None
    tally = hctnet_ray.predict(
        study,
        paths,
        out,
        method=method,
        fold=_fold(fold, final),
        calibrated=calibration,
        factory=factory,
        device=device,
        per=per,
        explain=explain,
        settings=settings.data if settings else None,
        masks=_masks(settings) if settings else None,
        ray=ray,
        address=address,
    )
    counts = ", ".join(f"{name} {count:,}" for name, count in sorted(tally.predictions.items()))
    lines = [
        f"{tally.model} classified {plural(tally.predictions.total(), 'scan')}{counts and ': '}{counts}.",
        *(f"Note: {note}" for note in tally.notes),
        *(f"Note, for {plural(count, 'scan')}: {remark}" for remark, count in tally.remarks.items()),
    ]
    if tally.unfamiliar:
        lines.append(f"Unlike the training data, so not to be relied on: {plural(tally.unfamiliar, 'scan')}.")
    print(*map(printable, lines), NOTICE, sep="\n", file=sys.stderr)
    if tally.unreadable:
        raise StudyError(
            f"{plural(tally.unreadable, 'scan')} could not be read. The column `problem` says why."
        )


def evaluate(
    study: Models,
    data: o.Data,
    out: Annotated[str, Option(metavar="DIR2", help="Where the report goes.")],
    methods: Annotated[
        str | None,
        Option("--methods", "--method", metavar="A,B", help="By default the best by validation score."),
    ] = None,
    mappings: Annotated[
        list[str] | None, Option("--map", metavar="OLD=NEW", help="Rename or merge classes, such as CNV=AMD.")
    ] = None,
    independent_ids: o.IndependentIds = None,
    fold: OneFold = None,
    final: Final = False,
    calibration: Calibration = True,
    factory: Factory = None,
    device: Device = None,
    assignments: o.Assignments = None,
) -> None:
    """Score a study's models on other labelled data."""
    _share_cores()
    if wrong := [text for pair in mappings or () for text in pair.split(",") if "=" not in text]:
        raise InputError(f"--map takes OLD=NEW, such as CNV=AMD, not {wrong[0]!r}.")
    pairs = [text.split("=", 1) for pair in mappings or () for text in pair.split(",")]
    flags = o.assigned(assignments) | {f"data.label_map.{old.strip()}": new for old, new in pairs}
    settings = o.settings_for(None, flags, "data", "features", "report")
    hctnet_ray.evaluate(
        study,
        data,
        out,
        methods=methods,
        fold=_fold(fold, final),
        calibrated=calibration,
        factory=factory,
        device=device,
        settings=settings.data.model_copy(update={"independent_ids": True} if independent_ids else {}),
        masks=_masks(settings),
        report=settings.report,
    )


def export(
    study: Models,
    out: Annotated[str, Option(metavar="FILE.onnx", help="Its preprocessing and card go beside it.")],
    method: Method = None,
    fold: OneFold = None,
    final: Final = False,
    calibration: Calibration = True,
    factory: Factory = None,
) -> None:
    """Write a study's networks as ONNX, to run without this package."""
    done = hctnet_ray.export(
        study, out, method=method, fold=_fold(fold, final), calibrated=calibration, factory=factory
    )
    print(f"Wrote {done.model} to {done.path}. It agrees with torch within {done.difference:.1g}.")
    print(f"{done.path}.md is its model card, and shows how to run it.")


def _share_cores() -> None:
    """Before torch is imported. Its threads spin as they wait, which is far slower on a busy machine."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def _masks(settings: "StudySettings") -> dict[str, Any]:
    return settings.entries[0].features.model_dump(mode="json", exclude_unset=True)


def _fold(fold: int | None, final: bool) -> "Fold":
    if final and fold is not None:
        raise InputError("--fold and --final each choose one model. Leave one out.")
    return "final" if final else fold
