"""Each run as one Ray Train job, side by side, in the order that their needs allow."""

import errno
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import ray

from hctnet_ray.distributed.capacity import Placement, Share
from hctnet_ray.distributed.device import is_out_of_memory
from hctnet_ray.distributed.fold_worker import RunFailed, train_fold
from hctnet_ray.distributed.link import Link
from hctnet_ray.distributed.reservation import Reservation
from hctnet_ray.distributed.trainer import Job, start_job
from hctnet_ray.distributed.workers import DEATHS
from hctnet_ray.errors import is_disk_full
from hctnet_ray.runs.run import Run

POLL_S = 0.25


@dataclass
class _Attempt:
    reservation: Reservation
    job: Job | None = None
    epochs_before: int = 0

    def stop(self) -> None:
        if self.job:
            self.job.stop()
        self.reservation.release()


class _Schedule:
    def __init__(self, runs: Sequence[Run], placement: Placement, link: Link, scratch: Path) -> None:
        self.placement, self.link, self.scratch = placement, link, scratch
        self.queued = list(runs)
        self.loads = dict(zip(runs, placement.loads(len(runs)), strict=True))
        self.attempts: dict[Run, _Attempt] = {}
        self.failures: dict[str, str] = {}
        self.deaths: dict[Run, int] = {}
        self.alone: set[Run] = set()  # out of GPU memory once, so they get a whole card

    @property
    def active(self) -> list[Run]:
        return [run for run, attempt in self.attempts.items() if attempt.job]

    def reserve(self) -> None:
        for run in list(self.queued):
            if blocker := next((r for r in run.waits_for if r.fingerprint in self.failures), None):
                self.failures[run.fingerprint] = f"It needs {blocker.name}, which failed."
                self.queued.remove(run)
            elif all(before.folder.finished for before in run.waits_for):
                if not self._has_room(run):
                    return
                self.attempts[run] = _Attempt(Reservation(self._share(run), self.loads[run]))
                self.queued.remove(run)

    def start(self) -> None:
        for run, attempt in self.attempts.items():
            if not attempt.job and attempt.reservation.held:
                run.folder.error.unlink(missing_ok=True)
                self.link.fetch_curves(run)
                attempt.epochs_before = len(run.folder.read_curves())
                work = partial(train_fold, ray.put(run), attempt.reservation.share, self.link.home)
                attempt.job = start_job(
                    work, f"{run.entry.label}-{run.place}", attempt.reservation, self.scratch
                )
        if self.active or not self.attempts:
            self.link.waiting.end()
        else:
            self.link.waiting.go_on(next(iter(self.attempts.values())).reservation.share)

    def collect(self) -> bool:
        """Waits a moment for a run to end, and says whether one did."""
        jobs = {
            attempt.job.ended: (run, attempt.job) for run, attempt in self.attempts.items() if attempt.job
        }
        if not jobs:
            time.sleep(POLL_S / 5)
        if not (ended := jobs and ray.wait(list(jobs), timeout=POLL_S)[0]):
            return False
        run, job = jobs[ended[0]]
        errors, attempt = job.errors(), self.attempts.pop(run)
        attempt.stop()
        self.link.fetch(run)
        if not run.folder.finished:
            self._judge(run, attempt, errors)
        elif errors:  # it died as it tidied up
            self.link.remove(run.folder.checkpoints)
        return True

    def _judge(self, run: Run, attempt: _Attempt, errors: Sequence[BaseException]) -> None:
        """An exception would only happen again. A death need not."""
        if traceback := next((str(error) for error in errors if isinstance(error, RunFailed)), None):
            if is_disk_full(traceback):  # the other runs would meet it too
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            if not (is_out_of_memory(traceback) and 0 < attempt.reservation.share.gpus < 1):
                self.failures[run.fingerprint] = run.folder.keep_error(traceback)
                return
            self.alone.add(run)
        else:
            advanced = len(run.folder.read_curves()) > attempt.epochs_before
            self.deaths[run] = 1 if advanced else self.deaths.get(run, 0) + 1
            if self.deaths[run] >= DEATHS:
                run.folder.keep_error("\n".join(map(str, errors)))
                self.failures[run.fingerprint] = (
                    f"Its worker died {DEATHS} times without finishing an epoch. Is the node short of memory?"
                )
                return
        self.queued.insert(0, run)

    def _share(self, run: Run) -> Share:
        share = self.placement.share
        if not run.entry.is_network or run.entry.train.frozen:  # too little work to divide
            share = replace(share, workers=1)
        if not run.sources.store:  # descriptors and their small classifiers gain nothing from a GPU
            return replace(share, gpus=0)
        return replace(share, gpus=1) if run in self.alone else share

    def _has_room(self, run: Run) -> bool:
        """Ray counts cores and GPUs. The placement also allows for memory."""

        def slots(run: Run) -> float:
            return self.placement.per_gpu if run in self.alone else self.loads[run]

        return not self.attempts or slots(run) + sum(map(slots, self.attempts)) <= self.placement.asked


def train_runs(
    runs: Sequence[Run], placement: Placement, link: Link, watch: Callable[[Sequence[Run]], None]
) -> dict[str, str]:
    """As `Workers.train`."""
    with tempfile.TemporaryDirectory(prefix="hctnet-train-", ignore_cleanup_errors=True) as scratch:
        schedule = _Schedule(runs, placement, link, Path(scratch))
        try:
            while schedule.queued or schedule.attempts:
                link.require_ours()
                schedule.reserve()
                schedule.start()
                link.fetch_curves(*schedule.active, at_most_every_s=2)
                watch(schedule.active)
                if schedule.collect():
                    watch(schedule.active)  # before one that was interrupted starts again
        finally:
            for attempt in schedule.attempts.values():
                attempt.stop()
    return schedule.failures
