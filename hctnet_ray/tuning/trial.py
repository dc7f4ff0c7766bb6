"""A trial: all the folds of one point, an epoch at a time, so that their mean can stop it early.

It trains with the code of `cv`, and never reads a test row.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace

import numpy as np
import torch

from hctnet_ray.runs.checkpoint import Checkpoints
from hctnet_ray.runs.execute import Fit
from hctnet_ray.runs.run import Run
from hctnet_ray.runs.validation import validation_scores
from hctnet_ray.tuning.history import Step
from hctnet_ray.tuning.search import Assignment


def trial_steps(
    assignment: Assignment,
    folds: Sequence[Run],
    metric: str,
    device: torch.device,
    stored: Callable[[], None] = lambda: None,
) -> Generator[Step, None, None]:
    """`folds` are the runs of the search's base entry. The last step scores the models that are kept."""
    runs = [
        replace(run, entry=assignment.entry, sources=assignment.sources, test=run.test[:0]) for run in folds
    ]
    fits, steps = [Fit.begin(run, device) for run in runs], []

    def mean(rows: Sequence[dict[str, float | None]], progress: float) -> Step:
        if any(row["validation_loss"] is None for row in rows):
            raise FloatingPointError("The validation loss is not a number.")
        # An OP that is undefined, because a class is never predicted, counts as 0.
        score, loss = (np.mean([row[f"validation_{name}"] or 0 for row in rows]) for name in (metric, "loss"))
        return Step(progress=progress, score=float(score), loss=float(loss))

    with Checkpoints(assignment.checkpoints) as checkpoints:
        if saved := checkpoints.latest():
            for fit, state, curves in zip(fits, saved["learners"], saved["curves"], strict=True):
                fit.learner.resume(state)
                fit.curves = curves
            steps = saved["steps"]
            yield from (Step(**step) for step in steps)
        del saved
        while True:
            rows = [fit.curves[-1] if fit.learner.finished else fit.advance() for fit in fits]
            if all(fit.learner.finished for fit in fits):
                break
            step = mean(rows, (len(steps) + 1) / fits[0].learner.epochs)
            steps.append(step.model_dump())
            if all(states := [fit.learner.state() for fit in fits]):
                content = {"learners": states, "curves": [fit.curves for fit in fits], "steps": steps}
                checkpoints.save(len(steps), content, stored)
            yield step
    kept = [(fit.fold, fit.learner.model().predict(fit.fold.inputs, fit.fold.validation)) for fit in fits]
    yield mean([validation_scores(fold, probabilities) for fold, probabilities in kept], 1)
