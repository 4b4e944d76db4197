"""What today's masks hide of the past. Every way out for a stored picture, token or text asks here."""

from contextlib import suppress
from dataclasses import replace

from stillskip.config import Config
from stillskip.coord import Connection
from stillskip.errors import RedisUnavailable
from stillskip.fleet.store.config_store import ConfigStore
from stillskip.fleet.store.legacy_geometry import presumed_geometry
from stillskip.records import Jpeg, Record, parse_geometry
from stillskip.records.preview import decode, encode, geometry_in
from stillskip.regions import Region, black_out, turned

WITHHELD = "a mask was drawn over it later"


class Masks:
    """The masks as they are now, applied to what was stored earlier.

    Make one for each request: it remembers what it has looked up.
    """

    def __init__(self, fleet: ConfigStore) -> None:
        self._fleet = fleet
        self._by_camera: dict[str, tuple[Region, ...]] = {}

    @classmethod
    def latest(cls, fleet: ConfigStore) -> "Masks":
        """With any that another process has only just stored. It waits for Redis."""
        with suppress(RedisUnavailable):
            fleet.sync()
        return cls(fleet)

    def of(self, camera: str) -> tuple[Region, ...]:
        """Those that cover the past, for `rotate = 0`. A camera that was removed keeps its own."""
        if camera not in self._by_camera:
            self._by_camera[camera] = self._fleet.layers(camera).masks_of_the_past()
        return self._by_camera[camera]

    def _uncovered(
        self, source: str, time_ns: int, geometry: str | None, presume_masked: bool
    ) -> tuple[Region, ...] | None:
        """What something stored still shows of the masks. None if it has no geometry, and none can be presumed."""
        if known := parse_geometry(geometry):
            return known.uncovered(self.of(known.camera))
        may_be_zone = source not in self._fleet.names
        if not self.of(source) and not (may_be_zone and self.of(source.rpartition(".")[0] or source)):
            return ()
        if (presumed := presumed_geometry(self._fleet.layers(source), time_ns // 1000)) is None:
            return None
        return (presumed if presume_masked else replace(presumed, masks=())).uncovered(self.of(source))

    def withhold(self, source: str, time_ns: int, geometry: str | None) -> bool:
        """Whether something that cannot be blacked out may tell what is under a mask."""
        return self._uncovered(source, time_ns, geometry, presume_masked=True) != ()

    def withhold_record(self, record: Record) -> bool:
        return self.withhold(record.camera, record.time_ns[0], record.meta.get("geometry"))

    def to_black_out(self, source: str, time_ns: int, geometry: str | None) -> tuple[Region, ...] | None:
        """As shares of a stored picture. None if the picture must be withheld, because its place is unknown."""
        return self._uncovered(source, time_ns, geometry, presume_masked=False)  # a second blacking out loses nothing

    def picture(self, source: str, stored: Jpeg | None) -> bytes | None:
        """The JPEG as it may be shown, if it may."""
        if stored is None:
            return None
        geometry = geometry_in(stored.data)
        regions = self.to_black_out(source, stored.time_ns, geometry)
        if not regions:
            return None if regions is None else stored.data
        black_out(pixels := decode(stored.data), regions)
        if known := parse_geometry(geometry):
            added = (turned(mask, known.rotate) for mask in self.of(known.camera))
            known = replace(known, masks=tuple(dict.fromkeys([*known.masks, *added])))
        return encode(pixels, geometry=known)


def fleet_for_masks(config: Config) -> ConfigStore:
    """For a command that may read an archive without Redis. It then knows the masks of its own file."""
    connection = Connection(config.settings.redis_url())
    try:
        return ConfigStore.followed(config, connection)
    except RedisUnavailable:
        return ConfigStore.followed(config.without_fleet(), connection)
