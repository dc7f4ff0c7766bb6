"""The scores by which epochs and trials are judged."""

import numpy as np

from hctnet_ray.evaluation.metrics import confusion, overall
from hctnet_ray.methods.interface import Fold, log_loss


def validation_scores(fold: Fold, probabilities: np.ndarray) -> dict[str, float | None]:
    """OA, OS, OP and loss, under their names in a run's curves. Nothing for a refit."""
    if not len(labels := fold.labels[fold.validation]):
        return {}
    scores = overall(confusion(labels, probabilities.argmax(1), fold.classes))
    scores["loss"] = log_loss(probabilities, labels)
    return {f"validation_{name}": None if np.isnan(value) else float(value) for name, value in scores.items()}
