"""A search on Ray Tune.

Trials are plain Tune workers that are used again, not Train runs: most trials are stopped within seconds,
and would spend longer starting than training.
"""

import shutil
import tempfile
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from hctnet_ray.distributed.capacity import Placement, Share
from hctnet_ray.distributed.privacy import environment
from hctnet_ray.distributed.worker import claim_device, is_out_of_memory
from hctnet_ray.runs.run import Run
from hctnet_ray.tuning.history import Status, Step, Trial
from hctnet_ray.tuning.search import Search

FIRST_RUNG: Any = 1 / 8  # Ray annotates rungs as whole numbers, and takes any
REDUCTION = 4
FEWEST_EPOCHS = 2  # the first says little


def _trial(config: dict[str, Any], folds: Sequence[Run], metric: str, share: Share) -> None:
    from hctnet_ray.tuning.trial import trial_steps

    try:
        for step in trial_steps(config["assignment"], folds, metric, claim_device(share)):
            tune.report(step.model_dump())
    except Exception as error:
        text = f"{type(error).__name__}: {error}"
        status = "diverged" if isinstance(error, FloatingPointError) else _failure(text)
        tune.report({"status": status, "error": text})


def _failure(error: str) -> Status:
    return "out of memory" if is_out_of_memory(error) else "failed"


class _Stateless:
    """Tune pickles its searcher and scheduler for its own resume, which the search's history replaces."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        pass


class _Proposals(_Stateless, Searcher):
    def __init__(self, search: Search) -> None:
        super().__init__()
        self.search = search

    def suggest(self, trial_id: str) -> Any:
        assignment = self.search.assign()
        return {"assignment": assignment} if assignment else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass  # `_Stopping` has told the search


class _Stopping(_Stateless, ASHAScheduler):
    """ASHA over the share of a trial's epochs, since trials may differ in their number."""

    def __init__(self, search: Search) -> None:
        super().__init__(
            "progress", "best", "max", max_t=1, grace_period=FIRST_RUNG, reduction_factor=REDUCTION
        )
        self.search = search
        for past in search.history.trials:
            if past.status != "running":
                known = SimpleNamespace(trial_id=f"past-{past.number}")
                self.on_trial_add(None, known)  # type: ignore[arg-type]
                for count in range(1, len(past.steps) + 1):
                    self._halve(known, past.steps[:count])

    def _halve(self, trial: Any, steps: Sequence[Step]) -> str:
        if len(steps) < FEWEST_EPOCHS or steps[-1].progress >= 1 or self.search.settings.stopping == "none":
            return self.CONTINUE
        result = {"progress": steps[-1].progress, "best": max(step.score for step in steps)}
        return super().on_trial_result(None, trial, result)  # type: ignore[arg-type]

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        number = trial.config["assignment"].number
        if "status" in result:
            self.search.end(number, result["status"], result["error"])
            return self.STOP
        heard: Trial = self.search.advance(number, Step.model_validate(result))
        behind = self._halve(trial, heard.steps) == self.STOP
        if number > 0 and (behind or self.search.out_of_time):  # the preset's point is the baseline
            self.search.end(number, "stopped")
        return self.CONTINUE if heard.status == "running" else self.STOP

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> None:
        pass

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        error = repr(trial.get_error() or "Its worker died.")
        self.search.end(trial.config["assignment"].number, _failure(error), error)


def run_search(search: Search, folds: Sequence[Run], metric: str, placement: Placement) -> None:
    """`folds` are the runs of the base entry, from which each trial makes its own."""
    share = placement.share
    trainable = tune.with_parameters(_trial, folds=folds, metric=metric, share=share)
    variables = {
        "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints even when told to be silent
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
        "TUNE_MAX_PENDING_TRIALS_PG": str(placement.at_once),
    }
    with (
        environment(variables),
        tempfile.TemporaryDirectory(dir=search.history.folder, prefix=".tune") as storage,
    ):
        tune.Tuner(
            tune.with_resources(trainable, {"cpu": share.cpus, "gpu": share.gpus}),
            tune_config=tune.TuneConfig(
                search_alg=_Proposals(search),
                scheduler=_Stopping(search),
                num_samples=-1,
                max_concurrent_trials=placement.at_once,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(name="search", storage_path=storage, verbose=0),
        ).fit()
    shutil.rmtree(search.history.folder / "checkpoints", ignore_errors=True)
