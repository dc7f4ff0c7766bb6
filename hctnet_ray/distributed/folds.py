"""Each run as one `TorchTrainer` job, side by side, in the order that their needs allow."""

import queue
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import ray.train
from ray._private import auto_init_hook
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer

from hctnet_ray.distributed.capacity import Placement, Share
from hctnet_ray.distributed.worker import claim_device, is_out_of_memory
from hctnet_ray.files import write_text
from hctnet_ray.runs.run import Run

RESTARTS = 3  # after a worker's death; an exception would only happen again
REPORT_EVERY_S = 1.0  # a report waits until Train has fetched the one before


class NoProcessGroup(TorchConfig):
    """One worker needs no process group, and Train's would listen on every interface."""

    @property
    def backend_cls(self) -> type[Backend]:
        return Backend


class FoldTrainer(TorchTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        """Train's cleaner needs the dashboard. Without one it only delays each run's end by 12 s."""
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]  # mypy sees Train V1
        if ray._private.worker.global_worker.node.webui_url:
            return callbacks
        return [item for item in callbacks if type(item).__name__ != "PlacementGroupCleanerCallback"]


def _train(config: dict[str, Any]) -> None:
    from hctnet_ray.runs.execute import attempt

    run: Run = ray.get(config["run"])
    reported = 0.0

    def report(row: dict[str, Any]) -> None:
        nonlocal reported
        if not config["lease"].exists():
            raise InterruptedError("The command that started this run has stopped.")
        if time.monotonic() - reported > REPORT_EVERY_S:
            ray.train.report({name: value for name, value in row.items() if value is not None})
            reported = time.monotonic()

    attempt(run, claim_device(config["share"]), report)


def _fit(run: Run, share: Share, storage: Path) -> None:
    """Train's own state is thrown away: the run's folder holds all that a resume needs."""
    run.folder.error.unlink(missing_ok=True)
    resources: dict[str, float] = {"CPU": share.cpus} | ({"GPU": share.gpus} if share.gpus else {})
    trainer = FoldTrainer(
        _train,
        train_loop_config={"run": ray.put(run), "share": share, "lease": storage / "lease"},
        torch_config=NoProcessGroup(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=1, use_gpu=share.gpus > 0, resources_per_worker=resources
        ),
        run_config=ray.train.RunConfig(
            name=f"{run.entry.label}-{run.place}-{run.fingerprint}-{uuid.uuid4().hex[:4]}",
            storage_path=str(storage),
            failure_config=ray.train.FailureConfig(max_failures=RESTARTS),
        ),
    )
    trainer.fit()


def train_runs(
    runs: Sequence[Run], placement: Placement, watch: Callable[[Sequence[Run]], None]
) -> dict[str, str]:
    """Train the runs, and return why each that failed did, by fingerprint.

    `watch` is called a few times a second with those that are under way.
    """
    waiting, failures = list(runs), dict[str, str]()
    active: dict[Run, Share] = {}
    alone: set[Run] = set()  # out of GPU memory once, so they get a whole card
    ended: queue.SimpleQueue[tuple[Run, str | None]] = queue.SimpleQueue()
    storage = runs[0].study / ".train" / uuid.uuid4().hex[:8]
    shutil.rmtree(storage.parent, ignore_errors=True)
    write_text(storage / "lease", "")

    def fit(run: Run, share: Share) -> None:
        try:
            _fit(run, share, storage)
            ended.put((run, None if run.folder.finished else run.folder.read_error()))
        except BaseException as error:
            ended.put((run, str(error).strip() or repr(error)))

    try:
        while waiting or active:
            for run in list(waiting):
                share = _share_of(run, placement, run in alone)
                if blocker := next((r for r in run.waits_for if r.fingerprint in failures), None):
                    failures[run.fingerprint] = f"It needs {blocker.name}, which failed."
                    waiting.remove(run)
                elif _fits(share, active, placement) and all(r.folder.finished for r in run.waits_for):
                    waiting.remove(run)
                    active[run] = share
                    # Daemons, so that Ctrl-C does not wait for them.
                    threading.Thread(target=fit, args=(run, share), daemon=True).start()
            watch(list(active))
            try:
                run, error = ended.get(timeout=0.25)
            except queue.Empty:
                continue
            if error and is_out_of_memory(error) and 0 < active[run].gpus < 1:
                alone.add(run)
                waiting.append(run)
            elif error:
                failures[run.fingerprint] = error
            del active[run]
    finally:
        if active:  # or a thread that outlives our Ray would start another, with all of Ray's defaults
            auto_init_hook.enable_auto_connect = False
        shutil.rmtree(storage.parent, ignore_errors=True)
    return failures


def _share_of(run: Run, placement: Placement, alone: bool) -> Share:
    if not run.sources.store:  # descriptors and their small classifiers gain nothing from a GPU
        return Share(placement.share.cpus, 0)
    return Share(placement.share.cpus, 1) if alone else placement.share


def _fits(share: Share, active: Mapping[Run, Share], placement: Placement) -> bool:
    """A waiting Train run holds memory, so only those are started that can be placed."""

    def slots(taken: Share) -> int:
        return placement.per_gpu if taken.gpus > placement.share.gpus else 1

    return not active or slots(share) + sum(map(slots, active.values())) <= placement.at_once
