"""One client for a single Redis, a Cluster or Sentinel, with the settings that exactly-once depends on."""

import os
import re
import socket
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode, RedisCluster
from redis.connection import parse_url
from redis.retry import Retry
from redis.sentinel import Sentinel

from stillskip import redact
from stillskip.addresses import is_loopback
from stillskip.errors import ConfigError, RedisUnavailable, StillskipError
from stillskip.runtime import Backoff

TIMEOUT_S = 4.0
_PART_BYTES = 128 * 1024
REDIS_BACKOFF = Backoff(0.2, 1.0)
_FORMS = "redis://, rediss://, unix://, redis+cluster:// or redis+sentinel://HOST:PORT/SERVICE"

Command = tuple[Any, ...]
_DEMOTED = re.compile("ReadOnlyError|READONLY|MasterDownError|read.?only replica")
_FAILURES = (redis.RedisError, redis.exceptions.RedisClusterException, OSError)


def script(text: str, keys: Sequence[str], arguments: Sequence[Any] = ()) -> Command:
    # EVAL, not EVALSHA: the scripts are small, and a new primary then needs nothing loaded.
    return ("EVAL", text, len(keys), *keys, *arguments)


def _send_in_parts(connection: Any) -> None:
    """The library's timeout is for all of one send, however large. With this it is for a send that gets nowhere."""
    send = type(connection).send_packed_command

    def parts(command: Iterable[bytes]) -> Iterator[memoryview]:
        for whole in (memoryview(each) for each in command):
            yield from (whole[at : at + _PART_BYTES] for at in range(0, len(whole), _PART_BYTES))

    connection.send_packed_command = lambda command, check_health=True: send(connection, parts(command), check_health)
    with suppress(OSError):  # not TCP. Otherwise the wait for a reply would begin with megabytes yet to leave.
        connection._sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _PART_BYTES)


def _check_options(options: dict[str, Any]) -> None:
    """Without connecting. The library would find these only once it has to."""
    given = {name: value for name, value in options.items() if not name.startswith("sentinel_")}
    for name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"):
        if name in given and not os.access(given[name], os.R_OK):
            raise ConfigError(f"redis: cannot read the file that {name} names")
    try:
        pool = redis.ConnectionPool(**given)
        pool.connection_class(**pool.connection_kwargs)
    except TypeError:
        raise ConfigError("redis has an unknown option in its query") from None
    except (ValueError, redis.RedisError):
        raise ConfigError("redis has an option with an invalid value in its query") from None
    if not all(0 < given.get(name, 1) < 10**6 for name in ("socket_timeout", "socket_connect_timeout")):
        raise ConfigError("redis has a timeout in its query that is not above 0")


class Connection:
    """A connection to Redis, a Cluster or Sentinel.

    Connects on first use, so that it can be made while Redis is down. Safe to share between threads.
    """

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
        if self._base != "unix" and not re.fullmatch(r"/*\d*/*", rest.partition("?")[0]):
            raise ConfigError("redis has a path that is not a database's number")
        if len(nodes) > 1 and not self.topology:
            raise ConfigError("several Redis hosts need redis+cluster:// or redis+sentinel://")
        port = 26379 if self._service else 6379
        self._nodes = [(node.get("host", "localhost"), node.get("port", port)) for node in nodes]
        self._options = nodes[0]
        for name in ("password", "sentinel_password"):
            redact.remember(self._options.get(name))
        _check_options(self._full_options())
        self._client: Any = None
        self._lock = threading.Lock()

    @property
    def is_local(self) -> bool:
        """It is a single server on this machine."""
        return not self.topology and is_loopback(self._nodes[0][0])

    def _full_options(self) -> dict[str, Any]:
        options = {"socket_timeout": TIMEOUT_S, "socket_connect_timeout": TIMEOUT_S, **self._options}
        # The library's own retries repeat writes whose reply was lost, and the URL must not change reply shapes.
        options |= {"retry": Retry(NoBackoff(), 0), "protocol": 2, "decode_responses": False, "max_connections": 2**16}
        options.pop("legacy_responses", None)
        return options

    def _on_connect(self, connection: Any) -> None:
        if self.topology != "cluster":  # whose client has done that
            connection.on_connect()
        _send_in_parts(connection)

    def _connect(self) -> Any:
        options: dict[str, Any] = self._full_options() | {"redis_connect_func": self._on_connect}
        if not self.topology:
            return redis.Redis.from_pool(redis.ConnectionPool(**options))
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
                client = self._connect()
                with self._lock:
                    self._client = self._client or client
            yield self._client
        except _FAILURES as error:
            raise self._unavailable(error) from None

    def _unavailable(self, error: Exception) -> RedisUnavailable:
        if not self.topology and self._client is not None and _DEMOTED.search(f"{type(error).__name__} {error}"):
            # The address may lead to the new primary by now, but the connections that we have do not.
            with self._lock:
                self._client = None
        # Redis quotes the start of a script's arguments, which tells a reader nothing.
        cause = redact.scrub(str(error)).partition(" script: ")[0][:200] or type(error).__name__
        unreachable = not isinstance(error, redis.ResponseError | redis.AuthenticationError)
        what = f"cannot reach Redis at {self.address}" if unreachable else f"Redis at {self.address} refused"
        return RedisUnavailable(f"{what}: {cause}")

    def ping(self) -> None:
        with self.use() as client:
            client.ping()

    def run(self, text: str, keys: Sequence[str], arguments: Sequence[Any] = ()) -> Any:
        return self.execute(script(text, keys, arguments))

    def execute(self, command: Command) -> Any:
        with self.use() as client:
            return client.execute_command(*command)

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
