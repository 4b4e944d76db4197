"""Every setting, with its default and range. A `description` here is what an error says is allowed."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    model_validator,
)

from stillskip import limits, redact
from stillskip.errors import ConfigError
from stillskip.media import Region
from stillskip.units import parse_duration, parse_size

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
DEFAULT_HTTP = "127.0.0.1:8787"
PULL_SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps", "srt", "whep", "wheps")


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


def _region(region: Region) -> Region:
    left, top, right, bottom = region
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise ValueError("must be [left, top, right, bottom] as shares of the picture, from 0 to 1")
    return region


def _secret(secret: SecretStr) -> SecretStr:
    redact.remember(secret.get_secret_value())
    return secret


def _web_url(url: SecretStr) -> SecretStr:
    parsed = redact.Url.parse(url.get_secret_value())
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ValueError("must be an http:// or https:// URL")
    return url


Number = Annotated[float, BeforeValidator(_number)]
Whole = Annotated[int, BeforeValidator(_number)]
Seconds = Annotated[Number, BeforeValidator(lambda v: parse_duration(v) if isinstance(v, str) else v)]
Bytes = Annotated[Whole, BeforeValidator(lambda v: parse_size(v) if isinstance(v, str) else v)]
Regions = Annotated[tuple[Annotated[Region, AfterValidator(_region)], ...], Field(max_length=limits.REGIONS)]
Secret = Annotated[SecretStr, AfterValidator(_secret)]
WebUrl = Annotated[SecretStr, AfterValidator(_web_url)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


class Watch(Strict):
    question: str = Field(pattern=r"\S", max_length=limits.QUESTION_LENGTH, description="1 to 4000 characters")
    threshold: Number | None = Field(None, gt=0, lt=1, description="in (0, 1)")
    cooldown: Seconds = Field(10, ge=0, description="0s or more")
    webhook: WebUrl | None = None


class CameraOptions(Strict):
    """At the top of the file these are defaults for every camera."""

    fps: Number = Field(2, gt=0, le=120, description="in (0, 120]")
    steps: Whole = Field(8, ge=1, le=limits.STEPS, description=f"in [1, {limits.STEPS}]")
    ratio: Number = Field(0.75, ge=0, lt=1, description="in [0, 1)")
    mode: Literal["ratio", "adaptive"] = "ratio"
    reuse: bool = True
    adaptive_threshold: Number = Field(0.03, gt=0, lt=1, description="in (0, 1)")
    max_stale: Seconds = Field(30, gt=0, description="above 0s")
    max_pixels: Whole | None = Field(None, ge=1024, le=2**31, description="in [1024, 2147483648]")
    keyframes_only: bool = False
    nvdec: bool = True
    ignore: Regions = ()
    privacy: Regions = ()
    transport: Literal["tcp", "udp"] = "tcp"
    tls_verify: bool = True
    ca_file: Path | None = None
    timeout: Seconds = Field(5, ge=0.5, le=300, description="from 0.5s to 300s")
    frame_timeout: Seconds = Field(90, ge=1, le=3600, description="from 1s to 1h")
    max_bytes: Bytes = Field(256 * 10**6, ge=1000, le=2**50, description="1kB or more")
    max_age: Seconds = Field(3600, ge=1, le=10 * 365 * 86400, description="from 1s to 3650d")
    watch: tuple[Watch, ...] = ()
    captions: bool = False


def read_secret(key: str, value: SecretStr | None, file: Path | None, variable: str | None = None) -> str | None:
    """A secret from wherever it was put. Relative files are systemd credentials when there are any."""
    secret = value.get_secret_value() if value is not None else None
    if variable is not None and (secret := os.environ.get(variable)) is None:
        raise ConfigError(f"{key}_env: the variable that it names is not set")
    if file is not None:
        path = Path(os.environ.get("CREDENTIALS_DIRECTORY", ""), file)
        try:
            secret = path.read_text("utf-8-sig").rstrip("\r\n")
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", "not UTF-8")
            if isinstance(error, FileNotFoundError) and not path.is_absolute():
                reason += "; if it is a systemd credential, run this under systemd-run with LoadCredential"
            raise ConfigError(f"{key}_file: cannot read {file}: {reason}") from None
    if secret == "" and key != "password":
        raise ConfigError(f"{key} is empty")
    redact.remember(secret)
    return secret


class Camera(CameraOptions):
    name: Annotated[str, AfterValidator(limits.check_name)]
    source: SecretStr = Field(min_length=1, max_length=limits.URL_LENGTH, description="1 to 4096 characters")
    username: str | None = None
    password: Secret | None = None
    password_env: str | None = None
    password_file: Path | None = None
    token: Secret | None = None
    token_file: Path | None = None

    @property
    def kind(self) -> str:
        """`file`, `whip`, or the URL's scheme."""
        source = self.source.get_secret_value()
        if match := re.match(r"([a-zA-Z][\w+.-]*)://", source):
            return match[1].lower()
        return "whip" if source == "whip" else "file"

    @property
    def live(self) -> bool:
        return self.kind != "file"

    @property
    def path(self) -> Path:
        return Path(self.source.get_secret_value().removeprefix("file://")).expanduser()

    @property
    def shown_source(self) -> str:
        source = self.source.get_secret_value()
        if self.kind in PULL_SCHEMES:
            return repr(redact.Url.parse(source))
        # A URL with a mistyped scheme is taken for a file.
        return re.sub(r"^.*:.*@", f"{redact.MASK}@", source)

    def url(self) -> redact.Url:
        """The source with its credentials, which are read anew each time."""
        url = redact.Url.parse(self.source.get_secret_value())
        password = read_secret("password", self.password, self.password_file, self.password_env)
        return redact.Url(
            url.scheme, self.username or url.user, url.password if password is None else password, url.host, url.rest
        )

    def bearer(self) -> str | None:
        return read_secret("token", self.token, self.token_file)

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        source = self.source.get_secret_value()
        if re.search(r"[\x00-\x1f]", source):
            raise ValueError("source has a control character")
        if self.kind not in (*PULL_SCHEMES, "file") and source != "whip":
            raise ValueError(f"source must be a file, whip, or a URL that starts with {', '.join(PULL_SCHEMES)}")
        if self.kind in PULL_SCHEMES:
            host = re.fullmatch(r"(?:\[[^\]]+\]|[^\s:\[\]]+)(?::(\d{1,5}))?", redact.Url.parse(source).host)
            if not host or int(host[1] or 0) > 65535:
                raise ValueError("source has no valid host and port")
        return self


class Settings(CameraOptions):
    redis: SecretStr = SecretStr("redis://localhost:6379")
    redis_password_file: Path | None = None
    model: str = Field(DEFAULT_MODEL, min_length=1, description="a hub name or a folder")
    revision: str | None = None
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d{1,3})?)$", description="auto, cpu, cuda or cuda:N")
    dtype: Literal["auto", "float32", "bfloat16", "float16", "int8"] = "auto"
    threads: Whole | None = Field(None, ge=1, le=1024, description="in [1, 1024]")
    cache_bytes: Bytes | None = Field(None, ge=0, description="0 or more")
    spool_bytes: Bytes = Field(10**9, ge=1000, description="1kB or more")
    state_dir: Path | None = None
    shard: str | None = Field(None, pattern=r"^\d{1,5}/\d{1,5}$", description="I/N, such as 0/4")
    http: str = Field(DEFAULT_HTTP, pattern=r"^(off|(\[[\w:.]+\]|[\w.-]+):\d{1,5})$", description="HOST:PORT or off")
    http_token: Secret | None = None
    http_token_file: Path | None = None
    http_cert: Path | None = None
    http_key: Path | None = None
    cors_origins: tuple[str, ...] = ()
    ice_servers: tuple[SecretStr, ...] = ()
    whip_sessions: Whole = Field(64, ge=1, le=limits.CAMERAS_PER_DAEMON, description="in [1, 1024]")
    engine: WebUrl | None = None
    engine_model: str | None = None
    engine_key: Secret | None = None
    engine_key_file: Path | None = None
    engine_timeout: Seconds = Field(120, ge=0.1, description="0.1s or more")
    engine_ratio: Number | None = Field(None, ge=0, lt=1, description="in [0, 1)")
    reclaim_after: Seconds = Field(15, ge=1, description="1s or more")
    history_age: Seconds = Field(28 * 86400, ge=60, description="1m or more")
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.shard and not int(self.shard.split("/")[0]) < int(self.shard.split("/")[1]):
            raise ValueError(f"shard must be I/N with I from 0 to N-1, got {self.shard}")
        if self.http != "off" and self.http_address[1] > 65535:
            raise ValueError("http must have a port in [0, 65535]")
        if (self.http_cert is None) != (self.http_key is None):
            raise ValueError("http_cert and http_key must be given together")
        if not all(re.match("(stun|turns?):", server.get_secret_value()) for server in self.ice_servers):
            raise ValueError("ice_servers must look like stun:HOST:PORT or turn:USER:PASSWORD@HOST:PORT")
        return self

    @property
    def http_address(self) -> tuple[str, int]:
        host, _, port = self.http.rpartition(":")
        return host.strip("[]"), int(port)

    @property
    def state_path(self) -> Path:
        if folder := self.state_dir or os.environ.get("STATE_DIRECTORY", "").split(":")[0]:
            return Path(folder).expanduser()
        return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "stillskip")

    def redis_url(self) -> str:
        url = self.redis.get_secret_value()
        if (password := read_secret("redis_password", None, self.redis_password_file)) is None:
            return url
        parts = redact.Url.parse(url)
        return redact.Url(parts.scheme, parts.user, password, parts.host, parts.rest).reveal()


Model = TypeVar("Model", bound=Strict)
_NEVER_QUOTED = re.compile("source|password|token|key|redis|engine$|webhook|ice_servers")


def validate(kind: type[Model], values: dict[str, Any], where: str = "") -> Model:
    """Builds `kind`, or raises one line that names the first bad key and what it allows."""
    from difflib import get_close_matches

    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
    names = [part for part in problem["loc"] if isinstance(part, str)]
    key = where + ".".join(str(part)[:60] for part in problem["loc"])
    fields = (Watch if names[:1] == ["watch"] and len(names) > 1 else kind).model_fields
    if problem["type"] == "extra_forbidden":
        near = get_close_matches(names[-1], fields, 1)
        raise ConfigError(f"unknown setting {key}" + (f"; did you mean {near[0]}?" if near else ""))
    if problem["type"] == "missing":
        raise ConfigError(f"{key} is required")
    if problem["type"] == "value_error":
        raise ConfigError(f"{key.rstrip('.')}: {problem['ctx']['error']}".removeprefix(": "))
    allowed = fields[names[-1]].description if names and names[-1] in fields else None
    rule = f" must be {allowed}" if allowed else f": {problem['msg'].replace('Input should', 'must')}"
    plain = isinstance(problem["input"], str | int | float) and not _NEVER_QUOTED.search(names[-1] if names else "")
    raise ConfigError(key + rule + (f", got {redact.scrub(repr(problem['input']))[:60]}" if plain else ""))
