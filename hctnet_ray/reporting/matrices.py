"""Grids of shaded numbers. They come from a template, as matplotlib needs a millisecond for each number."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from hctnet_ray.reporting.picture import breadth, render, short_names

_WIDTH = 691  # points, as wide as the charts


def draw_matrices(
    panels: Mapping[str, tuple[np.ndarray, np.ndarray] | None],
    names: Sequence[str],
    spell: Callable[[float], str],
) -> str:
    """Square matrices by title: their values, and shades from −1 to 1. None leaves a gap."""
    names = short_names(names, 28)
    label = 5.2 * max(map(breadth, names)) + 12
    texts = {
        title: [[spell(value) for value in row] for row in panel[0].tolist()] if panel else []
        for title, panel in panels.items()
    }
    digits = max((len(text) for rows in texts.values() for row in rows for text in row), default=1)
    space = _WIDTH - label
    cell = min(max(min(24, 250 / len(names)), 4.8 * digits + 3), (space - 12) / len(names))
    columns = min(len(panels), max(1, int(space / (cell * len(names) + 12))))
    columns = -(-len(panels) // -(-len(panels) // columns))  # rows of even length
    cell = min(46, (space / columns - 12) / len(names))
    upright = label - 12 <= cell
    return render(
        "matrices.svg.j2",
        panels=[(title, texts[title], panel[1].tolist() if panel else []) for title, panel in panels.items()],
        names=names,
        width=_WIDTH,
        label=label,
        cell=round(cell, 1),
        size=round(min(9, (cell - 3) / digits / 0.56), 1),
        columns=columns,
        upright=upright,
        below=24 if upright else label + 8,
    )
