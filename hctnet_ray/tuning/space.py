"""The settings that a search may change, and the points among them that can be trained."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import TypeAdapter, ValidationError

from hctnet_ray.config.catalogue import suggestion
from hctnet_ray.config.entry import Entry
from hctnet_ray.config.search import Span
from hctnet_ray.errors import InputError

Point = dict[str, Any]  # `section.name` → value
Axis = Span | list[Any]

TOKENS = range(2, 1025)  # fewer make no sequence; more cost sixteen times the paper's attention or over
OUTCOMES = ("trial", "score", "epochs", "status", "seconds")
MOST_GRID_POINTS = 100_000


def default_axes(entry: Entry) -> dict[str, Axis]:
    settings, axes = entry.effective(), dict[str, Axis]()
    if patch := settings.get("model.patch_size"):
        cells, depth = entry.input.height * entry.input.width // entry.model.stride**2, entry.model.depth
        axes["model.patch_size"] = [p for p in entry.patch_sizes() if p == patch or cells // p**2 in TOKENS]
        axes["model.depth"] = sorted(
            {min(64, math.ceil(depth * share)) for share in (1 / 3, 2 / 3, 1, 4 / 3, 2)}
        )
    if "mlp.hidden" in settings:
        axes["mlp.hidden"] = sorted({math.ceil(entry.mlp.hidden * share) for share in (0.5, 1, 2, 4)})
    for key in settings.keys() & {"train.lr", "mlp.lr"}:
        axes[key] = Span(low=settings[key] / 8, high=settings[key] * 8, log=True)
    return axes or {
        "selection.alpha": Span(low=1e-4, high=1, log=True),
        "selection.max_correlation": Span(low=0.7, high=1),
    }


@dataclass(frozen=True)
class Space:
    base: Entry
    axes: Mapping[str, Axis]

    @classmethod
    def around(cls, base: Entry, given: Mapping[str, Axis]) -> "Space":
        read = [key for key in base.values() if {key, key.partition(".")[0]} & base.spec.reads]
        for key in given:
            if key not in read or key in ("model.pretrained", "input.scale", "train.base_epochs"):
                near = suggestion(key, [other for other in read if other != key])
                raise InputError(f"tune.space: {key} cannot be searched for {base.label}.{near}")
        space = cls(
            base, {key: _typed(base, key, axis) for key, axis in (given or default_axes(base)).items()}
        )
        entries = list(filter(None, map(space.entry, itertools.islice(space.grid(), 500))))
        if not entries:
            base.changed(next(space.grid()))  # raises, with the reason
        for key in space.axes:
            if all(reasons := [entry.why_idle(key) for entry in entries]):
                raise InputError(f"tune.space: {key} has no effect: {reasons[0]}.")
        return space

    @property
    def columns(self) -> dict[str, str]:
        """A short name for each key, where that is unambiguous."""
        names = [*(key.partition(".")[2] for key in self.axes), *OUTCOMES]
        return {
            key: name if names.count(name) == 1 else key for key, name in zip(self.axes, names, strict=False)
        }

    def own_point(self) -> Point:
        return {key: self.base.values()[key] for key in self.axes}

    def entry(self, point: Point) -> Entry | None:
        """None for a combination that cannot be trained."""
        try:
            return self.base.changed(point)
        except InputError:
            return None

    def heaviest(self) -> Entry:
        """About the one that needs most memory."""
        entry = self.base
        for key, axis in self.axes.items():
            if _is_numeric(values := self._levels(key, axis)) and not key.endswith(("lr", "epochs")):
                values = sorted(values, reverse=key not in ("model.patch_size", "model.stem_stride"))
                candidates = (Space(entry, {}).entry({key: value}) for value in values)
                entry = next(filter(None, candidates), entry)
        return entry

    def grid(self) -> Iterator[Point]:
        """In a fixed, scattered order, so that a limit on trials does not leave out whole regions."""
        levels = [self._levels(key, axis) for key, axis in self.axes.items()]
        shape = [len(values) for values in levels]
        size = min(math.prod(shape), 2**62)
        for index in (
            np.random.default_rng(0).choice(size, min(size, MOST_GRID_POINTS), replace=False).tolist()
        ):
            point = {}
            for key, values in zip(self.axes, levels, strict=True):
                index, position = divmod(index, len(values))
                point[key] = values[position]
            yield point

    def distributions(self) -> dict[str, BaseDistribution]:
        """For Optuna, to which a list is its positions: in order if it holds numbers."""

        def of(key: str, axis: Axis) -> BaseDistribution:
            if not isinstance(axis, Span):
                return (
                    IntDistribution(0, len(axis) - 1)
                    if _is_numeric(axis)
                    else CategoricalDistribution(range(len(axis)))
                )
            if _is_whole(self.base, key):
                return IntDistribution(math.ceil(axis.low), math.floor(axis.high), log=axis.log)
            return FloatDistribution(axis.low, axis.high, log=axis.log)

        return {key: of(key, axis) for key, axis in self.axes.items()}

    def from_optuna(self, parameters: Mapping[str, Any]) -> Point:
        return {
            key: _rounded(parameters[key], axis) if isinstance(axis, Span) else axis[parameters[key]]
            for key, axis in self.axes.items()
        }

    def to_optuna(self, point: Point) -> dict[str, Any] | None:
        """None outside the space, where the preset's own point may lie."""
        parameters = {}
        for key, axis in self.axes.items():
            value = point[key]
            if isinstance(axis, Span) and value is not None and axis.low <= value <= axis.high:
                parameters[key] = value
            elif not isinstance(axis, Span) and value in axis:
                parameters[key] = axis.index(value)
            else:
                return None
        return parameters

    def _levels(self, key: str, axis: Axis) -> list[Any]:
        if not isinstance(axis, Span):
            return axis
        values = (np.geomspace if axis.log else np.linspace)(axis.low, axis.high, 3).tolist()
        return sorted({round(v) if _is_whole(self.base, key) else _rounded(v, axis) for v in values})


def _adapter(base: Entry, key: str) -> TypeAdapter[Any]:
    section, _, name = key.partition(".")
    return TypeAdapter(type(getattr(base, section)).model_fields[name].rebuild_annotation())


def _typed(base: Entry, key: str, axis: Axis) -> Axis:
    """With its values as the setting holds them: a study file gives text."""
    adapter = _adapter(base, key)
    try:
        given = [axis.low, axis.high] if isinstance(axis, Span) else axis
        values = [adapter.dump_python(adapter.validate_python(value), mode="json") for value in given]
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"tune.space: {key} = {problem['input']!r}: {problem['msg']}.") from None
    if not isinstance(axis, Span):
        return sorted(set(values)) if _is_numeric(values) else values
    if not _is_numeric(values):
        raise InputError(f"tune.space: {key} takes a list of values, not a range.")
    return axis


def _is_numeric(values: list[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _is_whole(base: Entry, key: str) -> bool:
    schema = _adapter(base, key).json_schema()
    return any(option.get("type") == "integer" for option in schema.get("anyOf", [schema]))


def _rounded(value: float, span: Span) -> float:
    """To three digits, so that `best.yaml` and the tables show exactly what was trained."""
    return value if isinstance(value, int) else min(max(float(f"{value:.3g}"), span.low), span.high)
