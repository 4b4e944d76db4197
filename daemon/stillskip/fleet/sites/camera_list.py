"""A list of cameras as a spreadsheet saves it, read into their settings. Pure logic."""

import re
from dataclasses import dataclass
from difflib import get_close_matches

from stillskip import limits
from stillskip.config import Table
from stillskip.errors import ConfigError, SettingError
from stillskip.fleet.store.editor import API_KEYS
from stillskip.text_files import Row, column_key, decode_text, read_table

_COLUMNS = ("name", *(key for key in API_KEYS if key not in ("watch", "zones", "privacy", "ignore", "start_time")))
_OTHER_HEADINGS = {
    "name": ("camera", "camera_name", "id", "camera_id"),
    "source": ("url", "rtsp", "rtsp_url", "stream", "stream_url", "source_url", "camera_url"),
    "username": ("user", "user_name", "login"),
    "password": ("pass", "pwd"),
    "title": ("display_name", "label"),
    "tags": ("tag",),
}
_BY_HEADING = {heading: column for column, headings in _OTHER_HEADINGS.items() for heading in headings}
_TEXTS = ("name", "title", "tags", "source", "username", "password", "token")
_NOT_TEXT = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # how workbooks begin
# What a spreadsheet leaves of a text that it took for a long number or for a formula.
_MANGLED = re.compile(r"\d[.,]\d+E\+\d+|#(NAME\?|REF!|VALUE!|N/A|DIV/0!|NUM!)")
_THOUSANDS_OR_DECIMALS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}(?![\dEe])")


@dataclass(frozen=True)
class ListedCamera:
    """One row of a list."""

    line: int
    name: str
    settings: Table
    error: str | None = None


@dataclass(frozen=True)
class CameraList:
    """A list's cameras, and its columns that are no setting."""

    cameras: list[ListedCamera]
    ignored_columns: list[str]


def _column(heading: str) -> str:
    key = column_key(heading)
    return _BY_HEADING.get(key, key)


def _text(column: str, cell: str) -> str:
    if _MANGLED.fullmatch(cell):
        raise SettingError(column, "was changed by the spreadsheet; format that column as text, and type it again")
    return cell


def _value(column: str, cell: str) -> str | list[str]:
    if formula := re.fullmatch(r'="(.*)"', cell):  # how a spreadsheet is told to keep leading zeros
        cell = formula[1]
    if column == "tags":
        return [tag for tag in re.split(r"[,;|\n]", _text(column, cell)) if tag.strip()]
    if column in _TEXTS:
        return _text(column, cell)
    if unclear := _THOUSANDS_OR_DECIMALS.match(cell):
        cure = "write thousands without a separator, and at most two decimals"
        raise SettingError(column, f"has {unclear[0]}, which can be read in two ways; {cure}")
    return cell.replace(",", ".") if re.fullmatch(r"\d+,\d+", cell) else cell.lower()


def _camera(row: Row) -> ListedCamera:
    """A name with spaces is taken for a title. Without a name, one is made of the title."""
    cells = {column: cell for column, cell in row.cells.items() if column in _COLUMNS}
    name = cells.pop("name", "")
    try:
        if row.problem:  # any cell may then be a password
            return ListedCamera(row.line, "", {}, row.problem)
        settings = {column: _value(column, cell) for column, cell in cells.items()}
        name = str(_value("name", name))
    except ConfigError as error:
        return ListedCamera(row.line, name[: limits.NAME_LENGTH], {}, str(error))
    if "://" in name:
        return ListedCamera(row.line, "", {}, "its name is a URL; are its cells in the right columns?")
    if not limits.is_name(name):
        settings = {"title": name} | settings if name else settings
        name = limits.name_like(name or str(settings.get("title", "")))
    return ListedCamera(row.line, name, settings, None if name else "it needs a name or a title")


def read_camera_list(data: bytes, encoding: str | None = None) -> CameraList:
    """Raises if it is no such list at all. A row that is wrong has its `error`."""
    if len(data) > limits.CONFIG_BYTES:
        raise ConfigError(f"the list is over the limit of {limits.CONFIG_BYTES} bytes")
    if data.startswith(_NOT_TEXT):
        raise ConfigError("the list is a workbook; save it as CSV")
    try:
        columns, rows = read_table(decode_text(data, encoding), {"source"}, limits.CAMERAS, _column)
    except UnicodeError:
        cure = "save it as CSV UTF-8, or name its encoding, such as windows-1252"
        raise ConfigError(f"the list is not in {encoding or 'UTF-8'}; {cure}") from None
    except LookupError:
        raise SettingError("encoding", "must be the name of one, such as windows-1252") from None
    except ConfigError as error:
        raise ConfigError(f"cannot read the list: {error}") from None
    ignored = [column for column in columns if column not in _COLUMNS]
    for column in ignored:
        if near := get_close_matches(column, [each for each in _COLUMNS if each not in columns], 1, cutoff=0.85):
            raise ConfigError(f"the list has a column {column[:60]}; did you mean {near[0]}?")
    if not rows:
        raise ConfigError("the list has no row below the names of its columns")
    return CameraList(list(map(_camera, rows)), [column[:60] for column in ignored])
