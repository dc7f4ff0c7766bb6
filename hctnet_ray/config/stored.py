"""How settings can grow without changing what a stored run or model means.

The defaults of the settings' classes never change, and a new setting's default is the behaviour from before
it existed. `format_1.json` records the settings and the presets of the first release.
"""

import json
from collections.abc import Collection, Mapping
from importlib.resources import files
from typing import Any

from hctnet_ray.config.entry import Entry
from hctnet_ray.config.presets import Recipe

_FORMAT_1 = json.loads((files("hctnet_ray.config") / "format_1.json").read_bytes())
FIRST_SETTINGS = frozenset(_FORMAT_1["settings"])
FIRST_PRESETS = {name: Recipe(**recipe) for name, recipe in _FORMAT_1["presets"].items()}

SPEED_SWITCHES = ("train.compile", "train.cuda_graphs")
SWITCH_POSITIONS = ((), SPEED_SWITCHES[:1], SPEED_SWITCHES[1:], SPEED_SWITCHES)


def fingerprinted_settings(entry: Entry, switched_on: Collection[str] = ()) -> dict[str, Any]:
    """Give the settings by which an entry's runs are known.

    A setting that came after the first release counts only where it differs from its default, so adding one
    renames no run. The speed switches change no result, and count as off unless they are in `switched_on`.
    """
    settings = {}
    for key, value in entry.effective().items():
        if key in SPEED_SWITCHES:
            settings[key] = key in switched_on
        elif key in FIRST_SETTINGS or not _is_default(entry, key):
            settings[key] = value
    return settings


def missing_settings(entry: Entry, saved: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """List what a saved model lacks of the settings that every release stores for such an entry."""
    present = {f"{section}.{name}" for section, values in saved.items() for name in values}
    # A fine-tuned network has no `train.init`, which a model that only predicts cannot tell.
    return sorted(FIRST_SETTINGS.intersection(entry.effective()) - present - {"train.init"})


def _is_default(entry: Entry, key: str) -> bool:
    section, _, name = key.partition(".")
    values = getattr(entry, section)
    return bool(getattr(values, name) == type(values).model_fields[name].default)
