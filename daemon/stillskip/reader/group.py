"""A consumer group: each record goes to one member, and comes back if that member never acknowledges it."""

import os
import socket
import time
import uuid
from collections.abc import Callable, Iterator

import redis

from stillskip.errors import RedisUnavailable
from stillskip.reader.patience import Patience
from stillskip.reader.problems import Report, Trimmed, report_missed, verified
from stillskip.reader.store import Entry, RedisStore
from stillskip.record import Record
from stillskip.wire.keys import key, parse_id


class Membership:
    """The group commands, for any one stream of each camera."""

    def __init__(
        self,
        store: RedisStore,
        name: str,
        consumer: str | None,
        start: str,
        reclaim_after_s: float,
        stream: str = "clips",
    ) -> None:
        self.store, self.name, self._stream = store, name, stream
        self.consumer = consumer or f"{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:6]}"
        self._start, self._reclaim_ms = start, int(reclaim_after_s * 1000)
        self._joined: dict[str, bool] = {}  # False while the group may have gone
        self._reclaim_at: dict[str, float] = {}

    def join(self, cameras: list[str]) -> None:
        for camera in (camera for camera in cameras if not self._joined.get(camera)):
            with self.store.connection.use() as client:
                try:
                    # A group that Redis lost starts at the beginning, or it would skip what came since.
                    start = "0" if camera in self._joined else self._start
                    client.xgroup_create(key(camera, self._stream), self.name, start, mkstream=True)
                except redis.ResponseError as error:
                    if "BUSYGROUP" not in str(error) and not self.position(camera):
                        raise
            self._joined[camera] = True

    def position(self, camera: str) -> str | None:
        """The last id that the group handed out."""
        with self.store.connection.use() as client:
            name = key(camera, self._stream)
            groups = client.xinfo_groups(name) if client.exists(name) else []
        return next((g["last-delivered-id"].decode() for g in groups if g["name"] == self.name.encode()), None)

    def reclaim(self, camera: str) -> tuple[list[Entry], list[str]]:
        """One entry that somebody has held for too long, and the ids of such entries that are trimmed."""
        name, cursor = key(camera, self._stream), "0-0"
        trimmed: list[str] = []
        with self.store.connection.use() as client:
            while True:
                cursor, found, gone = client.xautoclaim(
                    name, self.name, self.consumer, self._reclaim_ms, cursor, count=1
                )
                trimmed += [entry.decode() for entry in gone]
                if found or parse_id(cursor) == (0, 0):
                    return [(entry.decode(), fields) for entry, fields in found], trimmed

    def read(self, cameras: list[str], on_trimmed: Callable[[str, str], None]) -> list[tuple[str, Entry]]:
        """Abandoned entries first, then new ones. Waits briefly if there are none."""
        try:
            self.join(cameras)
            for camera in (camera for camera in cameras if time.monotonic() >= self._reclaim_at.get(camera, 0)):
                found, trimmed = self.reclaim(camera)
                for entry in trimmed:
                    on_trimmed(camera, entry)
                if found:
                    return [(camera, entry) for entry in found]
                self._reclaim_at[camera] = time.monotonic() + max(0.1, self._reclaim_ms / 4000)
            return self.store.wait(
                dict.fromkeys(cameras, ">"),
                lambda client, streams, **wait: client.xreadgroup(self.name, self.consumer, streams, 1, **wait),
                self._stream,
            )
        except RedisUnavailable:
            self._joined = dict.fromkeys(self._joined, False)
            raise

    def ack(self, camera: str, entry: str) -> None:
        with self.store.connection.use() as client:
            client.xack(key(camera, self._stream), self.name, entry)

    def hold(self, camera: str, entry: str) -> None:
        with self.store.connection.use() as client:
            client.xclaim(key(camera, self._stream), self.name, self.consumer, 0, [entry], justid=True)

    def deliveries(self, camera: str, entry: str) -> int:
        with self.store.connection.use() as client:
            pending = client.xpending_range(key(camera, self._stream), self.name, entry, entry, 1)
        return pending[0]["times_delivered"] if pending else 0

    def pending(self, camera: str) -> int:
        with self.store.connection.use() as client:
            return client.xpending(key(camera, self._stream), self.name)["pending"]


class Group:
    """Iterate over it, and `ack` each record when its work is done."""

    def __init__(
        self,
        store: RedisStore,
        name: str,
        cameras: Callable[[], list[str]],
        consumer: str | None,
        start: str,
        reclaim_after_s: float,
        report: Report,
    ) -> None:
        self.membership = Membership(store, name, consumer, start, reclaim_after_s)
        self._store, self._cameras, self._report = store, cameras, report
        self._positions: dict[str, str] = {}  # per camera: the group is known to have got this far
        self.membership.join(self._listed())

    def _listed(self) -> list[str]:
        cameras = self._cameras()
        for camera in (camera for camera in cameras if camera not in self._positions):
            self.membership.join([camera])
            self._positions[camera] = self.membership.position(camera) or "0"
        return cameras

    def __iter__(self) -> Iterator[Record]:
        return self.records()

    def records(self, idle_s: float | None = None) -> Iterator[Record]:
        """Rides out Redis outages. Ends after `idle_s` without a record, if given."""
        return (record for record in self.poll(idle_s) if record)

    def poll(self, idle_s: float | None = None) -> Iterator[Record | None]:
        """Like `records`, but also yields None at least every second while nothing comes."""
        patience = Patience(idle_s)
        while not patience.over:
            records = []
            with patience.attempt():
                records = self.read()
            for record in records:
                yield record
                patience.renew()
            yield None

    def read(self) -> list[Record]:
        """At most one record per camera. Waits briefly if there is none."""
        cameras = self._listed()
        if len(cameras) <= 16:  # beyond that, asking each time would cost more than it tells
            self._positions |= {camera: self.membership.position(camera) or "0" for camera in cameras}
        return self._checked(self.membership.read(cameras, self._trimmed))

    def reclaim(self) -> list[Record]:
        """Takes over records that were not acknowledged in time. Iterating does this by itself."""
        found: dict[tuple[str, str], tuple[str, Entry]] = {}
        for camera in self._listed():
            while len(found) < 64:
                entries, trimmed = self.membership.reclaim(camera)
                for entry in trimmed:
                    self._trimmed(camera, entry)
                if not entries or (camera, entries[0][0]) in found:
                    break
                found[camera, entries[0][0]] = camera, entries[0]
        return self._checked(list(found.values()))

    def _trimmed(self, camera: str, entry: str) -> None:
        self._report(Trimmed(camera, entry))

    def _checked(self, entries: list[tuple[str, Entry]]) -> list[Record]:
        records = []
        for camera, (entry, fields) in entries:
            position = self._positions[camera]
            self._positions[camera] = max(position, entry, key=parse_id)
            if (record := verified(camera, entry, fields, self._report)) is None:
                self.membership.ack(camera, entry)
                continue
            # The entry before this one was handed to nobody if the group had not got to it and it is gone.
            previous = record.meta.get("previous", "0")
            if parse_id(previous) > parse_id(position) and not self._store.newest(camera, previous, previous):
                self._trimmed(camera, previous)
            report_missed(record, record.meta.get("missed", 0), self._report)
            records.append(record)
        return records

    def ack(self, record: Record) -> None:
        self.membership.ack(record.camera, record.id)

    def hold(self, record: Record) -> None:
        """Restarts the record's reclaim timer, for work that takes long."""
        self.membership.hold(record.camera, record.id)
