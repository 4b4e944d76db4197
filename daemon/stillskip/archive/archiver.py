"""`stillskip archive`: the process that moves each camera's past from Redis into the archive."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from stillskip.archive.captions import caption_episodes
from stillskip.archive.embedder import Embedder
from stillskip.archive.incident_copier import IncidentCopier
from stillskip.archive.novelty import novel_pictures
from stillskip.archive.opening import open_archive
from stillskip.archive.retention import Retention
from stillskip.archive.room import Room, redis_headroom
from stillskip.archive.scheduler import SegmentScheduler
from stillskip.archive.segmenter import Segment, gather
from stillskip.archive.writer import SHARED_PARTS, locked, position_of, remove_unfinished, write_segment
from stillskip.config import Config, health_token
from stillskip.coord import LeaseHeld
from stillskip.coord.request_pool import RequestPool
from stillskip.coord.rpc import Payload
from stillskip.errors import ArchiveError, ConfigError, RedisUnavailable
from stillskip.fleet.placement.peers import Peers
from stillskip.fleet.store import ConfigStore
from stillskip.incidents import IncidentStore
from stillskip.llm.questions import QuestionClient
from stillskip.records import Jpeg, Reader, RedisStore
from stillskip.records.archive import archive_name
from stillskip.runtime import Backoff, Retry, Service, log, notify, wait_while
from stillskip.runtime.health import Probes, metrics_of, serving_health
from stillskip.runtime.machine import usable_cores
from stillskip.units import format_size

_UPDATE_S, _RETENTION_S, _RETRY_S = 1.0, 60.0, 5.0
_NICENESS = 5
_STALLED_S = 1800.0  # making the index of a large archive takes minutes

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)
_WRITTEN = Counter("stillskip_archive_written_bytes", "Tokens and pictures.", ["camera"], registry=REGISTRY)
_LOST = Counter("stillskip_archive_lost_seconds", "Video that Redis trimmed first.", ["camera"], registry=REGISTRY)
_HELD = Gauge("stillskip_archive_bytes", "All that it holds.", registry=REGISTRY)
_FAILING = Gauge("stillskip_archive_failing", "1 while it cannot be written.", registry=REGISTRY)


class Archiver:
    """The archiver's loop: it writes segments, copies incidents, enforces retention and answers searches."""

    def __init__(
        self, service: Service, config: Config, show: Callable[[dict[str, Any]], None], replay: bool, anew: bool = False
    ) -> None:
        """With `anew`, an archive that has vanished is begun again."""
        settings = self._settings = config.settings
        if settings.archive is None:
            raise ConfigError("give the archive's folder or URL, with --archive or the setting archive")
        self._store, self._show = RedisStore(settings.redis_url()), show
        self._store.connection.ping()
        self._cores = settings.worker_threads or max(1, usable_cores() // (1 if replay else 4))
        self._embedder = Embedder(settings.search_model, settings.device, self._cores)
        self._archive = archive = open_archive(
            self._store.connection, settings.archive, self._embedder, settings.search_model, anew
        )
        if archive.search_model != settings.search_model:
            if "search_model" in settings.model_fields_set:
                raise ConfigError(
                    f"this archive's vectors are of {archive.search_model}; another model needs a new one"
                )
            self._embedder = Embedder(archive.search_model, settings.device, self._cores)
        self._embedder.fetch()
        self._peers = Peers(ConfigStore.followed(config, self._store.connection), "archiver")
        self._retention, self._scheduler = Retention(archive, settings), SegmentScheduler(self._store)
        self._incidents = IncidentCopier(archive, IncidentStore(self._store.connection, settings))
        self._service, self._reader = service, Reader(settings.redis_url(), archive=settings.archive)
        self._questions = QuestionClient(
            self._peers.fleet, self._reader, threads=self._cores, on_failure=self._service.fail
        )
        self._retry = Retry(Backoff(_RETRY_S, _RETRY_S), service.stopping)
        self._started_at = self._updated_at = time.monotonic()
        self._enforced_at, self._new_bytes = -_RETENTION_S, 0

    def _moments(self, segment: Segment) -> list[Jpeg]:
        """The novel pictures, and that of each raise: a visit is to be found even if it looks like the last."""
        moments = {picture.time_ns: picture for picture in novel_pictures(segment.pictures, segment.position)}
        for alert in (each for each in segment.alerts if each["type"] == "raised" and not each.get("replay")):
            if picture := self._reader.store.picture(segment.camera, time_ns := alert["time_ns"]):
                moments[time_ns] = Jpeg(time_ns, picture.data)
        return list(moments.values())

    def _segment(self, camera: str, final: bool) -> Segment | None:
        archive = self._archive
        self._make_room()
        with locked(self._store.connection, archive.location, camera) as lease:
            remove_unfinished(archive, camera, position := position_of(archive, camera))
            if (segment := gather(self._store, camera, position, final)) is None:
                return None
            novel = self._moments(segment)
            vectors = self._embedder.of_pictures([picture.data for picture in novel])
            row = write_segment(archive, segment, list(zip(novel, vectors, strict=True)), lease.check)
        size = row["token_bytes"] + row["picture_bytes"]
        self._updated_at, self._new_bytes = time.monotonic(), self._new_bytes + size
        _WRITTEN.labels(camera).inc(size)
        for lost in (period for period in segment.periods if period.cause == "archive_behind"):
            _LOST.labels(camera).inc(seconds := (lost.until_ns - lost.since_ns) / 1e9)
            log.error("Redis trimmed video before it was archived", camera=camera, seconds=round(seconds, 1))
        counts = {"records": len(segment.records), "pictures": len(segment.pictures), "moments": len(novel)}
        times = {"since_ns": row["since_ns"], "until_ns": row["until_ns"]}
        self._show(
            {"type": "archived", "camera": camera} | times | counts | {"episodes": len(segment.episodes), "bytes": size}
        )
        return segment

    def _enforce_limits(self, now: bool = False) -> None:
        crowded = self._new_bytes > self._settings.archive_bytes / 20
        every_s = min(_RETENTION_S, self._settings.archive_age / 4, self._settings.archive_token_age / 4 + 1)
        if now or crowded or time.monotonic() - self._enforced_at > every_s:
            self._archive.check_present()
            try:
                with suppress(LeaseHeld), locked(self._store.connection, self._archive.location, SHARED_PARTS):
                    self._apply_retention()
            except RedisUnavailable:
                if (room := Room.of(self._archive.files)) and room.is_full:  # which may be why it grants no lease
                    self._apply_retention()
                raise

    def _redis_headroom(self) -> int:
        with suppress(RedisUnavailable):
            return redis_headroom(self._store.connection)
        return 0

    def _apply_retention(self) -> None:
        self._enforced_at, self._new_bytes = time.monotonic(), 0
        usage = self._retention.enforce_limits(self._redis_headroom())
        _HELD.set(usage.bytes)
        self._peers.stats = asdict(usage) | {"bytes": usage.bytes}

    def _make_room(self) -> None:
        """Before a write. The last of the disk is left to Redis, without which there are no alerts."""
        self._archive.check_present()
        if (room := Room.of(self._archive.files, self._redis_headroom())) and room.is_short:
            self._enforce_limits(now=room.is_full or self._new_bytes > room.reserve_bytes / 8)
        if (room := Room.of(self._archive.files)) and room.is_full:
            free = format_size(room.free_bytes)
            raise ArchiveError(
                f"cannot use the archive {self._archive.location}: No space left, as only {free} are free"
            )

    def _copy_incidents(self) -> None:
        with suppress(LeaseHeld):
            if self._incidents.behind():
                self._make_room()
                with locked(self._store.connection, self._archive.location, SHARED_PARTS):
                    self._incidents.copy()

    def replay(self, captions: bool) -> None:
        stopping = self._service.stopping
        for camera in self._store.cameras():
            while not stopping.is_set():
                try:
                    segment = self._segment(camera, final=True)
                except LeaseHeld:
                    time.sleep(0.5)
                    continue
                self._enforce_limits()
                if segment is None or not segment.full:
                    break
        self._copy_incidents()
        if captions:
            caption_episodes(self._archive, self._store, self._questions, self._show, stopping)
        self._enforce_limits(now=True)

    def _update(self) -> None:
        self._enforce_limits()  # first, for a full disk
        self._copy_incidents()
        for camera in self._scheduler.due([name for name in self._store.cameras() if self._peers.may_take(name)]):
            with suppress(LeaseHeld):
                if self._service.stopping.is_set():
                    return
                if (segment := self._segment(camera, final=False)) is None or not segment.full:
                    position = segment.position if segment else position_of(self._archive, camera)
                    self._scheduler.done(camera, unfinished=bool(position.episode))

    @property
    def _problem(self) -> str | None:
        return str(error) if (error := self._retry.error) else None

    def _keep_up(self) -> None:
        os.nice(_NICENESS)  # of this thread: live video cannot wait for the CPU, and nor should a search
        while not self._service.stopping.is_set():
            self._updated_at = time.monotonic()
            with self._retry.attempt((ArchiveError, RedisUnavailable)):
                self._update()
            self._service.stopping.wait(_UPDATE_S)
        with suppress(ArchiveError, RedisUnavailable):
            self._take_the_rest()

    def _take_the_rest(self) -> None:
        """Of cameras that have stopped too. Redis may have trimmed it by the time that an archiver runs again."""
        self._copy_incidents()
        for camera in filter(self._peers.may_take, self._store.cameras()):
            with suppress(LeaseHeld):
                if not self._store.extent(camera).leased:
                    self._segment(camera, final=True)

    def _caption(self) -> None:
        # A fleet has workers, and a worker that starts with this process deserves its time.
        may_load = self._peers.fleet.alone and time.monotonic() - self._started_at > 2 * _RETRY_S
        caption_episodes(self._archive, self._store, self._questions, self._show, self._service.stopping, may_load)

    def _heartbeat(self) -> None:
        self._peers.heartbeat(self._problem)
        notify(status=self._problem or "Working")

    def _embed(self, words: str) -> Iterator[Payload]:
        yield {"vector": self._embedder.of_words(words).tolist()}

    def _unhealthy(self) -> str | None:
        return "the archiver has stalled" if time.monotonic() - self._updated_at > _STALLED_S else None

    async def follow(self, captions: bool) -> None:
        service, settings = self._service, self._settings
        _FAILING.set_function(lambda: self._problem is not None)
        probes = Probes(metrics_of(REGISTRY), lambda: self._problem and "it cannot archive", self._unhealthy)
        pool = RequestPool(self._store.connection, "archiver", archive_name(self._archive.location))
        async with serving_health(probes, settings.worker_http, health_token(settings)):
            service.start_thread("archiver", self._keep_up)
            pool.serve({"embed": self._embed}, service)
            if captions:
                service.repeat("captions", self._caption, _RETRY_S, Exception)
            await asyncio.to_thread(self._heartbeat)
            service.repeat("heartbeat", self._heartbeat, _UPDATE_S)
            service.ready("archiving", archive=self._archive.location)
            await service.stopped(lambda: self._problem, self._unhealthy)
        pool.leave()
        wait_while(lambda: service.busy, 8)  # what is not written by then waits in Redis
        self._peers.leave()
