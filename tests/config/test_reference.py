"""`docs/settings.md` is written from the settings themselves: `python tests/config/test_reference.py`."""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from hctnet_ray.config.entry import Entry
from hctnet_ray.config.keys import sections_of
from hctnet_ray.config.presets import PRESETS
from hctnet_ray.config.resolve import resolve
from hctnet_ray.config.study import StudySettings

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"
OPENING = """# Settings

Give any of these in a [study file](studies.md#study-files), or as `--set section.key=value`. The presets'
values are HCTNet's; [methods](methods.md) says where others differ. `null` unsets one.
"""


def cell(value):
    return "" if value in (None, [], {}) else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def table(title, fields, columns):
    lines = [
        f"\n## {title}\n",
        f"| Setting | {' | '.join(columns)} | Meaning |",
        "|---" * (len(columns) + 2) + "|",
    ]
    for name, field in fields.items():
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        meaning = field.description + (f" One of {', '.join(map(cell, choices))}." if choices else "")
        lines.append(
            f"| `{name}` | {' | '.join(cell(values[name]) for values in columns.values())} | {meaning} |"
        )
    return "\n".join(lines) + "\n"


def reference():
    study = resolve().model_dump(mode="json")
    entries = {name: resolve({"preset": name}).entries[0].model_dump(mode="json") for name in PRESETS}
    plain = {name: field for name, field in StudySettings.model_fields.items() if field.description}
    page = OPENING + table("The study", plain, {"Default": study})
    for name, section in sections_of(StudySettings).items():
        page += table(f"`{name}`", section.model_fields, {"Default": study[name]})
    for name, section in sections_of(Entry).items():
        columns = {preset: entry[name] for preset, entry in entries.items()}
        same = all(values == columns["default"] for values in columns.values())
        page += table(f"`{name}`", section.model_fields, {"Default": columns["default"]} if same else columns)
    return page


def test_the_reference_describes_todays_settings():
    assert PAGE.read_text(encoding="utf-8") == reference()


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
