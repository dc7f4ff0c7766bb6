"""The commands that look after a machine."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import hctnet_ray
from hctnet_ray.cli import options as o
from hctnet_ray.errors import StudyError


def doctor(
    address: o.Address = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="A folder or s3:// address to try writing to.")
    ] = None,
) -> None:
    """Check versions, GPUs, the cluster and storage, with the fix for each problem."""
    from hctnet_ray.reporting.wording import plural

    findings = hctnet_ray.doctor(address=address, out=out)
    width = max(len(finding.topic) for finding in findings)
    for finding in findings:
        print(f"{'PROBLEM' if finding.fix else 'ok':<8}{finding.topic:<{width}}  {finding.text}")
        if finding.fix:
            print(f"{'':<{width + 10}}{finding.fix}")
    if problems := sum(bool(finding.fix) for finding in findings):
        raise StudyError(f"Found {plural(problems, 'problem')}.")


def cache(
    clear: Annotated[
        bool, Option("--clear", help="Delete all but the stores in use; it is made again as needed.")
    ] = False,
    folder: Annotated[
        Path | None, Argument(help="The `resources.cache` of your studies, if you set one.")
    ] = None,
) -> None:
    """List or clear the cache of decoded scans, audits, descriptors and copies."""
    from hctnet_ray.data.cache import cache_folder, clear_cache, list_cache

    folder = cache_folder(folder)
    entries = clear_cache(folder) if clear else list_cache(folder)
    for entry in entries:
        print(
            f"{entry.bytes / 1e6:10,.1f} MB  {entry.written:%Y-%m-%d %H:%M}  {entry.kind}/{entry.path.name}"
        )
    total = sum(entry.bytes for entry in entries)
    print(f"{total / 1e6:10,.1f} MB  {'deleted from' if clear else 'in'} {folder}")
