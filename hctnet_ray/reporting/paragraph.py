"""The methods, in prose. It states only what the splits and the entries' settings say."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from hctnet_ray.evaluation.summary import METHOD, Summary
from hctnet_ray.reporting.results import EntryResults, Results
from hctnet_ray.reporting.study_tables import ROLES, fold_columns
from hctnet_ray.reporting.wording import METRICS, listing, plural

Settings = Mapping[str, Any]

_OPTIMIZERS = {"adam": "Adam", "adamw": "AdamW", "adadelta": "Adadelta", "adagrad": "Adagrad"}
_SIZES = {
    "stem_stride": "a stem of stride {}",
    "channels": "{} channels in the first convolution",
    "growth": "a growth of {}",
    "widen": "dense blocks that widen by a factor of {:g}",
    "patch_size": "patches of side {}",
    "embedding": "an embedding of width {}",
    "depth": "a depth of {}",
    "heads": "{}-head attention",
    "drop_path": "stochastic depth of {:g}",
    "pretrained": "pretrained weights",
}
_CHOICES = {
    ("attention_scale", "head"): "attention scaled by one head's width",
    ("conv_pool", "max"): "global max pooling in the convolutional branch",
    ("norm", "batch"): "batch normalisation",
}
_RECIPE = {
    "lr": "a learning rate of {:g}",
    "weight_decay": "weight decay of {:g}",
    "batch_size": "batches of {}",
    "label_smoothing": "label smoothing of {:g}",
    "class_balance": "classes weighted by their frequency to the power of −{:g}",
    "averaging": "a moving average of the weights over {:.2%} of the steps",
}
_AUGMENTATION = {
    "flip": "horizontal flips",
    "rotate": "rotation of up to {:g}°",
    "zoom": "stretching of up to {:.2%}",
    "shift": "shifts of up to {:.2%}",
    "intensity": "intensity changes of up to {:.2%}",
    "noise": "Gaussian noise with a deviation of up to {:.2%}",
}


def methods_paragraphs(results: Results, summary: Summary) -> list[str]:
    """The protocol, the models, their training, the hand-crafted methods, and the analysis."""
    entries = results.entries
    models, *fitting = (
        [sentence for section, describe in aspects for sentence in _shared(entries, section, describe)]
        for aspects in _ASPECTS
    )
    named = [
        f"{f'{entry.label} is' if len(entries) > 1 else 'The method was'} {entry.description.rstrip('.')}."
        for entry in entries
        if entry.description
    ]
    parts = [_protocol(results, summary), named + models, *fitting, _analysis(summary)]
    return [text for sentences in parts if (text := " ".join(sentences))]


def _protocol(results: Results, summary: Summary) -> Iterator[str]:
    kind = "synthetic scan" if results.synthetic else "scan"
    classes = f"{len(results.classes)} classes ({listing(results.classes)})"
    if results.splits is None:
        scores = max(summary.methods.values(), key=lambda s: s.scans)
        tested = f"{plural(scores.scans, kind)} of {plural(scores.patients, 'patient')}"
        yield f"Predictions were scored on {tested} in {classes}, in {plural(len(summary.folds), 'fold')}."
    else:
        patients = plural(results.splits["patient"].nunique(), "patient")
        yield f"The data were {plural(len(results.splits), kind)} of {patients} in {classes}."
        yield from _splitting(results.splits)
    seeds: dict[int, list[str]] = {}
    for label, scores in summary.methods.items():
        in_folds = Counter(fold for fold, _ in (*scores.runs, *scores.missing))
        seeds.setdefault(max(in_folds.values(), default=1), []).append(label)
    for count, labels in seeds.items():
        if count > 1:
            whose = f" of {listing(labels)}" if len(seeds) > 1 else ""
            yield f"Training{whose} was repeated with {count} seeds."
    if trials := [len(table) for table in results.searches.values()]:
        each = " inside each fold" * (len(trials) > 1)
        size = f"{'up to ' * (min(trials) < max(trials))}{plural(max(trials), 'trial')}"
        yield f"Settings were tuned by a search of {size}{each}, which saw none of its test patients."


def _splitting(splits: pd.DataFrame) -> Iterator[str]:
    roles = splits.drop_duplicates("patient")[fold_columns(splits)]
    refit = roles.shape[1] > 1 and not (roles.iloc[:, -1] == "validation").any()
    folds = roles.iloc[:, :-1] if refit else roles
    train, validation, test = (f"{(folds == role).to_numpy().mean():.0%}" for role in ROLES)
    tested = folds == "test"
    shares = f"training on {train} of the patients, validating on {validation} and testing on {test}"
    if folds.shape[1] == 1:
        yield f"They were split once by patient, {shares}."
    elif (tested.any(axis=1) == tested.all(axis=1)).all():
        yield (
            f"A test set of {test} of the patients was held out, and the rest were split by patient into "
            f"{folds.shape[1]} folds for training and validation."
        )
    else:
        yield f"They were cross-validated by patient in {folds.shape[1]} folds, each {shares}."
    if len(splits) == len(roles):
        yield "No two scans were known to be of one patient."
    if refit:
        yield "Each method was then trained again on all but the test patients, and that model was tested."


def _shared(entries: Sequence[EntryResults], section: str, describe: Callable[[Settings], str]) -> list[str]:
    """One sentence for all the entries of which it is true."""
    groups: dict[str, list[str]] = {}
    for entry in entries:
        if clause := describe(entry.settings[section]) if entry.settings.get(section) else "":
            groups.setdefault(clause, []).append(entry.label)
    return [
        f"{clause[0].upper()}{clause[1:]}."
        if len(labels) == len(entries)
        else f"For {listing(labels)}, {clause}."
        for clause, labels in groups.items()
    ]


def _phrases(settings: Settings, phrases: Mapping[str, str]) -> list[str]:
    filled = [phrase.format(settings[key]) for key, phrase in phrases.items() if settings.get(key)]
    return [re.sub(r"\.?0+%", "%", phrase) for phrase in filled]  # 2.50% is 2.5%


def _input(s: Settings) -> str:
    steps = ["flattened and cropped to the retina"] if s.get("crop") == "retina" else []
    if s.get("scale"):
        steps.append(f"resized to {s['scale']:g} of their median size")
    elif s.get("height") and s.get("width"):
        steps.append(f"resized to {s['height']} × {s['width']} pixels (height × width)")
    return f"scans were {', then '.join(steps)}" if steps else ""


def _model(s: Settings) -> str:
    sizes = _phrases({**s, "widen": None} if s.get("widen") == 1 else s, _SIZES)
    sizes += [phrase for (key, value), phrase in _CHOICES.items() if s.get(key) == value]
    return f"the network had {listing(sizes)}" if sizes else ""


def _recipe(s: Settings) -> list[str]:
    name: str = s.get("optimizer", "")
    optimizer = [_OPTIMIZERS.get(name, name)] if name else []
    return optimizer + _phrases(s, _RECIPE)


def _train(s: Settings) -> str:
    parts = _recipe(s) + _phrases(s, {"loss": "the {} loss"})
    if s.get("schedule") == "step" and "step_factor" in s:
        parts.append(f"the rate multiplied by {s['step_factor']:g} every {plural(s['step_epochs'], 'epoch')}")
    elif s.get("schedule") == "one-cycle":
        parts.append("a one-cycle schedule")
    if s.get("backbone_lr", 1) < 1:
        rate = f"at {s['backbone_lr']:g} of that rate" if s["backbone_lr"] else "frozen"
        parts.append(f"all but the last layer {rate}")
    return f"training used {listing(parts)}" if parts else ""


def _stopping(s: Settings) -> str:
    if s.get("epochs"):
        length = plural(s["epochs"], "epoch")
    elif s.get("base_epochs"):
        length = f"{s['base_epochs']} × (1,000 / training scans)^(1/3) epochs"
    else:
        return ""
    if s.get("keep") == "last":
        return f"training ran for {length}, and the last weights were kept"
    patience = f", with a patience of {s['patience']}" if s.get("patience") else ""
    return f"training ran for at most {length}{patience}, and the epoch of lowest validation loss was kept"


def _augmentation(s: Settings) -> str:
    changes = _phrases(s, _AUGMENTATION) if s.get("backbone_lr", 1) else []
    clauses = [f"training scans were augmented with {listing(changes)}"] if changes else []
    return "; ".join(clauses + _phrases(s, {"flip_test": "each answer averaged a scan and its mirror image"}))


def _features(s: Settings) -> str:
    parts = _phrases(s, {"pixel_um": "{:g} µm a pixel where a file stated no size"})
    if s.get("lbp_radii"):
        radii = listing(f"{radius:g}" for radius in s["lbp_radii"])
        parts.append(f"local binary patterns of {s['lbp_points']} points at {radii} pixels")
    return f"the descriptors used {listing(parts)}" if parts else ""


def _selection(s: Settings) -> str:
    return (
        f"features were selected on each fold's training rows at α = {s['alpha']:g}, dropping those with "
        f"|r| above {s['max_correlation']:g} to a stronger one"
    )


def _mlp(s: Settings) -> str:
    return f"the MLP had one hidden layer of {s['hidden']} and used {listing(_recipe(s))}; {_stopping(s)}"


def _svm(s: Settings) -> str:
    boxes, scales = (
        ", ".join(f"{value:g}" for value in s[key]) for key in ("box_constraints", "kernel_scales")
    )
    return f"validation rows chose the SVM's box constraint ({boxes}) and relative kernel scale ({scales})"


_ASPECTS = (
    [("input", _input), ("model", _model)],
    [("train", _train), ("train", _stopping), ("train", _augmentation)],
    [("features", _features), ("selection", _selection), ("mlp", _mlp), ("svm", _svm)],
)


def _analysis(summary: Summary) -> Iterator[str]:
    if levels := sorted({level.psnr for noisy in summary.noise.values() for level in noisy}, reverse=True):
        decibels = listing(f"{psnr:g}" for psnr in levels)
        yield f"Models were scored again under Gaussian noise at a mean PSNR of {decibels} dB."
    yield f"The primary metric was {METRICS[summary.verdict.metric]} on the test scans."
    if summary.positive:
        yield f"The positive class was {summary.positive}."
    if summary.reference:
        yield f"Each method was compared with {summary.reference}."
    yield METHOD
