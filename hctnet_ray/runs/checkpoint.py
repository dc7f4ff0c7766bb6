"""An unfinished run's state after its last epoch."""

import zipfile
from pathlib import Path
from typing import Any

import torch

from hctnet_ray.files import replacing


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        torch.save(state, file)


def load_checkpoint(path: Path, device: torch.device) -> dict[str, Any] | None:
    """None if there is none or it is damaged: starting again gives the same result."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch.load does not check the checksums that torch.save writes
                return None
    except (FileNotFoundError, zipfile.BadZipFile):
        return None
    return torch.load(path, device, weights_only=True)
