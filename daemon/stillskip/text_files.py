"""Reads the text files that people write: any text, and tables as spreadsheets save them."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Set
from dataclasses import dataclass

from stillskip.errors import ConfigError

_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 20
_END = "\ud800"  # no file has it. Read as a last line, it shows whether a quote was left open.


def decode_text(data: bytes, encoding: str | None = None) -> str:
    """UTF-8 unless it is told otherwise, by `encoding` or a byte order mark. Every line ends in a line feed."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(io.BytesIO(data), encoding or ("utf-16" if is_utf16 else "utf-8-sig")).read()


@dataclass(frozen=True)
class Row:
    """A row of a table that is not empty."""

    line: int  # in the file, from 1
    cells: dict[str, str]  # by column, without the empty ones
    problem: str | None = None  # why its cells may be in the wrong columns


def column_key(heading: str) -> str:
    """`User name*` is `user_name`."""
    return "_".join(re.findall(r"[^\W_]+", heading.lower()))


def _header(lines: list[str], required: Set[str], column: Callable[[str], str]) -> tuple[int, str, list[str]]:
    """The number of lines up to the rows, the delimiter, and the columns."""
    for number, line in enumerate(lines[:_LINES_ABOVE_HEADER], 1):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            columns = list(map(column, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])))
            if required <= set(columns):
                return number, delimiter, columns
    raise ConfigError(f"it must have a line at the top that names the columns, with {', '.join(sorted(required))}")


def read_table(
    text: str, required: Set[str], most_rows: int, column: Callable[[str], str] = column_key
) -> tuple[list[str], list[Row]]:
    """The columns and the rows of a CSV file. `column` names a column after its heading."""
    lines, rows, line = text.split("\n"), list[Row](), 0
    try:
        above, delimiter, columns = _header(lines, required, column)
        if twice := next((name for name in columns if name and columns.count(name) > 1), None):
            raise ConfigError(f"it has two columns for {twice}")
        rest = (f"{each}\n" for each in (*lines[above:], _END))
        reader, line = csv.reader(rest, delimiter=delimiter, skipinitialspace=True), above + 1
        for cells in reader:
            if cells and _END in cells[-1]:
                if cells != [_END]:
                    raise ConfigError(f"line {line} has a quote that is never closed")
                break
            cells = [cell.strip() for cell in cells]
            is_header_again = (
                required <= set(map(column, cells[: len(columns)])) if len(cells) == len(columns) else False
            )
            if any(cells) and not is_header_again:
                named = {name: cell for name, cell in zip(columns, cells, strict=False) if name and cell}
                has_more = any(cells[len(columns) :])
                problem = f"it has too many columns; put a text with {delimiter!r} in quotes" if has_more else None
                rows.append(Row(line, named, problem))
            if len(rows) > most_rows:
                raise ConfigError(f"it is over the limit of {most_rows} rows")
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise ConfigError(f"it is not CSV from line {line or 1} on: {error}") from None
    return list(filter(None, columns)), rows
