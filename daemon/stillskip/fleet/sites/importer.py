"""Imports a list of cameras: all of it, or none if any row is wrong."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

from stillskip.errors import ConfigError, Conflict, SettingError, StillskipError
from stillskip.fleet.sites.camera_list import CameraList, ListedCamera
from stillskip.fleet.sites.selection import CameraScope
from stillskip.fleet.store.config_store import ConfigStore, check_zone_name
from stillskip.fleet.store.documents import API, Draft
from stillskip.redact import scrub

Outcome = Literal["add", "change", "same", "error"]


@dataclass(frozen=True)
class ImportedRow:
    """What an import does with one row. It holds no secret."""

    line: int
    name: str
    outcome: Outcome
    title: str = ""
    tags: tuple[str, ...] = ()
    source: str = ""
    settings: tuple[str, ...] = ()  # the names of those that the row gives
    error: str | None = None


@dataclass(frozen=True)
class Import:
    """What an import has done, or would do."""

    stored: bool
    counts: dict[Outcome, int]
    rows: list[ImportedRow]
    ignored_columns: list[str]


def _in_words(error: StillskipError) -> str:
    """Without the value, which may be a secret in the wrong column."""
    has_setting = isinstance(error, SettingError) and error.setting
    return scrub(f"{error.setting}: {error.problem}" if has_setting else str(error))  # type: ignore[attr-defined]


def _edit(fleet: ConfigStore, draft: Draft, listed: ListedCamera, scope: CameraScope) -> ImportedRow:
    """An empty cell leaves a camera's setting as it is."""
    editor, settings = fleet.editor(draft, listed.name), listed.settings
    scope.check_name_is_free_or_own(listed.name)
    if not editor.exists and "source" not in settings:
        raise SettingError("source", "is required")
    before = editor.layers.stored().camera if editor.exists else None
    if before:
        editor.patch(settings, knows_state=False)
    else:
        editor.put(settings)
    camera = editor.layers.stored().camera
    scope.check_tags(camera.tags)
    check_zone_name(camera, draft)
    outcome: Outcome = "add" if before is None else "same" if before == camera else "change"
    return ImportedRow(
        listed.line, listed.name, outcome, camera.title, camera.tags, camera.shown_source, tuple(settings)
    )


def _rows(fleet: ConfigStore, draft: Draft, cameras: list[ListedCamera], scope: CameraScope) -> list[ImportedRow]:
    rows, first_lines = [], dict[str, int]()
    for listed in cameras:
        first_line, error = first_lines.setdefault(listed.name, listed.line), listed.error
        if not error and first_line != listed.line:
            error = f"line {first_line} has the same name"
        try:
            rows.append(
                ImportedRow(listed.line, listed.name, "error", error=error)
                if error
                else _edit(fleet, draft, listed, scope)
            )
        except (ConfigError, Conflict) as refusal:
            rows.append(ImportedRow(listed.line, listed.name, "error", error=_in_words(refusal)))
    return rows


def import_cameras(fleet: ConfigStore, listed: CameraList, scope: CameraScope, dry_run: bool) -> Import:
    """The rows are worked out on a copy, since the store lets no other change or news through while it has a draft."""
    copy = fleet.scratch()
    before = {each.name: copy.parts(each.name) for each in listed.cameras}
    rows = _rows(fleet, copy, listed.cameras, scope)
    counts = Counter(row.outcome for row in rows)
    result = Import(False, dict(counts), rows, listed.ignored_columns)
    changed = {row.name for row in rows if row.outcome in ("add", "change")}
    if counts["error"]:
        return result

    def take_over(draft: Draft) -> set[str]:
        if meanwhile := [name for name in changed if draft.parts(name).get(API) != before[name].get(API)]:
            raise Conflict(f"somebody else has changed camera {meanwhile[0]} meanwhile; import the list again")
        for key, document in copy.changes.items():
            if key.camera in changed:
                draft.set(key.camera, key.part, document.body)
        return changed

    fleet.edit_several(take_over, dry_run)
    return replace(result, stored=not dry_run)
