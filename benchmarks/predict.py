"""Batch prediction with one model, against a plain eager loop that gives the same answers.

    python benchmarks/predict.py STUDY DATA

STUDY is a study of `hctnet`, and DATA a folder of scans. The plain loop decodes with Pillow, takes the retina
crop from us if the model has one, and runs batches of 32 on all cores; it is also timed with a `DataLoader`'s
workers. Times leave out imports and loading the model, but for the commands'. The last line is JSON.
"""

import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from plain_model import PlainHCTNet
from safetensors.torch import load_file
from torch.utils.data import DataLoader

import hctnet_ray
from hctnet_ray.config.keys import nested
from hctnet_ray.data.cores import cores
from hctnet_ray.preprocessing import prepare
from hctnet_ray.runs.description import WEIGHTS, read_entry


def read(path: Path, settings) -> torch.Tensor:
    image = Image.open(path).convert("L")
    if settings.crop == "retina":
        return torch.from_numpy(prepare(np.asarray(image), settings.height, settings.width, "retina")[0])
    return torch.from_numpy(
        np.array(image.resize((settings.width, settings.height), Image.Resampling.BILINEAR))
    )


@torch.no_grad()
def plain(folder: Path, device: torch.device, paths: list[Path], workers: int) -> tuple[np.ndarray, float]:
    entry, weights = read_entry(folder), load_file(folder / WEIGHTS, str(device))
    size = entry.input.height, entry.input.width
    model = PlainHCTNet(len(weights["network.head.bias"]), size, nested(entry.effective())["model"])
    model.load_state_dict({name[8:]: value for name, value in weights.items() if name.startswith("network.")})
    model.to(device).eval()
    began, answers = time.perf_counter(), []
    collate = partial(stacked, entry.input)
    for batch in DataLoader(
        paths,
        32,
        num_workers=workers,
        collate_fn=collate,
        multiprocessing_context="fork" if workers else None,
    ):
        scans = (batch.to(device)[:, None] / 255 - weights["mean"]) / weights["deviation"]
        views = [scans, scans.flip(3)] if entry.train.flip_test else [scans]
        answers.append(sum(model(view).softmax(1) for view in views).cpu().numpy() / len(views))
    return np.concatenate(answers), time.perf_counter() - began


def stacked(settings, paths: list[Path]) -> torch.Tensor:
    return torch.stack([read(path, settings) for path in paths])


def main(study: str, data: str) -> None:
    model = hctnet_ray.load_model(study, method="hctnet", fold=0, calibrated=False)
    began = time.perf_counter()
    table = model.predict(data)
    result = {"scans": len(table), "ours_s": time.perf_counter() - began}
    paths = [Path(data, image) for image in table["image"]]
    member = model.members[0]
    for name, workers in ("plain_s", 0), ("with_workers_s", cores()):
        # In a process of its own, since loading our model changes how glibc keeps memory.
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            answers, result[name] = fresh.submit(plain, member.folder, member.device, paths, workers).result()
    result["same_answers"] = float((answers.argmax(1) == table.filter(like="p_").to_numpy().argmax(1)).mean())
    for name, scans in ("command", data), ("one_scan", paths[0]):
        with tempfile.TemporaryDirectory() as folder:
            options = ["--method", "hctnet", "--fold", "0", "--out", f"{folder}/out.csv"]
            began = time.perf_counter()
            command = [sys.executable, "-m", "hctnet_ray", "predict", study, scans, *options]
            subprocess.run(command, check=True, capture_output=True)
            result[f"{name}_s"] = time.perf_counter() - began
    print(json.dumps({name: round(value, 3) for name, value in result.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
