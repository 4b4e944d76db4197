"""Asks a running daemon for its status."""

import json
import ssl
from typing import Any

import httpx2

from stillskip.config import Settings
from stillskip.config.http_access import known_tokens
from stillskip.errors import ConfigError, StillskipError
from stillskip.runtime.http_client import describe_error


def fetch_status(settings: Settings) -> dict[str, Any]:
    if settings.http == "off":
        raise ConfigError("http is off, so the daemon has no status to ask for")
    address = settings.http.replace("0.0.0.0:", "127.0.0.1:").replace("[::]:", "[::1]:")
    trust: ssl.SSLContext | bool = True
    try:
        if settings.http_cert:  # the daemon's own certificate is the proof, whatever name it is reached by
            trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            trust.load_verify_locations(settings.http_cert)
            trust.check_hostname = False
            trust.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        url = f"{settings.http_scheme}://{address}/api/status"
        for headers in [{"Authorization": f"Bearer {token}"} for token in known_tokens(settings)] or [{}]:
            reply = httpx2.get(url, headers=headers, verify=trust, timeout=10, trust_env=False)
            if reply.status_code != 401:
                break
        if reply.status_code != 200:
            advice = (
                "it has no console; see its /metrics"
                if reply.status_code == 404
                else "give its --config or --state-dir, or its token as STILLSKIP_HTTP_TOKEN"
            )
            raise StillskipError(f"the daemon at {address} answered HTTP {reply.status_code}; {advice}")
        return reply.json()
    except (httpx2.HTTPError, OSError, json.JSONDecodeError) as error:
        raise StillskipError(f"no daemon answers at {address} ({describe_error(error)})") from None
