"""Carries out one run: trains from its last checkpoint, saves the weights, and scores what it saved."""

import math
import time
from contextlib import nullcontext
from functools import partial

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from hctnet_ray.config.keys import nested
from hctnet_ray.evaluation.metrics import confusion
from hctnet_ray.files import read_json, write_json
from hctnet_ray.methods.interface import Inputs, Model
from hctnet_ray.methods.registry import method_of
from hctnet_ray.runs.checkpoint import Checkpoints
from hctnet_ray.runs.description import WEIGHTS
from hctnet_ray.runs.events import Events
from hctnet_ray.runs.fit import Fit, load_run_model, memo_folder, open_inputs
from hctnet_ray.runs.folder import FORMAT
from hctnet_ray.runs.run import Run
from hctnet_ray.runs.saved_model import describe_model, save_weights
from hctnet_ray.runs.start import use_code
from hctnet_ray.runs.tasks import Row
from hctnet_ray.runs.validation import validation_scores
from hctnet_ray.runs.work import Paused, TaskContext
from hctnet_ray.training.devices import describe
from hctnet_ray.training.streams import Steps


def execute(context: TaskContext, run: Run) -> Steps[None]:
    """Do all that a run still lacks. One that a search has trained is only scored."""
    team = context.team
    if team.leaders(lambda: run.folder.finished):  # its worker died just before it could say so
        return
    with Events(run.events) if team.leads else nullcontext() as events:
        yield from _train(context, run, events)
        if events:
            yield from _score(context, run, events)


def execute_trial(context: TaskContext, run: Run) -> Steps[Row]:
    """Train a run for a search, and return its saved weights' validation scores. It reads no test row."""
    yield from _train(context, run, None)
    inputs = open_inputs(run.sources)
    model = _saved_model(run, inputs, context.device)
    probabilities = yield from model.predict_in_steps(inputs, run.validation, context.stream)
    return validation_scores(run.labels(run.validation), probabilities)


def _train(context: TaskContext, run: Run, events: Events | None) -> Steps[None]:
    """Train to the end and save the weights, or raise `Paused`. Progress leaves out the last epoch."""
    folder, team = run.folder, context.team
    if team.leaders(lambda: folder.trained):
        curves = folder.read_curves()
        context.advance(0, curves[:-1])
        if events:
            events.add_epochs(curves)
        return
    fit, checkpoints = Fit.begin(run, context.stream, team), Checkpoints(folder.checkpoints)
    if saved := team.leaders(checkpoints.latest):
        fit.learner.resume(saved["learner"])
        fit.curves = saved["curves"]
    del saved
    if not team.leads:
        while not fit.learner.finished:
            yield from fit.advance()
        return

    folder.error.unlink(missing_ok=True)
    write_json(folder.curves, fit.curves)
    context.advance(0, fit.curves)
    if events:
        events.add_epochs(fit.curves)
    with checkpoints:
        yield from _train_epochs(context, run, fit, checkpoints, events)
        yield from checkpoints.written()
    if not fit.learner.finished:
        raise Paused
    write_json(folder.curves, fit.curves)
    _save(context, run, fit)
    checkpoints.clear()


def _train_epochs(
    context: TaskContext, run: Run, fit: Fit, checkpoints: Checkpoints, events: Events | None
) -> Steps[None]:
    """Train until the learner is finished or the queue wants the run back."""

    def announce(curves: list[Row]) -> None:
        write_json(run.folder.curves, curves)
        context.stored()

    last_stored = -math.inf
    while not fit.learner.finished:
        row = yield from fit.advance()
        if events:
            events.add_epochs([row])
        if fit.learner.finished:
            return
        go_on = context.advance(len(fit.curves) - 1, [row])
        if go_on and time.monotonic() - last_stored < context.checkpoint_every_s:
            continue
        last_stored = time.monotonic()
        state = fit.learner.state()
        content = state and {"learner": state, "curves": fit.curves}
        checkpoints.save(len(fit.curves), content, partial(announce, list(fit.curves)))
        if state and not go_on:  # a learner without a state would have to start again
            return


def _save(context: TaskContext, run: Run, fit: Fit) -> None:
    model = fit.learner.model()
    save_weights(model, run.folder.model)
    record = {
        "format": FORMAT,
        "method": run.entry.method,
        "settings": nested(run.entry.effective()),
        "fold": run.fold,
        "repeat": run.repeat,
        "facts": model.facts(),
        "hardware": describe(context.device),
        "seconds": {"training": sum(row["seconds"] for row in fit.curves)},
        "notes": [context.fallback.note] if context.fallback else [],
    }
    write_json(run.folder.training_record, record)


def _saved_model(run: Run, inputs: Inputs, device: torch.device) -> Model:
    """Build the model anew from the saved weights, so that no score depends on a graph or a compiler."""
    folder = run.folder
    use_code(run.start)
    try:
        facts = read_json(folder.record if folder.finished else folder.training_record)["facts"]
        weights = load_file(folder.model / WEIGHTS)
    except (FileNotFoundError, ValueError, SafetensorError):
        folder.training_record.unlink(missing_ok=True)  # so that the same command trains it again
        raise
    upstream = load_run_model(run.upstream, device) if run.upstream else None
    model = method_of(run.entry).load(weights, facts, device, upstream)
    memo = memo_folder(run, device)
    return model.with_memo(inputs, memo) if memo else model


def _score(context: TaskContext, run: Run, events: Events) -> Steps[None]:
    folder, inputs = run.folder, open_inputs(run.sources)
    began, epochs, answers = time.perf_counter(), len(folder.read_curves()), {}
    model = _saved_model(run, inputs, context.device)
    for role, rows in ("validation", run.validation), ("test", run.test):
        if len(rows):
            answers[role] = probabilities = yield from model.predict_in_steps(inputs, rows, context.stream)
            folder.write_predictions(run.predictions(rows, probabilities), role)
            counts = confusion(run.labels(rows), probabilities.argmax(1), len(run.classes))
            events.add_scores(role, counts, run.classes, epochs)
    record = read_json(folder.training_record)
    record["seconds"]["scoring"] = time.perf_counter() - began
    yield True
    describe_model(run, model, inputs, answers)
    folder.error.unlink(missing_ok=True)
    write_json(folder.record, record)
    folder.training_record.unlink()
