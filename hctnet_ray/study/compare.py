"""The statistics and the report, for prediction tables from any tool."""

import unicodedata
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

import pandas as pd
from pydantic import ValidationError

from hctnet_ray.config.report import ReportSettings
from hctnet_ray.data.columns import some, value_key
from hctnet_ray.errors import InputError
from hctnet_ray.evaluation.summary import Summary
from hctnet_ray.files import read_json, write_json
from hctnet_ray.reporting.predictions import read_predictions
from hctnet_ray.reporting.report import write_report
from hctnet_ray.reporting.results import EntryResults, Results
from hctnet_ray.reporting.wording import listing, plural
from hctnet_ray.storage.mirror import local_file
from hctnet_ray.study.output import Output

MARK = "comparison.json"  # says that a folder's report came from `compare`
MAX_TABLES = 50
_STUDY = ("study.yaml", "splits.csv", "runs")
_REPORT = ("summary.json", "report.html", "tables", "figures")


def compare(
    files: Sequence[str | Path],
    out: str | Path,
    *,
    metric: str = "oa",
    reference: str | None = None,
    positive: str | None = None,
) -> Summary:
    """Compare the methods whose test predictions are in `files`, and write the report to `out`.

    A file is CSV or Parquet with the columns `fold, image, patient, label, prediction`, and may have `repeat`
    and `p_<class>`. Its stem names its method.
    """
    paths, output = _by_method(files), Output.at(out)
    try:
        settings = ReportSettings.model_validate(
            {"metric": metric.lower(), "reference": reference, "positive": positive}
        )
    except ValidationError:
        raise InputError(f"The metric {metric!r} is unknown. Use oa, os or op.") from None
    _check_folder(output)
    classes, tables = read_predictions(list(paths.values()))
    if positive is not None:
        spelled = {value_key(name): name for name in classes}.get(value_key(str(positive)), positive)
        settings = settings.model_copy(update={"positive": spelled})
    entries = [EntryResults(name, tables[path], method=name) for name, path in paths.items()]
    results = Results(
        classes,
        entries,
        settings,
        synthetic=any(table.attrs.get("synthetic") for table in tables.values()),
        calibrated=None,
        warnings=list(_warnings(entries, classes)),
        notes=["The tables do not show how the methods were trained, nor on which patients."],
        provenance={"hctnet-ray": version("hctnet-ray"), "Source": plural(len(paths), "prediction table")},
    )
    with output.claimed([MARK]) as folder:
        _check_kept(folder, list(paths))
        summary = write_report(results, folder)
        write_json(folder / MARK, {"format": 1, "methods": list(paths)})
    return summary


def _by_method(files: Sequence[str | Path]) -> dict[str, Path]:
    if isinstance(files, str | Path):
        files = [files]
    if not 1 <= len(files) <= MAX_TABLES:
        raise InputError(f"Give 1 to {MAX_TABLES} prediction tables, not {len(files)}.")
    paths: dict[str, Path] = {}
    for path in map(local_file, files):
        if not path.is_file():
            raise InputError(f"There is no file at {path}. Name each prediction table, as CSV or Parquet.")
        if (name := unicodedata.normalize("NFC", path.stem)) in paths:
            raise InputError(f"{paths[name]} and {path} would both be the method {name!r}. Rename one.")
        paths[name] = path
    return paths


def _check_folder(output: Output) -> None:
    if output.holds(_STUDY):
        raise InputError(f"{output} is a study's folder, and its report would be lost. Choose another --out.")
    if not output.holds([MARK]) and (taken := output.holds(_REPORT)):
        raise InputError(f"{output} already has {some(taken, 4)}, which would be lost. Choose another --out.")


def _check_kept(folder: Path, methods: Sequence[str]) -> None:
    """An earlier comparison may be rebuilt or extended."""
    try:
        earlier = read_json(folder / MARK)["methods"] if (folder / MARK).exists() else []
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{folder} has a {MARK} that is not this command's. Choose another --out.") from None
    if lost := [name for name in earlier if name not in methods]:
        raise InputError(
            f"{folder} holds a comparison with {some(lost)}, which would be lost. Choose another --out."
        )


def _warnings(entries: Sequence[EntryResults], classes: Sequence[str]) -> Iterator[str]:
    """Signs that the other tool's scores cannot be taken at face value."""
    test = entries[0].test
    if divided := _divided_patients(test):
        yield (
            f"The folds divide the scans of {plural(divided, 'patient')}. If a model trained on some scans "
            "of a patient and was tested on others, its scores are too high."
        )
    if unseen := sorted(set(classes) - set(test["label"].unique())):
        yield f"No scan is labelled {listing(unseen)}, which a method predicted. Is a class misspelt?"
    columns = [f"p_{name}" for name in classes]
    for entry in entries:
        if columns[0] in entry.test:
            probabilities = entry.test[columns].to_numpy()
            if (abs(probabilities.sum(axis=1) - 1) > 0.05).mean() > 0.5:
                yield (
                    f"Most probabilities of {entry.label} do not add up to 1 over the classes, so its "
                    "calibration error means little."
                )
            if (probabilities.argmax(axis=1) != entry.test["prediction"].cat.codes).mean() > 0.5:
                yield (
                    f"Most predictions of {entry.label} are not its likeliest class. If its p_ columns are "
                    "mixed up, so are its AUC, calibration and scores by patient."
                )


def _divided_patients(test: pd.DataFrame) -> int:
    """How many patients have only some of their scans in a fold's test set."""
    in_fold = test.groupby(["patient", "fold"], observed=True)["image"].nunique()
    in_all = test.groupby("patient", observed=True)["image"].nunique()
    return int((in_fold.groupby("patient", observed=True).min() < in_all).sum())
