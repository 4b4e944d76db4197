"""The one owner of a camera: it claims the name, keeps a run going, and alone changes the camera's health."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

import numpy as np

from stillskip.config import Camera, Settings, Trait, settings_with
from stillskip.errors import StillskipError
from stillskip.pipeline import messages
from stillskip.pipeline.publish.recorder import Outlet, Recorder
from stillskip.pipeline.supervisor.camera_health import CameraHealth
from stillskip.pipeline.supervisor.claim import CLAIM_S, NameClaim, Outlets, covered_until_ns
from stillskip.pipeline.supervisor.processes import Pipeline
from stillskip.pipeline.supervisor.run_handle import Crash, RunHandle, RunMessage
from stillskip.pipeline.supervisor.whip_session import WhipSession
from stillskip.pipeline.usage import Usage
from stillskip.records.preview import jpeg
from stillskip.records.videos import VideoOrder
from stillskip.runtime import log
from stillskip.units import to_ns

_RESTARTING_SETTINGS = Camera.model_fields.keys() - settings_with(Trait.LIVE, Camera)
_ZONES_S = 15.0
_ENCODE_S, _FLUSH_S = 3.0, 2.5  # when stopping: for the steps that are queued, and then for the open clip
_FILE_CRASHES = 3  # then a file that is known to be the cause is given up
PICTURED_STEPS = 128


class CameraOwner:
    """The task that looks after one camera or zone, from its start to its last event."""

    def __init__(
        self,
        camera: Camera,
        settings: Settings,
        pipeline: Pipeline,
        outlets: Outlets,
        health: CameraHealth | None = None,
        on_picture: Callable[[messages.View], object] | None = None,
        parent: "CameraOwner | None" = None,
    ) -> None:
        """`health` is that of the owner before it. `on_picture` sees the first steps, with their pixels.

        A zone has an owner too, but its runs are started by `parent`, beside that one's own.
        """
        self.camera, self.health = camera, health or CameraHealth()
        self.on_video: Callable[[messages.VideoPart], object] = lambda part: None
        self.whip = WhipSession(self._current_run)
        self._name_claim = NameClaim(outlets, self.health)
        self._settings, self._pipeline, self._on_picture = settings, pipeline, on_picture
        self._recorder: Recorder | None = None
        self._run: RunHandle | None = None
        self._running = asyncio.Event()
        self._pictures_since_ns: int | None = None
        self._started_ns = self._file_start_ns = 0
        self._start_time: datetime | None = None  # of a recording, if that is known
        self._stop_reason: str | None = None
        self._nvdec_pixels: int | None = None  # of its frames, or 0 for software. None until a run has said
        self.health.isolated = self.health.crashed = self.health.standing_by = False
        self.health.move(messages.State.STARTING)
        # It ends when the camera's video is over, and all of that is with the outlet.
        self.task = asyncio.create_task(self._live())
        self.task.add_done_callback(self._ended)
        self.parent, self._handed = parent, asyncio.Queue[RunHandle]()
        self.zones = {
            zone: CameraOwner(own, settings, pipeline, outlets, parent=self)
            for zone, own in camera.zone_cameras().items()
        }
        if parent:
            parent.task.add_done_callback(self._parent_ended)

    @property
    def outlet(self) -> Outlet | None:
        return self._name_claim.outlet

    def _ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._fail_unexpectedly(error)
            if self._recorder and not self._recorder.closed:
                self._recorder.break_off("crash", self.health.error or "", True, self._pictures_since_ns)

    def _fail_unexpectedly(self, error: BaseException) -> None:
        """One camera's surprise must neither stay hidden nor take the others down."""
        log.error("a camera failed unexpectedly", camera=self.camera.name, exc_info=error)
        self._move(messages.State.FAILED, reason := f"internal error: {type(error).__name__}")
        if self._run:
            self._run.stop(reason)

    def _parent_ended(self, _: object) -> None:
        assert self.parent is not None
        if self._run is None and self._stop_reason is None and not self.task.done():
            self._move(messages.State.FAILED, self.parent.health.error or self.health.error or "its camera ended")
            self.task.cancel()

    async def _find_start_time(self) -> datetime | None:
        if self.camera.live:
            return None
        from stillskip.pipeline.ingest.sources.recordings import named_start

        return self.camera.start_time or await asyncio.to_thread(named_start, self.camera.path)

    async def _live(self) -> None:
        self._start_time = await self._find_start_time()
        try:
            outlet = await self._name_claim.claim(self.camera, self.camera.live and self._settings.fleet is not None)
        except StillskipError as error:
            return self._move(messages.State.FAILED, str(error))
        self._recorder = recorder = Recorder(self.camera, outlet)
        cursor = outlet.streams.cursor
        self._file_start_ns = max(time.time_ns(), cursor.until_ns + 10**6)
        if self._start_time:  # a recording that is read again goes on where it was
            self._file_start_ns, recorder.published_ns = to_ns(self._start_time) or 0, cursor.recorded_ns
        self.health.move(messages.State.CONNECTING)
        self.health.error = None
        while (ending := await self._run_once()) and not recorder.closed and self._stop_reason is None:
            if isinstance(ending, messages.ChangeDecoder):
                await self._change_decoder(ending)
                continue
            reason, given_up = ending.reason, False
            if ending.isolated:
                reason = f"{reason}; this camera keeps causing that, and is isolated"
                given_up = not self.camera.live and ending.count >= _FILE_CRASHES
            self.health.isolated, self.health.crashed = ending.isolated, True
            self._move(messages.State.FAILED if given_up else messages.State.OFFLINE, reason)
            recorder.break_off("crash", reason, given_up, self._pictures_since_ns)
            self._pictures_since_ns = None
            if given_up:
                return
            await asyncio.sleep(ending.delay_s)

    async def _change_decoder(self, change: messages.ChangeDecoder) -> None:
        """A file goes on where its records end, so its zones' last ones must be in too."""
        self._nvdec_pixels = change.pixels
        if runs := [zone._run.over for zone in self.zones.values() if zone._run]:
            await asyncio.wait(runs)

    async def _wait_for_zones(self) -> None:
        """Another daemon's leases on their names end at about the same time as that on the camera's."""
        deadline = time.monotonic() + _ZONES_S
        while unclaimed := [zone for zone in self.zones.values() if not zone._recorder and not zone.task.done()]:
            for zone in unclaimed if time.monotonic() > deadline else ():
                zone._move(messages.State.FAILED, zone.health.error or "its name could not be claimed")
                zone.task.cancel()
            await asyncio.sleep(0.02)

    async def _start_runs(self) -> RunHandle:
        if self.parent:
            return await self._handed.get()
        await self._wait_for_zones()
        await self._pipeline.ready()
        zones = {name: zone for name, zone in self.zones.items() if zone._recorder and not zone.task.done()}
        owners = [self, *zones.values()]
        self._file_start_ns = max(owner._file_start_ns for owner in owners)
        run, *zone_runs = self._pipeline.start(self.camera.name, owners, self._nvdec_pixels or 0)
        starts = {}
        for (name, zone), zone_run in zip(zones.items(), zone_runs, strict=True):
            zone._file_start_ns, zone._run = self._file_start_ns, zone_run
            zone._handed.put_nowait(zone_run)
            starts[name] = zone._describe(zone_run)
        run.standing_by = self.camera.live and any(owner._name_claim.taken for owner in owners)
        run.ingest.send(replace(self._describe(run), zones=starts, standing_by=run.standing_by))
        return run

    async def _run_once(self) -> Crash | messages.ChangeDecoder | None:
        try:
            self._run = await self._start_runs()
        except StillskipError as error:
            return Crash(str(error), delay_s=1)
        self.health.load.model = self._run.model if self.camera.live else None
        self._started_ns = time.time_ns() if self.camera.live else self._file_start_ns
        self._running.set()
        try:
            return await asyncio.shield(self._run.over)
        finally:
            self._run, self.whip.session = None, None
            self._running.clear()

    def _describe(self, run: RunHandle) -> messages.Start:
        published_ns = self._recorder.published_ns if self._recorder and not self.camera.live else 0
        camera = self.camera.without_variables().model_copy(update={"start_time": self._start_time})
        pictured, servers = PICTURED_STEPS if self._on_picture else 0, self._settings.ice_servers
        start = messages.Start(
            run.number, camera, run.model, run.gpu, servers, self._file_start_ns, published_ns, pictured
        )
        run.pictures, run.watched, run.buffered = self._keeps_pictures(), self._is_watched(), self._buffers_packets()
        may_ask = self._nvdec_pixels is None and run.model.decoder_bytes > 0
        return replace(
            start, pictures=run.pictures, watched=run.watched, buffered=run.buffered, may_ask_for_gpu=may_ask
        )

    def _is_watched(self) -> bool:
        """A watch in its settings counts at once. That a worker has signed up shows only at the next claim."""
        has_workers = self.outlet is not None and self.outlet.streams.watched
        return self.camera.live and (has_workers or bool(self.camera.watch))

    def _keeps_pictures(self) -> bool:
        by_default = self.camera.watch or self._settings.archive or (self.outlet and self.outlet.streams.followed)
        return bool(by_default) if self.camera.pictures is None else self.camera.pictures

    def _buffers_packets(self) -> bool:
        """A zone's incident has the video of its camera."""
        is_wanted = self.parent is None and self.camera.incident_video and self.camera.pictures is not False
        return is_wanted and any(owner._is_watched() for owner in (self, *self.zones.values()))

    @property
    def takes_video_orders(self) -> bool:
        return self._run is not None and self._run.buffered and not self._run.standing_by

    def keep_video(self, order: VideoOrder) -> None:
        if self._run and self.takes_video_orders:
            self._run.ingest.send(messages.KeepVideo(self._run.number, order))

    async def _current_run(self) -> RunHandle:
        try:
            async with asyncio.timeout(CLAIM_S):
                while self._run is None:
                    await self._running.wait()
        except TimeoutError:
            raise StillskipError(f"camera {self.camera.name} is {self.health.state}; try again shortly") from None
        return self._run

    def _move(self, state: messages.State, error: str | None) -> None:
        repeated = (state, error) == (self.health.state, self.health.error)
        if not self.health.move(state, error) or repeated:
            return
        if state is messages.State.FAILED:
            log.error(error, camera=self.camera.name)
        elif state is messages.State.OFFLINE:
            log.warning("offline", camera=self.camera.name, source=self.camera.shown_source, error=error)

    def receive(self, run: RunHandle, message: RunMessage) -> None:
        try:
            self._take(run, message)
        except Exception as error:
            self._fail_unexpectedly(error)

    def _take(self, run: RunHandle, message: RunMessage) -> None:
        assert self._recorder is not None
        match message:
            case Usage():
                self.health.add(message)
            case messages.Progress():
                self.health.add(message.usage)
                self.health.view, self.health.duration_s = message.view or self.health.view, message.duration_s
                if self._on_picture and message.view and message.view.pixels is not None:
                    self._on_picture(message.view)
            case messages.Clip():
                self._recorder.record(message, run.model)
                cells = message.shape[0] * message.shape[1]
                self.health.retained = np.unique(message.index[cells:] % cells).tolist()
                self.tick()
            case messages.PictureKept() if self.outlet:
                self.outlet.picture(message.picture)
            case messages.VideoPart():
                self.on_video(message)
            case messages.EarlyFrame():
                self._recorder.early_frame(message, run.model)
            case messages.Announce():
                self._recorder.announce(message.event)
                self.tick()
            case messages.StateChange():
                self.health.crashed = False
                self._pictures_since_ns = self._started_ns if message.state is messages.State.ONLINE else None
                self._move(message.state, message.error)
            case messages.SessionOver() if self.whip.session == message.session:
                self.whip.session = None
            case messages.GaveUp():
                self._move(messages.State.FAILED, message.error)
                run.stop(message.error)

    def tick(self) -> None:
        """Takes in what the outlet has done, and lets it steer the run."""
        if (outlet := self.outlet) is None:
            return
        if usage := outlet.usage.take():
            self.health.add(usage)
        if self.health.isolated:
            self.health.isolated = self._pipeline.isolation.history(self.camera.name, time.monotonic()).isolated
        self.health.spool_bytes = outlet.waiting_bytes
        self.health.blocked = str(outlet.problem) if outlet.problem else None
        if self._run:
            self._steer_standby(self._run)
            self._run.steer(outlet.congested and not self.camera.live, self._keeps_pictures(), self._buffers_packets())
            self._run.watch(self._is_watched())
            if outlet.lost_records():
                self._run.forget_base()

    def _steer_standby(self, run: RunHandle) -> None:
        if self.parent is None and self.camera.live:
            owners = [self, *(zone for zone in self.zones.values() if zone._run)]
            run.stand_by(until_ns := covered_until_ns([owner._name_claim for owner in owners]))
            for owner in owners:
                owner.health.standing_by = until_ns is None

    async def snapshot(self) -> bytes | None:
        if self._run:
            return await self._run.ask(messages.Snapshot())
        if (view := self.health.view) is None or view.pixels is None:
            return None
        return await asyncio.to_thread(jpeg, view.pixels, view.source_size, self.camera.privacy)

    def takes_live(self, camera: Camera) -> bool:
        """Whether `camera` can be applied without a break."""
        return all(getattr(camera, key) == getattr(self.camera, key) for key in _RESTARTING_SETTINGS)

    async def retune(self, camera: Camera) -> None:
        """Once this returns, no picture leaves the ingest process without the new privacy regions."""
        self.camera = camera
        if self.outlet:
            self.outlet.camera = camera
        if run := self._run:
            try:
                await run.ask(messages.Retune(camera.without_variables()))
            except StillskipError:  # the next run starts with the new settings
                run.ingest.kill("hung")
        await asyncio.gather(*(self.zones[zone].retune(own) for zone, own in camera.zone_cameras().items()))

    async def stop(self, reason: str) -> None:
        """What cannot be encoded in time is published as a gap. The last event is always a final `offline`."""
        await asyncio.gather(*(owner._stop(reason) for owner in (self, *self.zones.values())))

    async def _stop(self, reason: str) -> None:
        self._stop_reason = reason
        if run := self._run:
            run.stop(reason)
            if not (await asyncio.wait([run.over], timeout=_ENCODE_S))[0]:
                run.discard()
                await asyncio.wait([run.over], timeout=_FLUSH_S)
            run.end(None)
        self.task.cancel()
        if self._recorder and not self._recorder.closed:
            self._recorder.break_off("shutdown", reason, True, self._pictures_since_ns)
        if self.outlet:
            self.outlet.close()
