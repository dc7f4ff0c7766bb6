"""How numbers, metrics and lists are written."""

import math
from collections.abc import Iterable

UNDEFINED = "undefined"
GAP = "no result"
SYNTHETIC = "Synthetic data."
METRICS = {"oa": "overall accuracy", "os": "overall sensitivity", "op": "overall precision"}
PER_CLASS = ("accuracy", "sensitivity", "precision")  # equations 7–9 of the HCTNet paper


def decimal(value: float | None, digits: int = 2, scale: float = 1, sign: str = "") -> str:
    if value is None or not math.isfinite(value):
        return UNDEFINED
    return f"{value * scale:{sign}z.{digits}f}".replace("-", "−")


def percent(value: float | None, digits: int = 2) -> str:
    return decimal(value, digits, 100)


def probability(p: float | None) -> str:
    return "< 0.0001" if p is not None and p < 1e-4 else decimal(p, 4)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(items: Iterable[object]) -> str:
    *first, last = map(str, items)
    return f"{', '.join(first)} and {last}" if first else last


def printable(text: str) -> str:
    """Without the control characters that XML and LaTeX refuse and a terminal would obey."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
