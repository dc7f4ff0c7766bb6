"""`study.json`: which runs make up each entry of a study, and on what data."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
from pyarrow import ArrowException
from pydantic import BaseModel, ValidationError

from hctnet_ray.config.keys import nested
from hctnet_ray.config.presets import Recipe
from hctnet_ray.config.stored import FIRST_PRESETS, SPEED_SWITCHES
from hctnet_ray.errors import InputError
from hctnet_ray.files import require_format, write_json
from hctnet_ray.runs.folder import RunFolder
from hctnet_ray.runs.run import Run

FORMAT = 1
NAME = "study.json"


class RunRecord(BaseModel):
    fold: int
    repeat: int
    fingerprint: str
    tested: bool  # false for the folds before a refit, whose test rows are not reported


class EntryRecord(BaseModel):
    label: str
    method: str
    description: str
    settings: dict[str, dict[str, Any]]
    runs: list[RunRecord]
    psnrs: list[float] = []

    @classmethod
    def of(cls, runs: Sequence[Run], psnrs: Sequence[float]) -> "EntryRecord":
        """From the runs of one entry."""
        entry, has_refit = runs[0].entry, any(run.folds_before for run in runs)
        each = [own.effective() for own in {run.entry for run in runs}]  # a nested search's folds differ
        shared = {
            key: value for key, value in entry.effective().items() if all(s.get(key) == value for s in each)
        }
        return cls(
            label=entry.label,
            method=entry.method,
            description=entry.spec.description
            + ", fine-tuned from another study's weights" * bool(entry.init_from)
            + (f" of {entry.upstream.label}" if entry.upstream else ""),
            settings=nested(shared),
            runs=[
                RunRecord(
                    fold=run.fold,
                    repeat=run.repeat,
                    fingerprint=run.fingerprint,
                    tested=bool(run.folds_before) or not has_refit,
                )
                for run in runs
            ],
            psnrs=list(psnrs),
        )

    def finished(self, study: Path) -> list[tuple[RunRecord, RunFolder]]:
        folders = [(run, RunFolder.of(study, run.fingerprint)) for run in self.runs]
        return [(run, folder) for run, folder in folders if folder.finished]

    def predictions(self, study: Path) -> Path:
        return study / "predictions" / f"{self.label}.parquet"

    def has_results(self, study: Path) -> bool:
        """They outlast `runs/`, which is large and may have been deleted."""
        return bool(self.finished(study)) or self.predictions(study).exists()

    def with_results(self, study: Path) -> list[RunRecord]:
        done = {(run.fold, run.repeat) for run, _ in self.finished(study)}
        if len(done) < len(self.runs):
            with suppress(FileNotFoundError, ArrowException):
                stored = pd.read_parquet(self.predictions(study), columns=["fold", "repeat"])
                done |= set(stored.drop_duplicates().itertuples(index=False, name=None))
        return [run for run in self.runs if (run.fold, run.repeat) in done]

    def differences(self, new: "EntryRecord", study: Path) -> Iterator[str]:
        """Why `new` would not keep all these results."""
        if {run.fingerprint for run in self.with_results(study)} <= {run.fingerprint for run in new.runs}:
            return
        before, now = self._flat(), new._flat()
        changed = [key for key in before | now if before.get(key) != now.get(key)]
        for key in changed:
            yield f"{self.label}: {key} was {before.get(key, 'unused')}, and is now {now.get(key, 'unused')}"
        if not changed and len(new.runs) < len(self.runs):
            yield f"{self.label}: it had more repeats"
        elif not changed:
            yield f"{self.label}: its code, starting weights, masks or extractor have changed"

    def _flat(self) -> dict[str, Any]:
        values = {f"{name}.{key}": v for name, section in self.settings.items() for key, v in section.items()}
        return {"the method": self.method} | {k: v for k, v in values.items() if k not in SPEED_SWITCHES}


class Manifest(BaseModel):
    format: int = FORMAT
    classes: list[str]
    scans: int
    synthetic: bool
    data_digest: str
    split_digest: str
    seed: int
    split: dict[str, Any]
    entries: list[EntryRecord]
    notes: list[str] = []
    warnings: list[str] = []
    provenance: dict[str, str] = {}
    presets: dict[str, Recipe] = FIRST_PRESETS  # the first release did not store them

    @classmethod
    def read(cls, study: Path) -> "Manifest":
        return cls.parse((study / NAME).read_bytes(), study)

    @classmethod
    def parse(cls, text: bytes, study: Path | str) -> "Manifest":
        try:
            content = json.loads(text)
            require_format(study, content["format"], FORMAT)
            return cls.model_validate(content)
        except InputError:
            raise
        except (ValidationError, ValueError, KeyError, TypeError):
            raise InputError(
                f"{study}/{NAME} is damaged. Delete it and run the study's command again."
            ) from None

    def write(self, study: Path) -> None:
        write_json(study / NAME, self.model_dump())

    def after(self, earlier: "Manifest", study: Path) -> "Manifest":
        """This study with the entries of an earlier one that have results. Refuses to replace any."""
        kept = [entry for entry in earlier.entries if entry.has_results(study)]
        if not kept:
            return self
        new = {entry.label.casefold(): entry for entry in self.entries}
        differences = list(self._differences(earlier))
        fix = "Use another --out."
        if not differences:
            differences = [
                text for old in kept for text in old.differences(new.get(old.label.casefold(), old), study)
            ]
            fix = "Use another --out, or give the changed method another `label` in a study file."
        if differences:
            listed = "".join(f"\n  - {text}" for text in differences[:12])
            raise InputError(f"{study} holds the results of a different study:{listed}\nThey are kept. {fix}")
        entries = {entry.label.casefold(): entry for entry in kept}
        for key, entry in new.items():
            psnrs = dict.fromkeys([*entries.get(key, entry).psnrs, *entry.psnrs])
            entries[key] = entry.model_copy(update={"psnrs": list(psnrs)})
        notes = list(dict.fromkeys([*self.notes, *earlier.notes]))
        warnings = list(dict.fromkeys([*self.warnings, *earlier.warnings]))
        return self.model_copy(
            update={"entries": list(entries.values()), "notes": notes, "warnings": warnings}
        )

    def _differences(self, earlier: "Manifest") -> Iterator[str]:
        if self.data_digest != earlier.data_digest:
            if self.scans != earlier.scans:
                yield f"the data had {earlier.scans:,} scans, and now has {self.scans:,}"
            else:
                yield "the content or the label of some scans has changed, or the order of their names"
        elif self.seed != earlier.seed:
            yield f"the seed was {earlier.seed}, and is now {self.seed}"
        elif self.split_digest != earlier.split_digest:
            changed = [key for key, value in self.split.items() if earlier.split.get(key) != value]
            for key in changed:
                yield f"split.{key} was {earlier.split.get(key)}, and is now {self.split[key]}"
            if not changed:
                yield "the patients or their folds have changed"


def no_study(place: object) -> InputError:
    return InputError(
        f"{place} holds no study. Give the folder that was --out of `hctnet cv` or `hctnet tune`. "
        "To rebuild the report of `compare`, run that command again."
    )
