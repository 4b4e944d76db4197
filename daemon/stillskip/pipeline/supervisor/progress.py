"""Progress bars for files, on a terminal only."""

import sys
from collections.abc import Mapping

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

from stillskip.pipeline.messages import State
from stillskip.pipeline.supervisor.camera_health import CameraHealth


class FileProgress:
    """A progress bar for each file."""

    def __init__(self) -> None:
        name = TextColumn("{task.description}", markup=False)
        columns = name, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
        self._bars = Progress(*columns, console=Console(stderr=True), redirect_stdout=False, auto_refresh=False)
        self._tasks: dict[str, TaskID] = {}
        self._on_terminal = sys.stderr.isatty()  # once the bars are shown, stderr is rich's stand-in

    def update(self, files: Mapping[str, CameraHealth]) -> None:
        if not self._on_terminal:
            return
        for name, health in files.items():
            if name not in self._tasks:
                self._bars.start()
                self._tasks[name] = self._bars.add_task(name, total=None)
            total, done = health.duration_s or None, health.view.pts if health.view else 0
            if health.state is State.FINISHED:
                total = done = 1
            self._bars.update(self._tasks[name], total=total, completed=done, refresh=True)

    def close(self) -> None:
        if self._tasks:
            self._bars.stop()
