"""Taking a study's folder for one command, without harm to anything in it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hctnet_ray.config.resolve import resolve
from hctnet_ray.config.study import StudySettings
from hctnet_ray.config.study_file import read_study_file, write_study_file
from hctnet_ray.data.tables import find_table, write_csv
from hctnet_ray.errors import InputError
from hctnet_ray.runs.identity import Design
from hctnet_ray.study.manifest import NAME, Manifest

_WRITTEN = (
    "study.yaml",
    "splits.csv",
    "summary.json",
    "report.html",
    "predictions",
    "models",
    "best.yaml",
    "trials.csv",
)


def output_folder(
    out: str | Path, data: str | Path | None = None, marks: Sequence[str] = (NAME, "runs")
) -> Path:
    """`out` as an absolute path, if results would be safe there. `marks` tell this command's own folders."""
    if "://" in str(out):
        raise InputError(f"--out must be a folder, not the address {out}.")
    folder = Path(out).expanduser().resolve()
    if "runtime_resources" in folder.parts:
        raise InputError(
            f"--out {out} lies in the job's temporary working folder, which vanishes with the job. "
            "Give an absolute path outside it."
        )
    if data is not None and folder.is_relative_to(Path(data).expanduser().resolve()):
        raise InputError(
            f"--out {out} lies inside the data, where its files could pass for scans. Use another."
        )
    taken = [name for name in _WRITTEN if (folder / name).exists()]
    if taken and not any((folder / mark).exists() for mark in marks):
        raise InputError(
            f"{folder} holds other results, and its {taken[0]} would be overwritten. Use another --out."
        )
    return folder


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """The system lets go of the lock when a process dies, so a dead command blocks nothing."""
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another command is using {folder}. Wait for it, or use another --out.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Use another --out.") from None
    try:
        yield
    finally:
        lock.release()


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
