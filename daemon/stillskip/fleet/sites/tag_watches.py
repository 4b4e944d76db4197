"""The watches that are stored for tags. Every camera that has one of a watch's tags has the watch, now or later."""

from typing import Any

from stillskip import limits
from stillskip.config import Table, Watch, validate
from stillskip.errors import ConfigError, Conflict, NotFound, SettingError
from stillskip.fleet.store.config_store import ConfigStore
from stillskip.fleet.store.documents import EVERY_CAMERA, WATCH, Draft, starting_with
from stillskip.fleet.store.editor import checked_watch
from stillskip.fleet.store.items import new_watch_item


class TagWatches:
    """A fleet's watches for tags. Those that change them wait for Redis."""

    def __init__(self, fleet: ConfigStore) -> None:
        self._fleet = fleet

    def all(self) -> dict[str, Table]:
        """By id."""
        stored = starting_with(self._fleet.documents.get(EVERY_CAMERA, {}), WATCH)
        return {part.removeprefix(WATCH): watch for part, watch in stored.items()}

    def get(self, identity: str) -> Table:
        if (watch := self.all().get(identity)) is None:
            raise NotFound(f"there is no watch {identity[:128]} for a tag")
        return watch

    def changed(self, identity: str | None, values: Any) -> Table:
        """As it would be with these changes. A null gives a setting its default."""
        present = self.get(identity) if identity is not None else {}
        given = checked_watch(values, present)
        if given.get("question") or given.get("preset"):  # either takes the place of the other
            given = {"question": None, "preset": None} | given
        watch = {key: value for key, value in (present | given).items() if value is not None}
        if not validate(Watch, watch).tags:
            raise SettingError("tags", "must name the cameras' tags, one at least")
        return watch

    def _store(self, identity: str | None, watch: Table | None) -> str:
        if self._fleet.alone:
            raise Conflict("this needs a fleet, or stillskip up; without one, write it at the top of the file")
        part = ""

        def change(draft: Draft) -> frozenset[str]:
            nonlocal part
            stored = starting_with(draft.parts(EVERY_CAMERA), WATCH)
            if identity is None and len(stored) >= limits.TAG_WATCHES:
                raise ConfigError(f"a fleet is limited to {limits.TAG_WATCHES} watches for tags")
            part = new_watch_item(watch or {}, stored) if identity is None else WATCH + identity
            draft.set(EVERY_CAMERA, part, watch)
            return self._fleet.labels.tagged(tag for each in (stored.get(part), watch) if each for tag in tags_of(each))

        self._fleet.edit_several(change)
        return part.removeprefix(WATCH)

    def put(self, identity: str | None, watch: Table) -> str:
        """One from `changed`. Without an id it is added. Returns its id."""
        return self._store(identity, watch)

    def remove(self, identity: str) -> None:
        self.get(identity)
        self._store(identity, None)


def tags_of(watch: Table) -> tuple[str, ...]:
    return validate(Watch, {"question": "?", "tags": watch["tags"]}).tags
