"""`stillskip check`: whether a configuration, its model and its Redis will work together."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import redis

from stillskip.cli.common import check_sinks
from stillskip.config import Config, check_cameras, ice_warning, tls_context, warnings
from stillskip.config.http_access import check_exposure
from stillskip.coord import Connection
from stillskip.errors import RedisUnavailable, StillskipError
from stillskip.fleet.store import ConfigStore, DiskDocuments, FileSettings
from stillskip.pipeline.device.process import load_encoder
from stillskip.pipeline.ingest.sources.file import check_file
from stillskip.pipeline.publish import scripts
from stillskip.pipeline.publish.sequencer import script_keys
from stillskip.pipeline.supervisor.processes import load_request
from stillskip.units import format_size


@dataclass(frozen=True)
class Finding:
    """One line of `stillskip check`'s report."""

    subject: str
    level: str  # ok, warning or error
    text: str
    exit_code: int = 0


def _memory_findings(memory: dict[str, Any], budget: int) -> Iterator[Finding]:
    limit, policy = int(memory.get("maxmemory", 0)), str(memory.get("maxmemory_policy", "noeviction"))
    if policy.startswith("allkeys"):
        when = "when it is full" if limit else "once maxmemory is set"
        yield Finding(
            "redis",
            "warning",
            f"eviction policy {policy} deletes whole streams and their groups {when}; use noeviction",
        )
    if limit and budget * 1.5 > limit:
        yield Finding(
            "redis",
            "warning",
            f"the cameras' max_bytes add up to {format_size(budget)}, too much for maxmemory {format_size(limit)}",
        )


def _check_redis(connection: Connection, budget: int) -> Iterator[Finding]:
    connection.ping()
    try:
        connection.run(scripts.TRIM, script_keys("-check"))  # no camera can have this name, so nothing is changed
    except RedisUnavailable as error:
        raise RedisUnavailable(
            f"{error} (stillskip needs Redis 7 or later, or Valkey, and the right to run scripts)"
        ) from None
    yield Finding("redis", "ok", connection.address)
    with connection.use() as client:
        try:
            nodes = (
                [client.get_redis_connection(node) for node in client.get_primaries()]
                if connection.topology == "cluster"
                else [client]
            )
            reports = [node.info("memory") for node in nodes]
        except redis.ResponseError:
            yield Finding("redis", "warning", "this user may not run INFO, so the eviction policy is unchecked")
            return
    yield from dict.fromkeys(
        finding for report in reports for finding in _memory_findings(report, budget // len(reports))
    )


def _check_fleet(fleet: ConfigStore) -> Finding:
    fleet.sync()
    if problem := fleet.key_problem:
        return Finding("fleet", "error", problem, 2)
    fleet.apply(FileSettings.of(fleet.config), dry_run=True)
    return Finding("fleet", "ok", f"{fleet.name}, with {len(fleet.names)} stored cameras")


def check(config: Config) -> Iterator[Finding]:
    settings = config.settings
    connection = Connection(settings.redis_url())
    cameras = config.cameras()
    if settings.fleet is None:  # with what the API has changed
        fleet = ConfigStore(config, connection, DiskDocuments(settings.state_path, read_only=True))
        fleet.start()
        cameras = {name: fleet.stored(name).camera for name in filter(fleet.in_shard, fleet.active)}
    check_cameras(cameras, settings)
    check_exposure(settings)
    tls_context(settings)
    check_sinks(config)
    yield Finding("configuration", "ok", "1 camera" if len(cameras) == 1 else f"{len(cameras)} cameras")
    if warning := ice_warning(settings):
        yield Finding("configuration", "warning", warning)
    for name, camera in cameras.items():
        for warning in warnings(camera):
            yield Finding(name, "warning", warning)
        if not camera.live and (problem := check_file(camera)):
            yield Finding(name, "error", problem, 1)
    try:
        yield from _check_redis(connection, sum(camera.max_bytes for camera in cameras.values()))
        if settings.fleet:
            yield _check_fleet(ConfigStore(config, connection))
    except StillskipError as error:
        yield Finding("redis", "error", str(error), error.exit_code)
    try:
        encoder = load_encoder(load_request(settings))
        yield Finding(
            "model",
            "ok",
            f"{encoder.checkpoint.name} ({encoder.family.name}) on {encoder.device} in {encoder.precision.name}",
        )
    except StillskipError as error:
        yield Finding("model", "error", str(error), error.exit_code)
