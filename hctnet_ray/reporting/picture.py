"""A figure as SVG, and the templates that the report and its grids of cells are written with."""

import base64
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import zip_longest
from typing import Any, Self
from unicodedata import east_asian_width

import jinja2

from hctnet_ray.reporting.wording import printable


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    note: str
    svg: str
    subject: str = ""  # the entry or search, where there is one such picture for each

    def marked(self, mark: str) -> Self:
        """With a mark that stays on the figure when its file is used elsewhere."""
        style = "font: bold 8px sans-serif; fill: #b3401f; text-anchor: end"
        text = f'<text x="99.5%" y="9" style="{style}">{mark}</text>'
        return replace(self, svg=self.svg.replace("</svg>", f"{text}</svg>"))

    @property
    def uri(self) -> str:
        return data_uri("image/svg+xml", self.svg.encode())


def data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def short(name: str, letters: int = 28) -> str:
    """A name that fits a label. Both ends stay, since either may tell names apart."""
    name = printable(name)
    tail = max(1, (letters - 1) // 2)
    return name if len(name) <= letters else f"{name[: letters - 1 - tail]}…{name[-tail:]}"


def breadth(name: str) -> float:
    """In small letters. Capitals and East Asian characters need more room."""
    return sum(1.8 if east_asian_width(c) in "WF" else 1.3 if c.isupper() else 1 for c in name)


def short_names(names: Sequence[str], letters: int = 28) -> list[str]:
    """Labels for names that stand together. Those that `short` would make alike show where they differ."""
    labels = [short(name, letters) for name in names]
    for label in [label for label, count in Counter(labels).items() if count > 1 and "…" in label]:
        alike = {index: names[index] for index, own in enumerate(labels) if own == label}
        differing = (place for place, own in enumerate(zip_longest(*alike.values())) if len(set(own)) > 1)
        head = letters // 3
        start = max(head, next(differing, 0) - head)
        for index, name in alike.items():
            rest, room = name[start:], letters - head - 1
            labels[index] = printable(
                f"{name[:head]}…{rest if len(rest) <= room else rest[: room - 1] + '…'}"
            )
    return labels


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("hctnet_ray.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render(template: str, **values: Any) -> str:
    """Fill a template. Every value is escaped."""
    return _environment().get_template(template).render(values)
