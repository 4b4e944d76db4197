"""A worker process: watches, captions and webhooks, each on a thread, until a signal or the end of a replay."""

import queue
import signal
import threading
import time
from collections.abc import Callable, Sequence

import structlog

from stillskip.config import Config, Watch
from stillskip.errors import ConfigError, StillskipError
from stillskip.llm.backend import Backends
from stillskip.notify import notify
from stillskip.records import Reader
from stillskip.records.redis_store import RedisStore
from stillskip.watch.captions import Captioner
from stillskip.watch.ledger import Ledger, Note
from stillskip.watch.loop import Task, Worker
from stillskip.watch.scoring import Scorer
from stillskip.watch.sinks.webhook import Webhook
from stillskip.watch.watcher import Watcher, digest

log = structlog.get_logger()

_WEBHOOK_WAIT_S = 60.0


class Assignment:
    """Which cameras get which questions and captions: those named on the command line, or else the file's."""

    def __init__(
        self, config: Config, reader: Reader, camera: str | None, watches: Sequence[Watch], captions: bool
    ) -> None:
        self._reader, settings = reader, config.settings
        own = {name: (c.watch, c.captions) for name, c in ((n, config.camera(n, e)) for n, e in config.entries.items())}
        self._default: tuple[Sequence[Watch], bool] = (settings.watch, settings.captions)
        self._own: dict[str, tuple[Sequence[Watch], bool]] = dict(own)
        if camera is not None:
            standing = own.get(camera, self._default)
            self._own, self._default = (
                {camera: (watches, captions) if watches else (standing[0], standing[1] or captions)},
                ((), False),
            )
        elif captions:
            self._own, self._default = ({name: (each, True) for name, (each, _) in own.items()}, (settings.watch, True))
        self.all_watches = [watch for each, _ in (self._default, *self._own.values()) for watch in each]
        self.any_captions = any(wanted for _, wanted in (self._default, *self._own.values()))
        if not self.all_watches and not self.any_captions:
            raise ConfigError('nothing to do: give CAMERA "QUESTION", or --config with standing questions or captions')

    def watches(self, camera: str) -> Sequence[Watch]:
        return list({watch.question: watch for watch in self._own.get(camera, self._default)[0]}.values())

    def cameras(self, wanted: Callable[[Sequence[Watch], bool], bool]) -> Callable[[], list[str]]:
        named = [name for name, each in self._own.items() if wanted(*each)]
        if not wanted(*self._default):
            return lambda: named
        return lambda: named + [name for name in self._reader.cameras() if name not in self._own]


def run_worker(
    config: Config,
    camera: str | None,
    watches: Sequence[Watch],
    captions: bool,
    replay: bool,
    show: Callable[[Note], None],
) -> None:
    settings, stopping = config.settings, threading.Event()
    reader, store, backends = (Reader(settings.redis_url()), RedisStore(settings.redis_url()), Backends(settings))
    assignment = Assignment(config, reader, camera, watches, captions)
    store.connection.ping()
    if camera is not None and camera not in reader.cameras():
        if replay:
            raise StillskipError(
                f"nothing is stored for camera {camera}; there are: {', '.join(reader.cameras()) or 'none'}"
            )
        log.warning("this camera has not published yet; waiting for it", camera=camera)

    tasks: list[Task] = []
    if assignment.all_watches:
        asked = sorted({digest(watch.question, watch.threshold) for watch in assignment.all_watches})
        group = "watch" if not watches and not replay else f"{'replay' if replay else 'watch'}-{digest(asked)[:12]}"
        watched = assignment.cameras(lambda each, _: bool(each))
        tasks.append(
            Watcher(Ledger(store.connection, group), Scorer(reader, backends), watched, assignment.watches, replay)
        )
        if replay:  # what an earlier run found is not raised again, but it is part of the answer
            for note in (note for name in watched() for note in reader.alerts(name) if note.get("watch") in asked):
                show(note)
    if assignment.any_captions:
        tasks.append(
            Captioner(
                reader, store, backends, assignment.cameras(lambda _, wanted: wanted), replay, settings.history_age
            )
        )

    def hooked(question: str, url: str) -> Callable[[], list[str]]:
        return assignment.cameras(lambda each, _: (question, url) in _hooks(each))

    hooks = [
        Webhook(store, url, q, hooked(q, url), settings.reclaim_after, stopping)
        for q, url in _hooks(assignment.all_watches)
    ]
    workers = [Worker(store, task, replay, settings.reclaim_after, show, stopping) for task in tasks]
    _supervise(workers, hooks, stopping)


def _hooks(watches: Sequence[Watch]) -> set[tuple[str, str]]:
    return {(watch.question, watch.webhook.get_secret_value()) for watch in watches if watch.webhook}


def _supervise(workers: list[Worker], hooks: list[Webhook], stopping: threading.Event) -> None:
    failures: queue.SimpleQueue[BaseException] = queue.SimpleQueue()

    def start(run: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                run()
            except BaseException as error:  # raised again on the main thread
                failures.put(error)
                stopping.set()

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    working, delivering = [start(worker.run) for worker in workers], [start(hook.run) for hook in hooks]
    log.info("watching")
    notify(ready=1, status="Working")
    while any(thread.is_alive() for thread in working) and not stopping.is_set():
        time.sleep(0.1)
    for hook in hooks:
        hook.drain.set()
    # A clip in hand may finish. If it does not, another worker reclaims it.
    deadline = time.monotonic() + (5 if stopping.is_set() else _WEBHOOK_WAIT_S)
    for thread in working + delivering:
        thread.join(max(0, deadline - time.monotonic()))
    if not failures.empty():
        raise failures.get()
    if not stopping.is_set() and any(thread.is_alive() for thread in delivering):
        raise StillskipError("a webhook has not taken every alert; they wait in Redis for the next run")
