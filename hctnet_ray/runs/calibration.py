"""Temperature scaling (Guo et al., 2017), on probabilities, so that it serves every method."""

import numpy as np

TEMPERATURES = np.geomspace(1 / 20, 20, 301)
FLOOR = 1e-30  # a saturated softmax gives exact zeros


def fit_temperature(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The temperature of least log loss.

    As in Platt's scaling, targets keep the doubt that n scans leave. Otherwise a few validation scans without
    an error would make every answer certain.
    """
    scans, classes = probabilities.shape
    targets = np.full((scans, classes), 1 / (scans + 2) / (classes - 1))
    targets[np.arange(scans), labels] = (scans + 1) / (scans + 2)
    logits = np.log(np.maximum(probabilities, FLOOR, dtype=float))
    logits -= logits.max(1, keepdims=True)

    def loss(temperature: float) -> float:
        return np.log(np.exp(logits / temperature).sum(1)).sum() - (targets * logits).sum() / temperature

    return float(min(TEMPERATURES, key=loss))


def calibrate(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    """The likeliest class stays the same."""
    if temperature == 1:
        return probabilities
    powers = np.maximum(probabilities, FLOOR, dtype=float) ** (1 / temperature)
    return (powers / powers.sum(1, keepdims=True)).astype(np.float32)
