"""`model.json`: what a saved model is. Reading it needs no torch, and trusts nothing in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field
from safetensors import SafetensorError

from hctnet_ray import preprocessing
from hctnet_ray.config.catalogue import method_spec
from hctnet_ray.config.entry import SECTIONS, Entry
from hctnet_ray.config.keys import build
from hctnet_ray.config.stored import missing_settings
from hctnet_ray.errors import InputError
from hctnet_ray.files import read_json

FORMAT = 1
DESCRIPTION, WEIGHTS, EXTRACTOR = "model.json", "model.safetensors", "extractor"
NOTICE = "For research only. This is not a medical device."


class Partition(BaseModel):
    patients: int
    scans: dict[str, int]  # by class
    scores: dict[str, float | None] = {}  # oa, os, op and loss, before calibration


class Provenance(BaseModel):
    run: str
    fold: int
    repeat: int
    seed: int
    synthetic: bool
    fine_tuned_from: str | None  # a run of another study
    versions: dict[str, str]


class Description(BaseModel):
    format: int = FORMAT
    notice: str = NOTICE
    method: str
    classes: list[str]
    settings: dict[str, dict[str, Any]]
    preprocessing: int = preprocessing.REVISION
    facts: dict[str, Any]
    temperature: float = Field(gt=0)
    data: dict[str, Partition]  # by role
    folds_before: dict[str, Partition] = {}  # the test results that stand in for a final model's
    provenance: Provenance

    @classmethod
    def read(cls, folder: Path) -> Self:
        with intact(folder):
            content = read_json(folder / DESCRIPTION)
            if content["format"] != FORMAT or content["preprocessing"] != preprocessing.REVISION:
                raise InputError(
                    f"{folder} was saved by another version of hctnet-ray, whose format or preprocessing "
                    f"differs. Install the version that its {DESCRIPTION} names."
                )
            return cls.model_validate(content)


def read_entry(folder: Path, is_extractor: bool = False) -> Entry:
    description = Description.read(folder)
    needs_extractor = method_spec(description.method).extractor
    if description.settings.keys() - set(SECTIONS) or (is_extractor and needs_extractor):
        raise InputError(f"{folder / DESCRIPTION} is not as it was saved. Copy it again.")
    upstream = read_entry(folder / EXTRACTOR, is_extractor=True) if needs_extractor else None
    names = {"label": "saved", "method": description.method, "upstream": upstream}
    entry = build(Entry, description.settings | names)
    if missing := missing_settings(entry, description.settings):
        raise InputError(f"{folder / DESCRIPTION} lacks {', '.join(missing)}. Copy it again.")
    return entry


@contextmanager
def intact(folder: Path) -> Iterator[None]:
    """Folders get copied between machines, and sometimes not whole."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"The model in {folder} is damaged or incomplete ({cause}). Copy it again."
        ) from None
