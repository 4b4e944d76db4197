"""Asks a running daemon for its status."""

import ssl
from typing import Any

import aiohttp

from stillskip.config import Settings
from stillskip.errors import ConfigError, StillskipError
from stillskip.web.access import configured_token


async def fetch_status(settings: Settings) -> dict[str, Any]:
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
        headers = {"Authorization": f"Bearer {token}"} if (token := configured_token(settings)) else {}
        url = f"http{'s' * bool(settings.http_cert)}://{address}/api/status"
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(10)) as client,
            client.get(url, headers=headers, ssl=trust) as reply,
        ):
            if reply.status != 200:
                raise StillskipError(
                    f"the daemon at {address} answered HTTP {reply.status}; is STILLSKIP_HTTP_TOKEN set and right?"
                )
            return await reply.json()
    except (aiohttp.ClientError, OSError) as error:
        raise StillskipError(f"no daemon answers at {address} ({type(error).__name__})") from None
