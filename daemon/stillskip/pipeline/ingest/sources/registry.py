"""Which source reads a camera."""

import pkgutil
from collections.abc import Callable, Sequence

from pydantic import SecretStr

from stillskip.config import Camera
from stillskip.config.sources import SOURCES
from stillskip.pipeline.ingest.reconnect import Source


def source_for(
    camera: Camera, ice_servers: Sequence[SecretStr], on_session_over: Callable[[str], None] = lambda session: None
) -> Source:
    """Call it on the event loop. A source is a function, or a class if it has a WebRTC session to keep."""
    source = pkgutil.resolve_name(SOURCES[camera.kind])
    return source(ice_servers, on_session_over) if isinstance(source, type) else source
