"""The families, sources and sinks that installed packages register. Our own are listed in pyproject.toml."""

from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from stillskip.errors import ConfigError


def _package_of(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


@dataclass
class Registry:
    """One group of entry points. Each is imported only when it is used."""

    group: str

    @cached_property
    def _entries(self) -> list[EntryPoint]:
        return list(entry_points(group=self.group))

    @cached_property
    def names(self) -> list[str]:
        if not self._entries:
            raise ConfigError(f"no entry point of {self.group} is registered; install stillskip again with pip")
        return sorted({entry.name for entry in self._entries})

    def load(self, name: str) -> Any:
        """`name` is one of `names`. No package can replace another's, whatever their order on the path."""
        entry, *rivals = sorted(
            (each for each in self._entries if each.name == name), key=lambda each: _package_of(each) != "stillskip"
        )
        if rivals and _package_of(entry) != "stillskip":
            packages = " and ".join(sorted(map(_package_of, (entry, *rivals))))
            raise ConfigError(f"{packages} both register {name} in {self.group}; uninstall one")
        try:
            return entry.load()
        except Exception as error:  # another package's code may raise anything
            if _package_of(entry) == "stillskip":  # the command line names the extra that is missing
                raise
            cause = f"{type(error).__name__}: {error}"
            raise ConfigError(f"the plug-in {name} of {_package_of(entry)} cannot be loaded: {cause}") from None


FAMILIES = Registry("stillskip.families")
"""Subclasses of `Family`, by their `name`."""
SOURCES = Registry("stillskip.sources")
"""Readers of cameras, by `Camera.kind`, which for a URL is its scheme."""
SINKS = Registry("stillskip.sinks")
"""Makers of a `Sink`, by the scheme of its address."""
