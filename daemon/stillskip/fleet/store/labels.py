"""The titles and tags of a fleet's cameras, kept at hand so that a list need not work out each camera's settings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from stillskip.config import Table, tag_key, tag_keys, tag_list


@dataclass(frozen=True)
class Label:
    """What people call a camera, and its tags."""

    title: str = ""
    tags: tuple[str, ...] = ()

    @classmethod
    def of(cls, settings: Table) -> "Label":
        tags = (" ".join(tag.split()) for tag in tag_list(settings.get("tags") or ()))
        return cls(" ".join(str(settings.get("title") or "").split()), tuple(dict.fromkeys(filter(None, tags))))


class Labels:
    """Every camera's `Label` at one time."""

    def __init__(self, by_camera: Mapping[str, Label]) -> None:
        self.by_camera = by_camera

    def of(self, camera: str) -> Label:
        return self.by_camera.get(camera) or Label()

    @cached_property
    def _by_tag(self) -> dict[str, set[str]]:
        cameras: dict[str, set[str]] = {}
        for name, label in self.by_camera.items():
            for key in tag_keys(label.tags):
                cameras.setdefault(key, set()).add(name)
        return cameras

    def tagged(self, tags: Iterable[str]) -> frozenset[str]:
        """The cameras that have any of them."""
        return frozenset().union(*(self._by_tag.get(tag_key(tag), ()) for tag in tags))

    def tags_among(self, cameras: Iterable[str]) -> list[str]:
        """In one spelling each."""
        spellings = {tag for name in cameras for tag in self.of(name).tags}
        return [tag for _, tag in sorted({tag_key(tag): tag for tag in sorted(spellings, reverse=True)}.items())]
