"""The kinds of source that a camera can have, and the code that reads each, which is imported when it is needed."""

_OURS = "stillskip.pipeline.ingest.sources"

NETWORK_SOURCES = {
    ("rtsp", "rtsps"): f"{_OURS}.rtsp:read_rtsp",
    ("http", "https"): f"{_OURS}.http:read_web",
    ("rtmp", "rtmps"): f"{_OURS}.rtmp:read_rtmp",
    ("srt",): f"{_OURS}.srt:read_srt",
    ("whep", "wheps"): f"{_OURS}.whep:WhepSource",
}
"""By the schemes of their URLs."""

PULL_SCHEMES = {scheme: reader for schemes, reader in NETWORK_SOURCES.items() for scheme in schemes}
SOURCES = PULL_SCHEMES | {
    "file": f"{_OURS}.file:read_file",
    "webcam": f"{_OURS}.webcam:read_webcam",
    "whip": f"{_OURS}.whip:WhipSource",
}
"""By `Camera.kind`."""
