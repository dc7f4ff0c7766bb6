"""Batch prediction with one model, against a plain eager loop that gives the same answers.

    python benchmarks/predict.py STUDY DATA

STUDY is a study of `hctnet`, and DATA a folder of scans. The plain loop decodes with Pillow, takes the
retina crop from us if the model has one, and runs batches of 32 on all cores. Both are timed inside a
process, imports left out, and ours also as a command. The last line is JSON.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from plain_model import PlainHCTNet

import hctnet_ray
from hctnet_ray.config.keys import nested
from hctnet_ray.data.cores import lots
from hctnet_ray.preprocessing import prepare


@torch.no_grad()
def plain(member, paths: list[Path]) -> np.ndarray:
    entry, weights, device = member.entry, member.model.weights(), member.model.classifier.mean.device
    size = entry.input.height, entry.input.width
    model = PlainHCTNet(len(member.description.classes), size, nested(entry.effective())["model"])
    model.load_state_dict({name[8:]: value for name, value in weights.items() if name.startswith("network.")})
    model.to(device).eval()

    def read(path: Path) -> np.ndarray:
        image = Image.open(path).convert("L")
        if entry.input.crop == "retina":
            return prepare(np.asarray(image), *size, "retina")[0]
        return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))

    answers = []
    for batch in lots(paths, 32):
        scans = torch.from_numpy(np.stack(list(map(read, batch)))).to(device)[:, None] / 255
        scans = (scans - weights["mean"]) / weights["deviation"]
        views = [scans, scans.flip(3)] if entry.train.flip_test else [scans]
        answers.append(sum(model(view).softmax(1) for view in views).cpu().numpy() / len(views))
    return np.concatenate(answers)


def main(study: str, data: str) -> None:
    model = hctnet_ray.load_model(study, method="hctnet", fold=0, calibrated=False)
    began = time.perf_counter()
    table = model.predict(data)
    result = {"scans": len(table), "ours_s": time.perf_counter() - began}
    began = time.perf_counter()
    answers = plain(model.members[0], [Path(data, image) for image in table["image"]])
    result["plain_s"] = time.perf_counter() - began
    result["same_answers"] = float((answers.argmax(1) == table.filter(like="p_").to_numpy().argmax(1)).mean())
    with tempfile.TemporaryDirectory() as folder:
        command = ["predict", study, data, "--method", "hctnet", "--fold", "0", "--out", f"{folder}/out.csv"]
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "hctnet_ray", *command], check=True, capture_output=True)
        result["command_s"] = time.perf_counter() - began
    print(json.dumps({name: round(value, 3) for name, value in result.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
