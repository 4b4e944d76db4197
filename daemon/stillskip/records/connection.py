"""One client for a single Redis, a Cluster or Sentinel, with the settings that exactly-once depends on."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode, RedisCluster
from redis.connection import parse_url
from redis.retry import Retry
from redis.sentinel import Sentinel

from stillskip import redact
from stillskip.errors import ConfigError, RedisUnavailable, StillskipError
from stillskip.retry import Backoff

TIMEOUT_S = 4.0
REDIS_BACKOFF = Backoff(0.2, 1.0)
_FORMS = "redis://, rediss://, unix://, redis+cluster:// or redis+sentinel://HOST:PORT/SERVICE"

Command = tuple[Any, ...]
_FAILURES = (redis.RedisError, redis.exceptions.RedisClusterException, OSError)


def script(text: str, keys: Sequence[str], arguments: Sequence[Any] = ()) -> Command:
    # EVAL, not EVALSHA: the scripts are small, and a new primary then needs nothing loaded.
    return ("EVAL", text, len(keys), *keys, *arguments)


class Connection:
    """Connects on first use, so that it can be made while Redis is down. Safe to share between threads."""

    def __init__(self, url: str) -> None:
        parts = redact.Url.parse(url)
        self._base, _, self.topology = parts.scheme.partition("+")
        if (
            "://" not in url
            or self._base not in ("redis", "rediss", "unix")
            or self.topology not in ("", "cluster", "sentinel")
        ):
            raise ConfigError(f"redis must be a URL: {_FORMS}")
        self.address = repr(parts).replace(f"{redact.MASK}@", "").partition("?")[0]
        self.identity = parts.host + parts.rest.partition("?")[0]
        rest, self._service = parts.rest, ""
        if self.topology == "sentinel":
            if not (match := re.match(r"/([^/?]+)", rest)):
                raise ConfigError("a Sentinel URL must name its service: redis+sentinel://HOST:PORT/SERVICE")
            self._service, rest = match[1], rest[match.end() :]
        try:
            urls = [
                redact.Url(self._base, parts.user, parts.password, host, rest).reveal()
                for host in parts.host.split(",")
            ]
            nodes: list[dict[str, Any]] = [dict(parse_url(each)) for each in urls]
        except ValueError:
            raise ConfigError("redis has an invalid host, port or option") from None
        if len(nodes) > 1 and not self.topology:
            raise ConfigError("several Redis hosts need redis+cluster:// or redis+sentinel://")
        port = 26379 if self._service else 6379
        self._nodes = [(node.get("host", "localhost"), node.get("port", port)) for node in nodes]
        self._options = nodes[0]
        for name in ("password", "sentinel_password"):
            redact.remember(self._options.get(name))
        self._client: Any = None
        self._lock = threading.Lock()

    def _connect(self) -> Any:
        options = {"socket_timeout": TIMEOUT_S, "socket_connect_timeout": TIMEOUT_S, **self._options}
        # The library's own retries repeat writes whose reply was lost, and the URL must not change reply shapes.
        options |= {"retry": Retry(NoBackoff(), 0), "protocol": 2, "decode_responses": False, "max_connections": 2**16}
        options.pop("legacy_responses", None)
        if not self.topology:
            pool = redis.ConnectionPool(**options)
            pool.connection_class(**pool.connection_kwargs)  # which does not connect, but refuses an unknown option
            return redis.Redis.from_pool(pool)
        for name in ("host", "port", "connection_class"):
            options.pop(name, None)
        if self._base == "rediss":
            options["ssl"] = True
        if self.topology == "cluster":
            options.pop("db", None)
            nodes = [ClusterNode(*node) for node in self._nodes]
            return RedisCluster(
                startup_nodes=nodes, require_full_coverage=False, dynamic_startup_nodes=False, **options
            )
        login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
        own = {name: value for name, value in options.items() if name != "db"} | login
        return Sentinel(self._nodes, sentinel_kwargs=own).master_for(self._service, **options)

    @contextmanager
    def use(self) -> Iterator[Any]:
        """The client. Whatever goes wrong with Redis inside comes out as `RedisUnavailable`."""
        try:
            if self._client is None:
                try:
                    client = self._connect()
                except TypeError:
                    raise ConfigError("redis has an unknown option in its query") from None
                with self._lock:
                    self._client = self._client or client
            yield self._client
        except _FAILURES as error:
            raise self._unavailable(error) from None

    def _unavailable(self, error: Exception) -> RedisUnavailable:
        # Redis quotes the start of a script's arguments, which tells a reader nothing.
        cause = redact.scrub(str(error)).partition(" script: ")[0][:200] or type(error).__name__
        unreachable = not isinstance(error, redis.ResponseError | redis.AuthenticationError)
        what = f"cannot reach Redis at {self.address}" if unreachable else f"Redis at {self.address} refused"
        return RedisUnavailable(f"{what}: {cause}")

    def ping(self) -> None:
        with self.use() as client:
            client.ping()

    def run(self, text: str, keys: Sequence[str], arguments: Sequence[Any] = ()) -> Any:
        with self.use() as client:
            return client.execute_command(*script(text, keys, arguments))

    def node_of(self, key: str) -> str:
        """The name of the Cluster node that is believed to hold `key`. Empty without a Cluster, or if none does."""
        if self.topology != "cluster":
            return ""
        with self.use() as client, suppress(redis.exceptions.SlotNotCoveredError):
            return client.get_node_from_key(key).name
        return ""

    def pipeline(self, node: str, commands: Sequence[Command]) -> list[Any]:
        """Sends commands for one node together, and speaks to no other. A reply may be a `StillskipError`."""
        try:
            with self.use() as client:
                return [
                    self._checked(client, *pair)
                    for pair in zip(commands, self._send(client, node, commands), strict=True)
                ]
        except StillskipError as error:
            if self.topology == "cluster":
                with suppress(StillskipError), self.use() as client:
                    client.nodes_manager.initialize()  # a replica may have taken over
            return [error] * len(commands)

    def _send(self, client: Any, node: str, commands: Sequence[Command]) -> list[Any]:
        if self.topology == "cluster":
            if (found := client.get_node(node_name=node) if node else None) is None:
                raise redis.ConnectionError("no node of the Cluster serves this camera")
            client = client.get_redis_connection(found)
        pipeline = client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        return pipeline.execute(raise_on_error=False)

    def _checked(self, client: Any, command: Command, reply: Any) -> Any:
        if isinstance(reply, redis.exceptions.AskError):  # or MOVED: the Cluster's client follows both, and learns
            try:
                return client.execute_command(*command)
            except _FAILURES as error:
                reply = error
        return self._unavailable(reply) if isinstance(reply, Exception) else reply

    def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            client.close()
