"""Which worker does what. Each signs up for its cameras' tasks every few seconds, and all draw the same conclusion.

A task goes to the worker, among those signed up for it, with the highest hash of its name and the camera's. So a
camera's tasks stay together, a new watch has an owner from its first moment, and a worker that comes or goes moves only
its own share. Two may briefly think that they own a task: the state store lets only one of them act.
"""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stillskip.coord import Command, parse_members, ranked
from stillskip.records import RedisStore
from stillskip.records.stores.redis import watchers_of
from stillskip.runtime import log


@dataclass(frozen=True)
class TaskShare:
    """This worker's share of one camera's tasks."""

    owned: frozenset[str] = frozenset()
    shared: frozenset[str] = frozenset()  # the tasks that others have signed up for
    since_ms: dict[str, int] = field(default_factory=dict)  # per task: from when some worker always had
    now_ms: int = 0  # by Redis's clock


class WorkerAssignment:
    """This worker's membership of its cameras' watchers, and the tasks that fall to it."""

    def __init__(self, store: RedisStore, reclaim_after_s: float, name: str) -> None:
        self._store, self._alive_s = store, reclaim_after_s
        self._name = name
        self.shares: dict[str, TaskShare] = {}
        self.answered = True  # the last time, for every camera
        self._lock = threading.Lock()

    def share(self, camera: str) -> TaskShare:
        return self.shares.get(camera, TaskShare())

    def _conclude(self, camera: str, tasks: frozenset[str], reply: list[Any]) -> TaskShare:
        now_ms, entries = parse_members(reply)
        tasks_by_worker = {name: entry["tasks"] for name, entry in entries.items()}
        workers = {
            task: [name for name in ranked(tasks_by_worker, camera) if task in tasks_by_worker[name]] for task in tasks
        }
        return TaskShare(
            frozenset(task for task, names in workers.items() if names[:1] == [self._name]),
            frozenset(task for name, own in tasks_by_worker.items() if name != self._name for task in own),
            {task: min(tasks_by_worker[name][task] or now_ms for name in names) for task, names in workers.items()},
            now_ms,
        )

    def heartbeat(self, tasks: Mapping[str, frozenset[str]], positions: Mapping[str, dict[str, str]]) -> None:
        """Both are by camera: the tasks, and for the lag metric how far each kind of job has read.

        It leaves the cameras that are no longer named. Where Redis does not answer, all stays as it was.
        """

        def heartbeat(camera: str) -> Command:
            since_ms = {task: self.share(camera).since_ms.get(task) for task in tasks.get(camera, ())}
            entry = {"tasks": since_ms, "positions": positions.get(camera, {})} if since_ms else None
            return watchers_of(camera).heartbeat(self._name, entry, self._alive_s)

        with self._lock:
            wanted = dict.fromkeys(self.shares, frozenset[str]()) | dict(tasks)
            errors: list[Exception] = []
            replies = self._store.ask_each(list(wanted), heartbeat, errors.append)
            if errors and self.answered:
                log.error("cannot sign up for cameras; trying again", cameras=len(errors), error=str(errors[0]))
            self.answered = not errors
            shares = self.shares | {name: self._conclude(name, wanted[name], reply) for name, reply in replies.items()}
            self.shares = {camera: share for camera, share in shares.items() if camera in tasks}
