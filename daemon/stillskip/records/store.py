"""What a `Reader` asks of the place where records are kept."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from stillskip.records.outline import Extent, Outline
from stillskip.records.scores import Span

if TYPE_CHECKING:
    from stillskip.records.membership import Membership

Entry = tuple[str, dict[bytes, bytes]]
"""An id, and the fields that `codec.decode` reads."""


class Store(Protocol):
    """Ids and bounds are written as Redis writes them."""

    growing: bool
    """More entries may come."""

    def cameras(self) -> list[str]: ...

    def newest(self, camera: str, at_most: str = "+") -> str | None: ...

    def entries(self, camera: str, first: str, last: str) -> Iterator[Entry]: ...

    def outlines(self, camera: str, first: str, last: str) -> Iterator[Outline]:
        """Like `entries`, without the rows, and without those entries that are no records."""

    def extent(self, camera: str) -> Extent: ...

    def entries_after(self, positions: Mapping[str, str]) -> list[tuple[str, Entry]]:
        """The next few entries after each camera's id. A growing store waits briefly if there are none."""

    def notes(self, camera: str, stream: str, since_ns: int | None = None) -> list[dict[str, Any]]: ...

    def spans(self, camera: str, stream: str) -> list[Span]: ...

    def membership(self, group: str, consumer: str | None, start: str, reclaim_after_s: float) -> "Membership":
        """Raises `ConfigError` if the store has no consumer groups."""

    def close(self) -> None: ...
