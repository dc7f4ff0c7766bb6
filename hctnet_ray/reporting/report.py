"""From a study's results to `summary.json`, `report.html`, `tables/` and `figures/`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from hctnet_ray.data.tables import write_csv
from hctnet_ray.evaluation.summary import Summary, summarise
from hctnet_ray.files import read_json, write_json, write_text
from hctnet_ray.reporting import score_figures, score_tables, study_tables
from hctnet_ray.reporting.answer import answer, ranked
from hctnet_ray.reporting.canvas import styled
from hctnet_ray.reporting.examples import examples_picture
from hctnet_ray.reporting.feature_figures import thickness_pictures
from hctnet_ray.reporting.paragraph import methods_paragraphs
from hctnet_ray.reporting.picture import Picture, render
from hctnet_ray.reporting.results import Results
from hctnet_ray.reporting.search_figures import search_pictures
from hctnet_ray.reporting.table import Table
from hctnet_ray.reporting.wording import SYNTHETIC

MANIFEST = "report-files.json"  # what the last report wrote, so that the next removes only its own files
_FOLDERS = ("tables", "figures")


@dataclass(frozen=True)
class _Exhibit:
    item: Table | Picture
    stem: str  # of its files
    folded: bool


def write_report(results: Results, folder: Path) -> Summary:
    """Compute the statistics and write the report, in place of any earlier one in `folder`.

    The notes of the summary that is returned begin with the results' warnings, for the terminal to show.
    """
    entries = results.entries
    summary = summarise(
        {entry.label: entry.test for entry in entries},
        results.classes,
        results.settings,
        validation={entry.label: entry.validation for entry in entries},
        noisy={entry.label: entry.noisy for entry in entries},
        failed={entry.label: entry.failed for entry in entries},
    )
    facts = {"synthetic": results.synthetic, "warnings": list(results.warnings)}
    write_json(folder / "summary.json", summary.to_json() | facts)
    mark = SYNTHETIC if results.synthetic else ""
    stems: set[str] = set()
    with styled():
        sections = {
            title: exhibits
            for title, items in _sections(results, summary).items()
            if (exhibits := _exhibits(items, mark, stems))
        }
    _write_files([exhibit for exhibits in sections.values() for exhibit in exhibits], summary, folder, mark)
    page = render(
        "report.html.j2",
        results=results,
        summary=summary,
        answer=answer(summary),
        sections=sections,
        paragraphs=methods_paragraphs(results, summary),
        notes=[
            *results.notes,
            *(f"{entry.label}: {note}" for entry in entries for note in dict.fromkeys(entry.notes)),
        ],
        mark=mark,
    )
    write_text(folder / "report.html", page)
    return replace(summary, notes=[*filter(None, [mark]), *results.warnings, *summary.notes])


def _sections(results: Results, summary: Summary) -> dict[str, Sequence[Table | Picture | None]]:
    entries = results.entries
    order = ranked(summary)
    best_first = sorted(entries, key=lambda entry: order.index(entry.label))
    searches = [search_pictures(title, trials) for title, trials in results.searches.items() if len(trials)]
    return {
        "Answer": [score_figures.ranking_picture(summary)],
        "Scores": [
            score_tables.scores_table(summary, entries),
            score_tables.two_class_table(summary),
            score_tables.further_table(summary),
            score_tables.patients_table(summary),
            study_tables.cost_table(entries),
            score_tables.folds_table(summary),
        ],
        "Differences": score_tables.comparison_tables(summary),
        "Ablation": [score_figures.ablation_picture(summary, entries)],
        "Noise": [score_figures.noise_picture(summary), *score_tables.noise_tables(summary)],
        "Errors": [
            *sorted(score_figures.confusion_pictures(summary), key=lambda p: order.index(p.subject)),
            *(
                examples_picture(e.label, e.examples, bool(results.calibrated))
                for e in best_first
                if e.examples and results.settings.examples
            ),
        ],
        "Probabilities": [
            score_figures.roc_picture(summary),
            score_figures.reliability_picture(summary, results.calibrated),
        ],
        "Training": [score_figures.learning_picture(entry, summary.verdict.metric) for entry in best_first],
        "Search": [picture for kind in zip(*searches, strict=True) for picture in kind],
        "Features": [
            *([] if results.thickness is None else thickness_pictures(results.thickness)),
            *(study_tables.features_table(entry) for entry in entries if entry.kept_features),
        ],
        "Data": [study_tables.data_table(results)],
        "Methods": [study_tables.settings_table(entries)],
    }


def _exhibits(items: Iterable[Table | Picture | None], mark: str, stems: set[str]) -> list[_Exhibit]:
    """Name each item's files. Of the pictures of one kind, only the first is shown unfolded."""
    exhibits: list[_Exhibit] = []
    for item in filter(None, items):
        if isinstance(item, Table):
            exhibits.append(_Exhibit(item, _stem(f"tables/{item.name}", stems), item.folded))
        else:
            folded = any(other.item.title == item.title for other in exhibits)
            stem = _stem(f"figures/{item.name}-{item.subject}", stems)
            exhibits.append(_Exhibit(item.marked(mark) if mark else item, stem, folded))
    return exhibits


def _stem(name: str, taken: set[str]) -> str:
    """A path that any file system accepts, and tells from the others."""
    folder, _, name = name.partition("/")
    base = f"{folder}/{re.sub(r'[^a-z0-9_]+', '-', name.lower())[:80].strip('-')}"
    stem = next(s for n in count(1) if (s := f"{base}-{n}" if n > 1 else base) not in taken)
    taken.add(stem)
    return stem


def _write_files(exhibits: Sequence[_Exhibit], summary: Summary, folder: Path, mark: str) -> None:
    frames = {"tables/confusion.csv": study_tables.confusion_frame(summary)}
    texts = {}
    for exhibit in exhibits:
        if isinstance(exhibit.item, Table):
            frames[f"{exhibit.stem}.csv"] = exhibit.item.frame()
            texts[f"{exhibit.stem}.tex"] = exhibit.item.latex(mark)
        else:
            texts[f"{exhibit.stem}.svg"] = exhibit.item.svg
    files = [*frames, *texts]
    stale = set(read_json(folder / MANIFEST)["files"]) - set(files) if (folder / MANIFEST).exists() else set()
    for name in _FOLDERS:
        for path in list((folder / name).glob("*")):
            if f"{name}/{path.name}" in stale:
                path.unlink()
    write_json(folder / MANIFEST, {"format": 1, "files": files})
    for name, frame in frames.items():
        write_csv(frame.assign(Data="synthetic") if mark else frame, folder / name)
    for name, text in texts.items():
        write_text(folder / name, text)
