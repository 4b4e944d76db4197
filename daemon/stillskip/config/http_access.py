"""The token and the certificate that guard a process's HTTP server."""

import os
import ssl
from pathlib import Path

from stillskip.addresses import is_loopback
from stillskip.config.fields import read_secret
from stillskip.config.settings import Settings
from stillskip.errors import ConfigError
from stillskip.runtime import generated_secret

TOKEN_FILE = "http-token"

UNITS_STATE = Path("/var/lib")


def configured_token(settings: Settings) -> str | None:
    return read_secret("http_token", settings.http_token, settings.http_token_file)


def check_exposure(settings: Settings) -> None:
    if settings.http != "off" and not is_loopback(settings.http_address[0]) and not configured_token(settings):
        raise ConfigError(f"http {settings.http} is not a loopback address, so it needs http_token or http_token_file")


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    if settings.http_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.http_cert, settings.http_key)
    except OSError as error:
        raise ConfigError(f"cannot use http_cert and http_key: {error.strerror}") from None
    return context


def known_tokens(settings: Settings) -> list[str]:
    """For a command beside a running console, the likeliest first. Each systemd unit has its own state folder."""
    if configured := configured_token(settings):
        return [configured]
    folders = [settings.state_path]
    if settings.state_dir is None and is_loopback(settings.http_address[0]):
        folders += sorted(UNITS_STATE.glob("stillskip*"))
    paths = [folder / TOKEN_FILE for folder in folders if os.access(folder / TOKEN_FILE, os.R_OK)]
    return list(filter(None, (read_secret("http_token", None, path) for path in paths)))


def server_token(settings: Settings) -> str:
    """The configured one, or else one that is kept in the state folder."""
    check_exposure(settings)
    return configured_token(settings) or generated_secret(settings.state_path / TOKEN_FILE)


def health_token(settings: Settings) -> str | None:
    """Of a worker or an archiver, which need not be able to read the token while they serve nothing."""
    return None if settings.worker_http == "off" else configured_token(settings)
