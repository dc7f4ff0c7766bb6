"""`hctnet inspect`: what was found, and what is wrong with it."""

from dataclasses import replace
from pathlib import Path

from rich.console import Console

from hctnet_ray.config.data import DataSettings, SplitSettings
from hctnet_ray.data.audit import audit
from hctnet_ray.data.cache import cache_folder
from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.discovery import discover
from hctnet_ray.data.findings import Finding, no_retina
from hctnet_ray.data.inspection import Inspection, retina_sample, without_retina
from hctnet_ray.data.splits import make_splits
from hctnet_ray.data.survey import memory_path
from hctnet_ray.errors import InputError
from hctnet_ray.files import local_path, replacing, write_json
from hctnet_ray.reporting.bar import bar
from hctnet_ray.reporting.inspection import contact_sheet

NO_LABEL = "(no label)"
_OF_PATIENTS = ("header_patients", "shared_scans", "supplied_split")
_OF_LABELS = ("conflicting_labels", "size_shortcut", "format_shortcut")


def inspect(
    data: str | Path,
    *,
    settings: DataSettings = DataSettings(),  # noqa: B008  (it is frozen)
    split: SplitSettings = SplitSettings(),  # noqa: B008
    seed: int = 0,
    out: str | Path | None = None,
    cache: Path | None = None,
) -> Inspection:
    """Count and audit the scans at `data`, and try to split them. Findings are returned, never raised.

    The folder `out` gets `contact-sheet.png` and `inspection.json`. Without it the sheet goes to the cache.
    """
    source = Path(data).expanduser()
    folder = None if out is None else local_path(out).absolute()
    if folder and source.is_dir() and folder.resolve().is_relative_to(source.resolve()):
        raise InputError(f"In {out} the contact sheet would be taken for a scan. Write it outside {data}.")
    cache = cache_folder(cache)
    console = Console(stderr=True)
    found, gaps = discover(source, settings, labelled=True)
    told, labelled = ((found.table[name] != "").all() for name in ("patient", "label"))
    with bar(console, "Checking scans", len(found)) as advance:
        audited = audit(_filled(found), settings, cache, progress=advance)
    dataset, table = audited.dataset, audited.dataset.table
    sample, notes = retina_sample(dataset), dataset.notes
    with bar(console, "Finding the retina", len(sample)) as advance:
        uncropped = without_retina(sample, cache, advance)
    if len(sample) < len(dataset):
        notes += (f"The retina was looked for in a sample of {len(sample):,} scans. A study looks in all.",)
    moot = (() if told else _OF_PATIENTS) + (() if labelled else _OF_LABELS)
    findings = [*gaps, *(finding for finding in audited.findings if finding.kind not in moot)]
    if not any(finding.stops for finding in findings):
        findings += _unsplittable(dataset, split, seed)
    sheet = folder / "contact-sheet.png" if folder else memory_path(dataset.root, cache, "sheet", ".png")
    by_class = table.groupby("label")["patient"]
    sizes = table.value_counts(["width", "height"])
    inspection = Inspection(
        images=len(table),
        patients=table["patient"].nunique() if told else None,
        classes=by_class.size().to_dict(),
        class_patients=by_class.nunique().to_dict() if told else {},
        sizes={f"{width}×{height}": count for (width, height), count in sizes.to_dict().items()},
        formats=table["format"].value_counts().to_dict(),
        synthetic=dataset.synthetic,
        notes=notes,
        findings=tuple(filter(None, (*findings, no_retina(uncropped, len(sample))))),
        contact_sheet=sheet if len(table) else None,
    )
    try:
        if inspection.contact_sheet:
            _write_sheet(dataset, uncropped, sheet)
        if folder:
            write_json(folder / "inspection.json", inspection.to_json())
    except OSError as error:
        raise InputError(f"Cannot write in {sheet.parent} ({error.strerror}). Give another --out.") from None
    return inspection


def _filled(dataset: Dataset) -> Dataset:
    """With stand-ins for unknown labels and patients, so that the other checks can run."""
    table = dataset.table
    patients = table["patient"].mask(table["patient"] == "", table.get("volume", table["image"]))
    return replace(dataset, table=table.assign(patient=patients, label=table["label"].replace("", NO_LABEL)))


def _unsplittable(dataset: Dataset, settings: SplitSettings, seed: int) -> list[Finding]:
    try:
        make_splits(dataset, settings, seed)
    except InputError as error:
        return [Finding("split", "The scans cannot be split as the settings ask.", str(error), stops=True)]
    return []


def _write_sheet(dataset: Dataset, uncropped: list[str], path: Path) -> None:
    with replacing(path) as temporary:
        contact_sheet(dataset, uncropped).save(temporary, compress_level=1)
