"""HLS, with every request made by us: FFmpeg would fetch each rendition, and would not verify a segment's server."""

import io
import re
from urllib.parse import urljoin

import av.container

from stillskip import limits
from stillskip.errors import CameraUnfit, SourceError
from stillskip.pipeline.ingest.sources.ffmpeg import open_target
from stillskip.pipeline.ingest.sources.http_fetcher import Body, Fetcher, http_options

_RENDITION = re.compile(r"^#EXT-X-STREAM-INF:(.*)\n(?:(?:#.*|\s*)\n)*?([^#\s].*)", re.MULTILINE)
_ONLY_SOUND = re.compile(r'CODECS="((mp4a|opus|ac-3|ec-3|flac)[^,"]*,? ?)+"', re.IGNORECASE)


def is_playlist(start: bytes) -> bool:
    return start.removeprefix(b"\xef\xbb\xbf").startswith(b"#EXTM3U")


def _whole(body: Body) -> bytes:
    try:
        if len(data := body.peek(limits.SEGMENT_BYTES + 1)) > limits.SEGMENT_BYTES:
            raise SourceError(f"a playlist or segment is over the limit of {limits.SEGMENT_BYTES} bytes")
        return data
    finally:
        body.close()


def rendition(fetcher: Fetcher, body: Body) -> str:
    """The URL of the playlist with the segments. Of a master playlist's, the first with video, or `track`."""
    text = "\n".join(_whole(body).decode(errors="replace").splitlines())
    listed = [place.strip() for about, place in _RENDITION.findall(text) if not _ONLY_SOUND.search(about)]
    if not listed:
        return body.url
    if (track := fetcher.camera.track or 0) >= len(listed):
        raise CameraUnfit(f"track is {track}, but its renditions are 0 to {len(listed) - 1}")
    chosen = fetcher.get(urljoin(body.url, listed[track]))
    chosen.close()
    return chosen.url  # after any redirect, since its segments are relative to that


def _decrypted(data: bytes, key: bytes, vector: bytes) -> bytes:
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    padded = Cipher(algorithms.AES(key), modes.CBC(vector)).decryptor().update(data)
    return padded[: -padded[-1]] if padded else b""


def open_playlist(fetcher: Fetcher, url: str, gpu: int | None) -> av.container.InputContainer:
    def fetch(address: str, flags: int, given: dict[str, str]) -> io.BytesIO:
        """A segment that cannot be had is empty, and so becomes a gap."""
        first, end = int(given.get("offset", 0)), int(given.get("end_offset", 0)) or None
        try:
            body = fetcher.get(address.removeprefix("crypto+"), first, end)
            data = _whole(body) if body.is_part else _whole(body)[first:end]
        except SourceError as error:
            fetcher.problem = error
            return io.BytesIO()
        if not is_playlist(data):
            fetcher.problem = None
        if address.startswith("crypto+"):
            data = _decrypted(data, bytes.fromhex(given["key"]), bytes.fromhex(given["iv"]))
        return io.BytesIO(data)

    chosen = http_options(fetcher.camera) | {"http_persistent": "0", "http_multiple": "0"}
    return open_target(fetcher.camera, url, gpu, chosen, format="hls", io_open=fetch)
