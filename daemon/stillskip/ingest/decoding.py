"""Packets to pictures, for any source: the keyframe gate, decoder errors, and the no-picture deadlines."""

import time

import av

from stillskip.errors import SourceError
from stillskip.ingest.feed import Feed
from stillskip.ingest.opening import DECODER_OPTIONS


class Decoding:
    def __init__(self, codec: av.VideoCodecContext, feed: Feed) -> None:
        self._codec, self._feed = codec, feed
        codec.thread_count = 1  # cameras are the parallelism; more threads would only fight the tower's
        codec.options = DECODER_OPTIONS | codec.options
        if feed.camera.keyframes_only:
            codec.skip_frame = "NONKEY"
        self._synced = False
        self._pictured_at = time.monotonic()
        self.pictures = self.errors = 0
        feed.info = {"codec": codec.name}

    def decode(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError:  # usual when joining between keyframes, or after packet loss
            self.errors += 1
            frames = []
        good = [frame for frame in frames if not frame.is_corrupt and self._accepts(frame)]
        now, camera = time.monotonic(), self._feed.camera
        if good:
            self._pictured_at = now
            self.pictures += len(good)
        elif camera.live and now - self._pictured_at > camera.frame_timeout:
            raise SourceError(f"data arrives, but gave no picture for {camera.frame_timeout:g} s (frame_timeout)")
        return good

    def _accepts(self, frame: av.VideoFrame) -> bool:
        # Before its first keyframe the H.265 decoder can give grey guesses. The others give nothing.
        self._synced |= bool(frame.key_frame) or self._codec.name != "hevc"
        return self._synced
