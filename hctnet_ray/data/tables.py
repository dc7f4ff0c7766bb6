"""Tables as spreadsheets save them, read as text; and CSV that is safe to open in one."""

import csv
import json
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hctnet_ray.data.columns import match_columns, some
from hctnet_ray.errors import InputError
from hctnet_ray.files import replacing

_UNREAD = (".xls", ".xlsb", ".ods", ".numbers")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", *_UNREAD)
MAX_BYTES = 512 * 2**20  # for a workbook, unpacked
MAX_ROWS = 5_000_000
MAX_COLUMNS = 1_000
MAX_CELLS = 60_000_000
MAX_LINE = 2**20
_HEADER_ROWS = 50  # how far down the header may be

# A leading apostrophe keeps a cell from acting as a formula, and from being trimmed when it is read.
_GUARDED = r"(?s)(?:[=+\-@'\s\pZ\x0b\x1c-\x1f\x85].*|.*[\s\pZ\x0b\x1c-\x1f\x85])"
_PLAIN_NUMBER = r"[+-]?\d+(?:\.\d+)?"


@dataclass(frozen=True)
class _Header:
    row: int  # counted from 1
    cells: list[str]
    places: dict[str, list[int]]
    missing: list[str]

    @property
    def rank(self) -> tuple[int, int, int]:
        """A title has fewer known names than the header, and fewer cells."""
        return -len(self.missing), len(self.places), sum(map(bool, self.cells))


@dataclass(frozen=True)
class _Request:
    path: Path
    required: Sequence[str]
    optional: Sequence[str]
    mapped: Mapping[str, str]
    mappable: bool  # whether the command takes `data.columns`

    def find_header(self, rows: Iterable[Sequence[str]]) -> _Header:
        best = _Header(0, [], {}, list(self.required))
        with suppress(csv.Error):  # under the wrong separator, quotes fall in the wrong places
            for number, row in enumerate(islice(rows, _HEADER_ROWS), 1):
                cells = _tidy(pa.array(row[: MAX_COLUMNS + 1], pa.string())).to_pylist()
                places = match_columns(cells, [*self.required, *self.optional], self.mapped)
                header = _Header(number, cells, places, [n for n in self.required if n not in places])
                best = max(best, header, key=lambda candidate: candidate.rank)
        return best

    def names(self, header: _Header) -> list[str]:
        """The header's cells under our names; "" for a column that has none."""
        if not any(header.cells):
            raise InputError(f"{self.path} is empty. It needs a header, and a row for each scan.")
        _limit(self.path, len(header.cells), MAX_COLUMNS, "columns")
        unmet = [name for name in self.optional if name in self.mapped and name not in header.places]
        if missing := header.missing + unmet:
            raise InputError(
                f"{self.path} has no column {some((self.mapped.get(n, n) for n in missing), 9)}. Its header "
                f"has {some(filter(None, header.cells), 12)}. Rename the column{self._or_map(missing[0])}."
            )
        names = [f"table_{cell}" if cell in header.places else cell for cell in header.cells]
        for name, places in header.places.items():
            if len(places) > 1:
                raise InputError(
                    f"{self.path}: {len(places)} columns could be '{name}': "
                    f"{some(header.cells[place] for place in places)}. "
                    f"Keep one under that name{self._or_map(name)}."
                )
            names[places[0]] = name
        if twice := [name for place, name in enumerate(names) if name and name in names[:place]]:
            raise InputError(f"{self.path} has two columns named {some(twice)}. Rename or remove one.")
        return names

    def _or_map(self, name: str) -> str:
        return f", or name it with --set data.columns.{name}=NAME" if self.mappable else ""


def find_table(root: Path, name: str) -> Path:
    """The table that a setting names: from the working folder, else from the data's."""
    path = Path(name.replace("\\", "/")).expanduser()
    return (path if path.exists() or not (root / path).exists() else root / path).absolute()


def read_table(
    path: Path,
    required: Sequence[str] = (),
    optional: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Read CSV, TSV or xlsx. Every cell is trimmed text, "" if empty; empty rows are left out.

    The header is the row that has the `required` columns. Those and the `optional` ones get our names,
    whatever their case and spacing, also from a common synonym or from `columns` (ours → the table's).
    Other columns keep their names.
    """
    request = _Request(path, required, optional, columns or {}, mappable=columns is not None)
    try:
        if not path.is_file():
            raise InputError(f"There is no table at {path}. Check the path.")
        _limit(path, path.stat().st_size, MAX_BYTES, "bytes")
        if path.suffix.lower() in _UNREAD:
            raise InputError(f"{path}: {path.suffix} files are not read. Save it as xlsx or CSV UTF-8.")
        is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
        header, body = _read_workbook(request) if is_workbook else _read_text(request)
    except UnicodeError:
        raise InputError(
            f"{path} is not Unicode text, and its encoding cannot be told. Save it as CSV UTF-8 or xlsx."
        ) from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from None
    names = request.names(header)
    table = pa.table({name: _tidy(column) for name, column in zip(names, body.columns, strict=True) if name})
    filled = reduce(pc.or_, (pc.not_equal(column, "") for column in table.columns))
    # Files that were joined end to end repeat their header.
    titles = [cell for name, cell in zip(names, header.cells, strict=True) if name]
    unlike = reduce(pc.or_, (pc.not_equal(*pair) for pair in zip(table.columns, titles, strict=True)))
    kept = pc.and_(filled, unlike)
    return (table if pc.all(kept).as_py() else table.filter(kept)).to_pandas()


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write atomically. No text can act as a spreadsheet formula, and `read_table` gives it back."""
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        append_csv(frame, file, header=True)


def append_csv(frame: pd.DataFrame, file: TextIO, header: bool) -> None:
    """A part of what `write_csv` writes, for a table that is never whole in memory."""
    safe = frame.copy(deep=False)
    for name, column in frame.items():
        if not pd.api.types.is_numeric_dtype(column):
            safe[name] = _guard(column.astype("string[pyarrow]"))
    safe.columns = pd.Index(_guard(pd.Series(map(str, frame.columns), dtype="string[pyarrow]")))
    # With CRLF, as RFC 4180 has it, the writer quotes cells that hold either character.
    safe.to_csv(file, index=False, header=header, lineterminator="\r\n")


def _guard(text: pd.Series) -> pd.Series:
    cells = pa.array(text)
    risky = pc.and_not(
        pc.match_substring_regex(cells, f"^{_GUARDED}$"),
        pc.match_substring_regex(cells, f"^{_PLAIN_NUMBER}$"),
    )
    return text.mask(risky.fill_null(False).to_numpy(zero_copy_only=False), "'" + text)


def _tidy(cells: Any) -> Any:
    trimmed = pc.utf8_trim_whitespace(cells)
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return trimmed
    guarded = pc.match_substring_regex(cells, f"^'{_GUARDED}$")
    return pc.if_else(guarded, pc.utf8_slice_codeunits(cells, 1), trimmed)


def _limit(path: Path, amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise InputError(
            f"{path} is past the limit of {limit:,} {unit}. Remove the rows or columns that are not needed."
        )


def _read_text(request: _Request) -> tuple[_Header, pa.Table]:
    path = request.path
    with path.open("rb") as raw:
        encoding = json.detect_encoding(raw.read(4))  # from the byte-order mark, else UTF-8

    def rows(separator: str, strict: bool) -> Iterator[list[str]]:
        with path.open(encoding=encoding, newline="") as file:
            lines = (_short(path, line) for line in iter(partial(file.readline, MAX_LINE + 1), ""))
            yield from csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)

    headers = {separator: request.find_header(rows(separator, False)) for separator in ",;\t|"}
    separator = max(headers, key=lambda candidate: headers[candidate].rank)
    header = headers[separator]
    names = request.names(header)

    lines = 0  # counted first, since that is quick and holds nothing in memory
    with path.open(encoding=encoding) as file:
        while block := file.read(2**22):
            lines += block.count("\n")
            _limit(path, lines - header.row, MAX_ROWS, "rows")
    _limit(path, lines * len(names), MAX_CELLS, "cells")
    return header, _collect(path, rows(separator, True), header)


def _short(path: Path, line: str) -> str:
    _limit(path, len(line), MAX_LINE, "characters in a line")
    return line


def _collect(path: Path, rows: Iterator[list[str]], header: _Header) -> pa.Table:
    """The rows below the header as columns, a batch at a time to keep few Python strings alive."""
    width, number = len(header.cells), 0
    schema = pa.schema([(str(place), pa.string()) for place in range(width)])
    batches = []
    cells: list[str] = []

    def flush() -> None:
        batches.append(pa.record_batch([cells[place::width] for place in range(width)], schema=schema))
        cells.clear()

    try:
        for number, row in enumerate(rows, 1):
            if number <= header.row:
                continue
            if len(row) != width:
                if any(cell.strip() for cell in row[width:]):
                    raise InputError(
                        f"{path}, row {number}: more cells than the header's {width}, ending in "
                        f"{some(row[width:])}. Name each column, and quote values that hold the separator."
                    )
                row = row[:width] + [""] * (width - len(row))
            cells += row
            if len(cells) >= 200_000:
                _limit(path, number * width, MAX_CELLS, "cells")
                flush()
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number + 1}: a quotation mark is unclosed or out of place ({error}). Correct it."
        ) from None
    flush()
    return pa.Table.from_batches(batches)


def _read_workbook(request: _Request) -> tuple[_Header, pa.Table]:
    import openpyxl

    path = request.path
    try:
        with zipfile.ZipFile(path) as archive:
            _limit(path, sum(part.file_size for part in archive.infolist()), MAX_BYTES, "bytes unpacked")
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and drop-down lists, which we do not use
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
        ):
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            headers = {sheet: request.find_header(_sheet_rows(path, sheet)) for sheet in sheets}
            fitting = [sheet for sheet, found in headers.items() if any(found.cells) and not found.missing]
            if len(fitting) > 1 and not request.required:
                fitting = [sheet for sheet in fitting if headers[sheet].places] or fitting
            if len(fitting) > 1:
                raise InputError(
                    f"{path}: the sheets {some(sheet.title for sheet in fitting)} could each be the table. "
                    "Join them, or hide all but one."
                )
            sheet = max(fitting or sheets, key=lambda sheet: headers[sheet].rank)
            request.names(headers[sheet])  # a wrong header fails before a long read
            return headers[sheet], _collect(path, _sheet_rows(path, sheet), headers[sheet])
    except (InputError, OSError):
        raise
    except Exception as error:  # a damaged workbook raises whatever its zip or XML reader does
        raise InputError(
            f"{path} is not a readable workbook ({error}). Save it again as xlsx, without a password."
        ) from None


def _sheet_rows(path: Path, sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some writers state a size that hides rows
    seen = 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        seen += len(cells)
        _limit(path, number, MAX_ROWS, "rows")
        _limit(path, seen, MAX_CELLS, "cells")
        row = [_shown(cell) for cell in cells]
        while row and not row[-1]:
            row.pop()
        yield row


def _shown(cell: Any) -> str:
    """A cell's text. The number 7 in the format `000` is the id `007`."""
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "n" and value == int(value):
        return str(int(value)).zfill(0 if cell.number_format.strip("0") else len(cell.number_format))
    return str(value).upper() if isinstance(value, bool) else str(value)
