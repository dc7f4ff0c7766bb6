"""A search on Ray Tune, which runs on a thread while the main one tends the workers and hears Ctrl-C."""

import logging
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from hctnet_ray.distributed.pool import WorkerPool
from hctnet_ray.distributed.trainable import QueuedTrial
from hctnet_ray.distributed.trials import Trials
from hctnet_ray.errors import StudyError
from hctnet_ray.files import environment, logging_only_to
from hctnet_ray.runs.queue import DEATHS


class _Control:
    """What Tune's searcher, stopper and callback share."""

    def __init__(self, trials: Trials) -> None:
        self.trials = trials
        self.numbers: dict[str, int] = {}  # by Tune's id, of the trials that it runs
        self.deaths = Counter[int]()
        self.error: BaseException | None = None
        self.must_stop = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave it out of what Tune stores for its own resume, which the search's history replaces."""
        return object, ()

    def __deepcopy__(self, memo: Any) -> "_Control":
        return self

    @contextmanager
    def stopping_on_error(self) -> Iterator[None]:
        """Keep our own errors from Tune, which would wrap them, and end the search instead."""
        try:
            yield
        except Exception as error:
            self.error, self.must_stop = self.error or error, True


class _Proposals(Searcher):
    def __init__(self, control: _Control) -> None:
        super().__init__()
        self.control = control

    def suggest(self, trial_id: str) -> Any:
        control = self.control
        if control.must_stop or len(control.trials.running) >= control.trials.at_once:
            return None
        with control.stopping_on_error():
            if folds := control.trials.start_next():
                control.numbers[trial_id] = folds.number
                return asdict(folds)
        return Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing, since the stopper has told the search."""

    def save(self, checkpoint_path: str) -> None:
        """Do nothing, since the search stores its own history."""


class _Stopper(tune.Stopper):
    def __init__(self, control: _Control) -> None:
        self.control = control

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        control = self.control
        with control.stopping_on_error():
            return control.must_stop or not control.trials.hear(control.numbers[trial_id], result)
        return True

    def stop_all(self) -> bool:
        return self.control.must_stop


class _Upkeep(tune.Callback):
    """Ends trials whose time is up, and assigns those again whose process in Tune has died."""

    def __init__(self, control: _Control) -> None:
        self.control = control

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        control = self.control
        with control.stopping_on_error():
            control.trials.stop_if_out_of_time()
            # By status, since Tune tells no callback of a process that dies between two trials.
            for trial in (trial for trial in trials if trial.status == "ERROR"):
                number = control.numbers.pop(trial.trial_id, None)
                if number in control.trials.running and not control.must_stop:
                    control.deaths[number] += 1
                    if control.deaths[number] >= DEATHS:
                        raise StudyError(f"Ray Tune cannot run trial {number}: {trial.get_error()}")
                    control.trials.interrupt(number)


def run_tuner(trials: Trials, interrupt: Callable[[], None]) -> None:
    """Have trials proposed, trained and stopped until the search has no more.

    `interrupt` must make the building of a trial's inputs raise an error, if that is under way.
    """
    control, pool = _Control(trials), trials.pool
    variables = {
        "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints even when told to be silent
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
        "TUNE_MAX_PENDING_TRIALS_PG": str(trials.at_once),
    }

    def tune_until_done() -> None:
        with control.stopping_on_error():
            while not control.must_stop and trials.search.has_more():  # an interrupted trial may come late
                _fit(control, pool)

    thread = threading.Thread(target=tune_until_done, daemon=True)
    log = logging.getLogger("ray").handlers[0]  # the study's. Each of Ray's libraries sets up its own
    with (
        environment(variables),
        logging_only_to(logging.getLogger("ray.tune"), log),
        logging_only_to(logging.getLogger("ray.train"), log),
    ):
        thread.start()
        try:
            while thread.is_alive() and not control.error:
                pool.tend()
            if control.error:
                raise control.error
        except BaseException:
            control.must_stop = True
            pool.close()  # which also ends the steps that wait for an epoch
            interrupt()
            thread.join()  # a thread that calls Ray after its shutdown ends the process
            raise


def _fit(control: _Control, pool: WorkerPool) -> None:
    # The workers may hold every core, and a head may have none. A sliver of the driver's node is always free.
    here = ray.get_runtime_context().get_node_id()
    address = next(node["NodeManagerAddress"] for node in ray.nodes() if node["NodeID"] == here)
    sliver = tune.PlacementGroupFactory([{f"node:{address}": 0.001}])
    with tempfile.TemporaryDirectory(prefix="hctnet-tune-", ignore_cleanup_errors=True) as storage:
        tune.Tuner(
            tune.with_resources(tune.with_parameters(QueuedTrial, queue=pool.queue), sliver),
            tune_config=tune.TuneConfig(
                search_alg=_Proposals(control),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="search",
                storage_path=storage,
                verbose=0,
                stop=_Stopper(control),
                callbacks=[_Upkeep(control)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
