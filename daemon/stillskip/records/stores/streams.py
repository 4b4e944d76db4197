"""Reads of Redis streams that both a reader and a consumer group make."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from stillskip.coord import Connection, key
from stillskip.records.ids import Entry

BLOCK_S = 0.5

# Answers inside Redis, so that asking about a record does not fetch its rows.
_NEWEST = """#!lua flags=no-writes
local found = redis.call('XREVRANGE', KEYS[1], ARGV[1], ARGV[2], 'COUNT', 1)[1]
return found and found[1]
"""


def newest_id(
    connection: Connection, camera: str, at_most: str = "+", at_least: str = "-", stream: str = "clips"
) -> str | None:
    entry = connection.run(_NEWEST, [key(camera, stream)], [at_most, at_least])
    return entry.decode() if entry else None


def read_streams(
    connection: Connection, cameras: Mapping[str, str], read: Callable[..., Any], stream: str = "clips"
) -> list[tuple[str, Entry]]:
    """Runs XREAD or XREADGROUP over several cameras' streams, waiting briefly if none has anything."""
    names = {key(camera, stream).encode(): camera for camera in cameras}
    streams = {name: cameras[camera] for name, camera in names.items()}
    with connection.use() as client:
        if streams and (connection.topology != "cluster" or len(streams) == 1):
            replies = read(client, streams, block=int(BLOCK_S * 1000)) or []
            return [(names[name], (entry.decode(), fields)) for name, found in replies for entry, fields in found]
        # In a Cluster one command cannot span hash slots, so poll each.
        pipeline = client.pipeline(transaction=False)
        for name, position in streams.items():
            read(pipeline, {name: position})
        results = pipeline.execute(raise_on_error=False)
        replies = [reply for result in results if isinstance(result, list) for reply in result]
        if not replies:
            for failure in (result for result in results if isinstance(result, Exception)):
                raise failure
            time.sleep(BLOCK_S / 4)
    return [(names[name], (entry.decode(), fields)) for name, found in replies for entry, fields in found]
