"""What a `Reader` asks of the place where records are kept."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from stillskip.errors import ConfigError
from stillskip.records.coverage.absences import Period
from stillskip.records.ids import Entry
from stillskip.records.jpegs import Jpeg
from stillskip.records.scores import Span
from stillskip.records.stores.consumer import Consumer


class Store(Protocol):
    """A place where records are kept. Ids and bounds are written as Redis writes them."""

    growing: bool
    """More entries may come."""

    def cameras(self) -> list[str]: ...

    def newest(self, camera: str, at_most: str = "+") -> str | None: ...

    def entries(self, camera: str, first: str, last: str) -> Iterator[Entry]: ...

    def coverage(self, camera: str, since_ns: int | None, until_ns: int | None) -> list[Period]: ...

    def picture(self, camera: str, time_ns: int) -> Jpeg | None:
        """The one that was current then."""
        return None

    def pictures(self, camera: str, since_ns: int, until_ns: int) -> Iterator[Jpeg]:
        return iter(())

    def picture_times(self, camera: str, since_ns: int, until_ns: int) -> list[int]:
        """To the millisecond."""
        return []

    def entries_after(self, positions: Mapping[str, str]) -> list[tuple[str, Entry]]:
        """The next few entries after each camera's id. A growing store waits briefly if there are none."""

    def notes(self, camera: str, stream: str, since_ns: int | None = None) -> list[dict[str, Any]]: ...

    def spans(self, camera: str, stream: str) -> list[Span]:
        return []

    def watch_states(self, camera: str) -> dict[str, str]:
        raise ConfigError("what was watched is kept in Redis, and not in an export or an archive")

    def group_consumer(self, group: str, consumer: str | None, start: str, reclaim_after_s: float) -> Consumer:
        raise ConfigError("consumer groups need Redis; read an export or an archive with range() or follow()")

    def close(self) -> None:
        return None
