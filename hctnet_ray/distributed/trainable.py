"""A trial as Ray Tune runs it. It trains nothing itself, so its process imports no torch."""

from typing import Any

from ray import tune

from hctnet_ray.runs.queue import RunQueue
from hctnet_ray.tuning.folds import TrialFolds

WAIT_S = 1.0


class QueuedTrial(tune.Trainable):
    """Each step waits until the queue's workers have trained all the trial's folds for one more epoch."""

    def setup(self, config: dict[str, Any], queue: RunQueue) -> None:  # type: ignore[override]
        self.queue = queue
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.folds = TrialFolds(**new_config)
        return True

    def step(self) -> dict[str, Any]:
        while (result := self.folds.next_result(self.queue, WAIT_S)) is None:
            pass
        return result
