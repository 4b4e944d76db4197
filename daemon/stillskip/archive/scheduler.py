"""When a camera is due a segment: soon after something happened, and always well before Redis trims it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from stillskip.archive.segmenter import MAX_BYTES
from stillskip.coord import LEASE_LUA, key, script
from stillskip.records import RedisStore

_SOON_S, _QUIET_S = 15.0, 300.0

# Keys: sizes, picture_sizes, events, alerts, state, archivers. Argument: the last line of `sizes` that was archived.
# Returns that list's last line, a mark that any other news changes, the bytes that wait, and the stream's bounds.
# All archivers hold the last key's lease under one name, which has the daemon keep pictures.
_LOOK = f"""#!lua flags=allow-oom
{LEASE_LUA}
take_lease(KEYS[6], '1', 60000)
local waiting, mark = 0, redis.call('LINDEX', KEYS[2], -1) or ''
for back = 1, 256 do
  local line = redis.call('LINDEX', KEYS[1], -back)
  if not line or line == ARGV[1] then break end
  waiting = waiting + tonumber(string.match(line, '%S+ (%S+)'))
end
for n = 3, 4 do
  local newest = redis.call('XREVRANGE', KEYS[n], '+', '-', 'COUNT', 1)[1]
  mark = mark .. ' ' .. (newest and newest[1] or '')
end
local bounds = redis.call('HMGET', KEYS[5], 'max_bytes', 'max_age')
return {{redis.call('LINDEX', KEYS[1], -1) or '', mark, waiting, bounds[1] or '1e12', bounds[2] or '1e9'}}
"""
_PARTS = ("sizes", "picture_sizes", "events", "alerts", "state", "archivers")


@dataclass
class _Progress:
    """One camera's marks: what was last archived, what Redis has now, and when its next segment is due."""

    archived: tuple[bytes, bytes] | None = None
    seen: tuple[bytes, bytes] = (b"", b"")
    due_at: float = float("inf")


class SegmentScheduler:
    """The scheduler of segments, which polls all cameras in one round trip."""

    def __init__(self, store: RedisStore) -> None:
        self._store = store
        self._progress_by_camera: dict[str, _Progress] = {}

    def due(self, cameras: Sequence[str]) -> list[str]:
        """Those that have waited longest come first."""
        progress_by_camera = self._progress_by_camera = {
            camera: self._progress_by_camera.get(camera) or _Progress() for camera in cameras
        }

        def look(camera: str) -> tuple[object, ...]:
            return script(
                _LOOK, [key(camera, part) for part in _PARTS], [(progress_by_camera[camera].archived or [b""])[0]]
            )

        now_s = time.monotonic()
        for camera, (last, mark, waiting, max_bytes, max_age) in self._store.ask_each(cameras, look).items():
            progress = progress_by_camera[camera]
            progress.seen = last, mark
            if progress.archived is None or waiting >= min(MAX_BYTES, float(max_bytes) / 4):
                progress.due_at = min(progress.due_at, now_s)
            elif progress.seen != progress.archived:
                patience_s = _QUIET_S if mark == progress.archived[1] else _SOON_S
                progress.due_at = min(progress.due_at, now_s + min(patience_s, float(max_age) / 4))
        return sorted(
            (name for name in cameras if progress_by_camera[name].due_at <= now_s),
            key=lambda name: progress_by_camera[name].due_at,
        )

    def done(self, camera: str, unfinished: bool) -> None:
        """With `unfinished`, it is due again soon, news or not."""
        progress = self._progress_by_camera[camera]
        progress.archived, progress.due_at = progress.seen, time.monotonic() + _SOON_S if unfinished else float("inf")
