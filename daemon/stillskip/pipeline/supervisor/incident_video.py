"""Takes workers' orders for incident video to the cameras, and the parts that those make to Redis."""

import asyncio
from collections import deque
from contextlib import suppress

from stillskip.errors import RedisUnavailable
from stillskip.pipeline.messages import VideoPart
from stillskip.pipeline.supervisor.cameras import RunningCameras
from stillskip.records.videos import VideoOrder, VideoStore
from stillskip.runtime import log

_POLL_S = 0.5
_WAITING_BYTES = 64 * 10**6  # for Redis. Past that, parts are dropped, and their videos end early.


class VideoRelay:
    """The daemon's link between Redis and its cameras' buffers. It runs on the event loop."""

    def __init__(self, store: VideoStore, cameras: RunningCameras, most_bytes: int) -> None:
        self._store, self._cameras, self._most_bytes = store, cameras, most_bytes
        self._waiting: deque[VideoPart] = deque()
        self._last_order = "0-0"
        cameras.on_video = self._take

    def _take(self, part: VideoPart) -> None:
        if sum(len(each.data) for each in self._waiting) < _WAITING_BYTES:
            self._waiting.append(part)

    def _pass_on(self, order: VideoOrder) -> None:
        if owner := self._cameras.running.get(order.camera):
            owner.keep_video(order)

    async def _turn(self) -> None:
        if any(owner.takes_video_orders for owner in self._cameras.running.values()):
            for entry, order in await asyncio.to_thread(self._store.orders_after, self._last_order):
                self._last_order = entry
                self._pass_on(order)
        for _ in range(len(self._waiting)):
            video, data = self._waiting[0].video, self._waiting[0].data
            refusal = await asyncio.to_thread(self._store.append, video, data, self._most_bytes)
            self._waiting.popleft()
            if refusal:
                self._pass_on(VideoOrder(video.incident, video.camera, until_ns=0))
            if refusal == "full":
                cure = "raise incident_video_bytes, or Redis's maxmemory"
                log.warning(f"there is no room for an incident's video; {cure}", camera=video.camera)

    async def run(self) -> None:
        while True:
            with suppress(RedisUnavailable):  # the publisher says so
                await self._turn()
            await asyncio.sleep(_POLL_S)
