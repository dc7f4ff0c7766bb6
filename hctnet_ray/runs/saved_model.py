"""A fitted model as a folder that works alone: safetensors and JSON."""

import shutil
from collections.abc import Collection, Mapping
from importlib.metadata import version
from pathlib import Path
from statistics import median

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from hctnet_ray.config.catalogue import is_factory
from hctnet_ray.config.keys import nested
from hctnet_ray.errors import InputError
from hctnet_ray.evaluation.metrics import confusion, overall
from hctnet_ray.files import replacing, write_json
from hctnet_ray.methods.interface import Inputs, Model, log_loss
from hctnet_ray.methods.registry import method_of
from hctnet_ray.runs.calibration import fit_temperature
from hctnet_ray.runs.description import (
    DESCRIPTION,
    EXTRACTOR,
    WEIGHTS,
    Description,
    Partition,
    Provenance,
    intact,
    read_entry,
)
from hctnet_ray.runs.familiarity import Familiarity
from hctnet_ray.runs.run import Run
from hctnet_ray.runs.seen import write_seen


def save_weights(model: Model, folder: Path) -> None:
    with replacing(folder / WEIGHTS) as temporary:
        # Copies, because safetensors takes neither channels-last nor shared tensors.
        tensors = {
            name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            for name, tensor in model.weights().items()
        }
        save_file(tensors, temporary)


def describe_model(run: Run, model: Model, inputs: Inputs, answers: Mapping[str, np.ndarray]) -> None:
    """Write all that makes a run's saved weights a model that works alone.

    `answers` are the model's probabilities for the run's validation and test rows, where it has any.
    """
    folder, before = run.folder.model, [fold.folder.model for fold in run.folds_before]
    ancestors = [run.start.model] if run.start.model else []
    if run.upstream:
        ancestors.append(shutil.copytree(run.upstream.folder.model, folder / EXTRACTOR, dirs_exist_ok=True))
    write_seen(
        folder, run.scans.iloc[np.concatenate([run.train, run.validation])], run.fingerprint, ancestors
    )
    Familiarity.fit(inputs, run.train, run.validation, list(map(Familiarity.read, before))).write(folder)
    if before:
        temperature = median(Description.read(fold).temperature for fold in before)
    else:
        temperature = fit_temperature(answers["validation"], run.labels(run.validation))
    roles = {"train": run.train, "validation": run.validation, "test": run.test}
    description = Description(
        method=run.entry.method,
        classes=list(run.classes),
        settings=nested(run.entry.effective()),
        facts=model.facts(),
        temperature=temperature,
        data={role: _partition(run, rows, answers.get(role)) for role, rows in roles.items() if len(rows)},
        folds_before={f.place: Description.read(f.folder.model).data["test"] for f in run.folds_before},
        provenance=Provenance(
            run=run.fingerprint,
            fold=run.fold,
            repeat=run.repeat,
            seed=run.seed,
            synthetic=run.synthetic,
            fine_tuned_from=Description.read(run.start.model).provenance.run if run.start.model else None,
            versions={name: version(name) for name in ("hctnet-ray", "torch", "timm")},
        ),
    )
    write_json(folder / DESCRIPTION, description.model_dump())


def _partition(run: Run, rows: np.ndarray, probabilities: np.ndarray | None) -> Partition:
    labels, classes, scores = run.labels(rows), len(run.classes), {}
    if probabilities is not None:
        scores = overall(confusion(labels, probabilities.argmax(1), classes))
        scores["loss"] = log_loss(probabilities, labels)
    return Partition(
        patients=run.scans["patient"].iloc[rows].nunique(),
        scans=dict(zip(run.classes, np.bincount(labels, minlength=classes).tolist(), strict=True)),
        scores={name: None if np.isnan(value) else float(value) for name, value in scores.items()},
    )


def load_model(folder: Path, device: torch.device, factories: Collection[str] = ()) -> Model:
    """A user's factory is imported only if it is among `factories`: a folder must not choose what runs."""
    entry = read_entry(folder)
    if is_factory(entry.method) and entry.method not in factories:
        raise InputError(
            f"The model in {folder} is built by {entry.method}, and importing that runs its code. If you "
            f"trust it, add --factory {entry.method}"
        )
    upstream = load_model(folder / EXTRACTOR, device, factories) if entry.upstream else None
    with intact(folder):
        weights = load_file(folder / WEIGHTS)
    try:
        return method_of(entry).load(weights, Description.read(folder).facts, device, upstream)
    except ModuleNotFoundError as error:
        if not is_factory(entry.method):
            raise
        raise InputError(
            f"Cannot import {error.name} for {entry.method}. A model's folder holds no code: put the "
            "factory's files in the current folder, or install its package."
        ) from None
