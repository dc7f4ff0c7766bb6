"""Explains a set-up: this machine, the storage, and each node of a cluster."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from hctnet_ray.distributed.own_process import in_own_process
from hctnet_ray.distributed.runtime import connected, import_ray, named_cluster, needs_own_process
from hctnet_ray.errors import InputError
from hctnet_ray.storage.remote import Remote
from hctnet_ray.study.machine import Finding, examine, writable


def doctor(*, address: str | None = None, out: str | Path | None = None) -> list[Finding]:
    """What works here and what does not. A finding with a `fix` is a problem.

    With a cluster, each node is examined too. With `out`, all must be able to write there.
    """
    if named_cluster(address) and needs_own_process(address):
        return in_own_process(partial(doctor, address=address, out=out))
    with suppress(Exception):  # the findings say why
        import_ray(named_cluster(address))
    findings = examine()
    if out is not None:
        findings.append(_storage(out))
        out = None if findings[-1].fix else out
    if cluster := named_cluster(address):
        try:
            findings += _cluster(cluster, out)
        except InputError as error:
            findings.append(Finding("Cluster", f"{cluster} cannot be used.", str(error)))
    return findings


def _storage(out: str | Path) -> Finding:
    if not (remote := Remote.of(out)):
        return writable("Storage", Path(out).expanduser().absolute(), "use another --out")
    try:
        with remote.reaching():
            remote.names()
            (probe := remote / f".{uuid.uuid4().hex}").write(b"")
            probe.delete()
    except InputError as error:
        return Finding("Storage", f"{remote} cannot be written.", str(error))
    return Finding("Storage", f"{remote} can be written.")


def _cluster(address: str, out: str | Path | None) -> Iterator[Finding]:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(connected(address, scratch, scratch / "ray.log"))
        from hctnet_ray.distributed.autoscaler import cluster_grows
        from hctnet_ray.distributed.checks import ask_nodes, require_fit_nodes
        from hctnet_ray.distributed.room import cluster_state
        from hctnet_ray.distributed.visit import Home

        yield Finding("Cluster", cluster_state() + " An autoscaler adds nodes." * cluster_grows())
        for node, answer in (answers := ask_nodes(examine)):
            name = node["NodeManagerAddress"]
            if isinstance(answer, Exception):
                text = f"It cannot run hctnet-ray: {str(answer).strip().splitlines()[-1]}"
                yield Finding(name, text, "Install the same version there, or use one image for all nodes.")
            else:
                yield from (replace(found, topic=f"{name} {found.topic}") for found in answer)
        home = None
        if out is not None:
            folder, remote = Path(out).expanduser().absolute(), Remote.of(out)
            existing = scratch if remote else next(p for p in (folder, *folder.parents) if p.exists())
            marker = stack.enter_context(tempfile.TemporaryDirectory(prefix=".", dir=existing))
            home = Home("", folder, remote, Path(marker))
        require_fit_nodes(home)
        if home and answers:
            yield Finding("Storage", "Every node that is up can write there.")
