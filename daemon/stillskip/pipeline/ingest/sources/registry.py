"""Which source reads a camera."""

from collections.abc import Callable, Sequence

from pydantic import SecretStr

from stillskip.config import Camera
from stillskip.pipeline.ingest.reconnect import Source
from stillskip.pipeline.ingest.sources.file import pull


def source_for(
    camera: Camera, ice_servers: Sequence[SecretStr], on_session_over: Callable[[str], None] = lambda session: None
) -> Source:
    """Call it on the event loop. aiortc is loaded only when a camera needs it."""
    if camera.kind == "whip":
        from stillskip.pipeline.ingest.sources.whip import WhipSource

        return WhipSource(ice_servers, on_session_over)
    if camera.kind in ("whep", "wheps"):
        from stillskip.pipeline.ingest.sources.whep import WhepSource

        return WhepSource(ice_servers)
    return pull
