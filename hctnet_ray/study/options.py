"""The options that `cross_validate` and `tune` share with their commands."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

from hctnet_ray.config.resolve import resolve
from hctnet_ray.config.study import StudySettings
from hctnet_ray.config.study_file import read_study_file
from hctnet_ray.storage.mirror import local_file
from hctnet_ray.study.folder import stored_presets
from hctnet_ray.study.origin import find_origin


class Options(TypedDict, total=False):
    """One that is None or absent is left to the study file, and then to the preset."""

    preset: str | None
    config: str | Path | None
    methods: str | Sequence[str] | None
    folds: int | None
    epochs: int | None
    seed: int | None
    repeats: int | None
    gpus_per_run: float | None
    address: str | None
    init_from: str | Path | None
    independent_ids: bool | None
    settings: Mapping[str, Any] | None  # as `--set`: {"train.lr": 1e-3}


_KEYS = {
    "preset": "preset",
    "folds": "split.folds",
    "seed": "seed",
    "repeats": "repeats",
    "gpus_per_run": "resources.gpus_per_run",
    "address": "resources.address",
    "independent_ids": "data.independent_ids",
}


def settings_from(out: str | Path | None = None, /, **options: Unpack[Options]) -> StudySettings:
    """Resolve the options, against the presets of the study in `out` if one has begun there."""
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(
            f"Unknown option {min(unknown)!r}. Use {', '.join(sorted(Options.__optional_keys__))}."
        )
    flags = {key: value for name, key in _KEYS.items() if (value := options.get(name)) is not None}
    config, start = options.get("config"), options.get("init_from")
    return resolve(
        read_study_file(local_file(config)) if config else None,
        flags | dict(options.get("settings") or {}),
        options.get("methods"),
        options.get("epochs"),
        str(start) if start else None,
        find_origin,
        stored_presets(out) if out else None,
    )
