"""The scores by which epochs and trials are judged."""

import numpy as np

from hctnet_ray.evaluation.metrics import confusion, overall
from hctnet_ray.methods.interface import log_loss


def validation_scores(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float | None]:
    """Compute OA, OS, OP and loss, under their names in a run's curves. A refit has none."""
    if not len(labels):
        return {}
    scores = overall(confusion(labels, probabilities.argmax(1), probabilities.shape[1]))
    scores["loss"] = log_loss(probabilities, labels)
    return {f"validation_{name}": None if np.isnan(value) else float(value) for name, value in scores.items()}
