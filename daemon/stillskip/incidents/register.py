"""Incidents for people: those in Redis and those that only the archive still has, and what can be done about them."""

import base64
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from stillskip import limits
from stillskip.config import Settings
from stillskip.errors import Conflict, NotFound
from stillskip.fleet.documents import WRONG, Draft, starting_with
from stillskip.fleet.stored import Fleet
from stillskip.incidents.book import Book, picture_name
from stillskip.incidents.incident import CLIP_AFTER_NS, CLIP_BEFORE_NS, Incident, Wanted, check_id
from stillskip.incidents.scenes import WrongScene
from stillskip.preview import remasked
from stillskip.records.joined import JoinedStore
from stillskip.records.store import Store
from stillskip.regions import Region

if TYPE_CHECKING:
    from stillskip.records.archive.tables import Archive


def incident_file(camera: str, identity: str, kind: str) -> str:
    """In the archive."""
    return f"cameras/{camera}/incidents/{identity[:2]}/{identity}.{kind}"


class Register:
    def __init__(self, settings: Settings, store: Store, fleet: Fleet) -> None:
        self.book, self._store, self.fleet = Book(fleet.connection, settings), store, fleet

    @property
    def archive(self) -> "Archive | None":
        archived = self._store.archived if isinstance(self._store, JoinedStore) else None
        return archived.archive if archived else None

    def _archived(self, where: str, limit: int) -> list[Incident]:
        """Nobody follows these any more, so none is open."""
        if self.archive is None:
            return []
        from stillskip.records.archive.tables import among

        order = [("time_ns", "desc"), ("id", "desc")]
        chosen = [row["id"] for row in self.archive.rows("incidents", where, ["id", "time_ns"], order, limit)]
        rows = self.archive.rows("incidents", among("id", chosen), ["data"]) if chosen else []
        incidents = (Incident.parse(row["data"]) for row in rows)
        return [
            replace(each, ended_ns=each.time_ns, end_reason="unknown") if "open" in each.states else each
            for each in incidents
        ]

    def page(self, wanted: Wanted) -> list[Incident]:
        found = self.book.page(wanted)
        if len(found) == wanted.limit or wanted.state == "open" or self.archive is None:
            return found
        from stillskip.records.archive.tables import quoted

        time_ns, identity = wanted.before
        where = [
            f"time_ns >= {wanted.since_ns} AND (time_ns < {time_ns} OR time_ns = {time_ns} AND id < {quoted(identity)})"
        ]
        where += [f"camera = {quoted(wanted.camera)}"] if wanted.camera else []
        where += [f"state = {quoted(wanted.state)}"] if wanted.state else []
        where += [f"contains(words, {quoted(wanted.name.lower())})"] if wanted.name else []
        older = self._archived(" AND ".join(where), wanted.limit + len(found))
        in_book = self.book.among([each.id for each in older])
        found += [each for each in older if each.id not in in_book]
        return sorted(found, key=lambda each: (each.time_ns, each.id), reverse=True)[: wanted.limit]

    def get(self, identity: str) -> Incident:
        if incident := self.book.get(check_id(identity)) or next(iter(self._archived(f"id = '{identity}'", 1)), None):
            return incident
        raise NotFound(f"there is no incident {identity}; it may have expired")

    def _amend(self, identity: str, **values: Any) -> Incident:
        known = self.get(identity)
        return self.book.change(identity, lambda present: replace(present or known, **values)) or known

    def acknowledge(self, identity: str, by: str | None) -> Incident:
        """None takes it back."""
        return self._amend(identity, acknowledged_by=by)

    def _file(self, incident: Incident, kind: str) -> bytes | None:
        return self.archive.files.read(incident_file(incident.camera, incident.id, kind)) if self.archive else None

    def mark_wrong(self, identity: str, by: str) -> Incident:
        incident = self.get(identity)
        if (scene := self.book.kept(f"scene {identity}") or self._file(incident, "scene")) is None:
            raise Conflict("its scene is no longer stored, so the watch cannot learn from it")
        body = {key: getattr(incident, key) for key in ("question", "name", "zone", "score", "time_ns")}

        def propose(draft: Draft) -> None:
            if len(starting_with(draft.parts(incident.camera), WRONG)) >= limits.WRONG_SCENES:
                raise Conflict(
                    f"a camera is limited to {limits.WRONG_SCENES} wrong scenes; reword the watch, or undo one"
                )
            draft.set(incident.camera, WRONG + identity, body | {"by": by, "scene": base64.b64encode(scene).decode()})

        self.fleet.annotate(propose)
        return self._amend(identity, wrong_by=by)

    def undo_wrong(self, identity: str) -> Incident | None:
        """Also if the incident itself has expired."""
        self.fleet.sync()
        cameras = [each["camera"] for each in self.marked_wrong() if each["incident"] == identity]
        for camera in cameras:
            self.fleet.annotate(lambda draft, camera=camera: draft.set(camera, WRONG + identity, None))  # type: ignore[misc]
        try:
            return self._amend(identity, wrong_by=None)
        except NotFound:
            if not cameras:
                raise
            return None

    def marked_wrong(self) -> list[dict[str, Any]]:
        return [
            {"incident": part.removeprefix(WRONG), "camera": camera} | {k: v for k, v in body.items() if k != "scene"}
            for camera, parts in list(self.fleet.documents.items())
            for part, body in starting_with(parts, WRONG).items()
        ]

    def wrong_scenes(self, camera: str) -> list[WrongScene]:
        return list(map(WrongScene.parse, starting_with(self.fleet.documents.get(camera, {}), WRONG).values()))

    def regions(self, source: str) -> tuple[Region, ...]:
        """As they are now. They hold for old pictures too."""
        return self.fleet.regions(source)

    def picture_at(self, source: str, time_ns: int) -> bytes:
        if (data := self.book.kept(picture_name(source, time_ns))) is None:
            data = picture.data if (picture := self._store.picture(source, time_ns)) else None
        if data is None:
            raise NotFound("no picture of that time is stored")
        return remasked(data, self.regions(source))

    def picture(self, identity: str) -> bytes:
        incident = self.get(identity)
        if data := self._file(incident, "jpg"):
            return remasked(data, self.regions(incident.source))
        return self.picture_at(incident.source, incident.time_ns)

    def clip_of(self, source: str, since_ns: int, until_ns: int) -> bytes:
        from stillskip.incidents.clips import make_clip

        if (clip := make_clip(self._store, source, since_ns, until_ns, self.regions(source))) is None:
            raise NotFound("no picture of that time is stored")
        return clip

    def clip(self, identity: str) -> bytes:
        from stillskip.incidents.clips import remasked_clip

        incident = self.get(identity)
        if (kept := self.book.kept(f"clip {identity}")) and (
            clip := remasked_clip(kept, self.regions(incident.source))
        ):
            return clip
        return self.clip_of(incident.source, incident.time_ns - CLIP_BEFORE_NS, incident.time_ns + CLIP_AFTER_NS)
