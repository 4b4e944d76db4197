"""Stores the cameras of the command line beside those that were added in the console."""

import os
from collections.abc import Mapping

from stillskip.fleet.store import ConfigStore, FileSettings, body_of
from stillskip.fleet.store.documents import EVERY_CAMERA, FILE

_ORIGIN = "stillskip up"
# The archive has the past, so Redis need hold only what a worker or the archiver may be behind by.
_DEFAULTS = {"max_bytes": "64MB", "picture_bytes": "64MB"}


def store_cameras(fleet: ConfigStore, sources: Mapping[str, str]) -> None:
    """A live camera stays from one start to the next. A recording is read only when it is named."""
    defaults = {key: value for key, value in _DEFAULTS.items() if key not in fleet.config.defaults}
    named = {name: fleet.config.camera(name, {"source": source}) for name, source in sources.items()}
    tables = {
        name: {"source": sources[name] if camera.live else os.path.abspath(camera.path)}
        for name, camera in named.items()
    }
    fleet.apply(FileSettings(_ORIGIN, {EVERY_CAMERA: defaults} | tables), adds=True)
    for name in fleet.names:
        if body_of(fleet.documents[name], FILE).get("origin") == _ORIGIN and not fleet.stored(name).camera.live:
            paused = {"paused": None if name in named else True}
            fleet.edit(name, lambda editor, paused=paused: editor.patch(paused, knows_state=False))  # type: ignore[misc]
