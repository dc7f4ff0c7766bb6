"""The files that define a study."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hctnet_ray.config.presets import Recipe
from hctnet_ray.config.resolve import resolve
from hctnet_ray.config.study import StudySettings
from hctnet_ray.config.study_file import read_study_file, write_study_file
from hctnet_ray.data.tables import find_table, write_csv
from hctnet_ray.errors import InputError
from hctnet_ray.files import replacing
from hctnet_ray.runs.folder import RunFolder
from hctnet_ray.runs.identity import Design
from hctnet_ray.storage.remote import Remote
from hctnet_ray.study.manifest import NAME, Manifest

_BEGUN = {"runs", "predictions", "search"}


def earlier_manifest(folder: Path) -> Manifest | None:
    return Manifest.read(folder) if (folder / NAME).exists() else None


def stored_settings(folder: Path) -> StudySettings:
    return resolve(read_study_file(folder / "study.yaml"), presets=stored_presets(folder))


def stored_presets(out: str | Path) -> dict[str, Recipe]:
    """Read the presets of a study that has begun to train. A dry run binds nothing, and gives none."""
    if remote := Remote.of(out):
        with remote.reaching():
            content = (remote / NAME).read() if remote.names() & _BEGUN else None
        return Manifest.parse(content, str(remote)).presets if content else {}
    folder = Path(out).expanduser()
    has_begun = any((folder / name).exists() for name in _BEGUN)
    manifest = earlier_manifest(folder) if has_begun else None
    return manifest.presets if manifest else {}


def inherited(settings: StudySettings, folder: Path) -> StudySettings:
    """A command that adds to a study keeps its repeats, noise and report, unless it gives others."""
    earlier = earlier_manifest(folder)
    done = {entry.label: entry.with_results(folder) for entry in earlier.entries} if earlier else {}
    if not (any(done.values()) and (folder / "study.yaml").exists()):
        return settings
    stored = stored_settings(folder)
    kept = {"repeats": 1 + max(run.repeat for runs in done.values() for run in runs), "noise": stored.noise}
    gone = {} if done.get(stored.report.reference or "") else {"reference": None}
    report = stored.report.model_copy(update=gone | settings.report.model_dump(exclude_unset=True))
    unset = {name: value for name, value in kept.items() if name not in settings.model_fields_set}
    return settings.model_copy(update=unset | {"report": report})


def write_definition(
    design: Design, settings: StudySettings, manifest: Manifest, tuned: bool = False
) -> None:
    """`study.json`, `study.yaml` and `splits.csv`. The manifest may hold entries of earlier commands."""
    folder, entries = design.study, {entry.label: entry for entry in settings.entries}
    labels = {record.label for record in manifest.entries}
    if labels - entries.keys() and (folder / "study.yaml").exists():
        stored = stored_settings(folder)
        entries = {entry.label: entry for entry in stored.entries if entry.label in labels} | entries
        apart = settings.data.independent_ids or stored.data.independent_ids
        settings = settings.model_copy(
            update={
                "entries": tuple(entries.values()),
                "for_all": settings.for_all | stored.for_all,
                "data": settings.data.model_copy(update={"independent_ids": apart}),
            }
        )
    manifest.write(folder)
    write_settings(folder / "study.yaml", settings.document(tuned), design)
    write_csv(design.splits.frame(design.dataset), folder / "splits.csv")


@contextmanager
def undone_if_refused(folder: Path) -> Iterator[None]:
    """A command that is refused before it has trained anything leaves the study's definition as it was."""

    def finished() -> int:
        return sum(RunFolder.of(folder, path.name).finished for path in folder.glob("runs/*"))

    paths = (folder / name for name in (NAME, "study.yaml", "splits.csv"))
    before, count = {path: path.read_bytes() for path in paths if path.exists()}, finished()
    try:
        yield
    except InputError:
        for path, content in before.items() if finished() == count else ():
            with replacing(path) as temporary:
                temporary.write_bytes(content)
        raise


def write_settings(path: Path, document: dict[str, Any], design: Design) -> None:
    """With absolute paths of its tables, so that the file works from any folder."""
    for section in (document.get(name, {}) for name in ("data", "split")):
        if section.get("table"):
            section["table"] = str(find_table(design.dataset.root, section["table"]))
    write_study_file(path, document)
