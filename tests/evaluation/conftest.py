import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def make_table():
    """Synthetic test rows of one entry. Tables of one shape have the same scans, whatever their seed."""

    def make(skill=2.0, *, seed=0, classes="ABC", patients=60, folds=5, tested=1, repeats=1, hold_out=False):
        patient = np.repeat(np.arange(patients), 1 + np.arange(patients) * 7 % 11)
        label, part = patient % len(classes), patient // len(classes) % folds
        rng = np.random.default_rng(seed)
        difficulty = rng.normal(size=(patients, len(classes)))
        runs = []
        for fold, repeat in np.ndindex(folds, repeats):
            rows = np.flatnonzero(hold_out | ((part - fold) % folds < tested))
            logits = difficulty[patient[rows]] + rng.normal(size=(len(rows), len(classes)))
            odds = np.exp(logits + skill * np.eye(len(classes))[label[rows]])
            names = np.array(list(classes))
            columns = {
                "fold": fold,
                "repeat": repeat,
                "image": [f"{row}.png" for row in rows],
                "patient": [f"patient{index}" for index in patient[rows]],
                "label": names[label[rows]],
                "prediction": names[odds.argmax(1)],
            }
            probabilities = {f"p_{name}": odds[:, i] / odds.sum(1) for i, name in enumerate(classes)}
            runs.append(pd.DataFrame(columns | probabilities))
        return pd.concat(runs, ignore_index=True)

    return make
