"""The state folder of `up`: its lock, its secrets, and the settings that all its processes share."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import tomli_w

from stillskip.addresses import is_loopback
from stillskip.config import Settings, configured_token
from stillskip.config.http_access import TOKEN_FILE
from stillskip.errors import StillskipError
from stillskip.fleet.store.config_store import KEY_FILE
from stillskip.runtime import generated_secret, lock_file
from stillskip.runtime.files import write_private

SETTINGS_FILE = "up.toml"
_SOCKET_PATH_BYTES = 100  # the kernel's limit, and a little room
_FOR_COMMANDS = ("fleet", "fleet_key_file", "http_token_file", "archive", "http", "http_cert", "http_key", "public_url")


class StateDir:
    """The state folder, locked for one `up`."""

    def __init__(self, settings: Settings) -> None:
        self.folder = settings.state_path.resolve()
        self.socket: Path | None = None  # of its own Redis
        self._temporary: Path | None = None
        if (lock := lock_file(self.folder / "up.lock")) is None:
            raise StillskipError(f"stillskip up is running already with the state folder {self.folder}")
        self._lock = lock
        try:
            self.shared = self._shared(settings)
        except OSError as error:
            raise StillskipError(
                f"cannot use the state folder {self.folder}: {error.strerror}; set state_dir"
            ) from None

    def _shared(self, settings: Settings) -> dict[str, str]:
        """What `settings` leave open."""
        shared = {"state_dir": str(self.folder), "fleet": settings.fleet or "local"}
        shared["archive"] = settings.archive or str(self.folder / "archive")
        shared["http"] = settings.http
        if not is_loopback(settings.http_address[0]):  # or else no phone could open a link
            shared["public_url"] = settings.console_url
        if configured_token(settings) is None:
            generated_secret(self.folder / TOKEN_FILE)
            shared["http_token_file"] = str(self.folder / TOKEN_FILE)
        if settings.fleet_secret() is None:
            generated_secret(self.folder / KEY_FILE)
            shared["fleet_key_file"] = str(self.folder / KEY_FILE)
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
