"""An inspection in the terminal, and its contact sheet."""

from pathlib import Path

import pandas as pd
from PIL import Image, ImageDraw, ImageFont
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.findings import Finding
from hctnet_ray.data.inspection import Inspection
from hctnet_ray.data.scans import read_scan
from hctnet_ray.preprocessing import prepare
from hctnet_ray.reporting.picture import short
from hctnet_ray.reporting.wording import SYNTHETIC, plural, printable

_COLUMNS, _MOST_CLASSES = 6, 24
_WIDTH, _BEFORE, _AFTER, _TITLE, _GAP = 240, 160, 96, 34, 6  # pixels


def show_inspection(inspection: Inspection, console: Console) -> None:
    whose = "" if inspection.patients is None else f" of {plural(inspection.patients, 'patient')}"
    counts = f"{plural(inspection.images, 'scan')}{whose}."
    console.print(Text(f"{SYNTHETIC} {counts}" if inspection.synthetic else counts, "bold"))
    if inspection.classes:
        table = Table("Class", box=box.SIMPLE_HEAD)
        for heading in ("Scans", "Patients"):
            table.add_column(heading, justify="right")
        for label, scans in inspection.classes.items():
            patients = f"{inspection.class_patients[label]:,}" if whose else "unknown"
            table.add_row(Text(printable(label)), f"{scans:,}", patients)
        console.print(table)
        console.print(Text(f"Sizes: {_commonest(inspection.sizes)}"))
        console.print(Text(f"Formats: {_commonest(inspection.formats)}"))
    for note in inspection.notes:
        console.print(Text(printable(note)))
    for finding in inspection.findings:
        console.print()
        show_finding(finding, console)
    verdict = "A study can start." if inspection.findings else "Nothing wrong was found."
    console.print(Text(f"\n{verdict if inspection.usable else 'A study would stop.'}", "bold"))
    if inspection.contact_sheet:
        console.print(Text(printable(f"Contact sheet: {inspection.contact_sheet}")), soft_wrap=True)


def show_finding(finding: Finding, console: Console) -> None:
    shown = 100 if finding.kind == "unreadable" else 3
    console.print(Text(printable(finding.summary), "bold red" if finding.stops else "yellow"))
    console.print(Padding.indent(Text("\n".join(map(printable, finding.advice.split("\n")))), 2))
    lines = [finding.describe(case) for case in finding.cases[:shown]]
    if len(finding.cases) > shown:
        lines.append(f"and {len(finding.cases) - shown:,} more, which --json lists")
    for line in lines:
        console.print(Text(f"    {printable(line)}", "dim"), soft_wrap=True)


def contact_sheet(dataset: Dataset, uncropped: list[str]) -> Image.Image:
    """Some patients' scans of each class, each above its flattened crop. It shows no file name or id."""
    import matplotlib

    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 15)
    strips = [
        (f"{short(label, 60)}: {plural(len(scans), 'scan')}", _examples(scans))
        for label, scans in dataset.table[["label", "patient", "image"]].groupby("label")
    ][:_MOST_CLASSES]
    if uncropped:
        strips.append(
            (f"No retina found, used whole: {plural(len(uncropped), 'scan')}", uncropped[:_COLUMNS])
        )
    step = _TITLE + _BEFORE + _GAP // 2 + _AFTER
    sheet = Image.new("L", (_GAP + _COLUMNS * (_WIDTH + _GAP), _TITLE + len(strips) * step + _GAP), "white")
    draw = ImageDraw.Draw(sheet)
    legend = "Above: the scan as read. Below: flattened and cropped to the retina."
    draw.text((_GAP, 12), f"{SYNTHETIC} {legend}" if dataset.synthetic else legend, "dimgrey", font)
    for row, (title, images) in enumerate(strips):
        top = 2 * _TITLE + row * step
        draw.text((_GAP, top - 22), title, "black", font)
        for column, image in enumerate(images):
            left, scan = _GAP + column * (_WIDTH + _GAP), read_scan(dataset.root, image)
            sheet.paste(Image.fromarray(prepare(scan, _BEFORE, _WIDTH, "none")[0]), (left, top))
            after = prepare(scan, _AFTER, _WIDTH, "retina")[0]
            sheet.paste(Image.fromarray(after), (left, top + _BEFORE + _GAP // 2))
    return sheet


def _examples(scans: pd.DataFrame) -> list[str]:
    """From as many patients as there are."""
    drawn = scans.sample(min(len(scans), 1000), random_state=0)
    turn = drawn.groupby("patient").cumcount()
    return drawn.loc[turn.sort_values(kind="stable").index[:_COLUMNS], "image"].tolist()


def _commonest(counts: dict[str, int], most: int = 6) -> str:
    parts = [f"{name} ({count:,})" for name, count in list(counts.items())[:most]]
    return ", ".join(parts) + (f" and {len(counts) - most:,} more" if len(counts) > most else "")
