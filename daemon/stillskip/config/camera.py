"""A camera's settings, with their defaults and ranges."""

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from stillskip import limits, redact
from stillskip.config.fields import (
    Bytes,
    CheckedRegion,
    Moment,
    Number,
    Regions,
    Seconds,
    Secret,
    Strict,
    Whole,
    ZoneName,
    read_secret,
)
from stillskip.config.tags import Tags, is_one_line
from stillskip.config.traits import Trait
from stillskip.config.watch import Watch
from stillskip.entry_points import SOURCES
from stillskip.errors import SettingError
from stillskip.records import ANY_ERROR, DEFAULT_MAX_ERROR
from stillskip.regions import within

_WITHOUT_URL = ("file", "webcam", "whip")


def zone_camera(camera: str, zone: str | None) -> str:
    return f"{camera}.{zone}" if zone else camera


def _quarter_turns(degrees: int) -> int:
    if degrees % 90:
        raise ValueError("must be 0, 90, 180 or 270, in degrees clockwise")
    return degrees % 360


@lru_cache(2 * limits.CAMERAS_PER_DAEMON)  # a daemon asks for each camera's several times a second
def _kind_of(source: str) -> str:
    if re.match(r"v4l2://|/dev/(video\d+$|v4l/)", source):
        return "webcam"
    if match := re.match(r"([a-zA-Z][\w+.-]*)://", source):
        return match[1].lower()
    return "whip" if source == "whip" else "file"


def _title(title: str) -> str:
    if len(title := " ".join(title.split())) > limits.NAME_LENGTH or not is_one_line(title):
        raise ValueError(f"must be at most {limits.NAME_LENGTH} characters, with no control character")
    return title


class CameraOptions(Strict):
    """The settings of a camera that can have defaults, which stand at the top of the file."""

    fps: Number = Field(2, gt=0, le=120, description="in (0, 120]")
    steps: Whole = Field(8, ge=1, le=limits.STEPS, description=f"in [1, {limits.STEPS}]")
    ratio: Annotated[Number, Trait.LIVE] = Field(0.75, ge=0, lt=1, description="in [0, 1)")
    mode: Annotated[Literal["ratio", "adaptive"], Trait.LIVE, Trait.RESETS_DETECTOR] = "ratio"
    max_error: Annotated[Number, Trait.LIVE] = Field(DEFAULT_MAX_ERROR, ge=0, le=ANY_ERROR, description="in [0, 2]")
    reuse: Annotated[bool, Trait.LIVE, Trait.RESETS_DETECTOR] = True
    background: Annotated[bool, Trait.LIVE, Trait.RESETS_DETECTOR] = True
    adaptive_threshold: Annotated[Number, Trait.LIVE] = Field(0.03, gt=0, lt=1, description="in (0, 1)")
    max_stale: Annotated[Seconds, Trait.LIVE] = Field(30, gt=0, description="above 0s")
    priority: Annotated[Whole, Trait.LIVE] = Field(0, ge=-1000, le=1000, description="in [-1000, 1000]")
    max_pixels: Whole | None = Field(None, ge=1024, le=2**31, description="in [1024, 2147483648]")
    decode: Literal["all", "lazy"] = "all"
    keyframes_only: bool = False
    nvdec: bool = True
    rotate: Annotated[Whole, AfterValidator(_quarter_turns)] = 0
    track: Whole | None = Field(None, ge=0, le=255, description="in [0, 255]")
    start_time: Moment | None = None
    ignore: Annotated[Regions, Trait.LIVE, Trait.RESETS_DETECTOR] = ()
    privacy: Annotated[Regions, Trait.LIVE, Trait.RESETS_DETECTOR] = ()
    transport: Literal["tcp", "udp"] = "tcp"
    tls_verify: bool = True
    tls_legacy: bool = False
    ca_file: Annotated[Path | None, Trait.FILE_ONLY] = None
    timeout: Seconds = Field(5, ge=0.5, le=300, description="from 0.5s to 300s")
    frame_timeout: Seconds = Field(90, ge=1, le=3600, description="from 1s to 1h")
    max_bytes: Annotated[Bytes, Trait.LIVE] = Field(256 * 10**6, ge=1000, le=2**50, description="1kB or more")
    max_age: Annotated[Seconds, Trait.LIVE] = Field(3600, ge=1, le=10 * 365 * 86400, description="from 1s to 3650d")
    pictures: Annotated[bool | None, Trait.LIVE] = None
    picture_bytes: Annotated[Bytes, Trait.LIVE] = Field(128 * 10**6, ge=1000, le=2**50, description="1kB or more")
    incident_video: Annotated[bool, Trait.LIVE] = True
    watch: Annotated[tuple[Watch, ...], Trait.LIVE] = ()
    captions: Annotated[bool, Trait.LIVE] = False


class Camera(CameraOptions):
    """One camera's settings, with its source and credentials."""

    name: Annotated[str, AfterValidator(limits.check_name), Trait.FILE_ONLY]
    source: SecretStr = Field(min_length=1, max_length=limits.URL_LENGTH, description="1 to 4096 characters")
    username: Annotated[str | None, Trait.CREDENTIAL, Trait.SECRET] = None
    password: Annotated[Secret | None, Trait.CREDENTIAL] = None
    password_env: Annotated[str | None, Trait.CREDENTIAL, Trait.FILE_ONLY] = None
    password_file: Annotated[Path | None, Trait.CREDENTIAL, Trait.FILE_ONLY] = None
    token: Annotated[Secret | None, Trait.CREDENTIAL] = None
    token_file: Annotated[Path | None, Trait.CREDENTIAL, Trait.FILE_ONLY] = None
    title: Annotated[str, AfterValidator(_title), Trait.LIVE] = ""
    tags: Annotated[Tags, Trait.LIVE] = ()
    paused: bool = False
    zones: dict[ZoneName, CheckedRegion] = Field({}, max_length=limits.ZONES, description=f"at most {limits.ZONES}")

    @property
    def kind(self) -> str:
        """`file`, `webcam`, `whip`, or the URL's scheme."""
        return _kind_of(self.source.get_secret_value())

    @property
    def is_pulled(self) -> bool:
        """Its source is a URL that we connect to."""
        return self.kind not in _WITHOUT_URL

    @property
    def live(self) -> bool:
        return self.kind != "file"

    @property
    def path(self) -> Path:
        return Path(self.source.get_secret_value().removeprefix("file://").removeprefix("v4l2://")).expanduser()

    @property
    def shown_source(self) -> str:
        source = self.source.get_secret_value()
        if self.is_pulled:
            return repr(redact.Url.parse(source))
        # A URL with a mistyped scheme is taken for a file.
        return source if os.path.exists(self.path) else re.sub(r"^.*:.*@", f"{redact.MASK}@", source)

    def url(self) -> redact.Url:
        """The source with its credentials, which are read anew each time."""
        url = redact.Url.parse(self.source.get_secret_value())
        password = read_secret("password", self.password, self.password_file, self.password_env)
        return redact.Url(
            url.scheme, self.username or url.user, url.password if password is None else password, url.host, url.rest
        )

    def without_variables(self) -> "Camera":
        """For an ingest process, which inherits none."""
        if self.password_env is None:
            return self
        password = read_secret("password", None, None, self.password_env)
        return self.model_copy(update={"password": SecretStr(password or ""), "password_env": None})

    def bearer(self) -> str | None:
        return read_secret("token", self.token, self.token_file)

    def zone_cameras(self) -> dict[str, "Camera"]:
        """By zone: the camera that it is published as, with the regions that reach into it."""
        cameras = {}
        for zone, region in self.zones.items():
            regions = {"ignore": within(self.ignore, region), "privacy": within(self.privacy, region), "zones": {}}
            cameras[zone] = self.model_copy(update={"name": zone_camera(self.name, zone), **regions})
        return cameras

    @model_validator(mode="after")
    def _check_zones(self) -> Self:
        for zone in self.zones:
            limits.check_name(zone_camera(self.name, zone))
        return self

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        source = self.source.get_secret_value()
        if re.search(r"[\x00-\x1f]", source):
            raise SettingError("source", "has a control character")
        if self.kind not in SOURCES.names or (self.kind == "whip" and source != "whip"):
            schemes = ", ".join(name for name in SOURCES.names if name not in _WITHOUT_URL)
            raise SettingError("source", f"must be a file, whip, or a URL that starts with {schemes}")
        if self.is_pulled:
            host = re.fullmatch(r"(?:\[[^\]]+\]|[^\s:\[\]]+)(?::(\d{1,5}))?", redact.Url.parse(source).host)
            if not host or int(host[1] or 0) > 65535:
                raise SettingError("source", "has no valid host and port")
        return self
