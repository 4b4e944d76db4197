"""What a fleet stores: small documents, each about one camera, of which the later revision always wins.

So any two copies can be merged, in any order, and that is all that restoring Redis takes. A deleted document stays,
without a body. Each region and each watch has a document of its own, so that no merge loses one.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

Body = dict[str, Any]

EVERY_CAMERA = "*"  # in place of a camera's name. Its parts are each file's defaults, and the watches for tags.
PEOPLE = "@"  # likewise. Its parts are the console's users.
FILE, API = "file", "api"  # parts: what a file says of the camera, and the settings that the API overrides
REGION, WATCH = "privacy ", "watch "  # the beginnings of parts, and of a file's items
GIVEN_AT = "given at"  # a part: for each of the camera's masks from a file, the `rotate` under which it was given
AT_UPGRADE = "at upgrade"  # a part: how the camera was set while its pictures carried no geometry
FORGOTTEN = "forgotten"  # a part: when the camera's history was last deleted
WRONG = "wrong "  # with an incident's id: a scene that was marked wrong
RIGHT = "right "  # likewise: an incident that was marked right, or a moment that was missed
LEARNED = "learned "  # with a digest of what it is about: a threshold that was fitted to marks
MARKS = (WRONG, RIGHT, LEARNED)
EARLIER = "earlier "  # with a watch's part: the rules that it had before, and when each ended
ALWAYS_IN_REDIS = (
    REGION,
    GIVEN_AT,
    AT_UPGRADE,
    WATCH,
    *MARKS,
    FORGOTTEN,
    EARLIER,
)  # even of a daemon that is in no fleet
BOOKKEEPING = (*MARKS, GIVEN_AT, AT_UPGRADE, FORGOTTEN, EARLIER)  # a change to these changes no setting


class Key(NamedTuple):
    """The name of a document: its camera, and which part of the camera's settings it is."""

    camera: str
    part: str

    def __str__(self) -> str:
        return f"{self.camera} {self.part}"

    @classmethod
    def parse(cls, text: str) -> "Key":
        camera, _, part = text.partition(" ")
        return cls(camera, part)


@dataclass(frozen=True, slots=True)
class Document:
    """One revision of a document."""

    revision: int  # microseconds since 1970, or more if a clock is behind
    body: Body | None
    text: str  # as it is stored
    locked: bool = False  # its secrets are under a key that we lack, so the body has them masked


Parts = Mapping[str, Document]
"""One camera's. It is replaced, and never changed."""


class Draft:
    """The documents as they will be once `changes` are stored."""

    def __init__(self, documents: Mapping[str, Parts], revision: int) -> None:
        self._documents, self.revision = documents, revision
        self._changes: dict[str, dict[str, Document]] = {}

    def cameras(self) -> Set[str]:
        """All names that have a document."""
        return (self._documents.keys() | self._changes.keys()) - {EVERY_CAMERA, PEOPLE}

    def parts(self, camera: str) -> Parts:
        stored = self._documents.get(camera, {})
        return {**stored, **self._changes[camera]} if camera in self._changes else stored

    def get(self, camera: str, part: str) -> Body:
        """Empty if there is none."""
        document = self._changes.get(camera, {}).get(part) or self._documents.get(camera, {}).get(part)
        return (document and document.body) or {}

    def set(self, camera: str, part: str, body: Body | None, revision: int | None = None) -> None:
        if (body or {}) != self.get(camera, part):
            self._changes.setdefault(camera, {})[part] = Document(revision or self.revision, body or None, "")

    @property
    def changes(self) -> dict[Key, Document]:
        return {Key(camera, part): each for camera, parts in self._changes.items() for part, each in parts.items()}


def body_of(parts: Parts, part: str) -> Body:
    document = parts.get(part)
    return (document and document.body) or {}


def starting_with(parts: Parts, beginning: str) -> dict[str, Body]:
    """Oldest first, and in the order of their `place`."""
    found = [(part, each) for part, each in parts.items() if part.startswith(beginning) and each.body]
    found.sort(key=lambda pair: (pair[1].revision, (pair[1].body or {}).get("place", 0)))
    return {part: each.body or {} for part, each in found}
