"""Asks an ONVIF camera for its streams.

It takes five calls of SOAP. The ONVIF libraries have neither HTTP Digest nor Media2, the newer media service, in which
alone some cameras describe H.265.
"""

import base64
import hashlib
import re
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import httpx2

from stillskip.errors import LoginRefused, SettingError, SourceError
from stillskip.redact import Url, scrub_reply
from stillskip.runtime import http_client

_DEVICE = "http://www.onvif.org/ver10/device/wsdl"
_MEDIA, _MEDIA2 = "http://www.onvif.org/ver10/media/wsdl", "http://www.onvif.org/ver20/media/wsdl"
_SCHEMA = "http://www.onvif.org/ver10/schema"
_WSS = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss"
_DEVICE_PATH = "/onvif/device_service"
_CALL_S, _ALL_CALLS_S, _REPLY_BYTES, _PROFILES = 6, 30, 4 * 2**20, 64
_ENOUGH_WIDTH = 480  # the default model sees 512 pixels
_WRONG_LOGIN = "it refuses this name and password; some cameras need an ONVIF user of their own"
_NOT_ONVIF = "what answers there is not ONVIF; check the port, and that ONVIF is turned on in the camera"


@dataclass(frozen=True)
class Stream:
    """One of the streams that an ONVIF camera offers. A camera may not say what is in it."""

    name: str
    source: str
    codec: str | None
    width: int | None
    height: int | None


def best_first(streams: list[Stream]) -> list[Stream]:
    """The smallest sub-stream that is large enough costs least to decode. Then comes the main stream."""

    def pixels(stream: Stream) -> int:
        return (stream.width or 0) * (stream.height or 0)

    def rank(stream: Stream) -> tuple[bool, bool, bool, bool, int]:
        width = stream.width or 0
        is_main, too_small = pixels(stream) == max(map(pixels, streams)), width < _ENOUGH_WIDTH
        return not width, is_main, too_small, stream.codec == "JPEG", -width if too_small else width

    return sorted(streams, key=rank)


def _text(element: ElementTree.Element | None, *names: str) -> str:
    """Of the first element that lies within those of these names, in whichever namespace."""
    path = "." + "".join(f"//{{*}}{name}" for name in names)
    return "" if element is None else (element.findtext(path) or "").strip()


def _side(encoder: ElementTree.Element | None, name: str) -> int | None:
    pixels = _text(encoder, "Resolution", name)
    return int(pixels) if re.fullmatch(r"[0-9]{1,5}", pixels) else None


class OnvifCamera:
    """A client for one camera. Whatever address the camera gives as its own, it is asked at the host that was typed."""

    def __init__(self, client: httpx2.Client, device: httpx2.URL, username: str, password: str) -> None:
        self._client, self._device, self._username, self._password = client, device, username, password
        self._clock_lead = timedelta()  # a login is signed with the camera's time
        self._deadline = time.monotonic() + _ALL_CALLS_S

    def _username_token(self) -> str:
        nonce, created = secrets.token_bytes(16), f"{datetime.now(UTC) + self._clock_lead:%Y-%m-%dT%H:%M:%SZ}"
        digest = base64.b64encode(hashlib.sha1(nonce + (created + self._password).encode()).digest()).decode()
        return (
            f'<Security xmlns="{_WSS}-wssecurity-secext-1.0.xsd"><UsernameToken>'
            f"<Username>{escape(self._username)}</Username>"
            f'<Password Type="{_WSS}-username-token-profile-1.0#PasswordDigest">{digest}</Password>'
            f'<Nonce EncodingType="{_WSS}-soap-message-security-1.0#Base64Binary">{base64.b64encode(nonce).decode()}'
            f'</Nonce><Created xmlns="{_WSS}-wssecurity-utility-1.0.xsd">{created}</Created></UsernameToken></Security>'
        )

    def _post(self, url: httpx2.URL, action: str, envelope: str) -> tuple[int, bytes]:
        headers, content = {"Content-Type": f'application/soap+xml; charset=utf-8; action="{action}"'}, b""
        if time.monotonic() > self._deadline:
            raise SourceError(f"it has not answered everything within {_ALL_CALLS_S} s")
        try:
            with self._client.stream("POST", url, content=envelope.encode(), headers=headers) as reply:
                for chunk in reply.iter_bytes():
                    if len(content := content + chunk) > _REPLY_BYTES or time.monotonic() > self._deadline:
                        raise SourceError(_NOT_ONVIF)
                return reply.status_code, content
        except (httpx2.HTTPError, NotImplementedError) as error:
            raise SourceError(http_client.describe_error(error).lower()) from None

    def _call(
        self, url: httpx2.URL, service: str, operation: str, arguments: str = "", signed: bool = True
    ) -> ElementTree.Element:
        header = f"<s:Header>{self._username_token()}</s:Header>" if signed and self._username else ""
        body = f'<s:Body><{operation} xmlns="{service}" xmlns:t="{_SCHEMA}">{arguments}</{operation}></s:Body>'
        envelope = f'<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope">{header}{body}</s:Envelope>'
        status, content = self._post(url, f"{service}/{operation}", envelope)
        if status in (401, 403):
            raise LoginRefused(_WRONG_LOGIN)
        try:
            reply = ElementTree.fromstring(content.strip())
        except (ElementTree.ParseError, LookupError, ValueError):
            raise SourceError(_NOT_ONVIF) from None
        if (fault := reply.find(".//{*}Fault")) is not None:
            if re.search(r"(?i)authori[sz]ed|authenticat|security token", " ".join(fault.itertext())):
                raise LoginRefused(_WRONG_LOGIN)
            raise SourceError(f"it refuses to answer: {scrub_reply(_text(fault, 'Text')) or 'it gives no reason'}")
        if (response := reply.find(f".//{{*}}{operation}Response")) is None:
            raise SourceError(_NOT_ONVIF)
        return response

    def _read_clock(self) -> None:
        """One that gives no time in UTC, or none without a login, is taken to have ours."""
        with suppress(SourceError, ValueError, OverflowError):
            reply = self._call(self._device, _DEVICE, "GetSystemDateAndTime", signed=False)
            parts = (_text(reply, "UTCDateTime", each) for each in ("Year", "Month", "Day", "Hour", "Minute", "Second"))
            self._clock_lead = datetime.strptime(f"{' '.join(parts)} Z", "%Y %m %d %H %M %S %z") - datetime.now(UTC)

    def _media_services(self) -> dict[str, str]:
        """Their addresses, as the camera has them, the newer first."""
        found = {}
        try:
            reply = self._call(self._device, _DEVICE, "GetServices", "<IncludeCapability>false</IncludeCapability>")
            found = {_text(each, "Namespace"): _text(each, "XAddr") for each in reply.iterfind("{*}Service")}
        except LoginRefused:
            raise
        except SourceError:
            pass  # it is older than ONVIF 2.0, or the next call fails in the same way
        if not found.get(_MEDIA) and not found.get(_MEDIA2):
            reply = self._call(self._device, _DEVICE, "GetCapabilities", "<Category>All</Category>")
            found = {_MEDIA: _text(reply, "Media", "XAddr")}
        return {service: found[service] for service in (_MEDIA2, _MEDIA) if found.get(service)}

    def _profiles(self, service: str, address: str) -> tuple[httpx2.URL, list[ElementTree.Element]]:
        """The service is looked for at the port that was typed, which may be forwarded, and then at its own."""
        try:
            named = httpx2.URL(address)
            urls = dict.fromkeys([self._device.join(named.path), named.copy_with(host=self._device.host)])
        except httpx2.InvalidURL:
            raise SourceError("it gives no valid address for its streams") from None
        problems, arguments = [], "<Type>All</Type>" if service == _MEDIA2 else ""
        for url in (url for url in urls if url.host == self._device.host):
            try:
                return url, self._call(url, service, "GetProfiles", arguments).findall("{*}Profiles")[:_PROFILES]
            except LoginRefused:
                raise
            except SourceError as error:
                problems.append(error)
        raise problems[0]

    def _stream(self, url: httpx2.URL, service: str, profile: ElementTree.Element) -> Stream:
        setup = "<StreamSetup><t:Stream>RTP-Unicast</t:Stream><t:Transport><t:Protocol>RTSP</t:Protocol></t:Transport>"
        setup = "<Protocol>RTSP</Protocol>" if service == _MEDIA2 else f"{setup}</StreamSetup>"
        token = f"<ProfileToken>{escape(profile.get('token', ''))}</ProfileToken>"
        given = Url.parse(_text(self._call(url, service, "GetStreamUri", setup + token), "Uri"))
        if not given.host:
            raise SourceError("it gives no address for its stream")
        host, port = self._device.host, re.search(r"(:\d+)?$", given.host)
        place = (f"[{host}]" if ":" in host else host) + (port[0] if port else "")
        source = Url(given.scheme, "", None, place, given.rest).reveal()
        encoder = profile.find(".//{*}VideoEncoder" if service == _MEDIA2 else "{*}VideoEncoderConfiguration")
        name, codec = _text(profile, "Name") or profile.get("token", ""), _text(encoder, "Encoding") or None
        return Stream(name[:100], source, codec, _side(encoder, "Width"), _side(encoder, "Height"))

    def streams(self) -> list[Stream]:
        """A service or a profile that fails is passed over, unless all do."""
        self._read_clock()
        problems: list[SourceError] = []
        for service, address in self._media_services().items():
            streams, profiles = [], list[ElementTree.Element]()
            try:
                url, profiles = self._profiles(service, address)
            except SourceError as error:
                problems.append(error)
            for profile in profiles:
                try:
                    streams.append(self._stream(url, service, profile))
                except SourceError as error:
                    problems.append(error)
            if streams:
                return best_first(streams)
        if problems:
            raise problems[0]
        return []


def _device_url(address: str) -> httpx2.URL:
    with suppress(ValueError, httpx2.InvalidURL):
        parts = urlsplit(address.strip() if "://" in address else f"http://{address.strip()}")
        if parts.scheme in ("http", "https") and re.fullmatch(r"[\w.:-]+", parts.hostname or ""):
            path = parts.path if parts.path.strip("/") else _DEVICE_PATH
            return httpx2.URL(scheme=parts.scheme, host=parts.hostname, port=parts.port, path=path)
    raise SettingError("address", "must be HOST or HOST:PORT")


def streams_of(address: str, username: str, password: str) -> list[Stream]:
    """Best first. Neither kind of login sends the password itself, so a camera's own certificate is taken."""
    device, digest = _device_url(address), httpx2.DigestAuth(username, password) if username else None
    with httpx2.Client(auth=digest, timeout=_CALL_S, verify=False, trust_env=False) as client:
        try:
            return OnvifCamera(client, device, username, password).streams()
        except SourceError as error:
            raise SourceError(f"cannot ask {device.netloc.decode()} for its streams: {error}") from None
