"""Derives `predictions/`, the statistics and the report from a study's runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import pyarrow as pa

from hctnet_ray.config.keys import build
from hctnet_ray.config.report import ReportSettings
from hctnet_ray.data.tables import read_table
from hctnet_ray.errors import InputError
from hctnet_ray.evaluation.summary import Summary
from hctnet_ray.files import read_json, replacing
from hctnet_ray.reporting.results import EntryResults, Results, Timing
from hctnet_ray.runs.folder import RunFolder
from hctnet_ray.study.evaluation import EVALUATION, Evaluation, predictions_path
from hctnet_ray.study.examples import read_examples, report_on
from hctnet_ray.study.folder import stored_settings
from hctnet_ray.study.manifest import NAME, EntryRecord, Manifest, RunRecord, no_study
from hctnet_ray.study.output import Output
from hctnet_ray.study.trial_table import stored_searches

_PRUNED = "some runs are gone from runs/. Their test scores remain, but not their other results."

Finished = Sequence[tuple[RunRecord, RunFolder]]


@dataclass(frozen=True)
class Study:
    """A study's folder or the copy of a remote one, and its statistics unless it was only planned."""

    folder: Path
    summary: Summary | None = None

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    def predictions(self, label: str) -> pd.DataFrame:
        """An entry's test rows."""
        return pd.read_parquet(predictions_path(self.folder, label))


def report(
    study: str | Path,
    *,
    metric: str | None = None,
    reference: str | None = None,
    positive: str | None = None,
    examples: bool | None = None,
) -> Summary:
    """Rebuild the statistics and the report of a study or an evaluation from its stored predictions.

    The arguments replace the study's `report` settings, for this report only.
    """
    output, marks = Output.at(study), (NAME, EVALUATION)
    metric = metric and metric.lower()
    given = {"metric": metric, "reference": reference, "positive": positive, "examples": examples}
    changes = {name: value for name, value in given.items() if value is not None}
    if not output.holds(marks):
        raise no_study(output)
    with output.claimed(marks) as folder:
        if evaluation := Evaluation.find(folder):
            settings = build(ReportSettings, evaluation.report.model_dump() | changes)
            return evaluation.write_report(folder, settings)
        manifest = Manifest.read(folder)
        values = stored_settings(folder).report.model_dump() | changes
        entries = Gatherer(folder, manifest).entries()
        if all(entry.test.empty for entry in entries):
            raise InputError(f"{folder} has no finished runs yet. Run the study's command to train them.")
        return write_results(folder, manifest, entries, build(ReportSettings, values))


def write_results(
    folder: Path, manifest: Manifest, entries: Sequence[EntryResults], settings: ReportSettings
) -> Summary:
    thickness = folder / "thickness.parquet"
    results = Results(
        manifest.classes,
        [replace(entry, examples=read_examples(folder, entry.label)) for entry in entries],
        settings,
        splits=read_splits(folder),
        synthetic=manifest.synthetic,
        warnings=manifest.warnings,
        notes=manifest.notes,
        thickness=pd.read_parquet(thickness) if thickness.exists() else None,
        searches={
            "" if fold is None else f"fold {fold}": trials for fold, trials in stored_searches(folder).items()
        },
        provenance=manifest.provenance,
    )
    return report_on(results, folder)


def read_splits(folder: Path) -> pd.DataFrame:
    return read_table(folder / "splits.csv", required=("image", "patient", "label"))


class Gatherer:
    """Joins each entry's runs, and stores its test rows in `predictions/`."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.splits = read_splits(folder).astype("category")
        self.scans = self.splits[["image", "patient", "label"]]

    def entries(self) -> list[EntryResults]:
        return [self._entry(record) for record in self.manifest.entries]

    def _entry(self, record: EntryRecord) -> EntryResults:
        finished = record.finished(self.folder)
        tested = [(run, folder) for run, folder in finished if run.tested]
        test, pruned = self._test(record, tested)
        present = set(test[["fold", "repeat"]].drop_duplicates().itertuples(index=False, name=None))
        facts = [(run, folder.read_facts()) for run, folder in finished]
        curves = [
            row | {"fold": r.fold, "repeat": r.repeat}
            for r, folder in finished
            for row in folder.read_curves()
        ]
        validated = [(run, folder) for run, folder in finished if folder.predictions("validation").exists()]
        timings = (read_json(folder.timing) for _, folder in finished if folder.timing.exists())
        return EntryResults(
            record.label,
            test,
            validation=self._joined(validated, "validation") if validated and not pruned else None,
            method=record.method,
            description=record.description,
            settings=record.settings,
            parameters=next((known.get("parameters") for _, known in facts), None),
            curves=pd.DataFrame(curves) if curves else None,
            noisy={
                psnr: self._joined(tested, "test", psnr)
                for psnr in record.psnrs
                if tested
                and not pruned
                and all(folder.predictions("test", psnr).exists() for _, folder in tested)
            },
            timing=next((Timing(**timing) for timing in timings), None),
            kept_features={
                run.fold: known["kept_features"]
                for run, known in facts
                if "kept_features" in known and not run.repeat
            },
            failed=[
                (r.fold, r.repeat) for r in record.runs if r.tested and (r.fold, r.repeat) not in present
            ],
            notes=[f"fold {run.fold}: {note}" for run, folder in finished for note in folder.read_notes()]
            + [_PRUNED] * pruned,
        )

    def _test(self, record: EntryRecord, tested: Finished) -> tuple[pd.DataFrame, bool]:
        """Also whether some rows had outlasted their runs: `runs/` is large, and gets left behind."""
        test, stored, pruned = self._joined(tested, "test"), record.predictions(self.folder), False
        if len(tested) < sum(run.tested for run in record.runs) and stored.exists():
            earlier = _read_parquet(stored, stored)
            runs = pd.MultiIndex.from_frame(earlier[["fold", "repeat"]])
            gone = ~runs.isin([(run.fold, run.repeat) for run, _ in tested])
            if pruned := bool(gone.any()):
                test = pd.concat([earlier[gone], test], ignore_index=True) if tested else earlier
        if tested:
            test.attrs["synthetic"] = self.manifest.synthetic
            texts = dict.fromkeys(("image", "patient", "label", "prediction"), "str")
            with replacing(stored) as temporary:
                test.astype(texts).to_parquet(temporary)
        return test, pruned

    def _joined(self, runs: Finished, role: str, psnr: float | None = None) -> pd.DataFrame:
        classes = self.manifest.classes
        answers = ["prediction", *(f"p_{name}" for name in classes)]
        tables = [
            self._checked(run, folder.predictions(role, psnr), role, answers)
            .astype({"prediction": pd.CategoricalDtype(classes)})
            .assign(fold=run.fold, repeat=run.repeat)
            for run, folder in runs
        ]
        if not tables:
            return pd.DataFrame(columns=["fold", "repeat", *self.scans.columns, *answers])
        table = pd.concat(tables, ignore_index=True)
        # Names come from `splits.csv`: a run is still valid when its scans have been renamed.
        scans = self.scans.iloc[table["row"]].reset_index(drop=True)
        return pd.concat([table[["fold", "repeat"]], scans, table[answers]], axis=1)

    def _checked(self, run: RunRecord, path: Path, role: str, answers: Sequence[str]) -> pd.DataFrame:
        """A run knows its scans by their place in `splits.csv`, which a spreadsheet may have sorted."""
        table = _read_parquet(path, path.parent, ["row", "label", *answers])
        listed = self.splits.reindex(index=table["row"], columns=["label", f"fold_{run.fold}"]).astype(object)
        same = (listed["label"].to_numpy() == table["label"].to_numpy()).all()
        if not same or (role == "test" and (listed[f"fold_{run.fold}"] != role).any()):
            raise InputError(
                f"{self.folder / 'splits.csv'} was sorted or edited, and no longer fits the runs. "
                "Run the study's command again, which restores it and trains nothing that has finished."
            )
        return table.drop(columns="label")


def _read_parquet(path: Path, whole: Path, columns: list[str] | None = None) -> pd.DataFrame:
    try:
        return pd.read_parquet(path, columns=columns)
    except (FileNotFoundError, pa.ArrowException):
        raise InputError(
            f"{path} is missing or damaged. Copy it again, or delete {whole} and run the study's command."
        ) from None
