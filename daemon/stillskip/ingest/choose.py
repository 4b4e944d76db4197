"""Which source reads a camera."""

from stillskip.config import Camera, Settings
from stillskip.ingest.pull import pull
from stillskip.ingest.supervisor import Source


def source_for(camera: Camera, settings: Settings) -> Source:
    """Call it on the event loop. aiortc is loaded only when a camera needs it."""
    if camera.kind == "whip":
        from stillskip.ingest.whip import WhipSource

        return WhipSource(settings.ice_servers)
    if camera.kind in ("whep", "wheps"):
        from stillskip.ingest.whep import WhepSource

        return WhepSource(settings.ice_servers)
    return pull
