"""Finds a camera's watches from outside a worker, by what people call them."""

from stillskip.config import Watch, validate
from stillskip.config.watch import PRESETS
from stillskip.errors import NotFound
from stillskip.incidents import IncidentService
from stillskip.records import Reader
from stillskip.records.coverage.watches import registrations


def watches_of(incidents: IncidentService, reader: Reader, camera: str) -> dict[str, Watch]:
    """By id: the stored ones, and those that only a worker's file or command line has."""
    incidents.fleet.sync()
    registered = registrations(reader.store.watch_states(camera))[::-1]
    watches = {each.id: validate(Watch, each.rules | {"name": each.name}) for each in registered}
    return watches | incidents.fleet.layers(camera).checked_watches()


def _find(watches: dict[str, Watch], name: str) -> Watch | None:
    return watches.get(name) or next((each for each in watches.values() if name in (each.name, each.question)), None)


def watch_named(watches: dict[str, Watch], name: str, camera: str, reader: Reader) -> Watch:
    """By its id, name or question. A replay's watch is stored nowhere, and is known only by its scores."""
    if watch := _find(watches, name):
        return watch
    watch = validate(Watch, {"preset" if name in PRESETS else "question": name})
    if reader.scores(camera, **watch.scored_as):
        return watch
    titles = ", ".join(each.name or stored_id for stored_id, each in watches.items()) or "none"
    raise NotFound(f"camera {camera} has no watch {name[:128]}; there are: {titles}")


def as_known(incidents: IncidentService, reader: Reader, camera: str, given: Watch) -> Watch:
    """If `given` has no scores of its own, the watch that its question names, with whatever else `given` sets."""
    known = _find(watches_of(incidents, reader, camera), given.question)
    if known is None or (known.scored_as != given.scored_as and reader.scores(camera, **given.scored_as)):
        return given
    return known.model_copy(update={name: getattr(given, name) for name in given.model_fields_set - {"question"}})
