"""A table that is shown in the report and saved as CSV and LaTeX."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from hctnet_ray.reporting.wording import GAP, decimal, printable

_LATEX = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    | {c: f"{{{c}}}" for c in "[]*"}  # after a row's \\ these would be its arguments
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "−": "$-$",
        "±": r"$\pm$",
        "≥": r"$\geq$",
        "≤": r"$\leq$",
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
    tidy: pd.DataFrame | None = None  # for the CSV, where another shape serves a spreadsheet better

    def frame(self) -> pd.DataFrame:
        """Unrounded values, with one value in each cell."""
        return pd.DataFrame(list(self._records())) if self.tidy is None else self.tidy

    def _records(self) -> Iterator[dict[str, str | float]]:
        for block in self.blocks:
            for row in block:
                record: dict[str, str | float] = {}
                for name, own, first in zip(self.header, row, block[0], strict=True):
                    cell = own or first or MISSING
                    record[name] = cell.text if cell.value is None else cell.value
                    record |= {f"{name} {key}": value for key, value in cell.extra.items()}
                yield record

    @property
    def long(self) -> bool:
        return sum(map(len, self.blocks)) > 40

    def latex(self, mark: str = "") -> str:
        """A float that shrinks to fit the line or, if it is longer than a page, a longtable."""
        columns = "{" + "l" * self.words + "r" * (len(self.header) - self.words) + "}"
        caption = r"\caption{" + _latex(" ".join(filter(None, (f"{self.title}.", mark, self.note)))) + "}"
        body = [r"\toprule", _latex_row([Cell(name) for name in self.header])]
        for block in self.blocks:
            body += [r"\midrule", *(_latex_row(row, stacked=self.long) for row in block)]
        if self.long:
            start = [
                r"{\scriptsize\setlength{\tabcolsep}{3pt}",
                r"\setlength{\LTleft}{-20cm plus 1fill}\setlength{\LTright}{\LTleft}",  # centred, if wide
                r"\begin{longtable}" + columns,
                caption + r"\\",
            ]
            end = [r"\end{longtable}}"]
        else:
            fit = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
            start = [r"\begin{table}\centering\small", caption, fit, r"\begin{tabular}" + columns]
            end = [r"\end{tabular}}", r"\end{table}"]
        needs = r"% Needs \usepackage{booktabs,graphicx,longtable}"
        return "\n".join([needs, *start, *body, r"\bottomrule", *end, ""])


def _latex(text: str) -> str:
    return printable(text).translate(_LATEX)


def _latex_row(row: Sequence[Cell | None], stacked: bool = False) -> str:
    return " & ".join(_latex_cell(cell, stacked) if cell else "" for cell in row) + r" \\"


def _latex_cell(cell: Cell, stacked: bool) -> str:
    text = rf"\textbf{{{_latex(cell.text)}}}" if cell.strong else _latex(cell.text)
    if not cell.detail:
        return text
    detail = rf"{{\scriptsize ({_latex(cell.detail)})}}"
    return (
        rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{text}\\{detail}\end{{tabular}}"
        if stacked
        else f"{text} {detail}"
    )
