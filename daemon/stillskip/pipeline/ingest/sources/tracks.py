"""Chooses among a source's video tracks."""

import time
from collections import Counter
from collections.abc import Iterator
from itertools import chain

import av
import av.container
from av.stream import Disposition

from stillskip.config import Camera
from stillskip.errors import CameraUnfit, SourceError
from stillskip.pipeline.ingest.picture import check_frame_size

# The default track is taken if it shows that it is alive before another has sent this much.
_ALIVE_PACKETS, _OTHER_PACKETS, _OTHER_S = 3, 100, 2.0


def video_tracks(container: av.container.InputContainer, camera: Camera) -> list[av.VideoStream]:
    """Those that may be the one, the default first."""
    tracks = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    if not tracks or container.format.name == "tty":
        raise SourceError("it has no video stream")
    if camera.track is not None and container.format.name != "hls":
        if camera.track >= len(tracks):
            raise CameraUnfit(f"track is {camera.track}, but its video tracks are 0 to {len(tracks) - 1}")
        tracks = [tracks[camera.track]]
    if not (tracks := [track for track in tracks if track.codec_context is not None]):
        raise SourceError("its video codec is not one that FFmpeg can decode; set the camera to H.264 or H.265")
    for track in tracks:
        check_frame_size(track.width, track.height)
    return sorted(tracks, key=lambda track: not track.disposition & Disposition.default)


def live_track(
    tracks: list[av.VideoStream], packets: Iterator[av.Packet], live: bool
) -> tuple[av.VideoStream, Iterator[av.Packet]]:
    """The one that has video, and all of `packets`. Some cameras list a track that they never send, or a thumbnail."""
    held: list[av.Packet] = []
    counts, started_s = Counter[int](), time.monotonic()
    for packet in packets if len(tracks) > 1 else ():
        if packet.size and packet.stream in tracks:
            held.append(packet)
            counts[packet.stream.index] += 1
        if counts[tracks[0].index] >= _ALIVE_PACKETS:
            return tracks[0], chain(held, packets)
        if len(held) >= _OTHER_PACKETS or (live and held and time.monotonic() - started_s > _OTHER_S):
            break
    return max(tracks, key=lambda track: counts[track.index]), chain(held, packets)
