"""What `doctor` finds on one machine: its packages, its GPUs and its cache."""

import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path

from packaging.requirements import Requirement

from hctnet_ray.data.cache import cache_folder
from hctnet_ray.data.cores import cores
from hctnet_ray.errors import InputError
from hctnet_ray.training.gpus import gpu_problem, local_gpus

LITTLE_ROOM = 2e9
REINSTALL = "In a clone of hctnet-ray, run `pip install --upgrade .`"


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    fix: str = ""  # only a problem has one


def examine() -> list[Finding]:
    findings = list(_packages())
    if not any(finding.topic == "torch" for finding in findings):
        findings.append(_gpus())
    findings.append(_dali())
    try:
        return [*findings, writable("Cache", cache_folder(), "set HCTNET_CACHE to another folder")]
    except InputError as error:
        return [*findings, Finding("Cache", "It cannot be used.", str(error))]


def writable(topic: str, folder: Path, otherwise: str) -> Finding:
    """The folder need not exist yet, and is not made."""
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        with tempfile.TemporaryFile(dir=existing, buffering=0) as file:
            file.write(b"0")
    except OSError as error:
        return Finding(topic, f"{folder} cannot be written: {error.strerror}.", f"Mend that, or {otherwise}.")
    free = shutil.disk_usage(existing).free
    return Finding(
        topic,
        f"{folder} has {free / 1e9:,.1f} GB free.",
        f"Make room, or {otherwise}." * (free < LITTLE_ROOM),
    )


def _packages() -> Iterator[Finding]:
    shown = ", ".join(f"{name} {_version(name)}" for name in ("hctnet-ray", "torch", "ray"))
    yield Finding("Versions", f"Python {platform.python_version()}, {shown}.")
    for needed in map(Requirement, metadata.requires("hctnet-ray") or ()):
        # Those with a marker are optional.
        if not needed.marker and not (
            (has := _version(needed.name)) and needed.specifier.contains(has, True)
        ):
            text = f"{needed.name}{needed.specifier} is needed, and {has or 'none'} is installed."
            yield Finding("Versions", text, REINSTALL)
    for module in ("torch", "torchvision", "cv2", "ray"):
        try:
            import_module(module)
        except Exception as error:
            fix = "Install torch and torchvision together, as one build: `pip install -U torch torchvision`"
            yield Finding(module, f"It cannot be imported: {error}", fix if "torch" in module else REINSTALL)


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _gpus() -> Finding:
    if problem := gpu_problem():
        return Finding("GPU", problem.text, problem.fix)
    if local_gpus():
        return _try_gpus()
    return Finding("GPU", f"None. Studies train on {cores()} CPU cores, where `--preset small` suits.")


def _try_gpus() -> Finding:
    import torch

    names = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    for index, name in enumerate(names):
        try:
            ones = torch.ones(1, 1, 3, 3, device=f"cuda:{index}")
            torch.nn.functional.conv2d(ones, ones).item()
        except RuntimeError as error:
            return Finding(
                "GPU",
                f"{name} cannot compute: {str(error).splitlines()[0]}",
                "If nvidia-smi shows it full, free it. Otherwise install a torch built for this card: "
                f"this one is for {', '.join(torch.cuda.get_arch_list())}.",
            )
    return Finding("GPU", f"{', '.join(names)}, with CUDA {torch.version.cuda}.")


def _dali() -> Finding:
    from PIL import Image

    try:
        from hctnet_ray.data import dali

        if not dali.installed():
            return Finding("DALI", "Not installed. Pillow decodes the same pixels.")
        with tempfile.TemporaryDirectory() as folder:
            Image.new("L", (8, 8), 7).save(path := Path(folder, "scan.png"))
            if not dali.Decoder(1, None, gpu=False)([path]):
                raise RuntimeError("it refused a PNG file")
    except Exception as error:
        fix = "Install nvidia-dali-cuda120 again, or uninstall it: Pillow then decodes the same pixels."
        return Finding("DALI", f"It does not work: {error}", fix)
    return Finding("DALI", "It decodes.")
