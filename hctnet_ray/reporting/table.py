"""A table that is shown in the report and saved as CSV and LaTeX."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from hctnet_ray.reporting.wording import GAP, decimal

_LATEX = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    | {c: f"{{{c}}}" for c in "[]*"}  # after a row's \\ these would be its arguments
    | dict.fromkeys(map(chr, range(32)), " ")
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "−": "$-$",
        "±": r"$\pm$",
        "×": r"$\times$",
        "–": "--",
        "’": "'",
    }
)


@dataclass(frozen=True)
class Cell:
    text: str
    value: float | None = None  # what the CSV holds; None in a cell of words
    detail: str = ""  # in small print after the text
    extra: Mapping[str, float] = field(default_factory=dict)  # the detail, as further CSV columns
    strong: bool = False


MISSING = Cell(GAP, math.nan)


def number(
    value: float | None, digits: int = 2, scale: float = 1, *, sign: str = "", strong: bool = False
) -> Cell:
    exact = math.nan if value is None else value * scale
    return Cell(decimal(value, digits, scale, sign), exact, strong=strong)


def count(value: int) -> Cell:
    return Cell(f"{value:,}", int(value))


@dataclass(frozen=True)
class Table:
    """Blocks of rows. A cell of None continues that of its block's first row."""

    name: str
    title: str
    header: Sequence[str]
    blocks: Sequence[Sequence[Sequence[Cell | None]]]
    note: str = ""
    words: int = 1  # how many leading columns hold words
    folded: bool = False  # shown on request

    def frame(self) -> pd.DataFrame:
        """Unrounded values, with one value in each cell."""
        return pd.DataFrame(list(self._records()))

    def _records(self) -> Iterator[dict[str, str | float]]:
        for block in self.blocks:
            for row in block:
                record: dict[str, str | float] = {}
                for name, own, first in zip(self.header, row, block[0], strict=True):
                    cell = own or first or MISSING
                    record[name] = cell.text if cell.value is None else cell.value
                    record |= {f"{name} {key}": value for key, value in cell.extra.items()}
                yield record

    def latex(self, mark: str = "") -> str:
        """A float that needs only the booktabs package."""
        columns = "l" * self.words + "r" * (len(self.header) - self.words)
        caption = " ".join(filter(None, (f"{self.title}.", mark, self.note)))
        lines = [r"\begin{table}", r"\centering\small", rf"\caption{{{caption.translate(_LATEX)}}}"]
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", _latex_row([Cell(h) for h in self.header])]
        for block in self.blocks:
            lines += [r"\midrule", *map(_latex_row, block)]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


def _latex_row(row: Sequence[Cell | None]) -> str:
    return " & ".join("" if cell is None else _latex_cell(cell) for cell in row) + r" \\"


def _latex_cell(cell: Cell) -> str:
    text = cell.text.translate(_LATEX)
    text = rf"\textbf{{{text}}}" if cell.strong else text
    return rf"{text} {{\scriptsize {cell.detail.translate(_LATEX)}}}" if cell.detail else text
