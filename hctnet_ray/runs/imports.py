"""The files on which a user's code depends, as far as reading it tells."""

import ast
import importlib.util
import os
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hctnet_ray.errors import InputError

_WEIGHTS = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".npy", ".npz")


def files_behind(file: Path, package: Path) -> tuple[set[Path], set[Path]]:
    """Sources, and weights. Of installed packages only its own is followed, or all of torch would be read."""
    files, weights, queue = {file}, set[Path](), [file]
    while queue:
        tree = _parsed(source := queue.pop())
        found = {path for path in _imported(tree, source) if path.is_relative_to(package) or is_own(path)}
        queue += found - files
        files |= found
        weights.update(_named_weights(tree, source))
    return files, weights


def is_own(file: Path) -> bool:
    """Neither installed, nor Python's, nor ours."""
    others = Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1]
    return not (
        any(part.endswith("-packages") for part in file.parts) or any(map(file.is_relative_to, others))
    )


def _parsed(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes(), str(file))
    except SyntaxError as error:
        raise InputError(f"Cannot read {file}, line {error.lineno}: {error.msg}.") from None


def _imported(tree: ast.Module, file: Path) -> Iterator[Path]:
    """The Python files that it imports."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
        else:
            continue
        for parts in (list(filter(None, name.split("."))) for name in names):
            level = getattr(node, "level", 0)
            for path in [file.parents[level - 1]] if level else _homes(parts[0]):
                for part in parts:
                    path /= part
                    yield from filter(Path.is_file, (path.with_suffix(".py"), path / "__init__.py"))


def _homes(name: str) -> list[Path]:
    """The folders that hold a top-level module or package, which is not imported."""
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(name):
            places = spec.submodule_search_locations or [spec.origin or ""] * spec.has_location
            return [Path(place).absolute().parent for place in places]
    return []


def _named_weights(tree: ast.Module, file: Path) -> Iterator[Path]:
    """The files of weights whose paths it spells out."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.endswith(_WEIGHTS):
            paths = (
                folder / node.value.replace("~/", f"{Path.home()}/") for folder in (Path.cwd(), file.parent)
            )
            yield from filter(os.path.isfile, paths)
