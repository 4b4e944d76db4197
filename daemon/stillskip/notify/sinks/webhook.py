"""POSTs an alert as JSON."""

import hmac
import json
from collections.abc import Mapping
from functools import cache

import httpx2

from stillskip.notify.sinks import ALERTS, TIMEOUT_S, Failure, Notification
from stillskip.redact import Url
from stillskip.runtime import http_client


@cache
def _client(url: Url) -> httpx2.Client:
    return http_client.client_for(url, TIMEOUT_S)


class WebhookSink:
    """A `Sink` for an HTTP endpoint."""

    alerts = ALERTS

    def __init__(self, address: str, headers: Mapping[str, str] | None = None, secret: str | None = None) -> None:
        self.address, self._url, self._headers, self._secret = address, Url.parse(address), headers or {}, secret
        self.shown = f"the webhook at {self._url.host}"

    def send(self, message: Notification) -> Failure | None:
        body, url = json.dumps(message.alert).encode(), self._url
        headers = {
            **self._headers,
            "Content-Type": "application/json",
            "Idempotency-Key": str(message.alert.get("key")),
        }
        if self._secret:
            headers["X-Stillskip-Signature"] = f"sha256={hmac.digest(self._secret.encode(), body, 'sha256').hex()}"
        try:
            with _client(url).stream("POST", http_client.address(url), content=body, headers=headers) as reply:
                if reply.is_success:
                    return None
                return Failure(f"HTTP {reply.status_code}", http_client.retryable(reply.status_code))
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            return Failure(http_client.describe_error(error), True)
