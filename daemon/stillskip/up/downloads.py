"""Fetches a model before the processes that need it start, and says how far that has got."""

import asyncio
import sys
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

from stillskip.errors import ModelError
from stillskip.models.checkpoint import Checkpoint
from stillskip.redact import scrub
from stillskip.runtime import Backoff, Retry, log
from stillskip.units import format_size

_LARGE_BYTES = 20 * 10**6
_BACKOFF = Backoff(5, 300)


class Download:
    """One model's download, with its progress."""

    def __init__(self, model: str, revision: str | None = None) -> None:
        self._model, self._revision = model, revision
        self.state: str | None = None  # for people, while it lasts
        self._tenths = -1

    def _progress(self, done: float, total: float) -> None:
        self.state = f"downloading {self._model}: {done / total:.0%} of {format_size(total)}"
        if self._tenths != (tenths := int(10 * done / total)) and not sys.stderr.isatty():
            log.info(self.state)
        self._tenths = tenths

    def _bar(self) -> type:
        progress, model = self._progress, self._model

        class Bar(tqdm):
            """A progress bar that also reports to the `Download`."""

            def __init__(self, *arguments: Any, total: float | None = None, **options: Any) -> None:
                self.done, self.large = options.get("initial", 0), (total or 0) > _LARGE_BYTES
                options |= {"desc": model, "disable": not (self.large and sys.stderr.isatty())}
                super().__init__(*arguments, total=total, **options)

            def update(self, n: float | None = 1) -> None:
                super().update(n)
                self.done += n or 0
                if self.large:
                    progress(self.done, self.total)

        return Bar

    async def fetch(self, wanted: Callable[[Checkpoint], object]) -> None:
        """It tries until the hub answers. A model that does not exist is an error."""
        retry = Retry(_BACKOFF)
        while True:
            try:
                await asyncio.to_thread(lambda: wanted(Checkpoint(self._model, self._revision, bar=self._bar())))
                self.state = None
                return
            except ModelError as error:
                self.state = f"{scrub(str(error))}; trying again"
                log.error(self.state)
                await asyncio.sleep(retry.failed())
