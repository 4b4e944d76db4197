"""The state folder of `up`: its lock, its secrets, and the settings that all its processes share."""

import fcntl
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO
from urllib.parse import quote

import tomli_w

from stillskip.config import Settings
from stillskip.console.auth.access import TOKEN_FILE, configured_token, generated_token
from stillskip.errors import StillskipError
from stillskip.fleet.store.disk import write_private

SETTINGS_FILE = "up.toml"
_SOCKET_PATH_BYTES = 100  # the kernel's limit, and a little room
_FOR_COMMANDS = ("fleet", "fleet_key_file", "http_token_file", "archive", "http", "http_cert", "http_key", "public_url")


class Home:
    def __init__(self, settings: Settings) -> None:
        self.folder = settings.state_path.resolve()
        self.socket: Path | None = None  # of its own Redis
        self._temporary: Path | None = None
        try:
            self._lock = self._locked()
            self.shared = self._shared(settings)
        except OSError as error:
            raise StillskipError(
                f"cannot use the state folder {self.folder}: {error.strerror}; set state_dir"
            ) from None

    def _locked(self) -> IO[str]:
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        lock = (self.folder / "up.lock").open("w")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StillskipError(f"stillskip up is running already with the state folder {self.folder}") from None
        return lock

    def _shared(self, settings: Settings) -> dict[str, str]:
        """What `settings` leave open."""
        shared = {"state_dir": str(self.folder), "fleet": settings.fleet or "local"}
        shared["archive"] = settings.archive or str(self.folder / "archive")
        shared["public_url"] = settings.console_url  # the worker has an `http` of its own
        if configured_token(settings) is None:
            generated_token(settings)
            shared["http_token_file"] = str(self.folder / TOKEN_FILE)
        if settings.fleet_secret() is None:
            if not (key_file := self.folder / "fleet-key").exists():
                write_private(key_file, secrets.token_urlsafe(32))
            shared["fleet_key_file"] = str(key_file)
        if "redis" not in settings.model_fields_set:
            (self.folder / "redis").mkdir(exist_ok=True, mode=0o700)
            self.socket = self.folder / "redis/socket"
            if len(os.fsencode(self.socket)) > _SOCKET_PATH_BYTES:
                self._temporary = Path(tempfile.mkdtemp(prefix="stillskip-"))
                self.socket = self._temporary / "socket"
            shared["redis"] = f"unix://{quote(str(self.socket))}"
        return shared

    def write_settings(self, settings: Settings) -> Path:
        """For the other commands. A secret that was given as text stays where it was given."""
        values = settings.model_dump(mode="json", include=set(_FOR_COMMANDS), exclude_none=True)
        values |= {"redis": self.shared["redis"]} if self.socket else {}
        heading = "# Written by stillskip up at each start, for: stillskip COMMAND --config THIS_FILE\n"
        try:
            write_private(self.folder / SETTINGS_FILE, heading + tomli_w.dumps(values))
        except OSError as error:
            raise StillskipError(f"cannot write to the state folder {self.folder}: {error.strerror}") from None
        return self.folder / SETTINGS_FILE

    def close(self) -> None:
        with suppress(OSError):
            if self._temporary:
                self._temporary.rmdir()
        self._lock.close()
