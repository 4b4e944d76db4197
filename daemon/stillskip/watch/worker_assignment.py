"""Which worker does what. Each signs up for its cameras' tasks every few seconds, and all draw the same conclusion.

A task goes to the worker, among those signed up for it, with the highest hash of its name and the camera's. So a
camera's tasks stay together, a new watch has an owner from its first moment, and a worker that comes or goes moves only
its own share. Two may briefly think that they own a task: the state store lets only one of them act.
"""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stillskip.coord import Command, parse_members, ranked
from stillskip.records import RedisStore
from stillskip.records.stores.redis import watchers_of
from stillskip.runtime import log


@dataclass(frozen=True)
class TaskShare:
    """This worker's share of one camera's tasks."""

    owned: frozenset[str] = frozenset()
    shared: frozenset[str] = frozenset()  # the tasks that others have signed up for


class WorkerTrouble(NamedTuple):
    """Something that keeps a worker from its tasks on a camera, as the health monitor reads it."""

    cause: str
    reason: str
    tasks: tuple[str, ...]


@dataclass
class SignUp:
    """What a worker says of itself and one camera."""

    tasks: set[str] = field(default_factory=set)
    positions: dict[str, str] = field(default_factory=dict)  # how far each kind of job has read, for the lag metric
    troubles: list[WorkerTrouble] = field(default_factory=list)


class WorkerAssignment:
    """This worker's membership of its cameras' watchers, and the tasks that fall to it."""

    def __init__(self, store: RedisStore, reclaim_after_s: float, name: str) -> None:
        self._store, self._alive_s = store, reclaim_after_s
        self._name = name
        self.shares: dict[str, TaskShare] = {}
        self.answered = True  # the last time, for every camera
        self._lock = threading.Lock()

    def share(self, camera: str) -> TaskShare | None:
        """None until Redis has answered for that camera."""
        return self.shares.get(camera)

    def _conclude(self, camera: str, tasks: set[str], reply: list[Any]) -> TaskShare:
        _, entries = parse_members(reply)
        tasks_by_worker = {name: entry["tasks"] for name, entry in entries.items()}
        workers = {
            task: [name for name in ranked(tasks_by_worker, camera) if task in tasks_by_worker[name]] for task in tasks
        }
        return TaskShare(
            frozenset(task for task, names in workers.items() if names[:1] == [self._name]),
            frozenset(task for name, own in tasks_by_worker.items() if name != self._name for task in own),
        )

    def heartbeat(self, sign_ups: Mapping[str, SignUp]) -> None:
        """By camera. It leaves those that are no longer named. Where Redis does not answer, all stays as it was."""

        def heartbeat(camera: str) -> Command:
            own = wanted[camera]
            entry = vars(own) | {"tasks": dict.fromkeys(sorted(own.tasks))} if own.tasks else None
            return watchers_of(camera).heartbeat(self._name, entry, self._alive_s)

        with self._lock:
            wanted = dict.fromkeys(self.shares, SignUp()) | dict(sign_ups)
            errors: list[Exception] = []
            replies = self._store.ask_each(list(wanted), heartbeat, errors.append)
            if errors and self.answered:
                log.error("cannot sign up for cameras; trying again", cameras=len(errors), error=str(errors[0]))
            self.answered = not errors
            shares = self.shares | {
                name: self._conclude(name, wanted[name].tasks, reply) for name, reply in replies.items()
            }
            self.shares = {camera: share for camera, share in shares.items() if camera in sign_ups}
