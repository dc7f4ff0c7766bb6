"""A model card: what a model learned from, how it scored, and where not to trust it."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import mean

from hctnet_ray.config.catalogue import method_spec
from hctnet_ray.inference.choice import INDEX, Index
from hctnet_ray.reporting.wording import METRICS, listing, percent, printable
from hctnet_ray.runs.description import NOTICE, Description, Partition, read_entry

CARD = "README.md"
_LIMITS = """\
- The scores are for patients from the same source as the training data. Other scanners, protocols and
  populations usually score lower: measure that with `hctnet evaluate`.
- Every scan gets one of the classes above, also one that shows another disease or is no OCT scan.
  `hctnet predict` flags pictures unlike the training data, but cannot recognise an unknown disease.
- Probabilities are calibrated for the validation patients' mix of classes, not for another prevalence.
- In a study's model folder, `seen.safetensors` holds keyed hashes of the scans and patient ids that were
  learned from. It reveals no id, but the key travels with it, so someone who guesses an id can confirm it.
  It also holds a perceptual hash of each scan, from which a coarse outline of the retina can be drawn."""
_SUPPORT_VECTORS = """
- Its weights are the descriptors of some training scans, with age and sex if it uses them. Share it only with
  those who may see these."""


def model_card(title: str, members: Sequence[Path], usage: str) -> str:
    """Markdown for `members`. A final model has no scores of its own, and shows those of its folds."""
    own = {path.name: Description.read(path) for path in members}
    first, entry = next(iter(own.values())), read_entry(members[0])
    tests = {name: model.data["test"] for name, model in own.items() if "test" in model.data}
    about = [
        f"It is {method_spec(first.method).description}.",
        f"Its classes are {listing(map(_escaped, first.classes))}.",
    ]
    if size := entry.needs_scans:
        part = "the flattened retina" if size.crop == "retina" else "the whole scan"
        about.append(f"It sees {part} of one OCT B-scan, at {size.height} × {size.width} pixels.")
    if first.provenance.fine_tuned_from:
        about.append("It was fine-tuned from another study's network, whose data is not listed here.")
    if first.provenance.synthetic:
        about.append("**It learned from synthetic scans only, so its scores say nothing about real eyes.**")
    data = [
        [name, role, f"{part.patients:,}", *(f"{part.scans[label]:,}" for label in first.classes)]
        for name, model in own.items()
        for role, part in model.data.items()
    ]
    scope = "Each row is one model on its own test patients, in percent."
    if not tests:
        scope += " This model trained on all patients, so it has no score: these are the folds' before it."
    elif len(members) > 1:
        scope += " The ensemble has no score of its own here: that needs patients whom no member has seen."
    if (members[0].parent / INDEX).exists():
        scope += "".join(f" **{warning}**" for warning in Index.read(members[0].parent).warnings)
    versions = ", ".join(f"{name} {version}" for name, version in first.provenance.versions.items())
    sections = [
        f"# {title}",
        f"**{NOTICE}** Do not use it to diagnose or treat anyone.",
        " ".join(about),
        f"## Use\n\n```\n{usage}\n```",
        "## Data\n\nScans of each class:",
        _table(["Model", "Role", "Patients", *map(_escaped, first.classes)], data),
        f"## Scores\n\n{scope}",
        _scores(tests or first.folds_before),
        f"## Limits\n\n{_LIMITS}" + _SUPPORT_VECTORS * (first.method == "handcrafted-svm"),
        f"Made with {versions}. In a study's model folder, `model.json` holds every setting.",
    ]
    return "\n\n".join(sections) + "\n"


def _scores(tests: dict[str, Partition]) -> str:
    rows = {name: [part.scores[metric] for metric in METRICS] for name, part in tests.items()}
    if len(rows) > 1:
        rows["mean"] = [None if None in v else mean(v) for v in zip(*rows.values(), strict=True)]
    header = ["Model", *(name.capitalize() for name in METRICS.values())]
    return _table(header, ([name, *map(percent, values)] for name, values in rows.items()))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _escaped(text: str) -> str:
    """A class's name, which stays text whatever it holds."""
    return re.sub(r"([\\`*_\[\]<>|&~$!#])", r"\\\1", printable(text))
