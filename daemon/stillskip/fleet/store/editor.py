"""What the API may do to one camera. Pure logic."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from stillskip import limits
from stillskip.config import Camera, CameraOptions, Table, Trait, Watch, settings_with, validate
from stillskip.errors import ConfigError, Conflict, NameTaken, NotFound, SettingError
from stillskip.fleet.store.documents import API, EVERY_CAMERA, FILE, GIVEN_AT, WATCH, Draft, starting_with
from stillskip.fleet.store.encryption import has_masks, masked
from stillskip.fleet.store.items import new_watch_item, region_item
from stillskip.fleet.store.layers import CREDENTIALS, Layers, LocalSettings, Mask, exists, is_same_server
from stillskip.fleet.store.rotation import follow_rotation, layers_in, store_mask
from stillskip.fleet.store.sink_rules import check_sink
from stillskip.fleet.store.sources import check_source, with_hidden_parts, without_hidden_login
from stillskip.redact import MASK, Url

FILE_ONLY = settings_with(Trait.FILE_ONLY, Camera)
API_KEYS = tuple(key for key in Camera.model_fields if key not in FILE_ONLY)


def _unmasked(value: Any, present: Any, key: str) -> Any:
    if isinstance(value, list):
        return [_unmasked(each, present, key) if has_masks(each, key) else each for each in value]
    for candidate in present if isinstance(present, list) else [present]:
        if candidate and masked(candidate, key) == value:
            return candidate
    raise SettingError(key, f"holds {MASK}, which stands for a hidden value; give it in full or leave it out")


def sink_addresses(watch: Table) -> set[str]:
    checked = validate(Watch, {"question": "?", "notify": watch.get("notify") or ()})
    return {address.get_secret_value() for address in checked.notify}


def checked_watch(values: Any, present: Table) -> Table:
    """A secret that comes back masked stays as it is."""
    if not isinstance(values, dict):
        raise ConfigError("a watch must be a JSON object")
    given = {key: value for key, value in values.items() if key not in ("id", "trouble")}  # as they were read
    for key in [key for key, value in given.items() if has_masks(value, key)]:
        given[key] = _unmasked(given[key], present.get(key), key)
    if given.get("notify") is not None:
        for address in sink_addresses(given) - sink_addresses(present):
            check_sink(address)
    if given.get("snooze_until") is not None:  # members may be in other time zones
        until = validate(Watch, {"question": "?", "snooze_until": given["snooze_until"]}).snooze_until
        given["snooze_until"] = until and until.isoformat()
    return given


@dataclass(frozen=True)
class Editor:
    """The API's changes to one camera, made in a draft."""

    draft: Draft
    name: str
    local: LocalSettings

    @property
    def layers(self) -> Layers:
        return layers_in(self.draft, self.name, self.local)

    @property
    def exists(self) -> bool:
        return exists(self.draft.parts(self.name))

    def _set_settings(self, settings: Table, removed: bool | None = None) -> None:
        body: Table = {"settings": settings} if settings else {}
        removed = self.draft.get(self.name, API).get("removed") if removed is None else removed
        before = partial(Layers, self.name, self.draft.parts(self.name), self.draft.parts(EVERY_CAMERA))
        self.draft.set(self.name, API, body | ({"removed": True} if removed else {}))
        if self.exists:  # turning takes regions that can be used
            shaping = {key: value for key, value in self.layers.settings().items() if key in ("zones", "ignore")}
            validate(Camera, shaping | {"name": self.name, "source": "whip"}, f"cameras.{self.name}.")
        follow_rotation(self.draft, before, self.name, self.local)

    def _forget_watch_edits(self) -> None:
        for item in starting_with(self.draft.parts(self.name), WATCH):
            self.draft.set(self.name, item, None)

    def put(self, body: Table) -> None:
        """Replaces all earlier changes, but uncovers nothing."""
        before = self.layers
        self._change(body, replace=True)
        self._add_regions(self._regions(body.get("privacy") or []), before)

    def patch(self, body: Table, knows_state: bool) -> None:
        """A null takes back an earlier change. `knows_state` says that the request named the present revision."""
        if not self.exists:
            raise NotFound(f"there is no camera {self.name}")
        before = self.layers
        self._change(body, replace=False)
        if "privacy" not in body:
            return
        now = self.layers
        if body["privacy"] is None:
            rotations = now.rotations()
            given = (Mask(item, rotations[item], drawn=False) for item in now.given_regions())
            self._list_regions([region_item(mask.at(now.rotate)) for mask in given], knows_state)
        elif now.rotate == before.rotate:
            self._list_regions(self._regions(body["privacy"]), knows_state)
        else:  # nobody can tell which picture its sender has seen, so it uncovers nothing
            self._add_regions(self._regions(body["privacy"]), before)

    def _new_source(self, given: Table, replace: bool) -> tuple[str, bool]:
        """In full, and whether the camera's login holds for it. It does on the same server, and on no other."""
        source, earlier, keeps_login = given["source"], self.layers.settings().get("source"), False
        has_hidden_login = isinstance(source, str) and without_hidden_login(source) != source
        if is_same_server(source, earlier):
            keeps_login = has_hidden_login or not (replace or Url.parse(source).user or "username" in given)
            source = with_hidden_parts(source, str(earlier), keeps_login)
        elif has_hidden_login and self.exists:
            if not given.get("username"):
                raise SettingError(
                    "username", "is needed again, with the password, since the source is on another server"
                )
            source = without_hidden_login(source)
        check_source(self.name, source)
        return source, keeps_login

    def _change(self, body: Table, replace: bool) -> None:
        limits.check_name(self.name)
        if forbidden := [key for key in body if key in FILE_ONLY]:
            raise ConfigError(f"{forbidden[0]} can only be set in the configuration file")
        given = {key: value for key, value in body.items() if key not in ("privacy", "watch")}
        kept = self.draft.get(self.name, API).get("settings", {})
        if isinstance(given.get("source"), str):
            given["source"] = given["source"].strip()
        source_as_shown = self.exists and given.get("source") == self.layers.stored().camera.shown_source
        if source_as_shown:  # sent back as it was read, with its secrets hidden
            del given["source"]
        keeps_login = source_as_shown or not replace
        if given.get("source") is not None:
            given["source"], keeps_login = self._new_source(given, replace)
        if replace:
            kept = {
                key: value for key, value in kept.items() if key in CREDENTIALS or (key == "source" and source_as_shown)
            }
        kept = {key: value for key, value in kept.items() if keeps_login or key not in CREDENTIALS}
        merged = {key: value for key, value in (kept | given).items() if value is not None or key not in API_KEYS}
        self._set_settings(merged)
        if not self.exists:
            raise SettingError("source", "is required")
        if body.get("watch") is not None:
            self._list_watches(body["watch"])
        elif replace or "watch" in body:
            self._forget_watch_edits()

    def remove(self) -> None:
        """Its regions stay, for when a camera of that name comes back."""
        file = self.draft.get(self.name, FILE)
        self._set_settings({}, removed=bool(file) and not file.get("removed"))
        self._forget_watch_edits()

    def _regions(self, regions: Any) -> list[str]:
        checked = validate(CameraOptions, {"privacy": regions}, f"cameras.{self.name}.").privacy
        return list(map(region_item, checked))

    def _masks_at(self, item: str) -> list[Mask]:
        layers = self.layers
        return [mask for mask in layers.masks() if region_item(mask.at(layers.rotate)) == item]

    def _cover(self, item: str, past: bool = True) -> None:
        if not any(mask.covers_past or not past for mask in self._masks_at(item)):
            store_mask(self.draft, self.name, item, self.layers.rotate, len(self.layers.regions()), past)

    def _add_regions(self, items: Sequence[str], before: Layers) -> None:
        """A list that comes back as it was read means the masks that are there, wherever they have turned to."""
        if not before.exists or set(items) != set(before.regions()):
            for item in (item for item in items if not self._masks_at(item)):
                self._cover(item)

    def _uncover(self, item: str) -> None:
        masks = self._masks_at(item)
        for mask in (mask for mask in masks if mask.drawn):
            self.draft.set(self.name, mask.part, None)
        for mask in (mask for mask in masks if not mask.drawn):
            namesakes = [each for each in self.layers.masks() if each.drawn and each.part == mask.part]
            self.draft.set(self.name, mask.part, {"hidden": False})
            for each in namesakes:  # they hide another place, and have just lost their document
                store_mask(self.draft, self.name, each.part, each.rotate, 0, each.covers_past)
        self.draft.set(self.name, GIVEN_AT, self.layers.rotations())

    def cover(self, region: Any, past: bool = True) -> None:
        """Without `past`, what is stored already stays as it is."""
        self._cover(self._regions([region])[0], past)
        self.draft.set(self.name, GIVEN_AT, self.layers.rotations())

    def uncover(self, region: Any) -> None:
        (item,) = self._regions([region])
        if item not in self.layers.regions():
            raise NotFound(f"camera {self.name} has no such region")
        self._uncover(item)

    def _list_regions(self, wanted: Sequence[str], knows_state: bool) -> None:
        """A list names what it leaves out only if its sender can be known to have seen that."""
        present = self.layers.regions()
        added, omitted = [item for item in wanted if item not in present], [i for i in present if i not in wanted]
        if omitted and not added and not knows_state:
            raise Conflict(
                "this would uncover regions that others may have drawn: send the camera's revision with it, "
                "or DELETE each region"
            )
        for item in omitted if knows_state else ():
            self._uncover(item)
        for item in added:
            self._cover(item)

    def _watch_item(self, identity: str) -> str:
        if (item := WATCH + identity) not in self.layers.watches():
            raise NotFound(f"camera {self.name} has no watch {identity[:128]}")
        return item

    def check_watch_name(self, values: Table, identity: str | None = None) -> None:
        """Alerts go by it, so a watch may not take another's."""
        watches, item, name = self.layers.watches(), f"{WATCH}{identity}", values.get("name")
        is_new = name and name != watches.get(item, {}).get("name")
        if is_new and any(name == each.get("name", each.get("preset")) for key, each in watches.items() if key != item):
            raise NameTaken(f"camera {self.name} has a watch of that name already")

    def put_watch(self, values: Any, identity: str | None = None) -> str:
        """Returns its id."""
        watches = self.layers.watches()
        checked = checked_watch(values, watches.get(f"{WATCH}{identity}", {}))
        given = {key: value for key, value in checked.items() if value is not None}
        watch = validate(Watch, given, f"cameras.{self.name}.watch.")
        if identity is not None and not re.fullmatch(r"[^\n]{1,140}", identity):
            raise ConfigError("a watch's id must be 1 to 140 characters on a line")
        item = new_watch_item(given, watches) if identity is None else WATCH + identity
        if item not in watches or validate(Watch, watches[item]) != watch:
            added = self.draft.get(self.name, item).get("added", self.draft.revision + len(watches))
            self.draft.set(self.name, item, {"whole": True, "settings": given, "added": added})
        return item.removeprefix(WATCH)

    def patch_watch(self, identity: str, values: Any) -> None:
        """A null gives a setting its default."""
        item = self._watch_item(identity)
        edit, given = self.draft.get(self.name, item), checked_watch(values, self.layers.watches()[item])
        self.check_watch_name(given, identity)
        if given.get("question") or given.get("preset"):  # either takes the place of the other
            given = {"question": None, "preset": None} | given
        self.draft.set(self.name, item, edit | {"settings": edit.get("settings", {}) | given})

    def remove_watch(self, identity: str) -> None:
        item = self._watch_item(identity)
        # A worker outside a fleet may have it in its own file.
        added_here = self.draft.get(self.name, item).get("whole") and item not in self.layers.given_watches()
        self.draft.set(self.name, item, None if added_here else {"removed": True})

    def _list_watches(self, watches: Any) -> None:
        if not isinstance(watches, list) or not all(isinstance(each, dict) for each in watches):
            raise ConfigError(f"cameras.{self.name}.watch must be a list of objects")
        listed: list[str] = []
        for values in watches:
            item = f"{WATCH}{values['id']}" if values.get("id") else new_watch_item(values, listed)
            listed.append(WATCH + self.put_watch(values, item.removeprefix(WATCH)))
        for item in self.layers.watches().keys() - set(listed):
            self.remove_watch(item.removeprefix(WATCH))
