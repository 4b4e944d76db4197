"""All that is stored of the past, for a process that shows it: Redis, the archive behind it, and the incidents."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from stillskip import limits
from stillskip.config import Config, Settings
from stillskip.coord.request_pool import RequestPool
from stillskip.errors import Conflict
from stillskip.fleet.store import WITHHELD, ConfigStore
from stillskip.incidents import IncidentQuery, IncidentService
from stillskip.records import Reader, RedisStore
from stillskip.records.archive import archive_name

if TYPE_CHECKING:
    from stillskip.records.archive.tables import Archive


@dataclass(frozen=True)
class Library:
    """One process's handles on all that is stored: Redis, a reader that also sees the archive, and the incidents."""

    settings: Settings
    redis: RedisStore
    reader: Reader
    incidents: IncidentService

    @classmethod
    def of(cls, settings: Settings, redis: RedisStore, fleet: ConfigStore) -> "Library":
        reader = Reader(settings.redis_url(), archive=settings.archive)
        return cls(settings, redis, reader, IncidentService(settings, reader.store, fleet))

    @classmethod
    def open(cls, config: Config) -> "Library":
        redis = RedisStore(config.settings.redis_url())
        return cls.of(config.settings, redis, ConfigStore.followed(config, redis.connection))

    def pool(self, role: Literal["worker", "archiver"]) -> RequestPool:
        return RequestPool(self.redis.connection, role, archive_name(self.settings.archive))

    def has_past(self, source: str) -> bool:
        """Whether anything is stored under that name, be it only an incident."""
        if not limits.is_name(source):
            return False
        return source in self.reader.cameras() or bool(self.incidents.page(IncidentQuery(source, limit=1)))

    def needed_archive(self) -> "Archive":
        if self.settings.archive is None:
            raise Conflict("this needs an archive: give the setting archive, and run stillskip archive")
        if (archive := self.incidents.archive) is None:
            raise Conflict("the archive is not there yet; the archiver makes it once it has its model")
        return archive

    def episodes(
        self, cameras: Sequence[str] | None, since_ns: int | None, until_ns: int | None, limit: int
    ) -> list[dict[str, Any]]:
        """Newest first."""
        archive = self.needed_archive()
        from stillskip.records.archive.tables import among, overlapping

        where = overlapping(since_ns, until_ns) + ("" if cameras is None else f" AND {among('camera', cameras)}")
        columns = ["camera", "since_ns", "until_ns", "picture_ns", "caption", "geometry"]
        rows, masks = archive.rows("episodes", where, columns, [("since_ns", "desc")], limit), self.incidents.masks()
        for row in rows:
            if masks.withhold(row["camera"], row["since_ns"], row.pop("geometry", None)):
                row["caption"] = f"Activity. Its caption is withheld: {WITHHELD}."
        return rows
