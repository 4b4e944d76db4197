"""The book of incidents, which gets every watch's alerts as any other sink does, and so misses none."""

import time
from dataclasses import replace

from stillskip.incidents.incident import CLIP_AFTER_NS, Incident
from stillskip.incidents.store import Book, picture_name
from stillskip.notify.sinks import Failure, Message
from stillskip.units import NS


class Clerk:
    address = shown = "the book of incidents"
    alerts = frozenset({"raised", "cleared", "offline"})

    def __init__(self, book: Book) -> None:
        self._book = book
        self.pictured: list[str] = []  # of a replay, which finishes its own incidents

    def send(self, message: Message) -> Failure | None:
        note, book = message.note, self._book
        identity = str(note.get("incident"))
        if note["type"] != "raised":
            book.amend(identity, ended_ns=note["time_ns"], end_reason=note.get("reason"))
            return None
        incident = replace(Incident.of({**note, "id": identity}), has_picture=message.picture is not None)
        if book.get(identity) is None and message.picture is not None:
            book.keep(picture_name(incident.source, incident.time_ns), message.picture)
            if incident.replay:
                self.pictured.append(identity)
            else:
                book.change(identity, lambda present: present or incident)
                book.plan(f"sentence {identity}", 0)
                # The pictures of a file may come faster than their times say.
                book.plan(
                    f"clip {identity}", min(CLIP_AFTER_NS, incident.time_ns + CLIP_AFTER_NS - time.time_ns()) / NS + 2
                )
        book.change(identity, lambda present: present or incident)
        return None
