"""Writes a camera's packets as a fragmented MP4 that browsers play: copied if they may be, and otherwise encoded."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from fractions import Fraction

import av
from av.video.reformatter import ColorRange, Colorspace

from stillskip import limits
from stillskip.pipeline.ingest.picture import Orientation, Picture, Scaler, display_size
from stillskip.pipeline.ingest.thermal import Levels, is_deep_grey
from stillskip.pipeline.ingest.video.buffer import CodedFrame, Shape, Track
from stillskip.records.preview import KEPT_SIDE, fitted
from stillskip.regions import Region

_TICK = Fraction(1, 90_000)
_MUXER = {"movflags": "empty_moov+delay_moov+default_base_moof+skip_trailer", "frag_duration": "1000000"}
_MUXER |= {"flush_packets": "1"}
_X264 = {"preset": "ultrafast", "tune": "zerolatency", "crf": "25", "maxrate": "3M", "bufsize": "3M", "g": "50"}
_START_CODE = b"\x00\x00\x00\x01"
_HAS_SPS = re.compile(rb"\x00\x00\x01[\x27\x47\x67]")


def browsers_play(track: Track, shape: Shape) -> bool:
    return (
        track.codec == "h264" and shape.pixel_format in ("yuv420p", "yuvj420p") and shape.orientation == Orientation()
    )


def _units(data: bytes, length_bytes: int, count: int = -1) -> tuple[bytes, bytes]:
    """So many NAL units that each follow their length, with start codes in place of those; and the rest."""
    units, at = list[bytes](), 0
    while at + length_bytes <= len(data) and len(units) != count:
        end = at + length_bytes + int.from_bytes(data[at : at + length_bytes])
        units.append(_START_CODE + data[at + length_bytes : end])
        at = end
    return b"".join(units), data[at:]


def _annex_b(data: bytes, extradata: bytes, is_first: bool) -> bytes:
    """H.264 with start codes. The first frame has the parameter sets, from which the muxer makes the header."""
    if extradata[:1] == b"\x01" and len(extradata) > 6:  # as in MP4 and RTMP
        sequence_sets, rest = _units(extradata[6:], 2, extradata[5] & 31)
        data = _units(data, (extradata[4] & 3) + 1)[0]
        extradata = sequence_sets + _units(rest[1:], 2, int.from_bytes(rest[:1]))[0]
    return extradata + data if is_first and not _HAS_SPS.search(data) else data


class _Output:
    """What the muxer has written. It cannot seek, so nothing in it is ever rewritten."""

    def __init__(self) -> None:
        self._written = bytearray()

    def write(self, data: bytes) -> int:
        self._written += data
        return len(data)

    def take(self) -> bytes:
        """Up to the end of the last whole fragment."""
        written, at, end = self._written, 0, 0
        while 8 <= (size := int.from_bytes(written[at : at + 4])) <= len(written) - at:
            end = at + size if written[at + 4 : at + 8] == b"mdat" else end
            at += size
        taken, self._written = bytes(written[:end]), written[end:]
        return taken


class Mp4Writer(ABC):
    """The base of both kinds. Its times are those of the frames that it has been given."""

    def __init__(self) -> None:
        self._output = _Output()
        self._container = av.open(self._output, "w", "mp4", options=_MUXER)
        self._origin_s: float | None = None
        self._last_dts = -1
        self.since_ns = self.until_ns = 0

    def _ticks(self, seconds: float) -> int:
        self._origin_s = seconds if self._origin_s is None else self._origin_s
        return round((seconds - self._origin_s) / _TICK)

    def _next_dts(self, seconds: float) -> int:
        self._last_dts = max(self._last_dts + 1, self._ticks(seconds))
        return self._last_dts

    @abstractmethod
    def add(self, frame: CodedFrame) -> None: ...

    def take(self) -> bytes:
        return self._output.take()

    def close(self) -> None:
        self._container.close()


class Copier(Mp4Writer):
    """The camera's own H.264, which no mask can be put on."""

    def __init__(self, track: Track, shape: Shape) -> None:
        super().__init__()
        self._extradata, (width, height) = track.extradata, shape.size
        self._stream = self._container.add_mux_stream("h264", width=width, height=height, time_base=_TICK)

    def add(self, frame: CodedFrame) -> None:
        packet, last_dts = av.Packet(_annex_b(frame.data, self._extradata, not self.since_ns)), self._last_dts
        packet.dts = dts = self._next_dts(frame.dts_s)
        packet.pts, packet.duration = max(dts, self._ticks(frame.pts_s)), dts - last_dts
        packet.stream, packet.time_base, packet.is_keyframe = self._stream, _TICK, frame.is_key
        self._container.mux_one(packet)
        self.since_ns, self.until_ns = self.since_ns or frame.time_ns, max(self.until_ns, frame.time_ns)


class Transcoder(Mp4Writer):
    """Any codec as H.264, turned and masked as the camera's pictures are, and no larger than those."""

    def __init__(self, track: Track, shape: Shape, since_ns: int, masks: tuple[Region, ...]) -> None:
        """Frames before `since_ns` are only decoded."""
        super().__init__()
        decoder = av.CodecContext.create(track.codec, "r")
        assert isinstance(decoder, av.VideoCodecContext)
        decoder.extradata, decoder.thread_count = track.extradata or None, 1
        decoder.options = {"max_pixels": str(limits.FRAME_PIXELS)}
        self._decoder, self._shape, self._wanted_ns = decoder, shape, since_ns
        self._scaler, self._levels = Scaler("bilinear"), Levels()
        self._stream: av.VideoStream | None = None
        self._masks = masks
        self._lead_ns = 0  # of capture times over timestamps

    def _open(self, shown_size: tuple[int, int]) -> av.VideoStream:
        stream = self._container.add_stream("libx264", 25, _X264)
        stream.width, stream.height = (max(2, side // 2 * 2) for side in fitted(shown_size, KEPT_SIDE))
        stream.pix_fmt, stream.time_base, stream.thread_count = "yuv420p", _TICK, 1
        encoder = stream.codec_context
        encoder.time_base, encoder.colorspace, encoder.color_range = _TICK, Colorspace.ITU709, ColorRange.MPEG
        return stream

    def _decoded(self, packet: av.Packet | None) -> Iterator[av.VideoFrame]:
        try:
            yield from self._decoder.decode(packet)
        except av.FFmpegError:  # a packet was lost, or the first ones refer to earlier frames
            return

    def _encode(self, decoded: av.VideoFrame) -> None:
        pts_s, shape = float((decoded.pts or 0) * _TICK), self._shape
        if (time_ns := self._lead_ns + round(pts_s * 1e9)) < self._wanted_ns:
            return
        shown_size = display_size(decoded, shape.pixel_aspect, shape.orientation.transposed)
        stream = self._stream = self._stream or self._open(shown_size)
        visible = self._levels.apply(decoded) if is_deep_grey(decoded) else decoded
        picture = Picture(visible, shape.orientation, shown_size, (stream.width, stream.height))
        frame = self._scaler.yuv(picture, self._masks)
        frame.pts, frame.time_base = self._next_dts(pts_s), _TICK
        self._container.mux(stream.encode(frame))
        self.since_ns, self.until_ns = self.since_ns or time_ns, time_ns

    def add(self, frame: CodedFrame) -> None:
        self._lead_ns = frame.time_ns - round(frame.pts_s * 1e9)
        packet = av.Packet(frame.data)
        packet.pts, packet.time_base, packet.is_keyframe = round(frame.pts_s / _TICK), _TICK, frame.is_key
        for decoded in self._decoded(packet):
            self._encode(decoded)

    def close(self) -> None:
        for decoded in self._decoded(None):
            self._encode(decoded)
        if self._stream:
            self._container.mux(self._stream.encode())
        super().close()
