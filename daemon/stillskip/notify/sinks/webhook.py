"""POSTs an alert as JSON."""

import hmac
import json
from collections.abc import Mapping
from functools import cache
from http.cookiejar import DefaultCookiePolicy

import httpx2

from stillskip.notify.sinks import ALERTS, TIMEOUT_S, Failure, Notification
from stillskip.redact import Url
from stillskip.runtime import http_client


@cache
def _client() -> httpx2.Client:
    """One for all webhooks, so that connections do not grow with them. It keeps no cookies."""
    client = http_client.client_for(Url.parse("http://any"), TIMEOUT_S)
    client.cookies.jar.set_policy(DefaultCookiePolicy(allowed_domains=()))
    return client


class WebhookSink:
    """A `Sink` for an HTTP endpoint."""

    alerts = ALERTS

    def __init__(self, address: str, headers: Mapping[str, str] | None = None, secret: str | None = None) -> None:
        self.address, self._url, self._headers, self._secret = address, Url.parse(address), headers or {}, secret
        self.shown = f"the webhook at {self._url.host}"

    def send(self, message: Notification) -> Failure | None:
        body, url = json.dumps(message.alert).encode(), self._url
        headers = {
            **http_client.headers_for(url),
            **self._headers,
            "Content-Type": "application/json",
            "Idempotency-Key": str(message.alert.get("key")),
        }
        if self._secret:
            headers["X-Stillskip-Signature"] = f"sha256={hmac.digest(self._secret.encode(), body, 'sha256').hex()}"
        try:
            with _client().stream("POST", http_client.address(url), content=body, headers=headers) as reply:
                if reply.is_success:
                    return None
                return Failure(f"HTTP {reply.status_code}", http_client.retryable(reply.status_code))
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            if isinstance(error, httpx2.ReadTimeout):
                return Failure(f"no answer in {TIMEOUT_S:.0f} s", retryable=True, unanswered=True)
            return Failure(http_client.describe_error(error), True)
