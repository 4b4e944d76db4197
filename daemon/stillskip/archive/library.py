"""All that is stored of the past, for a process that shows it: Redis, the archive behind it, and the incidents."""

from dataclasses import dataclass

from stillskip.config import Config, Settings
from stillskip.fleet.stored import Fleet
from stillskip.incidents.register import Register
from stillskip.records import Reader
from stillskip.records.redis_store import RedisStore


@dataclass(frozen=True)
class Library:
    settings: Settings
    redis: RedisStore
    reader: Reader
    register: Register

    @classmethod
    def of(cls, settings: Settings, redis: RedisStore, fleet: Fleet) -> "Library":
        reader = Reader(settings.redis_url(), archive=settings.archive)
        return cls(settings, redis, reader, Register(settings, reader.store, fleet))

    @classmethod
    def open(cls, config: Config) -> "Library":
        redis = RedisStore(config.settings.redis_url())
        return cls.of(config.settings, redis, Fleet.followed(config, redis.connection))
