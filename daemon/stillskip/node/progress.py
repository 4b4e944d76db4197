"""Progress bars for files, on a terminal only."""

import sys
from collections.abc import Iterable

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

from stillskip.health import CameraHealth


class FileProgress:
    def __init__(self) -> None:
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
        )
        self._bars = Progress(*columns, console=Console(stderr=True), redirect_stdout=False, auto_refresh=False)
        self._tasks: dict[str, TaskID] = {}

    def update(self, files: Iterable[CameraHealth]) -> None:
        if not sys.stderr.isatty():
            return
        for health in files:
            if health.name not in self._tasks:
                self._bars.start()
                self._tasks[health.name] = self._bars.add_task(health.name, total=None)
            total = health.duration_s or (1 if health.state == "finished" else None)
            done = total if health.state == "finished" else health.position_s
            self._bars.update(self._tasks[health.name], total=total, completed=done, refresh=True)

    def close(self) -> None:
        if self._tasks:
            self._bars.stop()
