"""POSTs an alert as JSON."""

from dataclasses import dataclass
from functools import cache

import httpx2

from stillskip import http_client
from stillskip.redact import Url
from stillskip.watch.alerting import Note

TIMEOUT_S = 10.0


@dataclass(frozen=True)
class Failure:
    problem: str
    may_pass: bool


@cache
def _client(url: Url) -> httpx2.Client:
    return http_client.client_for(url, TIMEOUT_S)


def post(url: Url, note: Note) -> Failure | None:
    headers = {"Idempotency-Key": str(note.get("key"))}
    try:
        with _client(url).stream("POST", http_client.address(url), json=note, headers=headers) as reply:
            if reply.is_success:
                return None
            return Failure(f"HTTP {reply.status_code}", http_client.may_pass(reply.status_code))
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        return Failure(http_client.describe_error(error), True)
