"""Cross-validation as Ray's guides would have it written: the peer that `study.py` times us against.

    python benchmarks/plain_ray.py DATA STUDY [--bf16 | --cached]

STUDY is a folder with `splits.csv` and `study.yaml`, from which it takes the folds, the sizes and the recipe.
Each fold is a `TorchTrainer` on one GPU or one core. `--cached` decodes each scan once for all folds, and
trains channels-last, in bf16 where the device has it. The last line is JSON.
"""

import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hctnet_ray.distributed.privacy import private_environment

SCRATCH = Path(tempfile.gettempdir(), "plain-ray")
if __name__ == "__main__":
    os.environ.update(private_environment(SCRATCH))  # Ray's network defaults off, which changes no speed
    os.environ["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = "0.25"  # as ours; at 2 s, a short epoch waits to report

import numpy as np
import pandas as pd
import ray
import ray.train.torch
import torch
import yaml
from PIL import Image
from plain_model import PlainHCTNet
from ray.train.backend import Backend
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2


def decode(path, size):
    return Image.open(path).convert("L").resize(size[::-1], Image.Resampling.BILINEAR)


class Scans(Dataset):
    def __init__(self, root, decoded, table, classes, size, recipe=None):
        self.decoded, self.rows = decoded, list(table.index)
        self.paths = [root / image for image in table["image"]]
        self.labels = [classes.index(label) for label in table["label"]]
        self.size, self.recipe, self.mean, self.deviation = size, recipe, 0.0, 1.0
        steps = []
        if recipe and recipe["flip"]:
            steps.append(v2.RandomHorizontalFlip())
        if recipe and (recipe["rotate"] or recipe["shift"] or recipe["zoom"]):
            scale, bilinear = (1 - recipe["zoom"], 1 + recipe["zoom"]), v2.InterpolationMode.BILINEAR
            steps.append(v2.RandomAffine(recipe["rotate"], [recipe["shift"]] * 2, scale, None, bilinear))
        self.transform = v2.Compose([*steps, v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True)])

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        if self.decoded is None:
            image = decode(self.paths[index], self.size)
        else:
            image = Image.fromarray(self.decoded[self.rows[index]])
        scan = self.transform(image)
        if self.recipe and (self.recipe["intensity"] or self.recipe["noise"]):
            gamma, gain, noise = np.random.uniform(-1, 1, 3).tolist()
            scan = scan ** (1 + gamma * self.recipe["intensity"]) * (1 + gain * self.recipe["intensity"])
            scan = (scan + torch.randn_like(scan) * noise * self.recipe["noise"]).clamp(0, 1)
        return (scan - self.mean) / self.deviation, self.labels[index]


def optimiser_for(model, recipe, steps):
    if recipe["optimizer"] == "adamw":
        spared = {True: [], False: []}
        for weight in model.parameters():
            spared[weight.ndim not in (2, 4)].append(weight)
        groups = [{"params": spared[False]}, {"params": spared[True], "weight_decay": 0}]
        optimiser = torch.optim.AdamW(groups, recipe["lr"], weight_decay=recipe["weight_decay"])
    else:
        optimiser = torch.optim.Adam(model.parameters(), recipe["lr"], weight_decay=recipe["weight_decay"])
    schedules = torch.optim.lr_scheduler
    if recipe["schedule"] == "one-cycle":
        total = steps * recipe["epochs"]
        return optimiser, schedules.OneCycleLR(
            optimiser, recipe["lr"], total, pct_start=0.2, cycle_momentum=False
        )
    return optimiser, schedules.StepLR(optimiser, steps * recipe["step_epochs"], recipe["step_factor"])


@torch.no_grad()
def score(model, loader, autocast, flip=False):
    model.eval()
    loss = right = count = 0
    for scans, labels in loader:
        with autocast:
            answers = model(scans).float().softmax(1)
            answers = (answers + model(scans.flip(3)).float().softmax(1)) / 2 if flip else answers
        loss += torch.nn.functional.nll_loss(answers.log(), labels, reduction="sum")
        right, count = right + (answers.argmax(1) == labels).sum(), count + len(labels)
    return float(loss) / count, float(right) / count


def train_fold(config):
    study, splits, device = config["study"], config["splits"], ray.train.torch.get_device()
    recipe, size, on_gpu = (
        study["train"],
        (study["input"]["height"], study["input"]["width"]),
        device.type == "cuda",
    )
    classes, roles = sorted(set(splits["label"])), splits[f"fold_{config['fold']}"]
    torch.manual_seed(config["fold"])
    files = config["root"], config["decoded"] and ray.get(config["decoded"])
    sample = Scans(*files, splits[roles == "train"].sample(frac=1, random_state=0)[:100], classes, size)
    pixels = torch.stack([sample[index][0] for index in range(len(sample))])

    def loader(role):
        trains = role == "train"
        scans = Scans(*files, splits[roles == role], classes, size, recipe if trains else None)
        scans.mean, scans.deviation = pixels.mean().item(), pixels.std().item()
        lone_last = trains and len(scans) % recipe["batch_size"] == 1
        options = {"num_workers": config["workers"], "pin_memory": on_gpu, "persistent_workers": True}
        return ray.train.torch.prepare_data_loader(
            DataLoader(scans, recipe["batch_size"], shuffle=trains, drop_last=lone_last, **options)
        )

    train, validation = loader("train"), loader("validation")
    model = ray.train.torch.prepare_model(PlainHCTNet(len(classes), size, study["model"]))
    if config["decoded"]:
        model.to(memory_format=torch.channels_last)
    for layer in model.modules() if recipe["init"] == "xavier" else ():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                torch.nn.init.zeros_(layer.bias)
    counts = splits["label"][roles == "train"].value_counts()[classes].to_numpy()
    weights = torch.tensor(counts ** -float(recipe["class_balance"]), dtype=torch.float32, device=device)
    criterion = torch.nn.CrossEntropyLoss(weights, label_smoothing=recipe["label_smoothing"])
    optimiser, schedule = optimiser_for(model, recipe, len(train))
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=on_gpu or config["bf16"])
    from torch.backends import cudnn  # here, since Ray cannot pickle it

    cudnn.benchmark = True
    best = float("inf"), None
    for _ in range(recipe["epochs"]):
        model.train()
        for scans, labels in train:
            with autocast:
                loss = criterion(model(scans), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        loss, accuracy = score(model, validation, autocast)
        if recipe["keep"] == "last" or loss < best[0]:
            best = loss, {name: value.clone() for name, value in model.state_dict().items()}
        with tempfile.TemporaryDirectory() as folder:
            torch.save(
                {"model": model.state_dict(), "optimiser": optimiser.state_dict()}, f"{folder}/state.pt"
            )
            ray.train.report({"loss": loss, "oa": accuracy}, ray.train.Checkpoint.from_directory(folder))
    model.load_state_dict(best[1])
    return score(model, loader("test"), autocast, recipe["flip_test"])[1]


class OneWorker(ray.train.torch.TorchConfig):
    backend_cls = Backend  # a process group would listen on every interface


def main(data, folder):
    study = yaml.safe_load((folder / "study.yaml").read_text())
    for section in "input", "model", "train":
        study[section] = study.get(section, {}) | study["methods"][0].get(section, {})
    splits = pd.read_csv(folder / "splits.csv", dtype=str, keep_default_na=False)
    ray.init(
        "local",
        log_to_driver=False,
        runtime_env={"env_vars": {"PYTHONPATH": str(Path(__file__).resolve().parent)}},
    )
    cpus, gpus = (int(ray.cluster_resources().get(name, 0)) for name in ("CPU", "GPU"))
    shared = {"study": study, "splits": splits, "root": data, "workers": min(12, cpus // gpus) if gpus else 1}
    shared |= {"bf16": "--bf16" in sys.argv, "decoded": None}
    if "--cached" in sys.argv:
        size = study["input"]["height"], study["input"]["width"]
        with ThreadPoolExecutor(cpus) as pool:
            decoded = pool.map(lambda image: np.asarray(decode(data / image, size)), splits["image"])
            shared["decoded"] = ray.put(np.stack(list(decoded)))
        shared["bf16"] = bool(torch.cpu.get_capabilities().get("avx512_bf16"))

    def fit(fold):
        return (
            ray.train.torch.TorchTrainer(
                train_fold,
                train_loop_config=shared | {"fold": fold},
                torch_config=OneWorker(),
                scaling_config=ray.train.ScalingConfig(num_workers=1, use_gpu=gpus > 0),
                run_config=ray.train.RunConfig(
                    f"fold_{fold}", storage, checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2)
                ),
            )
            .fit()
            .return_value
        )

    with tempfile.TemporaryDirectory() as storage, ThreadPoolExecutor(gpus or cpus) as pool:
        scores = list(pool.map(fit, range(splits.columns.str.startswith("fold_").sum())))
    ray.shutdown()
    print(json.dumps({"oa": sum(scores) / len(scores)}))


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:3]))
