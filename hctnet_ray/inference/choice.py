"""Which saved models a folder and a few options mean."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, Self, TypeVar

from pydantic import BaseModel

from hctnet_ray.config.catalogue import suggestion
from hctnet_ray.config.entry import default_label
from hctnet_ray.errors import InputError
from hctnet_ray.files import read_json
from hctnet_ray.runs.description import DESCRIPTION, FORMAT, intact, read_entry
from hctnet_ray.runs.run import FINAL, place
from hctnet_ray.storage.mirror import Mirror
from hctnet_ray.storage.remote import Remote

INDEX = "ensemble.json"
Fold = int | Literal["final"] | None
Found = TypeVar("Found", Path, Path | None)
_MEMBER = re.compile(r"fold_(\d+)(?:_repeat_(\d+))?")


class Index(BaseModel):
    """What `models/<label>/` knows of itself."""

    format: int = FORMAT
    members: list[str]  # those that the study planned
    metric: str
    validation: float | None = None  # the mean of `metric`; None unless every fold has one
    loss: float | None = None
    warnings: list[str] = []  # the study's, about its scores

    @classmethod
    def read(cls, folder: Path) -> Self:
        with intact(folder):
            return cls.model_validate(read_json(folder / INDEX))


def find_method(source: str | Path, method: str | None = None) -> Path:
    """The folder of a method's models, or of one model.

    `source` is a study, its `models`, a method's folder or one model's. Among several methods, the one of
    best validation score is taken unless `method` names another.
    """
    return _fetched(source, lambda folder: _find_method(folder, method, source))


def _find_method(folder: Path, method: str | None, source: str | Path) -> Path:
    source = str(Remote.of(source) or source)  # without its keys
    if (folder / DESCRIPTION).exists() or (folder / INDEX).exists():
        if method and _label(method) not in (folder.name, _label(read_entry(saved_in(folder)[0]).method)):
            raise InputError(f"{source} holds another method than {method}. Give the study's folder.")
        return folder
    found = methods_in(folder)
    if not found:
        raise InputError(
            f"{source} holds no trained model. Give the folder that was --out of a finished `hctnet cv`, "
            "or a folder from its models/."
        )
    if method:
        if _label(method) not in found:
            raise InputError(
                f"{source} has no model {method!r}.{suggestion(method, list(found))} "
                f"It has {', '.join(found)}."
            )
        return found[_label(method)]
    return max(found.values(), key=_standing)


def find_network(source: str | Path, method: str | None = None) -> Path | None:
    """As `find_method`, but among networks only, and `method` is no label."""
    return _fetched(source, lambda folder: _find_network(folder, method, source))


def _find_network(folder: Path, method: str | None, source: str | Path) -> Path | None:
    best = _find_method(folder, None, source)
    is_alone = best == folder
    entries = {
        path: read_entry(saved_in(path)[0])
        for path in ([best] if is_alone else methods_in(best.parent).values())
    }
    fitting = [path for path, entry in entries.items() if entry.is_network and method in (None, entry.method)]
    return fitting[0] if len(fitting) == 1 else max(fitting, key=_standing, default=None)


def _fetched(source: str | Path, choose: Callable[[Path], Found]) -> Found:
    """Of a remote study, the descriptions are fetched first, and then only the models that they lead to."""
    if not (remote := Remote.of(source)):
        return choose(Path(source).expanduser().absolute())
    mirror = Mirror(remote, "models")
    with mirror.lock, remote.reaching():
        models = mirror.folder / "models" if "models" in remote.names() else mirror.folder
        mirror.pull(models, lambda name: name.endswith((INDEX, DESCRIPTION)))
        if found := choose(mirror.folder):
            mirror.pull(found)
        return found


def methods_in(study: Path) -> dict[str, Path]:
    models = study / "models" if (study / "models").is_dir() else study
    return {index.parent.name: index.parent for index in sorted(models.glob(f"*/{INDEX}"))}


def saved_in(folder: Path) -> list[Path]:
    """Every model in a method's folder: the folds in order, then the final one."""
    if (folder / DESCRIPTION).exists():
        return [folder]
    names = [match for path in folder.iterdir() if (match := _MEMBER.fullmatch(path.name))]
    ordered = [match[0] for match in sorted(names, key=lambda match: (int(match[1]), int(match[2] or 0)))]
    if found := [folder / name for name in (*ordered, FINAL) if (folder / name).is_dir()]:
        return found
    raise InputError(f"{folder} holds no trained model. Copy it again, with the folders in it.")


def choose_members(folder: Path, fold: Fold = None) -> list[Path]:
    """The folds' models, unless `fold` names one."""
    saved = saved_in(folder)
    if fold is None and saved == [folder]:
        return saved
    names = [path.name for path in saved]
    if fold is None:
        if missing := [name for name in Index.read(folder).members if name not in names]:
            raise InputError(
                f"The ensemble in {folder} lacks {', '.join(missing)}. Run the study's command again to "
                f"train what failed, or choose one of {_choices(names)} with --fold."
            )
        return [path for path in saved if path.name != FINAL]
    if (name := FINAL if fold == FINAL else place(int(fold), 0)) in names:
        return [saved[names.index(name)]]
    if saved == [folder]:
        raise InputError(f"{folder} is a single model. Leave out --fold.")
    if fold == FINAL:
        raise InputError(
            f"{folder} has no final model. Run the study's command again with --final-method {folder.name}."
        )
    raise InputError(f"{folder} has no fold {fold}. Use one of {_choices(names)}.")


def _choices(names: Sequence[str]) -> str:
    return ", ".join(name.removeprefix("fold_") for name in names if "repeat" not in name)


def _label(method: str) -> str:
    return default_label(method.strip())


def _standing(folder: Path) -> tuple[float, float]:
    """Small validation sets often tie, and then the loss decides."""
    index = Index.read(folder)
    return -1 if index.validation is None else index.validation, -(
        float("inf") if index.loss is None else index.loss
    )
