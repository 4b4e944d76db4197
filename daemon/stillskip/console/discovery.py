"""Finds ONVIF cameras on the local network, by WS-Discovery."""

from dataclasses import dataclass
from urllib.parse import unquote

from stillskip.errors import StillskipError
from stillskip.redact import Url

_LISTEN_S = 3


@dataclass(frozen=True)
class Device:
    """A camera that answered ONVIF's discovery."""

    address: str  # HOST:PORT
    name: str | None
    hardware: str | None


def _scope(scopes: list[str], kind: str) -> str | None:
    start = f"onvif://www.onvif.org/{kind}/"
    return next((unquote(scope.removeprefix(start))[:100] for scope in scopes if scope.startswith(start)), None)


def _uselessness(address: str) -> tuple[bool, bool]:
    """A link-local address is of no use without its interface."""
    return address.lower().startswith(("169.254.", "0.0.0.0", "[fe80:")), "[" in address


def discover() -> list[Device]:
    from wsdiscovery import QName
    from wsdiscovery.discovery import ThreadedWSDiscovery

    # Some cameras answer under the probe's own message id, and some know the type only with this prefix.
    discovery = ThreadedWSDiscovery(relates_to=True)
    kind = QName("http://www.onvif.org/ver10/network/wsdl", "NetworkVideoTransmitter", "dn")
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
        if address := min((Url.parse(url).host for url in service.getXAddrs()), key=_uselessness, default=None):
            devices[address] = Device(address, _scope(scopes, "name"), _scope(scopes, "hardware"))
    return sorted(devices.values(), key=lambda device: device.address)
