"""Finds cameras on the network by ONVIF, and asks one for its streams."""

import asyncio
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from stillskip.errors import ConfigError, SourceError, StillskipError
from stillskip.redact import Url, scrub_reply

_LISTEN_S, _ASK_S = 3, 15
_PROFILES = 16
_ENOUGH_WIDTH = 480  # the default model sees 512 pixels


@dataclass(frozen=True)
class Device:
    """A camera that answered ONVIF's discovery."""

    address: str  # HOST:PORT
    name: str | None
    hardware: str | None


@dataclass(frozen=True)
class Stream:
    """One of the streams that an ONVIF camera offers."""

    name: str
    source: str
    codec: str
    width: int
    height: int


def _scope(scopes: list[str], kind: str) -> str | None:
    start = f"onvif://www.onvif.org/{kind}/"
    return next((unquote(scope.removeprefix(start))[:100] for scope in scopes if scope.startswith(start)), None)


def discover() -> list[Device]:
    from wsdiscovery import QName
    from wsdiscovery.discovery import ThreadedWSDiscovery

    discovery, kind = ThreadedWSDiscovery(), QName("http://www.onvif.org/ver10/network/wsdl", "NetworkVideoTransmitter")
    try:
        discovery.start()
    except OSError as error:
        raise StillskipError(f"cannot search the network: {error.strerror}") from None
    try:
        services = discovery.searchServices(types=[kind], timeout=_LISTEN_S)
    finally:
        discovery.stop()
    devices = {}
    for service in services:
        scopes = [scope.getValue() for scope in service.getScopes()]
        # A link-local IPv6 address is of no use without its interface.
        hosts = sorted((Url.parse(url).host for url in service.getXAddrs()), key=lambda host: "[" in host)
        for address in hosts[:1]:
            devices[address] = Device(address, _scope(scopes, "name"), _scope(scopes, "hardware"))
    return sorted(devices.values(), key=lambda device: device.address)


def best_first(streams: list[Stream]) -> list[Stream]:
    """The smallest sub-stream that is large enough costs least to decode. The main stream comes last."""
    largest = max((stream.width * stream.height for stream in streams), default=0)

    def rank(stream: Stream) -> tuple[bool, bool, bool, int]:
        is_main, too_small = stream.width * stream.height == largest, stream.width < _ENOUGH_WIDTH
        return is_main, too_small, stream.codec == "JPEG", -stream.width if too_small else stream.width

    return sorted(streams, key=rank)


async def _stream_of(media: Any, profile: Any) -> Stream:
    setup = {"Stream": "RTP-Unicast", "Transport": {"Protocol": "RTSP"}}
    url = Url.parse((await media.GetStreamUri({"StreamSetup": setup, "ProfileToken": profile.token})).Uri)
    encoder = profile.VideoEncoderConfiguration
    source = Url(url.scheme, "", None, url.host, url.rest).reveal()
    return Stream(str(profile.Name), source, str(encoder.Encoding), encoder.Resolution.Width, encoder.Resolution.Height)


async def streams_of(address: str, username: str, password: str) -> list[Stream]:
    import onvif

    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname or "", parts.port or 80
    except ValueError:
        host = ""
    if not re.fullmatch(r"[\w.:-]+", host):
        raise ConfigError("address must be HOST or HOST:PORT")
    camera = onvif.ONVIFCamera(
        host, port, username, password, str(Path(onvif.__file__).parent / "wsdl"), adjust_time=True
    )
    try:
        async with asyncio.timeout(_ASK_S):
            await camera.update_xaddrs()
            media = await camera.create_media_service()
            profiles = [each for each in await media.GetProfiles() if each.VideoEncoderConfiguration]
            return best_first([await _stream_of(media, profile) for profile in profiles[:_PROFILES]])
    except Exception as error:  # zeep, lxml and aiohttp each raise their own
        cause = scrub_reply(str(error)) or "it does not answer"
        if re.search(r"(?i)authori[sz]ed|401|security token", cause):
            cause = "it refuses this name and password; some cameras need an ONVIF user of their own"
        raise SourceError(f"cannot ask {host}:{port} for its streams: {cause}") from None
    finally:
        await camera.close()
