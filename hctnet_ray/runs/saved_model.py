"""A fitted model as a folder that works alone: safetensors weights and JSON."""

import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from hctnet_ray import preprocessing
from hctnet_ray.config.entry import Entry
from hctnet_ray.config.keys import build, nested
from hctnet_ray.errors import InputError
from hctnet_ray.files import read_json, replacing, write_json
from hctnet_ray.methods.interface import Model
from hctnet_ray.methods.registry import method_of
from hctnet_ray.runs.run import Run

FORMAT = 1
DESCRIPTION, WEIGHTS, EXTRACTOR = "model.json", "model.safetensors", "extractor"


def save_model(run: Run, model: Model) -> None:
    folder = run.folder.model
    with replacing(folder / WEIGHTS) as temporary:
        # Copies, because safetensors takes neither channels-last nor shared tensors.
        tensors = {
            name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            for name, tensor in model.weights().items()
        }
        save_file(tensors, temporary)
    if run.upstream:
        shutil.copytree(run.upstream.folder.model, folder / EXTRACTOR, dirs_exist_ok=True)
    description = {
        "format": FORMAT,
        "method": run.entry.method,
        "classes": run.classes,
        "settings": nested(run.entry.effective()),
        "preprocessing": preprocessing.REVISION,
        "facts": model.facts(),
        "provenance": {
            "run": run.fingerprint,
            "fold": run.fold,
            "repeat": run.repeat,
            "seed": run.seed,
            "training_scans": len(run.train),
            "training_patients": run.scans["patient"].iloc[run.train].nunique(),
            "versions": {name: version(name) for name in ("hctnet-ray", "torch", "timm")},
        },
    }
    write_json(folder / DESCRIPTION, description)


def read_description(folder: Path) -> dict[str, Any]:
    description = read_json(folder / DESCRIPTION)
    if description["format"] != FORMAT:
        raise InputError(f"{folder} has format {description['format']}, not {FORMAT}. Upgrade hctnet-ray.")
    return description


def read_entry(folder: Path) -> Entry:
    description = read_description(folder)
    upstream = read_entry(folder / EXTRACTOR) if (folder / EXTRACTOR).exists() else None
    names = {"label": "saved", "method": description["method"], "upstream": upstream}
    return build(Entry, names | description["settings"])


def load_model(folder: Path, device: torch.device) -> Model:
    entry = read_entry(folder)
    upstream = load_model(folder / EXTRACTOR, device) if entry.upstream else None
    return method_of(entry).load(
        load_file(folder / WEIGHTS), read_description(folder)["facts"], device, upstream
    )
