"""The configuration that one of `up`'s processes has last accepted. The file itself may be half edited by now."""

import os
from pathlib import Path
from typing import NamedTuple, Self

from stillskip.config.load import CONFIG_COPY
from stillskip.errors import ConfigError


class ConfigVersion(NamedTuple):
    """A configuration file as it was once."""

    data: bytes
    modified_ns: int

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls(path.read_bytes(), path.stat().st_mtime_ns)
        except OSError as error:
            raise ConfigError(f"cannot read {path}: {error.strerror}") from None


class ConfigCopy:
    """A file in memory, which a child inherits. So its secrets reach no disk, and a full disk does not matter."""

    def __init__(self, version: ConfigVersion) -> None:
        self.descriptor = os.memfd_create("configuration")
        self.variables = {CONFIG_COPY: f"/proc/self/fd/{self.descriptor}"}
        self.write(version)

    def write(self, version: ConfigVersion) -> None:
        os.pwrite(self.descriptor, version.data, 0)
        os.ftruncate(self.descriptor, len(version.data))
        os.utime(self.descriptor, ns=(version.modified_ns, version.modified_ns))
        self.version = version
