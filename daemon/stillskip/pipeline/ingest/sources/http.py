"""An HTTP source, told by what it sends and not by its name: a snapshot, MJPEG, HLS, a recording or a stream."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import av
import av.container

from stillskip import limits
from stillskip.errors import SourceError
from stillskip.pipeline.ingest.decode.decoder import Clock, PacketDecoder
from stillskip.pipeline.ingest.feed import Feed
from stillskip.pipeline.ingest.sources import hls, mjpeg
from stillskip.pipeline.ingest.sources.demux import read_container
from stillskip.pipeline.ingest.sources.ffmpeg import open_target
from stillskip.pipeline.ingest.sources.http_fetcher import Body, Fetcher, NotHttp, RemoteFile, http_options
from stillskip.pipeline.ingest.timing.drift import Arrival

_START_BYTES, _RECORDING_BYTES = 12, 4 * 2**20


def _picture_codec(start: bytes) -> str | None:
    if start[8:12] == b"WEBP":
        return "webp"
    starts = {mjpeg.START: "mjpeg", b"\x89PNG": "png", b"BM": "bmp", b"GIF8": "gif"}
    return next((codec for magic, codec in starts.items() if start.startswith(magic)), None)


def _codec_of_pictures(body: Body) -> str | None:
    """If it is one picture or a live series of them."""
    if body.type.startswith("multipart") or body.peek(_START_BYTES).lstrip().startswith(b"--"):
        return "mjpeg"
    codec = _picture_codec(body.peek(_START_BYTES))
    if codec == "mjpeg" and body.length and not body.type.startswith("image"):
        return None if len(mjpeg.Splitter().feed(body.peek(_RECORDING_BYTES))) > 2 else codec
    return codec


class _Pictures:
    """A reply that ends after one picture is a snapshot, and is asked for again at `fps`."""

    def __init__(self, feed: Feed, fetcher: Fetcher, codec: str) -> None:
        self._feed, self._fetcher, self._codec = feed, fetcher, codec
        context = av.CodecContext.create(codec, "r")
        assert isinstance(context, av.VideoCodecContext)
        self._decoder = PacketDecoder(context, Clock(None), feed)

    def _split(self, body: Body) -> Iterator[bytes]:
        if self._codec != "mjpeg" or (body.length and body.type.startswith("image")):
            yield body.peek(limits.PICTURE_BYTES)
            return
        splitter = mjpeg.Splitter()
        for data in body:
            yield from splitter.feed(data)
            self._decoder.check_deadline()
            if self._feed.stopping.is_set():
                return
        yield from splitter.rest() if self._fetcher.problem is None else ()

    def _show(self, body: Body, wanted: bool) -> int:
        count = waits = 0
        with closing(body):
            for picture in filter(None, self._split(body)):
                count += 1
                packet = av.Packet(picture)
                packet.is_keyframe = True  # or PNG's decoder would add it to the picture before
                arrival, waits = Arrival.now(prompt=body.waits > waits), body.waits
                for frame in self._decoder.frames(packet, arrival):
                    self._feed.put(replace(frame, wanted=wanted))
        return count

    def run(self, body: Body) -> None:
        feed, fetcher, due_s = self._feed, self._fetcher, time.monotonic()
        count = self._show(body, wanted=False)
        while count == 1 and fetcher.problem is None:
            due_s = max(due_s + 1 / feed.camera.fps, time.monotonic())
            if feed.stopping.wait(due_s - time.monotonic()):
                return
            count = self._show(fetcher.get(fetcher.url), wanted=True)
        if not self._decoder.pictures and not feed.stopping.is_set():
            raise SourceError("it sends no JPEG pictures")


def _read_video(feed: Feed, fetcher: Fetcher, first: Body) -> None:
    unread = [first]

    @contextmanager
    def opened(gpu: int | None) -> Iterator[av.container.InputContainer]:
        body = unread.pop() if unread else fetcher.get(fetcher.url)
        with closing(RemoteFile(fetcher, body) if RemoteFile.fits(body) else body) as file:
            chosen = http_options(feed.camera) | {"protocol_whitelist": "none"}
            with open_target(feed.camera, file, gpu, chosen) as container:
                yield container

    read_container(feed, opened, recording=RemoteFile.fits(first))


def _read_reply(feed: Feed, fetcher: Fetcher, body: Body, asked_s: float) -> None:
    if codec := _codec_of_pictures(body):
        feed.timeline.expect(asked_s)
        _Pictures(feed, fetcher, codec).run(body)
    elif hls.is_playlist(start := body.peek(_START_BYTES)):
        url = hls.rendition(fetcher, body)
        read_container(feed, lambda gpu: hls.open_playlist(fetcher, url, gpu))
    elif start.lstrip().startswith((b"<", b"{")):
        raise SourceError("the server sends a page or text, and no video; give the URL of the stream or snapshot")
    else:
        _read_video(feed, fetcher, body)


def read_web(feed: Feed) -> None:
    with closing(Fetcher(feed.camera)) as fetcher:
        asked_s = time.monotonic()
        try:
            body = fetcher.get(fetcher.url)
        except NotHttp:
            if feed.camera.kind == "https":  # FFmpeg would not verify all that it fetches
                raise
            url, chosen = feed.camera.url().reveal(), http_options(feed.camera)
            return read_container(feed, lambda gpu: open_target(feed.camera, url, gpu, chosen))
        try:
            with closing(body):
                _read_reply(feed, fetcher, body, asked_s)
        except SourceError as error:
            raise (fetcher.problem or error) from None
        if fetcher.problem:
            raise fetcher.problem
