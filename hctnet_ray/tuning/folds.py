"""A trial's folds, which are ordinary runs in the queue, heard an epoch at a time as their mean."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

from hctnet_ray.errors import is_out_of_memory
from hctnet_ray.runs.queue import RunQueue
from hctnet_ray.runs.tasks import Outcome


@dataclass
class TrialFolds:
    number: int
    tasks: list[str]
    epochs: int
    pauses: list[int]  # the epochs after which the folds wait to hear whether the trial goes on
    metric: str
    told: int = 0

    def next_result(self, queue: RunQueue, wait_s: float) -> dict[str, Any] | None:
        """Give the next epoch's `Step`, or a `status` and an `error`, or None if it has not come in time.

        A fold that has ended stands with the scores of the weights that it kept, and so does the last step.
        """
        epoch = self.told + 1
        until = next((pause for pause in self.pauses if pause >= epoch), self.epochs)
        answers = queue.epoch_of(self.tasks, epoch, until, wait_s)
        if answers is None:
            return None
        self.told = epoch
        if isinstance(first := answers[0], Outcome) and first.error:
            return {"status": _status(first.error), "error": first.error}
        rows = [answer.value if isinstance(answer, Outcome) else answer for answer in answers]
        if any(row["validation_loss"] is None for row in rows):
            return {"status": "diverged", "error": "The validation loss is not a number."}
        has_ended = all(isinstance(answer, Outcome) for answer in answers)
        return {
            "progress": 1 if has_ended else epoch / self.epochs,
            # An OP that is undefined, because a class is never predicted, counts as 0.
            "score": fmean(row[f"validation_{self.metric}"] or 0 for row in rows),
            "loss": fmean(row["validation_loss"] for row in rows),
        }


def _status(error: str) -> str:
    if error.startswith(FloatingPointError.__name__):
        return "diverged"
    return "out of memory" if is_out_of_memory(error) else "failed"
