"""Synthetic results with every part that a report can show."""

import numpy as np
import pandas as pd
import pytest

from hctnet_ray.config.features import MlpSettings, SelectionSettings
from hctnet_ray.config.input import InputSettings
from hctnet_ray.config.model import ModelSettings
from hctnet_ray.config.train import TrainSettings
from hctnet_ray.reporting.examples import choose_examples
from hctnet_ray.reporting.results import EntryResults, Example, Results, Timing


def rotation(classes, folds, patients):
    patient = np.repeat(np.arange(patients), 2)
    splits = pd.DataFrame(
        {
            "image": [f"secret-scan-{row}.png" for row in range(len(patient))],
            "patient": [f"secret-patient-{number}" for number in patient],
            "label": np.array(classes)[patient % len(classes)],
        }
    )
    parts = max(folds, 3)
    for fold in range(folds):
        part = (patient // len(classes) - fold) % parts
        splits[f"fold_{fold}"] = np.array(["test", "validation", "train"])[np.minimum(part, 2)]
    return splits


def predict(splits, classes, skill, rng, role="test", repeats=1):
    runs = [
        splits.loc[splits[name] == role, ["image", "patient", "label"]].assign(fold=fold, repeat=repeat)
        for fold, name in enumerate(splits.columns[3:])
        for repeat in range(repeats)
    ]
    table = pd.concat(runs, ignore_index=True)
    truth = np.eye(len(classes))[pd.Index(classes).get_indexer(table["label"])]
    odds = np.exp(2 * (rng.normal(size=truth.shape) + skill * truth))
    table["prediction"] = np.array(classes)[odds.argmax(1)]
    table[[f"p_{name}" for name in classes]] = odds / odds.sum(1, keepdims=True)
    return table


def extras(splits, classes, skill, test, rng):
    runs = test[["fold", "repeat"]].drop_duplicates()
    curves = runs.merge(pd.DataFrame({"epoch": range(1, 9)}), how="cross")
    loss = 1.4 * np.exp(-curves["epoch"] * skill / 8) + rng.uniform(0, 0.1, len(curves))
    evidence = np.outer(np.hanning(48), np.hanning(64))
    examples = [
        Example(
            rng.integers(0, 255, (48, 64), np.uint8),
            row["label"],
            {c: row[f"p_{c}"] for c in classes},
            evidence,
        )
        for _, row in choose_examples(test, classes).iterrows()
    ]
    sections = {"input": InputSettings(), "model": ModelSettings(), "train": TrainSettings(epochs=8)}
    sections |= {"selection": SelectionSettings(), "mlp": MlpSettings()}
    return {
        "validation": predict(splits, classes, skill + 0.2, rng, "validation"),
        "description": "a made-up classifier",
        "settings": {name: section.model_dump(mode="json") for name, section in sections.items()},
        "parameters": 290_000,
        "curves": curves.assign(train_loss=loss, validation_loss=loss + 0.2, validation_oa=1 - loss / 2),
        "noisy": {psnr: predict(splits, classes, skill * psnr / 30, rng) for psnr in (26.91, 20.0, 15.0)},
        "timing": Timing(skill, 1.6, 32, "Made-up CPU"),
        "kept_features": {fold: ["rnfl_mean_um", f"hurst_{fold % 2}"] for fold in runs["fold"]},
        "examples": examples,
    }


def search(rng):
    status = ["completed", "stopped", "stopped", "diverged", "completed", "stopped"] * 2
    lr = 10 ** rng.uniform(-4.5, -2.5, 12)
    score = np.where(np.array(status) == "diverged", np.nan, 0.9 - 0.2 * (np.log10(lr) + 3.5) ** 2)
    settings = {"patch_size": rng.choice([2, 4, 8], 12), "depth": rng.integers(2, 14, 12), "lr": lr}
    outcome = {"score": score, "epochs": 4, "status": status, "seconds": rng.uniform(9, 90, 12).cumsum()}
    return pd.DataFrame({"trial": range(12), **settings, **outcome})


def synthetic_results(skills, classes=("CNV", "DME", "NORMAL"), folds=3, repeats=1, patients=120, full=False):
    rng = np.random.default_rng(0)
    splits, entries = rotation(classes, folds, patients), []
    for label, skill in skills.items():
        test = predict(splits, classes, skill, rng, repeats=repeats)
        parts = extras(splits, classes, skill, test, rng) if full else {}
        entries.append(EntryResults(label, test, method=label, **parts))
    if not full:
        return Results(classes, entries, splits=splits)
    mean = rng.normal(90, 9, len(splits)) - 20 * (splits["label"] == classes[0])
    thickness = {"rnfl_mean_um": mean, "rnfl_max_um": rng.normal(2 * mean, 20), "rnfl_share_0_to_58_um": 0.0}
    return Results(
        classes,
        entries,
        splits=splits,
        synthetic=True,
        warnings=["The settings were chosen on these patients."],
        thickness=pd.DataFrame({"label": splits["label"], **thickness}),
        searches={"hctnet": search(rng)},
        provenance={"hctnet-ray": "0.1.0"},
    )


@pytest.fixture(scope="session")
def make_results():
    """Entries by label and skill: 0 guesses, and 3 is nearly always right."""
    return synthetic_results
