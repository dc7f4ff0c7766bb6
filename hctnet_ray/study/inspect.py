"""`hctnet inspect`: what was found, and what is wrong with it."""

from pathlib import Path

from hctnet_ray.config.data import DataSettings
from hctnet_ray.data.audit import audit
from hctnet_ray.data.cache import cache_folder
from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.discovery import find_dataset
from hctnet_ray.data.findings import no_retina
from hctnet_ray.data.inspection import Inspection, without_retina
from hctnet_ray.data.survey import memory_path
from hctnet_ray.errors import InputError
from hctnet_ray.files import replacing, write_json
from hctnet_ray.reporting.inspection import contact_sheet


def inspect(
    data: str | Path,
    *,
    settings: DataSettings = DataSettings(),  # noqa: B008  (it is frozen)
    out: str | Path | None = None,
    cache: Path | None = None,
) -> Inspection:
    """Count and audit the scans at `data`. Findings are returned, never raised.

    The folder `out` gets `contact-sheet.png` and `inspection.json`. Without it the sheet goes to the cache.
    """
    source = Path(data).expanduser()
    folder = None if out is None else Path(out).expanduser().absolute()
    if folder and source.is_dir() and folder.resolve().is_relative_to(source.resolve()):
        raise InputError(f"In {out} the contact sheet would be taken for a scan. Write it outside {data}.")
    cache = cache_folder(cache)
    audited = audit(find_dataset(source, settings), settings, cache)
    dataset, table = audited.dataset, audited.dataset.table
    uncropped = without_retina(dataset, cache)
    sheet = folder / "contact-sheet.png" if folder else memory_path(dataset.root, cache, "sheet", ".png")
    by_class = table.groupby("label")["patient"]
    sizes = table.value_counts(["width", "height"])
    inspection = Inspection(
        images=len(table),
        patients=table["patient"].nunique(),
        classes=by_class.size().to_dict(),
        class_patients=by_class.nunique().to_dict(),
        sizes={f"{width}×{height}": count for (width, height), count in sizes.to_dict().items()},
        formats=table["format"].value_counts().to_dict(),
        synthetic=dataset.synthetic,
        notes=dataset.notes,
        findings=tuple(filter(None, (*audited.findings, no_retina(uncropped)))),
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


def _write_sheet(dataset: Dataset, uncropped: list[str], path: Path) -> None:
    with replacing(path) as temporary:
        contact_sheet(dataset, uncropped).save(temporary, compress_level=1)
