"""Delivers a watch's alerts to its webhook, from the alerts stream, so that a worker's death loses none."""

import threading
import time
from collections.abc import Callable

import httpx2
import structlog
from blake3 import blake3

from stillskip import http_client
from stillskip.records.membership import Membership
from stillskip.records.redis_store import RedisStore, parse_note
from stillskip.records.waiting import Waiting
from stillskip.redact import Url
from stillskip.retry import Backoff
from stillskip.watch.ledger import Note, note_for_operator

log = structlog.get_logger()

_TIMEOUT_S = 10.0
_GIVE_UP_S = 86400.0
_BACKOFF = Backoff(0.5, 8.0)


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
        self._members = Membership(store.connection, name, None, "$", max(reclaim_after_s, 2 * _TIMEOUT_S), "alerts")
        self._members.join(cameras())
        self._client = http_client.client_for(self._url, _TIMEOUT_S)
        self.drain = threading.Event()  # set it to end `run` once nothing is left

    def run(self) -> None:
        waiting = Waiting()
        while not self._stopping.is_set():
            with waiting.through_outage():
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
        started, failures = time.monotonic(), 0
        headers = {"Idempotency-Key": str(note.get("key"))}
        while True:
            try:
                with self._client.stream("POST", http_client.address(self._url), json=note, headers=headers) as reply:
                    if reply.is_success:
                        return True
                problem, passing = f"HTTP {reply.status_code}", http_client.may_pass(reply.status_code)
            except (httpx2.HTTPError, httpx2.InvalidURL) as error:
                problem, passing = http_client.describe_error(error), True
            failures += 1
            if time.monotonic() - started > (_GIVE_UP_S if passing else 2):
                log.error("giving up on a webhook", camera=camera, host=self._url.host, error=problem)
                note_for_operator(
                    self._members.connection, camera, "webhook_failed", alert=note.get("key"), error=problem
                )
                return True
            log.warning("a webhook failed; trying again", camera=camera, host=self._url.host, error=problem)
            self._members.hold(camera, note["id"])
            if self._stopping.wait(_BACKOFF.delay_s(failures)):
                return False
