"""A receiving WebRTC session. The event loop moves packets; the camera's own thread decodes them.

aiortc decodes into unbounded queues, and offers no way to get encoded frames. `Tap` takes the place of its
private decoder queue, which is why its version is pinned.
"""

import asyncio
import contextlib
import queue
import re
import secrets
import threading
import time
from collections.abc import Sequence
from fractions import Fraction
from typing import Any
from urllib.parse import unquote

import av
from aiortc import RTCConfiguration, RTCIceServer, RTCPeerConnection, RTCRtpReceiver
from aiortc.codecs import CODECS
from aiortc.jitterbuffer import JitterBuffer
from aiortc.rtcrtpparameters import RTCRtpCodecParameters
from pydantic import SecretStr

from stillskip import redact
from stillskip.errors import SourceError
from stillskip.pipeline.ingest.decode.decoder import Clock, PacketDecoder
from stillskip.pipeline.ingest.decode.lazy import decoder_for
from stillskip.pipeline.ingest.feed import Feed
from stillskip.pipeline.ingest.timing.drift import Arrival

USABLE_CODECS = "VP8, or H.264 Baseline, Main or High with packetization-mode=1"
SILENCE_S = 8.0  # aiortc itself takes half a minute to notice that a peer is gone
_CLOCK = 90000
_IDR_SLICE = re.compile(rb"\x00\x00\x01[\x25\x45\x65]")


def _offer_more_profiles() -> None:
    """aiortc negotiates only Baseline, though FFmpeg decodes them all."""
    codecs = CODECS["video"]
    model = next(codec for codec in codecs if codec.mimeType == "video/H264")
    for profile in ("4d001f", "64001f", "640c1f"):
        if all(codec.parameters.get("profile-level-id") != profile for codec in codecs):
            number = max(codec.payloadType or 0 for codec in codecs) + 1
            parameters = model.parameters | {"profile-level-id": profile}
            codecs.append(RTCRtpCodecParameters("video/H264", _CLOCK, None, number, model.rtcpFeedback, parameters))
            codecs.append(RTCRtpCodecParameters("video/rtx", _CLOCK, None, number + 1, [], {"apt": number}))


def ice_server(setting: SecretStr) -> RTCIceServer:
    scheme, _, rest = setting.get_secret_value().partition(":")
    login, _, host = rest.removeprefix("//").rpartition("@")
    # A name from TURN's REST scheme is an expiry time, a colon and a user. In any other, a colon is written %3A.
    user, password = re.fullmatch(r"(\d{9,}:[^:]*(?=:)|[^:]*):?(.*)", login, re.DOTALL).groups()  # type: ignore[union-attr]
    redact.remember(password)
    return RTCIceServer(f"{scheme}:{host}", unquote(user) or None, password or None)


class Tap:
    """A bounded queue of encoded frames. Without a `size` it discards everything, as for audio."""

    def __init__(self, size: int = 0) -> None:
        self.frames: queue.Queue[tuple[str, bytes, int, Arrival]] = queue.Queue(size)
        self.overflowed = False
        self.ended = threading.Event()

    def put(self, task: Any) -> None:
        if task is None:
            self.ended.set()
        elif self.frames.maxsize:
            codec, frame = task
            try:
                self.frames.put_nowait((codec.name.lower(), frame.data, frame.timestamp, Arrival.now()))
            except queue.Full:
                self.overflowed = True

    def get(self) -> None:
        """aiortc's decoder thread waits here, and is only ever told to end."""
        self.ended.wait()


class WebRtcSession:
    """One peer connection that receives video."""

    def __init__(self, ice_servers: Sequence[SecretStr]) -> None:
        _offer_more_profiles()
        self.id = secrets.token_urlsafe(18)
        # Given no list at all, aiortc would contact a public STUN server.
        self.peer = RTCPeerConnection(RTCConfiguration(iceServers=[ice_server(server) for server in ice_servers]))
        self.closed = False
        self._loop = asyncio.get_running_loop()
        self._tap = Tap(size=120)
        self._receiver: RTCRtpReceiver | None = None
        self._asked_at = 0.0
        self._decoder: PacketDecoder | None = None

    def attach(self) -> None:
        """Call once the transceivers exist, before any media flows. The first video is kept, and the rest drained."""
        for transceiver in self.peer.getTransceivers():
            wanted = transceiver.kind == "video" and self._receiver is None
            private = vars(transceiver.receiver)
            private["_RTCRtpReceiver__decoder_queue"] = self._tap if wanted else Tap()
            if wanted:
                self._receiver = transceiver.receiver
                # The default holds 512 packets, less than a large 4K keyframe.
                private["_RTCRtpReceiver__jitter_buffer"] = JitterBuffer(capacity=4096, is_video=True)

    async def close(self) -> None:
        self.closed = True
        await self.peer.close()

    async def _request_keyframe(self) -> None:
        if self._receiver:
            for source in self._receiver.getSynchronizationSources():
                await self._receiver._send_rtcp_pli(source.source)

    def _ask_for_keyframe(self) -> None:
        if time.monotonic() - self._asked_at > 1:
            self._asked_at = time.monotonic()
            asyncio.run_coroutine_threadsafe(self._request_keyframe(), self._loop)

    def receive(self, feed: Feed) -> None:
        """Decodes on the calling thread until the peer leaves or the feed stops, and then closes the session."""
        try:
            self._receive(feed)
        finally:
            with contextlib.suppress(RuntimeError, TimeoutError):  # the loop is gone, or going
                asyncio.run_coroutine_threadsafe(self.close(), self._loop).result(3)
            for frame in self._decoder.remaining() if self._decoder else ():
                feed.put(frame)

    def _why_silent(self) -> str:
        if self._decoder:
            return "the peer vanished"
        if self.peer.connectionState == "connected":
            return f"no video from the peer for {SILENCE_S:g} s (WebRTC cannot carry B-frames)"
        return "no WebRTC connection: is UDP blocked, or ice_servers needed?"

    def _receive(self, feed: Feed) -> None:
        name, heard, last = "", time.monotonic(), 0
        while not (feed.stopping.is_set() or self.closed or self._tap.ended.is_set()):
            if self._tap.overflowed:
                raise SourceError("frames arrive faster than they can be decoded")
            try:
                codec, data, timestamp, arrival = self._tap.frames.get(timeout=0.25)
            except queue.Empty:
                if (silence := time.monotonic() - heard) > SILENCE_S:
                    raise SourceError(self._why_silent()) from None
                if silence > 2:
                    self._ask_for_keyframe()
                continue
            heard = time.monotonic()
            if self._decoder is None or codec != name:
                # In software: moving the packets through Python costs more than decoding them.
                context = av.CodecContext.create(codec, "r")
                self._decoder, name = decoder_for(context, Clock(Fraction(1, _CLOCK)), feed), codec  # type: ignore[arg-type]
            decoder = self._decoder
            # aiortc takes every step back for a wrap. The shorter way round the 32-bit clock is the truth.
            last += (timestamp - last + 2**31) % 2**32 - 2**31
            packet = av.Packet(data)
            packet.pts, packet.time_base = last, Fraction(1, _CLOCK)
            packet.is_keyframe = is_keyframe(codec, data)
            errors = decoder.errors
            for frame in decoder.frames(packet, arrival):
                feed.put(frame)
            if decoder.errors > errors or not decoder.pictures or decoder.wants_keyframe:
                self._ask_for_keyframe()


def is_keyframe(codec: str, data: bytes) -> bool:
    """VP8 says so in its first bit. In H.264, it has a slice of type 5."""
    return bool(data) and not data[0] & 1 if codec == "vp8" else bool(_IDR_SLICE.search(data))


def has_video(answer: str) -> bool:
    """aiortc refuses a codec by setting the port to 0, and raises nothing."""
    return any(line.startswith("m=video") and line.split()[1] != "0" for line in answer.splitlines())
