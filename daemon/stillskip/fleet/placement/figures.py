"""What each worker and archiver says of its work, for the console. It needs no fleet, and is never waited for."""

import json
import time
from typing import Any

from stillskip.coord.connection import Connection
from stillskip.fleet.store.redis_store import fleet_key

EVERY_S = 3.0
_FORGOTTEN_S = 20


def tell(connection: Connection, fleet: str, name: str, figures: dict[str, Any] | None) -> None:
    """With None, it has gone."""
    with connection.use() as client:
        if figures is None:
            client.hdel(fleet_key(fleet, "figures"), name)
        else:
            client.hset(fleet_key(fleet, "figures"), name, json.dumps(figures | {"told_s": client.time()[0]}))
            client.pexpire(fleet_key(fleet, "figures"), _FORGOTTEN_S * 1000)


def told(connection: Connection, fleet: str) -> dict[str, dict[str, Any]]:
    """By name, of those that are still there."""
    with connection.use() as client:
        every = {name.decode(): json.loads(text) for name, text in client.hgetall(fleet_key(fleet, "figures")).items()}
    newest_s = max((figures["told_s"] for figures in every.values()), default=time.time())
    gone = [name for name, figures in every.items() if figures["told_s"] < newest_s - _FORGOTTEN_S]
    for name in gone:
        tell(connection, fleet, name, None)
    return {name: figures for name, figures in every.items() if name not in gone}
