"""Incidents for people: those in Redis and those that only the archive still has, and what can be done about them."""

import base64
from collections.abc import Set
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from stillskip import limits
from stillskip.config import Settings
from stillskip.errors import Conflict, NotFound
from stillskip.fleet.store import ConfigStore, Draft, Masks, starting_with
from stillskip.fleet.store.documents import RIGHT, WRONG, Parts
from stillskip.incidents.absences import absences_in, in_words
from stillskip.incidents.incident import CLIP_AFTER_NS, CLIP_BEFORE_NS, Incident, IncidentQuery, check_id, incident_file
from stillskip.incidents.marks import Mark, Taught
from stillskip.incidents.store import IncidentStore, picture_name
from stillskip.incidents.video import Clip, StoredVideo, stored_video
from stillskip.records import Jpeg, Period, Store
from stillskip.records.archive.joined import JoinedStore

if TYPE_CHECKING:
    from stillskip.records.archive.tables import Archive

_NOTHING: Parts = {}
_SAME_STEP_NS = 10**7


def _no_such(identity: str) -> NotFound:
    return NotFound(f"there is no incident {identity}; it may have expired")


def as_shown(incident: Incident, masks: Masks) -> Incident:
    """Without a sentence that may tell what is under a mask."""
    withheld = incident.sentence and masks.withhold(incident.source, incident.time_ns, incident.geometry)
    return replace(incident, sentence=None) if withheld else incident


class IncidentService:
    """What people can read of incidents, and do to them. Whatever it gives out is under the masks as they are then."""

    def __init__(self, settings: Settings, store: Store, fleet: ConfigStore) -> None:
        self.store, self._records, self.fleet = IncidentStore(fleet.connection, settings), store, fleet
        self._taught: dict[str, tuple[Parts, Taught]] = {}  # by camera, with the documents that each was read from

    @property
    def archive(self) -> "Archive | None":
        archived = self._records.archived if isinstance(self._records, JoinedStore) else None
        return archived.archive if archived else None

    def masks(self) -> Masks:
        return Masks.latest(self.fleet)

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

    def page(self, wanted: IncidentQuery) -> list[Incident]:
        masks = self.masks()
        return [as_shown(incident, masks) for incident in self._stored_page(wanted)]

    def _stored_page(self, wanted: IncidentQuery) -> list[Incident]:
        found = self.store.page(wanted)
        if len(found) == wanted.limit or wanted.state == "open" or self.archive is None:
            return found
        from stillskip.records.archive.tables import among, quoted

        time_ns, identity = wanted.before
        where = [
            f"time_ns >= {wanted.since_ns} AND (time_ns < {time_ns} OR time_ns = {time_ns} AND id < {quoted(identity)})"
        ]
        where += [f"camera = {quoted(wanted.camera)}"] if wanted.camera else []
        where += [among("camera", wanted.among)] if wanted.among is not None else []
        where += [f"state = {quoted(wanted.state)}"] if wanted.state else []
        where += [f"contains(words, {quoted(wanted.name.lower())})"] if wanted.name else []
        older = self._archived(" AND ".join(where), wanted.limit + len(found))
        in_incident_store = self.store.among([each.id for each in older])
        found += [each for each in older if each.id not in in_incident_store]
        return sorted(found, key=lambda each: (each.time_ns, each.id), reverse=True)[: wanted.limit]

    def get(self, identity: str) -> Incident:
        return as_shown(self._stored(identity), self.masks())

    def _stored(self, identity: str) -> Incident:
        if incident := self.store.get(check_id(identity)) or next(iter(self._archived(f"id = '{identity}'", 1)), None):
            return incident
        raise _no_such(identity)

    def check_is_among(self, identity: str, cameras: Set[str]) -> None:
        """One of another camera is not found. The id may also be that of a mark alone."""
        try:
            is_among = self._stored(identity).camera in cameras
        except NotFound:
            is_among = any(mark.id == identity for camera in cameras for mark in self.taught(camera).marks)
        if not is_among:
            raise _no_such(check_id(identity))

    def _amend(self, identity: str, **values: Any) -> Incident:
        known = self._stored(identity)
        amended = self.store.change(identity, lambda present: replace(present or known, **values))
        return as_shown(amended or known, self.masks())

    def acknowledge(self, identity: str, by: str | None) -> Incident:
        """None takes it back."""
        return self._amend(identity, acknowledged_by=by)

    def _file(self, incident: Incident, kind: str) -> bytes | None:
        return self.archive.files.read(incident_file(incident.camera, incident.id, kind)) if self.archive else None

    def taught(self, camera: str) -> Taught:
        parts = self.fleet.documents.get(camera, _NOTHING)
        if (known := self._taught.get(camera)) is None or known[0] is not parts:
            known = self._taught[camera] = parts, Taught.of(parts)
        return known[1]

    def add_mark(self, camera: str, mark: Mark) -> None:
        """It takes the place of any other on that incident."""

        def propose(draft: Draft) -> None:
            for kind in (RIGHT, WRONG):
                draft.set(camera, kind + mark.id, None)
            if len(starting_with(draft.parts(camera), RIGHT if mark.is_event else WRONG)) >= limits.MARKS:
                kind = "right or missed" if mark.is_event else "wrong"
                raise Conflict(f"a camera is limited to {limits.MARKS} {kind} marks; reword the watch, or undo one")
            draft.set(camera, mark.part, mark.body())

        self.fleet.annotate(propose)

    def mark(self, identity: str, is_right: bool, by: str) -> Incident:
        incident = self.get(identity)
        scene = self.store.kept(f"scene {identity}") or self._file(incident, "scene")
        if scene is None and not is_right:
            raise Conflict("its scene is no longer stored, so the watch cannot learn from it")
        about = {key: getattr(incident, key) for key in ("question", "name", "zone", "looks_for", "score", "time_ns")}
        encoded = base64.b64encode(scene).decode() if scene else None
        self.add_mark(incident.camera, Mark(identity, is_right, by=by, scene=encoded, **about))
        return self._amend(identity, right_by=by if is_right else None, wrong_by=None if is_right else by)

    def undo_mark(self, identity: str) -> Incident | None:
        """Also if the incident itself has expired, or the mark is of a missed moment."""
        self.fleet.sync()
        marked = [(camera, mark) for camera, mark in self._all_marks() if mark.id == identity]

        def propose(draft: Draft) -> None:
            for camera, mark in marked:
                draft.set(camera, mark.part, None)

        if marked:
            self.fleet.annotate(propose)
        try:
            return self._amend(identity, right_by=None, wrong_by=None)
        except NotFound:
            if not marked:
                raise
            return None

    def _all_marks(self) -> list[tuple[str, Mark]]:
        return [(camera, mark) for camera in list(self.fleet.documents) for mark in self.taught(camera).marks]

    def marks(self) -> list[dict[str, Any]]:
        """As they are shown."""
        return [
            {"incident": mark.id, "camera": camera, "verdict": mark.verdict}
            | {key: value for key, value in mark.body().items() if key not in ("scene", "missed")}
            for camera, mark in self._all_marks()
        ]

    def picture_at(self, source: str, time_ns: int) -> bytes:
        """Of a step, as an alert or a mark names it."""
        return self._masked(source, self._stored_picture(source, time_ns))

    def _stored_picture(self, source: str, time_ns: int) -> Jpeg | None:
        kept = self.store.kept(picture_name(source, time_ns))
        return Jpeg(time_ns, kept) if kept else self._records.picture(source, time_ns)

    def current_picture(self, source: str, time_ns: int) -> Jpeg:
        """The one that shows any moment, with its own time. None does while the camera was away."""
        stored = self._stored_picture(source, time_ns)
        if stored is None or time_ns - stored.time_ns > _SAME_STEP_NS:
            absences = absences_in(self._records, source, time_ns, time_ns)
            # In a gap, pictures may go on.
            if absences and (stored is None or self._began_after(source, absences[-1], stored.time_ns)):
                raise NotFound(in_words(absences[-1]))
        return Jpeg(stored.time_ns if stored else 0, self._masked(source, stored))

    def _began_after(self, source: str, absence: Period, time_ns: int) -> bool:
        return absence.kind == "offline" or not absences_in(self._records, source, time_ns, time_ns)

    def picture(self, identity: str) -> bytes:
        incident = self._stored(identity)
        if data := self._file(incident, "jpg"):
            return self._masked(incident.source, Jpeg(incident.time_ns, data))
        return self.picture_at(incident.source, incident.time_ns)

    def _masked(self, source: str, stored: Jpeg | None) -> bytes:
        if stored is None:
            raise NotFound("no picture of that time is stored")
        if (data := self.masks().picture(source, stored)) is None:
            raise NotFound("that picture is withheld: an earlier release stored it, so no mask can be placed on it")
        return data

    def clip_of(self, source: str, since_ns: int, until_ns: int) -> bytes:
        from stillskip.incidents.clips import make_clip

        if clip := make_clip(self._records, source, since_ns, until_ns, self.masks()):
            return clip
        absences = absences_in(self._records, source, since_ns, until_ns)
        raise NotFound(
            in_words(absences[0]) if absences else "no picture of that time is stored, or none that may be shown"
        )

    def video(self, incident: Incident) -> StoredVideo | None:
        return stored_video(self.store.videos, self.archive, incident)

    def clip(self, identity: str, most_bytes: int | None = None) -> Clip:
        """The camera's own video, or as much of it as there was at `most_bytes`; or else a clip of its pictures."""
        from stillskip.incidents.clips import remasked_clip

        incident = self._stored(identity)
        if (video := self.video(incident)) and (own := video.clip(self.masks(), most_bytes)):
            return own
        since_ns, until_ns = incident.time_ns - CLIP_BEFORE_NS, incident.time_ns + CLIP_AFTER_NS
        kept = self.store.kept(f"clip {identity}")
        clip = remasked_clip(kept, incident.source, since_ns, self.masks()) if kept else None
        return Clip.of(clip or self.clip_of(incident.source, since_ns, until_ns))
