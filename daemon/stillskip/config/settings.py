"""A process's settings, with a class for each role. With the cameras' defaults, they are the top of the file."""

import os
import re
import socket
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from platformdirs import user_state_path
from pydantic import AfterValidator, Field, IPvAnyNetwork, SecretStr, model_validator

from stillskip import limits, redact
from stillskip.addresses import host_and_port
from stillskip.config.camera import CameraOptions
from stillskip.config.fields import (
    ADDRESS,
    Bytes,
    Number,
    Seconds,
    Secret,
    SinkAddresses,
    Strict,
    WebUrl,
    Whole,
    read_secret,
)
from stillskip.config.traits import Trait
from stillskip.config.watch import ScheduleText
from stillskip.errors import ConfigError
from stillskip.redact import Url

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
DEFAULT_SEARCH_MODEL = "google/siglip-base-patch16-224"
DEFAULT_QUESTION_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DEFAULT_HTTP = "127.0.0.1:8787"
_LEAST_KEY = 16


class SharedOptions(Strict):
    """Settings that every role reads."""

    redis: SecretStr = SecretStr("redis://localhost:6379")
    redis_password_file: Path | None = None
    state_dir: Path | None = None
    fleet: str | None = Field(None, pattern=r"^\w[\w.-]{0,63}$", description="1 to 64 letters, digits, '_', '.' or '-'")
    fleet_key: Secret | None = None
    fleet_key_file: Path | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    model: str = Field(DEFAULT_MODEL, min_length=1, description="a hub name or a folder")
    revision: str | None = None
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d{1,3})?)$", description="auto, cpu, cuda or cuda:N")
    dtype: Literal["auto", "float32", "bfloat16", "float16", "int8"] = "auto"

    @property
    def state_path(self) -> Path:
        if folder := self.state_dir or os.environ.get("STATE_DIRECTORY", "").split(":")[0]:
            return Path(folder).expanduser()
        return user_state_path("stillskip")

    def fleet_secret(self) -> str | None:
        secret = read_secret("fleet_key", self.fleet_key, self.fleet_key_file)
        if secret is not None and len(secret) < _LEAST_KEY:
            raise ConfigError(f"fleet_key must be {_LEAST_KEY} or more random characters; try openssl rand -hex 32")
        return secret

    def redis_url(self) -> str:
        url = self.redis.get_secret_value()
        if (password := read_secret("redis_password", None, self.redis_password_file)) is None:
            return url
        parts = redact.Url.parse(url)
        return redact.Url(parts.scheme, parts.user, password, parts.host, parts.rest).reveal()


class DaemonOptions(Strict):
    """Settings that only the daemon reads."""

    threads: Whole | None = Field(None, ge=1, le=1024, description="in [1, 1024]")
    ingest_processes: Whole | None = Field(None, ge=1, le=256, description="in [1, 256]")
    cache_bytes: Bytes | None = Field(None, ge=0, description="0 or more")
    spool_bytes: Bytes = Field(10**9, ge=1000, description="1kB or more")
    incident_video_bytes: Bytes = Field(256 * 10**6, ge=10**6, description="1MB or more")
    shard: str | None = Field(None, pattern=r"^\d{1,5}/\d{1,5}$", description="I/N, such as 0/4")
    capacity: Whole = Field(limits.CAMERAS_PER_DAEMON, ge=0, le=limits.CAMERAS_PER_DAEMON, description="in [0, 1024]")
    ice_servers: tuple[SecretStr, ...] = ()
    whip_sessions: Whole = Field(64, ge=1, le=limits.CAMERAS_PER_DAEMON, description="in [1, 1024]")


class HttpOptions(Strict):
    """Settings of the HTTP server and the console."""

    http: str = Field(DEFAULT_HTTP, pattern=ADDRESS, description="HOST:PORT or off")
    http_token: Secret | None = None
    http_token_file: Path | None = None
    http_cert: Path | None = None
    http_key: Path | None = None
    session_age: Seconds = Field(7 * 86400, ge=1, le=366 * 86400, description="from 1s to 366d")
    trusted_proxies: tuple[IPvAnyNetwork, ...] = Field((), description="addresses, or networks such as 10.0.0.0/8")
    user_header: str | None = Field(None, pattern=r"^[A-Za-z\d-]+$", description="a header's name, such as Remote-User")
    cors_origins: tuple[str, ...] = ()

    @property
    def http_address(self) -> tuple[str, int]:
        return host_and_port(self.http)

    @property
    def http_scheme(self) -> str:
        return "https" if self.http_cert else "http"


class ArchiveOptions(Strict):
    """Settings of the archive."""

    archive: Annotated[str | None, Trait.SECRET] = Field(
        None, pattern=r"^(s3://[^@\s]+|[^:]+|[^:]*:[^/].*)$", description="a folder, or s3://BUCKET/PATH"
    )
    archive_bytes: Bytes = Field(50 * 10**9, ge=10**6, description="1MB or more")
    archive_age: Seconds = Field(30 * 86400, ge=1, description="1s or more")
    archive_token_age: Seconds = Field(7 * 86400, ge=0, description="0s or more")
    search_model: str = Field(DEFAULT_SEARCH_MODEL, min_length=1, description="a hub name or a folder")


def _broker(address: SecretStr) -> SecretStr:
    url = Url.parse(address.get_secret_value())
    if url.scheme not in ("mqtt", "mqtts") or not re.fullmatch(r"(\[[\w:.]+\]|[\w.-]+)(:\d{1,5})?", url.host):
        raise ValueError("must look like mqtt://USER:PASSWORD@HOST:PORT, or mqtts:// for TLS")
    return address


_Topic = Annotated[
    str, Field(pattern=r"^[\w-]+(/[\w-]+)*$", max_length=128, description="a topic with no wildcard, such as site/shop")
]


class WorkerOptions(Strict):
    """Settings of workers, and of the health notices that other roles send when no worker does."""

    question_model: str = Field(DEFAULT_QUESTION_MODEL, min_length=1, description="a hub name or a folder")
    backend: str | None = None
    engine: WebUrl | None = None
    more_engines: tuple[WebUrl, ...] = ()
    engine_model: str | None = None
    engine_key: Secret | None = None
    engine_key_file: Path | None = None
    engine_timeout: Seconds = Field(120, ge=0.1, description="0.1s or more")
    engine_requests: Whole = Field(16, ge=1, le=1024, description="in [1, 1024]")
    engine_ratio: Number | None = Field(None, ge=0, lt=1, description="in [0, 1)")
    reclaim_after: Seconds = Field(15, ge=1, description="1s or more")
    history_age: Seconds = Field(28 * 86400, ge=60, description="1m or more")
    incident_bytes: Bytes = Field(256 * 10**6, ge=10**6, description="1MB or more")
    public_url: str | None = Field(
        None, pattern=r"^https?://[^\s@?#]+$", description="such as https://cameras.example.com"
    )
    mqtt: Annotated[SecretStr, AfterValidator(_broker)] | None = None
    mqtt_prefix: _Topic = "stillskip"
    mqtt_discovery_prefix: _Topic = "homeassistant"
    mqtt_ca_file: Path | None = None
    notify_health: SinkAddresses = ()
    offline_after: Seconds = Field(30, ge=0, description="0s or more")
    digest: ScheduleText | None = None
    notify_digest: SinkAddresses = ()
    worker_http: str = Field("off", pattern=ADDRESS, description="HOST:PORT or off")
    worker_threads: Whole | None = Field(None, ge=1, le=1024, description="in [1, 1024]")


class Settings(CameraOptions, SharedOptions, DaemonOptions, HttpOptions, ArchiveOptions, WorkerOptions):
    """All roles' settings together, so that one file serves them all."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.shard and not int(self.shard.split("/")[0]) < int(self.shard.split("/")[1]):
            raise ValueError(f"shard must be I/N with I from 0 to N-1, got {self.shard}")
        if (self.digest is None) != (not self.notify_digest):
            raise ValueError("digest and notify_digest must be given together")
        if self.shard and self.fleet:
            raise ValueError("give shard or fleet, not both: a fleet shares its cameras by itself")
        for key, address in (("http", self.http), ("worker_http", self.worker_http)):
            if address != "off" and host_and_port(address)[1] > 65535:
                raise ValueError(f"{key} must have a port in [0, 65535]")
        if self.user_header and not self.trusted_proxies:
            raise ValueError("user_header needs trusted_proxies, or else anybody could send it")
        if (self.http_cert is None) != (self.http_key is None):
            raise ValueError("http_cert and http_key must be given together")
        if not all(re.match("(stun|turns?):", server.get_secret_value()) for server in self.ice_servers):
            raise ValueError("ice_servers must look like stun:HOST:PORT or turn:USER:PASSWORD@HOST:PORT")
        return self

    @property
    def console_url(self) -> str:
        """For links."""
        address = re.sub(
            r"^(0\.0\.0\.0|\[::\]):", f"{socket.gethostname()}:", DEFAULT_HTTP if self.http == "off" else self.http
        )
        return (self.public_url or f"{self.http_scheme}://{address}").rstrip("/")

    @property
    def console_path(self) -> str:
        """The sub-path at which a proxy has the console, if any."""
        return urlsplit(self.console_url).path
