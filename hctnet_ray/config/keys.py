"""Settings as flat `section.name` keys, the form in which sources are merged."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from hctnet_ray.config.section import Section
from hctnet_ray.errors import InputError

S = TypeVar("S", bound=Section)


def nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        section, _, name = key.partition(".")
        if name:
            tree.setdefault(section, {})[name] = value
        else:
            tree[key] = value
    return tree


def sections_of(kind: type[Section]) -> dict[str, type[Section]]:
    return {name: type(f.default) for name, f in kind.model_fields.items() if isinstance(f.default, Section)}


def keys_of(kind: type[Section]) -> list[str]:
    return [f"{name}.{key}" for name, section in sections_of(kind).items() for key in section.model_fields]


def build(kind: type[S], values: Mapping[str, Any]) -> S:
    """Validate, and word what is wrong for a user."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            where = ".".join(str(part) for part in problem["loc"][:2])
            if where and not isinstance(problem["input"], dict):
                where += f" = {problem['input']!r:.80}"
            message = problem["msg"].removeprefix("Value error, ").rstrip(".")
            problems.append(f"{where}: {message}." if where else f"{message}.")
        raise InputError("\n".join(dict.fromkeys(problems))) from None
