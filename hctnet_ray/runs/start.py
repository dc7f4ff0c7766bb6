"""Finds a network's starting weights and a user's code, and digests them for the run's fingerprint."""

import hashlib
import importlib.util
import sys
from dataclasses import replace
from pathlib import Path

from hctnet_ray.config.catalogue import is_factory
from hctnet_ray.config.entry import Entry
from hctnet_ray.errors import InputError
from hctnet_ray.files import fingerprint
from hctnet_ray.runs.description import WEIGHTS, intact
from hctnet_ray.runs.imports import files_behind, is_own
from hctnet_ray.runs.run import Start

_IMPORTED: dict[Path, str] = {}  # the digest under which this process last used each file


def find_start(entry: Entry) -> Start:
    start = _users_code(entry.method) if is_factory(entry.method) else Start()
    if entry.init_from:
        model = Path(entry.init_from)
        with intact(model):
            digest = fingerprint(start.digest, _digest(model / WEIGHTS))
        files = frozenset(filter(Path.is_file, model.iterdir()))
        return replace(start, weights=model / WEIGHTS, digest=digest, model=model, model_files=files)
    if entry.is_pretrained:
        weights = _published_weights(str(entry.spec.timm))
        return Start(weights=weights, digest=_digest(weights))
    return start


def allow_import(folder: Path | None) -> None:
    if folder and str(folder) not in sys.path:
        sys.path.append(str(folder))


def use_code(start: Start) -> None:
    """Have the next import give the code that was digested, not what a notebook or worker read earlier."""
    allow_import(start.code)
    if all(_IMPORTED.get(file) == start.digest for file in start.editable):
        return
    _IMPORTED.update(dict.fromkeys(start.editable, start.digest))
    files = set(map(str, start.editable))
    for name, module in list(sys.modules.items()):
        if name != "__main__" and getattr(module, "__dict__", {}).get("__file__") in files:
            del sys.modules[name]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _published_weights(name: str) -> Path:
    """Only the driver downloads, once, and only weights that the user named."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if "." not in name:
        import timm

        if not (tag := getattr(timm.get_pretrained_cfg(name), "tag", None)):
            raise InputError(f"timm has no pretrained model {name!r}. Check the name.")
        name += f".{tag}"
    repository, file = f"timm/{name}", "model.safetensors"
    try:
        if isinstance(cached := try_to_load_from_cache(repository, file), str):
            return Path(cached)
        return Path(hf_hub_download(repository, file))
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot get the weights {repository} from huggingface.co ({type(error).__name__}). Check the "
            f"name. Without a connection, run `hf download {repository}` elsewhere and copy its cache here."
        ) from None


def _users_code(method: str) -> Start:
    module = method.partition(":")[0]
    allow_import(Path.cwd())
    try:
        spec = importlib.util.find_spec(module) if module != "__main__" else None
    except ImportError:
        spec = None
    if not (spec and spec.origin and spec.has_location):
        raise InputError(
            f"Cannot import {module} for the method {method}. Put the factory in a file of the current "
            "folder (the job's working folder under `ray job submit`), or install its package."
        )
    file = Path(spec.origin).absolute()
    root = file.parents[module.count(".") + (file.stem == "__init__")]
    files, weights = files_behind(file, root / module.partition(".")[0])
    editable = frozenset(path for path in files if path.is_relative_to(root) and is_own(file))
    start = Start(code=root, editable=editable, digest=fingerprint(sorted(map(_digest, files | weights))))
    use_code(start)
    return start
