"""Which source reads a camera."""

from stillskip.config import Camera, Settings
from stillskip.sources.pull import pull
from stillskip.sources.supervisor import Source


def source_for(camera: Camera, settings: Settings) -> Source:
    """Call it on the event loop. aiortc is loaded only when a camera needs it."""
    if camera.kind == "whip":
        from stillskip.sources.whip import WhipSource

        return WhipSource(settings.ice_servers)
    if camera.kind in ("whep", "wheps"):
        from stillskip.sources.whep import WhepSource

        return WhepSource(settings.ice_servers)
    return pull
