"""Reading and writing study files.

Values are read as text and converted by the setting that takes them. YAML's own guesses would turn `3:1:1`
into 10861, `007` into 7 and a class named `no` into false.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from hctnet_ray.errors import InputError
from hctnet_ray.files import write_text

FORMAT = 1
MAX_BYTES = 256 * 1024
MAX_VALUES = 20_000  # aliases can make a small file describe a huge value


def read_study_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES // 1024} KiB")
        document = _parse(content) or {}
    except yaml.reader.ReaderError:
        raise InputError(f"The study file {path} is not Unicode text. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(
            f"Cannot read the study file {path}{line}: {error.problem}. Write `key: value`, indent with "
            "plain spaces, and put a path or a pattern in single quotes."
        ) from None
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read the study file {path}: {error}") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} is not a study file: it should hold lines such as `preset: small`.")
    if (found := document.pop("format", str(FORMAT))) != str(FORMAT):
        raise InputError(f"{path} has format {found}, and this version reads {FORMAT}. Upgrade hctnet-ray.")
    return document


def write_study_file(path: Path, document: Mapping[str, Any]) -> None:
    write_text(path, yaml.safe_dump({"format": FORMAT, **document}, sort_keys=False, allow_unicode=True))


def parse_assignment(text: str) -> tuple[str, Any]:
    """`train.lr=1e-3` → key and value. A value is text, unless it is `null` or a YAML list or mapping."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise InputError(
            f"--set {text!r} has no value. Write it as section.key=value, such as train.lr=1e-3."
        )
    if value == "null" or value.startswith(("[", "{")):
        try:
            return key, _parse(value)
        except (ValueError, RecursionError, yaml.YAMLError):
            pass  # such as a regular expression that starts with a bracket
    return key, value


def _parse(source: bytes | str) -> Any:
    root = yaml.compose(source, yaml.SafeLoader)
    return root and _value(root, iter(range(MAX_VALUES)))


def _value(node: yaml.Node, allowance: Iterator[int]) -> Any:
    if next(allowance, None) is None:
        raise ValueError(f"it holds more than the limit of {MAX_VALUES:,} values")
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, allowance) for item in node.value]
    if not isinstance(node, yaml.MappingNode):
        return None if node.tag.endswith(":null") else node.value
    mapping: dict[str, Any] = {}
    merged: dict[str, Any] = {}
    for key, item in node.value:
        name, value = str(_value(key, allowance)), _value(item, allowance)
        if name in mapping:
            raise ValueError(f"line {key.start_mark.line + 1} gives {name!r} a second time; keep one")
        if key.tag.endswith(":merge") and isinstance(value, dict):
            merged |= value
        else:
            mapping[name] = value
    return merged | mapping
