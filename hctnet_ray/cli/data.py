"""The commands that look at data without training."""

import json
from typing import Annotated

from typer import Option

import hctnet_ray
from hctnet_ray.cli import options as o


def inspect(
    data: o.Data,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    out: Annotated[str | None, Option(metavar="DIR", help="Where the contact sheet and findings go.")] = None,
    config: o.Config = None,
    assignments: o.Assignments = None,
) -> None:
    """Show what was found, and what is wrong with it."""
    from rich.console import Console

    from hctnet_ray.reporting.inspection import show_inspection

    settings = o.settings_for(config, o.assigned(assignments), "data", "split", "seed", "resources.cache")
    inspection = hctnet_ray.inspect(
        data,
        settings=settings.data,
        split=settings.split,
        seed=settings.seed,
        out=out,
        cache=settings.resources.cache,
    )
    if as_json:
        print(json.dumps(inspection.to_json()))
    else:
        show_inspection(inspection, Console())


def features(
    data: o.Data,
    out: Annotated[str, Option(metavar="FILE.csv", help="Where the table goes.")],
    config: o.Config = None,
    assignments: o.Assignments = None,
) -> None:
    """Write the hand-crafted descriptors, one row per scan. Needs no labels."""
    from hctnet_ray.study.display import Display

    settings = o.settings_for(config, o.assigned(assignments), "data", "features")
    table = hctnet_ray.extract_features(
        data, out, data_settings=settings.data, settings=settings.entries[0].features
    )
    display = Display()
    display.say(f"Described {len(table):,} of the scans in {out}")
    for note in table.attrs["notes"]:
        display.note(note)
