"""Classifies new scans with a study's models, and writes the answers as they come."""

import csv
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, chdir, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import pandas as pd
from rich.console import Console
from rich.progress import Progress

from hctnet_ray.config.data import DataSettings
from hctnet_ray.data.cache import cache_folder
from hctnet_ray.data.cores import lots
from hctnet_ray.data.tables import append_csv
from hctnet_ray.distributed.own_process import in_own_process
from hctnet_ray.distributed.runtime import connected, needs_own_process
from hctnet_ray.errors import InputError
from hctnet_ray.files import local_path, replacing
from hctnet_ray.inference.choice import Fold, saved_in
from hctnet_ray.inference.grouping import Grouping, check_unit
from hctnet_ray.inference.model import BATCH, NO_MAP, Answers, TrainedModel, load_model, mask_notes
from hctnet_ray.inference.sources import Scan, Source, list_scans
from hctnet_ray.runs.run import FINAL
from hctnet_ray.storage.remote import Remote

_HEADER = re.compile(
    r"image\nprediction(\np_.*)+\nunfamiliar\nproblem\nnote(\npicture\ntransformer_weight)?"
    r"|(patient|volume)\nprediction(\np_.*)+\nscans(\nn_.*)+\nunfamiliar\nproblem"
)


@dataclass
class Tally:
    """Counts of scans."""

    model: str
    notes: list[str]
    predictions: Counter[str] = field(default_factory=Counter)
    unfamiliar: int = 0
    unreadable: int = 0
    remarks: Counter[str] = field(default_factory=Counter)  # the `note` column

    def add(self, table: pd.DataFrame) -> None:
        self.predictions.update(filter(None, table["prediction"]))
        self.remarks.update(filter(None, table["note"]))
        self.unfamiliar += int(table["unfamiliar"].sum())
        self.unreadable += int((table["problem"] != "").sum())


def predict(
    source: str | Path,
    scans: Source | Iterable[Source],
    out: str | Path | None = None,
    *,
    method: str | None = None,
    fold: Fold = None,
    calibrated: bool = True,
    factory: str | None = None,
    device: str | None = None,
    per: str | None = None,
    explain: str | Path | None = None,
    settings: DataSettings | None = None,
    masks: Mapping[str, Any] | None = None,
    ray: bool = False,
    address: str | None = None,
) -> Tally:
    """Write `TrainedModel.predict`'s table to the CSV file `out`, or to standard output, batch by batch.

    `explain` is a folder for a picture of each scan's evidence. With `ray` or an `address`, the batches are
    spread over Ray, whose nodes must see the models and the scans at the same paths.
    """
    spreads = ray or address is not None
    if spreads and needs_own_process(address):
        listed = list(scans) if isinstance(scans, Iterator) else scans
        choice = {
            "method": method,
            "fold": fold,
            "calibrated": calibrated,
            "factory": factory,
            "masks": masks,
        }
        how = {"device": device, "per": per, "explain": explain, "settings": settings, "address": address}
        options: dict[str, Any] = choice | how
        return in_own_process(partial(predict, source, listed, out, ray=ray, **options))
    pictures = local_path(explain, "--explain").absolute() if explain else None
    if pictures and pictures.is_file():
        raise InputError(f"--explain must name a folder, and {explain} is a file.")
    if out is not None:
        _require_replaceable(local_path(out))
    load = partial(load_model, method=method, fold=fold, calibrated=calibrated, factory=factory, masks=masks)
    model = load(source, device="cpu" if spreads else device)
    listing = list_scans(scans, settings or DataSettings(), model.classes, check_unit(per))
    tally = Tally(str(model), [*listing.notes, *mask_notes([model], masks)])
    if fold is None and len(model.members) > 1 and saved_in(model.folder)[-1].name == FINAL:
        tally.notes.append("--final would use the one model that trained on all patients, which is quicker.")
    if pictures and not model.is_network:
        tally.notes.append(NO_MAP.format(model.members[0].entry.method))
        pictures = None
    if pictures and (
        clash := next((f for f in listing.folders if pictures.resolve().is_relative_to(f)), None)
    ):
        raise InputError(
            f"--explain {explain} lies in {clash}, where pictures would pass for scans. Use another."
        )

    explained = pictures is not None
    with ExitStack() as stack:
        file = stack.enter_context(_opened(out))
        if spreads:
            use_gpus, log = model.is_network and device != "cpu", cache_folder() / "predict-ray.log"
            stack.enter_context(connected(address, cache_folder(), log, use_gpus))
            from hctnet_ray.distributed.predict import spread

            remote = partial(
                _load_in, Path.cwd(), partial(load, source if Remote.of(source) else model.folder)
            )
            calls = ((batch, index * BATCH, explained) for index, batch in enumerate(lots(listing, BATCH)))
            workers = -(-len(listing) // BATCH)
            results = stack.enter_context(closing(spread(remote, _classify, calls, workers, use_gpus)))
        else:
            results = (
                _rows(model, answers, index * BATCH, explained)
                for index, answers in enumerate(model.answers(listing))
            )
        console = Console(stderr=True)
        hidden = out is None or len(listing) <= BATCH or not console.is_terminal
        bar = stack.enter_context(Progress(console=console, transient=True, disable=hidden))
        task, grouping = bar.add_task("Classifying", total=len(listing)), per and Grouping(per, model.classes)
        for index, ((table, drawn), batch) in enumerate(zip(results, lots(listing, BATCH), strict=True)):
            for name, picture in drawn.items():
                assert pictures is not None
                with replacing(pictures / name) as temporary:
                    temporary.write_bytes(picture)
            if grouping:
                grouping.add(batch, table)
            else:
                append_csv(table, file, header=index == 0)
            tally.add(table)
            bar.advance(task, len(batch))
        if grouping:
            append_csv(grouping.frame(), file, header=True)
    return tally


def _load_in(folder: Path, load: Callable[..., TrainedModel], device: object) -> TrainedModel:
    """A user's factory is imported from the caller's folder, not the worker's."""
    with chdir(folder) if folder.is_dir() else nullcontext():
        return load(device=device)


def _classify(
    model: TrainedModel, scans: Sequence[Scan], first_row: int, explained: bool
) -> tuple[pd.DataFrame, dict[str, bytes]]:
    return _rows(model, model.answer(scans), first_row, explained)


def _rows(
    model: TrainedModel, answers: Answers, first_row: int, explained: bool
) -> tuple[pd.DataFrame, dict[str, bytes]]:
    """One batch's, and its pictures by name."""
    table, drawn = answers.frame(model.classes), dict[str, bytes]()
    if explained:
        from hctnet_ray.inference.evidence import explain
        from hctnet_ray.inference.pictures import draw, picture_name

        table = table.assign(picture="", transformer_weight=float("nan"))
        for row, reading in enumerate(answers.readings):
            if not isinstance(reading, str):
                explanation = explain(
                    model.members, reading, [model.classes.index(table.at[row, "prediction"])]
                )
                table.at[row, "picture"] = name = picture_name(first_row + row, reading.scan.name)
                table.at[row, "transformer_weight"] = explanation.transformer_weight
                drawn[name] = draw(explanation, table.loc[row], str(model))
    return table, drawn


def _require_replaceable(out: Path) -> None:
    """Earlier answers can be made again. A table of scans or of labels cannot."""
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise InputError(f"--out must name a file that ends in .csv, not {out}.")
    if out.is_file() and out.stat().st_size:
        with out.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            header = next(csv.reader([file.readline(100_000)]))
        if not _HEADER.fullmatch("\n".join(header)):
            raise InputError(
                f"{out} holds something else than predictions, which would be lost. Use another."
            )


@contextmanager
def _opened(out: str | Path | None) -> Iterator[TextIO]:
    if out is None:
        yield sys.stdout
        return
    with replacing(Path(out).expanduser()) as path, path.open("w", encoding="utf-8", newline="") as file:
        yield file
