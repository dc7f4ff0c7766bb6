"""`models/<label>/`: each entry's saved models, with their cards."""

import filecmp
import os
import shutil
from pathlib import Path
from statistics import mean

from hctnet_ray.config.catalogue import is_factory
from hctnet_ray.files import write_json, write_text
from hctnet_ray.inference.card import CARD, model_card
from hctnet_ray.inference.choice import INDEX, Index, saved_in
from hctnet_ray.runs.description import Description, read_entry
from hctnet_ray.runs.folder import RunFolder
from hctnet_ray.runs.run import FINAL, place
from hctnet_ray.study.manifest import EntryRecord, Manifest


def publish_models(study: Path, manifest: Manifest, metric: str) -> None:
    for entry in manifest.entries:
        folder = study / "models" / entry.label
        for run, source in entry.finished(study):
            publish(source, folder / place(run.fold, run.repeat))
        if folder.exists():
            write_json(folder / INDEX, _index(folder, entry, metric, manifest.warnings).model_dump())
            write_cards(folder)


def publish(run: RunFolder, target: Path) -> None:
    """Files are hard links where the file system has them, so they take no more room."""

    def link(source: str, target: str) -> None:
        if Path(target).exists() and filecmp.cmp(source, target):
            return
        Path(target).unlink(missing_ok=True)
        try:
            os.link(source, target)
        except OSError:
            shutil.copy(source, target)

    shutil.copytree(run.model, target, copy_function=link, dirs_exist_ok=True)


def write_cards(folder: Path) -> None:
    saved = saved_in(folder)
    folds, entry = [path for path in saved if path.name != FINAL], read_entry(saved[0])
    method = (entry.upstream or entry).method
    usage = "hctnet predict THIS_FOLDER scans/ --out predictions.csv" + f" --factory {method}" * is_factory(
        method
    )
    write_text(folder / CARD, model_card(f"{folder.name}, the ensemble of the folds", folds, usage))
    for path in saved:
        write_text(path / CARD, model_card(f"{folder.name}, {path.name.replace('_', ' ')}", [path], usage))


def _index(folder: Path, entry: EntryRecord, metric: str, warnings: list[str]) -> Index:
    index = Index(
        members=[place(run.fold, run.repeat) for run in entry.runs], metric=metric, warnings=warnings
    )
    if all((folder / name).exists() for name in index.members):
        parts = [Description.read(folder / name).data.get("validation") for name in index.members]
        # Precision is undefined where a class was never predicted, which must not favour a method.
        index.validation, index.loss = (
            mean(part.scores[name] or 0 for part in parts if part) for name in (metric, "loss")
        )
    return index
