"""Links that open one incident without a sign-in. Redis has only the digest of a link's code."""

import secrets
import time
from dataclasses import dataclass

from blake3 import blake3

from stillskip import limits
from stillskip.coord import Connection, common_key
from stillskip.errors import Conflict
from stillskip.stored_json import StoredJson
from stillskip.units import NS

# Keys: the incident's links. Arguments: a link's id, its text, its milliseconds. The key lasts as long as the last.
_ADD = """#!lua flags=allow-oom
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[3]) then redis.call('PEXPIRE', KEYS[1], ARGV[3]) end
"""


@dataclass(frozen=True)
class SharedLink(StoredJson):
    """One link, without its code."""

    id: str
    by: str
    expires_ns: int


def _id_of(code: str) -> str:
    return blake3(code.encode(errors="replace")).hexdigest(16)


def _key(incident: str) -> str:
    return common_key("incidents", f"links:{incident}")


def link_address(console_url: str, incident: str, code: str) -> str:
    return f"{console_url}/#/shared/{incident}/{code}"


class SharedLinks:
    """All incidents' links."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def of(self, incident: str) -> list[SharedLink]:
        """Those that still work."""
        with self._connection.use() as client:
            links = map(SharedLink.parse, client.hgetall(_key(incident)).values())
        return sorted((each for each in links if each.expires_ns > time.time_ns()), key=lambda each: each.expires_ns)

    def make(self, incident: str, lasts_s: float, by: str) -> tuple[SharedLink, str]:
        """With its code, which is not known again."""
        if len(self.of(incident)) >= limits.LINKS:
            raise Conflict(f"an incident is limited to {limits.LINKS} links; withdraw some")
        code = secrets.token_hex(16)
        link = SharedLink(_id_of(code), by, time.time_ns() + round(lasts_s * NS))
        self._connection.run(_ADD, [_key(incident)], [link.id, link.dump(), round(lasts_s * 1000)])
        return link, code

    def opened_by(self, incident: str, code: str) -> SharedLink | None:
        return next((link for link in self.of(incident) if link.id == _id_of(code)), None)

    def withdraw(self, incident: str, link: str | None = None) -> bool:
        """One, or all. False if there was none."""
        with self._connection.use() as client:
            return bool(client.hdel(_key(incident), link) if link else client.delete(_key(incident)))
