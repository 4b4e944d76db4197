"""An RTSP camera with the faults that real ones have, and that MediaMTX has not."""

import contextlib
import hashlib
import itertools
import re
import socket
import struct
import threading
import time
from dataclasses import dataclass, field
from fractions import Fraction

import av
import numpy as np

from rig.basics import free_port

_MTU = 600


def coded(pictures, codec="h264", parameters="keyint=10"):
    """Each picture as the list of its NAL units."""
    library = {"h264": "x264", "hevc": "x265"}[codec]
    encoder = av.CodecContext.create(f"lib{library}", "w")
    encoder.height, encoder.width = pictures[0].shape[:2]
    encoder.pix_fmt, encoder.time_base, encoder.thread_count = "yuv420p", Fraction(1, 10), 1
    plain = "bframes=0:scenecut=0:repeat-headers=1" + (":log-level=0:info=0:open-gop=0:wpp=0" * (codec == "hevc"))
    encoder.options = {"preset": "ultrafast", f"{library}-params": f"{plain}:{parameters}"}
    packets = [packet for each in pictures for packet in encoder.encode(av.VideoFrame.from_ndarray(each))]
    return [units(bytes(packet)) for packet in packets + encoder.encode(None)]


def units(data):
    return [unit for unit in re.split(b"\x00?\x00\x00\x01", data) if unit]


def drifting(count=40, side=128):
    """Coloured blocks that slide by, so that every picture is known from its number."""
    scene = np.kron(np.random.default_rng(0).integers(0, 256, (side // 8, side // 8, 3)), np.ones((8, 8, 1)))
    return [np.roll(scene, 2 * number, 1).astype(np.uint8) for number in range(count)]


def _fragments(unit, hevc):
    if len(unit) <= _MTU:
        return [unit]
    head, kind = (bytes([98, unit[1]]), unit[0] >> 1 & 63) if hevc else (bytes([unit[0] & 96 | 28]), unit[0] & 31)
    starts = range(len(head), len(unit), _MTU)
    ends = [0x80, *[0] * (len(starts) - 2), 0x40]
    return [head + bytes([end | kind]) + unit[at : at + _MTU] for at, end in zip(starts, ends, strict=True)]


@dataclass
class RtspCamera:
    video: list  # from `coded`, played in a loop
    hevc: bool = False
    rate: float = 10  # pictures a second
    stamped_rate: float | None = None
    first: int = 0
    lose: tuple | None = None  # a picture's number, and which of its packets
    skips_numbers: bool = False
    idle_track: bool = False
    transports: tuple = ("tcp", "udp")
    digests: tuple = ()
    password: str = "right"
    port: int = 0
    describes_after_s: float = 0
    refuses_with: int | None = None
    wrong_logins: list = field(default_factory=list)
    requests: list = field(default_factory=list)

    def __post_init__(self):
        self.port = self.port or free_port()
        self.url = f"rtsp://127.0.0.1:{self.port}/cam"
        self._listener, self._ended = socket.create_server(("127.0.0.1", self.port)), threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def kill(self):
        self._ended.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def pictures(self):
        """Each with its number and timestamp, when it is due."""
        started = time.monotonic()
        for number in itertools.count():
            if self._ended.wait(started + number / self.rate - time.monotonic()):
                return
            stamp = round(number * 90000 / (self.stamped_rate or self.rate))
            yield number, stamp, self.video[(self.first + number) % len(self.video)]

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._talk, args=(self._listener.accept()[0],), daemon=True).start()

    def _retryable(self, method, text):
        if not self.digests:
            return True
        given = dict(re.findall(r'(\w+)="([^"]*)"', text.partition("Authorization:")[2]))

        def md5(*parts):
            return hashlib.md5(":".join(parts).encode()).hexdigest()

        right = md5(md5("me", "here", self.password), "once", md5(method, given.get("uri", "")))
        if given and not ("MD5" in self.digests and given.get("response") == right):
            self.wrong_logins.append(time.monotonic())
            return False
        return bool(given)

    def _description(self):
        idle = "m=video 0 RTP/AVP 26\r\na=control:idle\r\n" * self.idle_track
        track = f"m=video 0 RTP/AVP 96\r\na=rtpmap:96 H26{4 + self.hevc}/90000\r\na=fmtp:96 packetization-mode=1\r\n"
        return f"v=0\r\ns=mock\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\n{idle}{track}a=control:video\r\n"

    def _talk(self, connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with connection, socket.socket(type=socket.SOCK_DGRAM) as udp, contextlib.suppress(OSError):
            udp.bind(("127.0.0.1", 0))
            while text := connection.recv(4096).decode():
                method, status, headers, body = text.split()[0], 200, ["Session: 1"], ""
                self.requests.append(text.partition(" RTSP/")[0])
                if method != "OPTIONS" and not self._retryable(method, text):
                    challenge = 'WWW-Authenticate: Digest realm="here", nonce="once", algorithm={}'
                    status, headers = 401, list(map(challenge.format, self.digests))
                elif method == "DESCRIBE":
                    self._ended.wait(self.describes_after_s)
                    status = self.refuses_with or status
                    headers, body = ["Content-Type: application/sdp"], self._description()
                elif method == "SETUP":
                    transport = re.search("Transport: (.*)\r", text)[1]
                    way = "tcp" if "TCP" in transport else "udp"
                    place = int(re.search(r"(?:interleaved|client_port)=(\d+)", transport)[1])
                    status, headers = 200 if way in self.transports else 461, [*headers, f"Transport: {transport}"]
                lines = [f"RTSP/1.0 {status} Mock", re.search(r"CSeq: \d+", text)[0], *headers]
                connection.sendall("\r\n".join([*lines, f"Content-Length: {len(body)}", "", body]).encode())
                if method == "PLAY":
                    for packet in self._packets():
                        if way == "tcp":
                            connection.sendall(struct.pack(">cBH", b"$", place, len(packet)) + packet)
                        else:
                            udp.sendto(packet, ("127.0.0.1", place))

    def _packets(self):
        serials = itertools.count()
        for number, stamp, picture in self.pictures():
            parts = [part for unit in picture for part in _fragments(unit, self.hevc)]
            if self.skips_numbers:
                next(serials)
            for at, (part, serial) in enumerate(zip(parts, serials, strict=False)):
                if (number, at) != self.lose:
                    kind = 96 + 128 * (at == len(parts) - 1)
                    yield struct.pack(">BBHII", 128, kind, serial % 2**16, stamp % 2**32, 1) + part
