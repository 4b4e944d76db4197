"""Which cameras somebody may see, and which of those they mean by a name, a title or a tag."""

from collections.abc import Callable, Collection, Iterable, Sequence
from difflib import get_close_matches
from functools import cached_property

from stillskip import limits
from stillskip.config import tag_key, tag_keys, zone_camera
from stillskip.errors import NameTaken, NotFound, SettingError
from stillskip.fleet.store.config_store import ConfigStore


def _not_found(kind: str, given: str, known: Iterable[str]) -> NotFound:
    by_key = {tag_key(each): each for each in known}
    near = get_close_matches(tag_key(given[:200]), by_key, 1)
    return NotFound(f"there is no {kind} {given[:128]}" + (f"; did you mean {by_key[near[0]]}?" if near else ""))


class CameraScope:
    """The cameras that somebody with these tags may see. Without tags that is all, those that were removed too.

    One that they may not see is treated in every way like one that does not exist. Make one for each request.
    """

    def __init__(self, fleet: ConfigStore, tags: Sequence[str] = ()) -> None:
        self._fleet, self.tags, self.labels = fleet, tags, fleet.labels

    @cached_property
    def cameras(self) -> frozenset[str] | None:
        """None for all."""
        return self.labels.tagged(self.tags) if self.tags else None

    def _zones(self, camera: str) -> list[str]:
        return [zone_camera(camera, zone) for zone in self._fleet.layers(camera).settings().get("zones") or ()]

    def has(self, source: str) -> bool:
        """A camera, or a zone that it has now."""
        if self.cameras is None or source in self.cameras:
            return True
        parent = source.rpartition(".")[0]
        return parent in self.cameras and source in self._zones(parent) and not self._fleet.has_had(source)

    def among(self, sources: Iterable[str]) -> list[str]:
        return list(filter(self.has, sources))

    def with_zones(self, cameras: Collection[str]) -> list[str]:
        return [*cameras, *self.among(zone for camera in cameras for zone in self._zones(camera))]

    def check_name_is_free_or_own(self, name: str) -> None:
        """A new camera would get the past of any that had its name, or that of a zone."""
        parent = name.rpartition(".")[0]
        is_used = self._fleet.has_had(name) or (self._fleet.has_had(parent) and not self.has(parent))
        if not self.has(name) and is_used:
            raise NameTaken("that name cannot be used; choose another")

    def check_tags(self, tags: Sequence[str]) -> None:
        """Of a camera that is being saved. Nobody can put one out of their own sight."""
        if self.tags and tag_keys(self.tags).isdisjoint(tag_keys(tags)):
            raise SettingError("tags", f"must include one of yours: {', '.join(self.tags)}")

    def tagged(self, tag: str | None) -> frozenset[str] | None:
        """Those that have the tag, if there is one. None for all."""
        if tag is None:
            return self.cameras
        if cameras := frozenset(self.among(self.labels.tagged([tag]))):
            return cameras
        raise _not_found("camera with the tag", tag, self.labels.tags_among(self.among(self._fleet.names)))

    def having_tag(self, cameras: Iterable[str], tag: str | None) -> list[str]:
        """Those of them that may be seen, and that have the tag if there is one."""
        wanted = self.tagged(tag)
        return [name for name in cameras if wanted is None or name in wanted]

    def named(self, given: str, has_past: Callable[[str], bool], partly: bool = False) -> list[str]:
        """By a name, or else by a name or a title in any case, or with `partly` by a part of one.

        `has_past` knows the names of zones, and of cameras that are not stored.
        """
        if self.has(given) and (given in self._fleet.names or has_past(given)):
            return [given]
        wanted = tag_key(given)
        words = {name: (tag_key(name), tag_key(self.labels.of(name).title)) for name in self.among(self._fleet.names)}
        found = [name for name, own in words.items() if wanted in own]
        if not found and partly:
            found = [name for name, own in words.items() if any(wanted in each for each in own)]
        if not found:
            raise _not_found("camera", given, words)
        return sorted(found)

    def chosen(
        self, names: Sequence[str], tag: str | None, has_past: Callable[[str], bool], partly: bool = False
    ) -> list[str] | None:
        """Those of the named ones that have the tag. Without either, all that may be seen, or None for no limit."""
        tagged = self.tagged(tag)
        if not names:
            return None if tagged is None else sorted(tagged)
        named = list(dict.fromkeys(name for given in names for name in self.named(given, has_past, partly)))
        if tag is not None and not (named := [name for name in named if name in (tagged or ())]):
            raise NotFound(f"none of those cameras has the tag {tag[:128]}")
        return named

    def to_ask_about(self, names: Sequence[str], tag: str | None, recorded: Collection[str]) -> list[str]:
        """As `chosen`. Without names, only those of which anything is `recorded`."""
        chosen = self.chosen(names, tag, recorded.__contains__)
        cameras = chosen if names and chosen else [name for name in recorded if chosen is None or name in chosen]
        if not cameras:
            raise NotFound("nothing has been recorded of those cameras yet")
        if len(cameras) > (most := limits.CAMERAS_PER_QUESTION):
            problem = f"a question is about 1 to {most} cameras, not {len(cameras)}; name some, or a tag"
            raise SettingError("cameras", problem, problem)
        return cameras
