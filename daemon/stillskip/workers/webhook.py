"""Delivers a watch's alerts to its webhook, from the alerts stream, so that a worker's death loses none."""

import threading
import time
from collections.abc import Callable

import structlog
from blake3 import blake3

from stillskip.reader.group import Membership
from stillskip.reader.patience import Patience
from stillskip.reader.store import RedisStore, parse_note
from stillskip.redact import Url
from stillskip.workers.http import NETWORK_ERRORS, Refused, describe, request
from stillskip.workers.ledger import Note, tell

log = structlog.get_logger()

_TIMEOUT_S = 10.0
_GIVE_UP_S = 86400.0


class Webhook:
    def __init__(
        self,
        store: RedisStore,
        url: str,
        question: str,
        cameras: Callable[[], list[str]],
        reclaim_after_s: float,
        stopping: threading.Event,
    ) -> None:
        self._url, self._question, self._cameras, self._stopping = Url.parse(url), question, cameras, stopping
        name = "webhook-" + blake3(f"{url}\n{question}".encode()).hexdigest(8)
        self._members = Membership(store, name, None, "$", max(reclaim_after_s, 2 * _TIMEOUT_S), "alerts")
        self._members.join(cameras())
        self.drain = threading.Event()  # set it to end `run` once nothing is left

    def run(self) -> None:
        patience = Patience()
        while not self._stopping.is_set():
            with patience.attempt():
                draining = self.drain.is_set()
                entries = self._members.read(self._cameras(), self._trimmed)
                for camera, entry in entries:
                    note = parse_note(entry)
                    wanted = note and note["type"] in ("raised", "cleared") and note.get("question") == self._question
                    if not note or not wanted or self._deliver(camera, note):
                        self._members.ack(camera, entry[0])
                if draining and not entries:
                    return

    @staticmethod
    def _trimmed(camera: str, entry: str) -> None:
        log.error("an alert was trimmed before its webhook took it", camera=camera, entry=entry)

    def _deliver(self, camera: str, note: Note) -> bool:
        """False if the worker stopped first."""
        started, delay_s = time.monotonic(), 0.5
        while True:
            try:
                request(self._url, note, {"Idempotency-Key": str(note.get("key"))}, _TIMEOUT_S).close()
                return True
            except (Refused, *NETWORK_ERRORS) as error:
                problem = f"HTTP {error.status}" if isinstance(error, Refused) else describe(error)
                passing = not isinstance(error, Refused) or error.passing
            if time.monotonic() - started > (_GIVE_UP_S if passing else 2):
                log.error("giving up on a webhook", camera=camera, host=self._url.host, error=problem)
                tell(self._members.store.connection, camera, "webhook_failed", alert=note.get("key"), error=problem)
                return True
            log.warning("a webhook failed; trying again", camera=camera, host=self._url.host, error=problem)
            self._members.hold(camera, note["id"])
            if self._stopping.wait(delay_s):
                return False
            delay_s = min(8.0, delay_s * 2)
