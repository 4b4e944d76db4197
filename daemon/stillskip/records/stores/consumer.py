"""One consumer's commands to a Redis consumer group."""

import os
import socket
import time
import uuid
from collections.abc import Callable

import redis

from stillskip.coord import Connection, key
from stillskip.errors import RedisUnavailable
from stillskip.records.ids import Entry, parse_id
from stillskip.records.stores.streams import read_streams


class Consumer:
    """One member of a Redis consumer group."""

    def __init__(
        self, connection: Connection, name: str, consumer: str | None, start: str, reclaim_after_s: float
    ) -> None:
        self.connection, self.name = connection, name
        self.consumer = consumer or f"{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:6]}"
        self._start, self._reclaim_ms = start, int(reclaim_after_s * 1000)
        self._joined: dict[str, bool] = {}  # False while the group may have gone
        self._reclaim_at: dict[str, float] = {}

    def join(self, cameras: list[str]) -> None:
        for camera in (camera for camera in cameras if not self._joined.get(camera)):
            with self.connection.use() as client:
                try:
                    # A group that Redis lost starts at the beginning, or it would skip what came since.
                    start = "0" if camera in self._joined else self._start
                    client.xgroup_create(key(camera, "clips"), self.name, start, mkstream=True)
                except redis.ResponseError as error:
                    if "BUSYGROUP" not in str(error) and not self.position(camera):
                        raise
            self._joined[camera] = True

    def position(self, camera: str) -> str | None:
        """The last id that the group handed out."""
        with self.connection.use() as client:
            name = key(camera, "clips")
            groups = client.xinfo_groups(name) if client.exists(name) else []
        return next((g["last-delivered-id"].decode() for g in groups if g["name"] == self.name.encode()), None)

    def reclaim(self, camera: str) -> tuple[list[Entry], list[str]]:
        """One entry that somebody has held for too long, and the ids of such entries that are trimmed."""
        name, cursor = key(camera, "clips"), "0-0"
        trimmed: list[str] = []
        with self.connection.use() as client:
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
            return read_streams(
                self.connection,
                dict.fromkeys(cameras, ">"),
                lambda client, streams, **wait: client.xreadgroup(self.name, self.consumer, streams, 1, **wait),
            )
        except RedisUnavailable:
            self._joined = dict.fromkeys(self._joined, False)
            raise

    def ack(self, camera: str, entry: str) -> None:
        with self.connection.use() as client:
            client.xack(key(camera, "clips"), self.name, entry)

    def hold(self, camera: str, entry: str) -> None:
        with self.connection.use() as client:
            client.xclaim(key(camera, "clips"), self.name, self.consumer, 0, [entry], justid=True)
