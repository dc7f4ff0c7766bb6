"""External validation: a study's models on other labelled scans, with the usual statistics and report."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hctnet_ray.config.catalogue import method_spec
from hctnet_ray.config.data import DataSettings
from hctnet_ray.config.features import FeatureSettings
from hctnet_ray.config.report import ReportSettings
from hctnet_ray.data.audit import audit
from hctnet_ray.data.cache import cache_folder
from hctnet_ray.data.columns import some, value_key
from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.discovery import find_dataset
from hctnet_ray.data.tables import write_csv
from hctnet_ray.errors import InputError
from hctnet_ray.evaluation.summary import positive_class
from hctnet_ray.files import fingerprint, replacing, write_json
from hctnet_ray.inference.choice import Fold, saved_in
from hctnet_ray.inference.member import Member
from hctnet_ray.inference.model import TrainedModel, load_model, mask_notes
from hctnet_ray.inference.sources import Listing
from hctnet_ray.reporting.results import EntryResults
from hctnet_ray.reporting.wording import listing, plural
from hctnet_ray.runs.run import FINAL
from hctnet_ray.runs.seen import require_unseen
from hctnet_ray.study.display import Display
from hctnet_ray.study.evaluation import EVALUATION, Evaluation, Scored, predictions_path
from hctnet_ray.study.examples import explained_examples, store_examples
from hctnet_ray.study.output import Output
from hctnet_ray.study.results import Study


def evaluate(
    source: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    methods: str | Sequence[str] | None = None,
    fold: Fold = None,
    calibrated: bool = True,
    factory: str | None = None,
    device: str | None = None,
    settings: DataSettings | None = None,
    masks: Mapping[str, Any] | None = None,
    report: ReportSettings | None = None,
    quiet: bool = False,
) -> Study:
    """Score the models of the study `source` on `data`, and write the summary and the report to `out`.

    Each fold's model is scored as a fold, and the ensemble and any final model as entries of their own.
    `settings.label_map` renames or merges the classes of both the models and the data. Scans that the models
    learned from are refused, and so are their patients unless `settings.independent_ids`.
    """
    settings, report, display = settings or DataSettings(), report or ReportSettings(), Display(quiet)
    output = Output.at(out).require_safe(data, [EVALUATION])
    names = [
        name for name in (methods.split(",") if isinstance(methods, str) else methods or ()) if name.strip()
    ]
    models: dict[str, TrainedModel] = {}
    for name in names or [""]:
        load = partial(
            load_model,
            source,
            method=name,
            calibrated=calibrated,
            factory=factory,
            device=device,
            masks=masks,
        )
        model = load(fold=fold)
        models[model.label] = model
        if fold is None and saved_in(model.folder)[1:] and saved_in(model.folder)[-1].name == FINAL:
            models[f"{model.label}-{FINAL}"] = load(fold=FINAL)
    assumed = mask_notes(models.values(), masks)

    found = find_dataset(Path(data), settings.model_copy(update={"label_map": {}}))
    found, merged = _matched(found, model.classes, settings.label_map)
    classes = sorted(set(merged))
    positive_class(classes, report.positive)
    with display.bar("Checking scans", len(found)) as advance:
        checked = audit(found, settings, cache_folder(), progress=advance)
    checked.require_usable()
    dataset, members = checked.dataset, [member for model in models.values() for member in model.members]
    require_unseen([member.folder for member in members], dataset.table, settings.independent_ids)
    scans = dataset.table[["digest", "label", "patient"]].to_numpy().tolist()
    identity = fingerprint(scans, merged, calibrated)
    runs = _answerers(members, dataset)

    with output.claimed([EVALUATION]) as folder:
        # An earlier evaluation may be repeated, or extended by more models.
        if (earlier := Evaluation.find(folder)) and (
            earlier.data != identity or set(earlier.runs) - set(runs)
        ):
            raise InputError(
                f"{folder} holds an evaluation of other models or data, which is kept. Use another --out."
            )
        notes = [*dataset.notes, *assumed, *(finding.summary for finding in checked.findings)]
        warnings = list(_warnings(members, classes, dataset, settings.independent_ids))
        folds = sorted({m.description.provenance.fold for m in next(iter(models.values())).members})
        entries: list[EntryResults] = []
        for label, model in models.items():
            by_member, unfamiliar, remarks = _score(model, dataset, display)
            notes += [f"{label}, {plural(count, 'scan')}: {remark}" for remark, count in remarks.items()]
            if unfamiliar:
                warnings.append(
                    f"{label} finds {unfamiliar:,} of the {len(dataset):,} scans unlike its training data."
                )
            entries += _entries(label, model, by_member, folds, dataset, merged, report.examples)
        evaluation = Evaluation(
            data=identity,
            runs=runs,
            classes=classes,
            entries={e.label: Scored(method=e.method, description=e.description) for e in entries},
            report=report,
            synthetic=dataset.synthetic,
            calibrated=calibrated,
            warnings=warnings,
            notes=list(dict.fromkeys(notes)),
            provenance={"Date": date.today().isoformat(), "hctnet-ray": version("hctnet-ray")},
        )
        write_json(folder / EVALUATION, evaluation.model_dump())
        for entry in entries:
            entry.test.attrs["synthetic"] = dataset.synthetic
            with replacing(predictions_path(folder, entry.label)) as temporary:
                entry.test.to_parquet(temporary)
            if entry.examples:
                store_examples(folder, entry.label, entry.examples, classes)
        if checked.skipped:
            write_csv(pd.DataFrame({"image": checked.skipped}), folder / "skipped.csv")
        summary = evaluation.write_report(folder, report)
    display.results(summary, output)
    return Study(folder, summary)


def _answerers(members: Sequence[Member], dataset: Dataset) -> list[str]:
    """Each member's run and, if it reads descriptors, the name that those have for these masks and ages."""

    @cache
    def described(settings: FeatureSettings) -> str:
        from hctnet_ray.features.table import feature_path

        return f" {feature_path(dataset, settings, cache_folder()).stem}"

    return [
        member.description.provenance.run
        + (described(member.entry.features) if member.entry.needs_features else "")
        for member in members
    ]


def _matched(dataset: Dataset, own: Sequence[str], label_map: Mapping[str, str]) -> tuple[Dataset, list[str]]:
    """The dataset with labels spelled as the models' are, and what each of the models' classes becomes."""
    mapping = {value_key(old): new.strip() for old, new in label_map.items()}
    known = {value_key(name) for name in (*own, *dataset.classes)}
    if wrong := [old for old, new in label_map.items() if value_key(old) not in known or not new.strip()]:
        raise InputError(
            f"Cannot map {some(wrong)}. Write --map OLD=NEW, where OLD is a class of the models "
            f"({some(own, 12)}) or of the data ({some(dataset.classes, 12)})."
        )
    spellings = {value_key(name): name for name in (*mapping.values(), *own)}

    def mapped(name: str) -> str:
        return spellings.get(value_key(mapping.get(value_key(name), name)), name)

    merged, labels = list(map(mapped, own)), {name: mapped(name) for name in dataset.classes}
    if unknown := [name for name in labels if labels[name] not in merged]:
        raise InputError(
            f"The models do not know the class {some(unknown, 12)}. Theirs are {some(merged, 12)}. Rename "
            "or merge classes, as in --map CNV=AMD --map DRUSEN=AMD, or list the other scans in a table."
        )
    if len(set(merged)) < 2:
        raise InputError(f"--map merges all classes into {merged[0]}. Leave two or more.")
    renamed = ", ".join(f"{old} to {new}" for old, new in label_map.items())
    notes = [f"Classes were mapped: {renamed}. Merged classes' probabilities were added."] * bool(renamed)
    table = dataset.table.assign(label=dataset.table["label"].map(labels))
    return replace(dataset, table=table, notes=(*dataset.notes, *notes)), merged


def _warnings(
    members: Sequence[Member], classes: Sequence[str], dataset: Dataset, independent: bool
) -> Iterator[str]:
    yield "External validation: each fold is one of the study's models, all scored on the same scans."
    if len(members) > 1:
        yield "An ensemble or a final model is one model, so it has the same score in every fold."
    if members[0].description.provenance.synthetic:
        yield "The models were trained on synthetic scans."
    if absent := [name for name in classes if name not in dataset.classes]:
        yield f"No scan is labelled {listing(absent)}, so that answer is always an error."
    if independent:
        yield "Patient ids were declared independent of the study's, so only scans were checked for overlap."


def _score(model: TrainedModel, dataset: Dataset, display: Display) -> tuple[np.ndarray, int, Counter[str]]:
    parts, unfamiliar, remarks = [], 0, Counter[str]()
    with display.bar(f"Scoring {model.label}", len(dataset)) as advance:
        for answers in model.answers(Listing([(dataset, "")])):
            if problem := next((reading for reading in answers.readings if isinstance(reading, str)), None):
                raise InputError(problem)
            parts.append(answers.by_member)
            unfamiliar += int(answers.unfamiliar.sum())
            remarks += answers.notes()
            advance(len(answers.scans))
    return np.concatenate(parts, axis=1), unfamiliar, remarks


def _entries(
    label: str,
    model: TrainedModel,
    by_member: np.ndarray,
    folds: Sequence[int],
    dataset: Dataset,
    merged: Sequence[str],
    examples: bool,
) -> Iterator[EntryResults]:
    """One model stands in every fold, so that it can be compared with the folds' models."""
    classes, first = sorted(set(merged)), model.members[0].description
    by_member = by_member @ np.equal.outer(merged, classes).astype(np.float32)
    kind = method_spec(first.method).description

    def entry(name: str, description: str, runs: Mapping[tuple[int, int], Sequence[int]]) -> EntryResults:
        tables = [
            _table(dataset, classes, by_member[list(members)].mean(0), *run) for run, members in runs.items()
        ]
        test = pd.concat(tables, ignore_index=True)
        models = {run: replace(model, members=[model.members[i] for i in runs[run]]) for run in runs}
        networks = models.__getitem__ if model.is_network else None
        shown = explained_examples(dataset.root, test, classes, networks, merged) if examples else []
        return EntryResults(name, test, method=first.method, description=description, examples=shown)

    everywhere = {(fold, 0): range(len(model.members)) for fold in folds}
    if len(model.members) == 1:
        yield entry(
            label, kind + ", trained on all the study's patients" * ("test" not in first.data), everywhere
        )
        return
    places = [member.description.provenance for member in model.members]
    yield entry(label, kind, {(place.fold, place.repeat): [index] for index, place in enumerate(places)})
    yield entry(f"{label}-ensemble", f"the mean of the probabilities of {label}'s models", everywhere)


def _table(
    dataset: Dataset, classes: Sequence[str], probabilities: np.ndarray, fold: int, repeat: int
) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "fold": fold,
            "repeat": repeat,
            **{name: dataset.table[name] for name in ("image", "patient", "label")},
            "prediction": np.array(classes, object)[probabilities.argmax(1)],
            **{f"p_{name}": column for name, column in zip(classes, probabilities.T, strict=True)},
        }
    )
