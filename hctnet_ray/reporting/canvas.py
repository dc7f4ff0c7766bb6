"""The look of every chart, and panels placed by arithmetic: a layout engine would double the cost."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import AutoLocator

from hctnet_ray.reporting.picture import breadth, short, short_names

WIDTH = 9.6  # inches
LETTER = 0.075  # a generous width for one letter, in inches
INK, MUTED, RULE, ACCENT, ALERT = "#1c2530", "#5d6875", "#dfe3e8", "#1f5fa8", "#b3401f"
# Paul Tol's schemes, which readers with colour blindness can tell apart.
COLOURS = (
    ACCENT,
    "#ee7733",
    "#009988",
    "#aa3377",
    "#33bbee",
    "#999933",
    "#cc3311",
    "#332288",
    "#ee99aa",
    "#777777",
)
_DASHES = ("-", (0, (3, 1)), (0, (1, 1)), (0, (3, 1, 1, 1)), (0, (1, 2.5)))
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # text stays text, drawn by the viewer in any script
    "svg.hashsalt": "hctnet",
    "text.parse_math": False,
    "text.color": INK,
    "font.size": 9,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": "#aab2bc",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": RULE,
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.5,
    "lines.markersize": 4,
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in (("color", MUTED), ("major.size", 0))},
}


def to_svg(figure: Figure) -> str:
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


@contextmanager
def styled() -> Iterator[None]:
    """Draw in the report's style, whatever the caller's matplotlib settings are."""
    with mpl.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def pen(index: int) -> dict[str, Any]:
    """A line that differs from those of other indices, by its dashes once the colours have run out."""
    return {"color": colour(index), "linestyle": _DASHES[index // len(COLOURS) % len(_DASHES)]}


def room(names: Sequence[str]) -> float:
    """Inches that the longest of these labels needs."""
    return LETTER * max(map(breadth, names)) + 0.25


def panels(
    count: int,
    columns: int,
    height: float,
    *,
    left: float = 0.65,
    gap: float = 0.65,
    below: float = 0.5,
    above: float = 0.3,
    widest: float = WIDTH,
    legend: Sequence[tuple[str, str | dict[str, Any]]] = (),
) -> tuple[Figure, list[Axes]]:
    """A grid of panels under a legend of (name, colour or pen). Lengths are in inches."""
    rows = math.ceil(count / columns)
    width = min(widest, (WIDTH - left - 0.2 - gap * (columns - 1)) / columns)
    keys, x, y = [], 0.1, 0.3
    for name, (_, shade) in zip(short_names([name for name, _ in legend]), legend, strict=True):
        if x + room([name]) + 0.25 > WIDTH:
            x, y = 0.1, y + 0.22
        keys.append((x, y, name, shade))
        x += room([name]) + 0.25
    top = y + 0.15 if legend else 0.2
    total = top + rows * (above + height + below)
    figure = Figure((WIDTH, total))
    for x, y, name, shade in keys:
        corner = (x / WIDTH, 1 - (y + 0.04) / total)
        if isinstance(shade, str):
            key = 0.11
            figure.add_artist(Rectangle(corner, key / WIDTH, key / total, color=shade, linewidth=0))
        else:
            key = 0.26
            figure.add_artist(Line2D([corner[0], (x + key) / WIDTH], [1 - y / total] * 2, lw=2, **shade))
        figure.text((x + key + 0.06) / WIDTH, corner[1], name)
    axes = []
    for index in range(count):
        row, column = divmod(index, columns)
        bottom = total - top - (row + 1) * (above + height + below) + below
        x = left + column * (width + gap)
        axes.append(figure.add_axes((x / WIDTH, bottom / total, width / WIDTH, height / total)))
    return figure, axes


def dress(ax: Axes, title: str = "", x: str = "", y: str = "", *, grid: str = "y") -> None:
    """Name a panel and its axes. Fixed label positions save measuring every tick."""
    _, _, width, height = ax.get_position().bounds
    width, height = width * WIDTH, height * ax.figure.bbox.height / ax.figure.dpi
    ax.set_title(short(title, int((width + 0.4) / LETTER)))
    ax.set(xlabel=x, ylabel=y)
    ax.xaxis.set_label_coords(0.5, -0.24 / height)
    ax.yaxis.set_label_coords(-0.42 / width, 0.5)
    for axis in grid:
        (ax.xaxis if axis == "x" else ax.yaxis).grid(True)
    for scale, bins in ((ax.xaxis, max(5, round(width * 1.5))), (ax.yaxis, 6)):
        if isinstance(locator := scale.get_major_locator(), AutoLocator):
            locator.set_params(nbins=bins, steps=[1, 2, 5, 10])
