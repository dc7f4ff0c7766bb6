"""The files that define a study."""

from pathlib import Path
from typing import Any

from hctnet_ray.config.resolve import resolve
from hctnet_ray.config.study import StudySettings
from hctnet_ray.config.study_file import read_study_file, write_study_file
from hctnet_ray.data.tables import find_table, write_csv
from hctnet_ray.runs.identity import Design
from hctnet_ray.study.manifest import NAME, Manifest


def earlier_manifest(folder: Path) -> Manifest | None:
    return Manifest.read(folder) if (folder / NAME).exists() else None


def stored_settings(folder: Path) -> StudySettings:
    return resolve(read_study_file(folder / "study.yaml"))


def write_definition(
    design: Design, settings: StudySettings, manifest: Manifest, tuned: bool = False
) -> None:
    """`study.json`, `study.yaml` and `splits.csv`. The manifest may hold entries of earlier commands."""
    folder, entries = design.study, {entry.label: entry for entry in settings.entries}
    labels = {record.label for record in manifest.entries}
    if labels - entries.keys() and (folder / "study.yaml").exists():
        entries = {e.label: e for e in stored_settings(folder).entries if e.label in labels} | entries
    manifest.write(folder)
    document = settings.model_copy(update={"entries": tuple(entries.values())}).document(tuned)
    write_settings(folder / "study.yaml", document, design)
    write_csv(design.splits.frame(design.dataset), folder / "splits.csv")


def write_settings(path: Path, document: dict[str, Any], design: Design) -> None:
    """With absolute paths of its tables, so that the file works from any folder."""
    for section in (document.get(name, {}) for name in ("data", "split")):
        if section.get("table"):
            section["table"] = str(find_table(design.dataset.root, section["table"]))
    write_study_file(path, document)
