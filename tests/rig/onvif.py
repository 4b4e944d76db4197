"""A mock ONVIF camera: it answers WS-Discovery's probe, and gives its streams to the right user."""

import base64
import contextlib
import hashlib
import re
import socket
import threading
import uuid

from rig.servers import Web

_GROUP = "239.255.255.250"
_ENVELOPE = """<?xml version="1.0"?><s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope"
 xmlns:a="http://schemas.xmlsoap.org/ws/2004/08/addressing" xmlns:d="http://schemas.xmlsoap.org/ws/2005/04/discovery"
 xmlns:n="http://www.onvif.org/ver10/network/wsdl" xmlns:t="http://www.onvif.org/ver10/schema"
 xmlns:e="http://www.onvif.org/ver10/device/wsdl" xmlns:m="http://www.onvif.org/ver10/media/wsdl"
 xmlns:m2="http://www.onvif.org/ver20/media/wsdl"><s:Header>{}</s:Header><s:Body>{}</s:Body></s:Envelope>"""
_REFUSAL = """<s:Fault><s:Code><s:Value>s:Sender</s:Value></s:Code>
<s:Reason><s:Text xml:lang="en">Sender not Authorized</s:Text></s:Reason></s:Fault>"""
_TIME = """<e:GetSystemDateAndTimeResponse><e:SystemDateAndTime><t:DateTimeType>NTP</t:DateTimeType>
<t:DaylightSavings>false</t:DaylightSavings><t:UTCDateTime><t:Time><t:Hour>1</t:Hour><t:Minute>2</t:Minute>
<t:Second>3</t:Second></t:Time><t:Date><t:Year>2020</t:Year><t:Month>1</t:Month><t:Day>1</t:Day></t:Date>
</t:UTCDateTime></e:SystemDateAndTime></e:GetSystemDateAndTimeResponse>"""
_ENCODER = """<{0} token="v"><t:Name>v</t:Name><t:Encoding>{1}</t:Encoding><t:Resolution><t:Width>{2}</t:Width>
<t:Height>{3}</t:Height></t:Resolution></{0}>"""
_MEDIA = {"m": "http://www.onvif.org/ver10/media/wsdl", "m2": "http://www.onvif.org/ver20/media/wsdl"}


def _inside(name, text):
    found = re.search(rf"<(?:[\w-]+:)?{name}\b[^>]*>([^<]*)", text)
    return found[1] if found else ""


class OnvifCamera:
    """`streams` has a width, a height and a URL for each profile's name. Its clock says 2020.

    With a `host`, it can be discovered there: do that only inside a network namespace. `quirks` are those of real ones.
    """

    def __init__(self, host, password, streams, quirks=()):
        self._password, self._streams, self.quirks = password, streams, set(quirks)
        self._web = Web(self._answer)
        self.address = f"127.0.0.1:{self._web.port}"
        self.instance = "1"  # counts its restarts, in its answer to a probe
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        if host:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self._socket.bind(("", 3702))
            membership = socket.inet_aton(_GROUP) + socket.inet_aton(host)
            self._socket.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
            threading.Thread(target=self._be_found, daemon=True).start()

    def _be_found(self):
        """It answers under the probe's own id, only to the prefix dn, and with a link-local address first."""
        match = f"""<d:ProbeMatches><d:ProbeMatch><a:EndpointReference><a:Address>{uuid.uuid4().urn}</a:Address>
        </a:EndpointReference><d:Types>n:NetworkVideoTransmitter</d:Types>
        <d:Scopes>onvif://www.onvif.org/name/Front%20Gate onvif://www.onvif.org/hardware/Mock-1</d:Scopes>
        <d:XAddrs>http://169.254.7.7/onvif/device_service {self._web.url}/onvif/device_service</d:XAddrs>
        <d:MetadataVersion>1</d:MetadataVersion></d:ProbeMatch></d:ProbeMatches>"""
        with contextlib.suppress(OSError):
            while True:
                data, sender = self._socket.recvfrom(65536)
                probe = _inside("MessageID", data.decode())
                header = f"""<a:MessageID>{probe}</a:MessageID><a:RelatesTo>{probe}</a:RelatesTo>
                <a:To>http://schemas.xmlsoap.org/ws/2004/08/addressing/role/anonymous</a:To>
                <a:Action>http://schemas.xmlsoap.org/ws/2005/04/discovery/ProbeMatches</a:Action>
                <d:AppSequence InstanceId="{self.instance}" MessageNumber="1"/>"""
                if b"dn:NetworkVideoTransmitter" in data:
                    self._socket.sendto(_ENVELOPE.format(header, match).encode(), sender)

    def _knows_password(self, text):
        created = _inside("Created", text)
        signed = base64.b64decode(_inside("Nonce", text)) + (created + self._password).encode()
        is_on_time = created.startswith("2020-01-01T01:02") or self.quirks & {"local time", "time needs a login"}
        return is_on_time and _inside("Password", text) == base64.b64encode(hashlib.sha1(signed).digest()).decode()

    def _has_digest(self, request):
        given = dict(re.findall(r'(\w+)="([^"]*)"', request.headers.get("Authorization", "")))

        def md5(*parts):
            return hashlib.md5(":".join(parts).encode()).hexdigest()

        return given.get("response") == md5(md5("me", "cam", self._password), "once", md5("POST", request.path))

    def _profile(self, prefix, name, width, height, _):
        encoder = _ENCODER.format("t:VideoEncoderConfiguration", "H264", width, height)
        if prefix == "m2":
            encoder = (
                f"<m2:Configurations>{_ENCODER.format('m2:VideoEncoder', 'H265', width, height)}</m2:Configurations>"
            )
        elif self.quirks & {"media2", "no encoders"}:
            encoder = ""
        return f'<{prefix}:Profiles token="{name}"><t:Name>{name}</t:Name>{encoder}</{prefix}:Profiles>'

    def _body(self, request, text):
        own, prefix = "http://0.0.0.0:1" if "forwarded" in self.quirks else self._web.url, request.path.split("/")[-1]
        if "GetSystemDateAndTime" in text:
            return _TIME.replace("UTCDateTime", "LocalDateTime") if "local time" in self.quirks else _TIME
        if "digest" not in self.quirks and not self._knows_password(text):
            return _REFUSAL
        if "GetServices" in text and "media2" in self.quirks:
            service = "<e:Service><e:Namespace>{}</e:Namespace><e:XAddr>{}/onvif/{}</e:XAddr></e:Service>"
            services = "".join(service.format(namespace, own, name) for name, namespace in _MEDIA.items())
            return f"<e:GetServicesResponse>{services}</e:GetServicesResponse>"
        if "GetCapabilities" in text:
            media = f"<t:Media><t:XAddr>{own}/onvif/m</t:XAddr></t:Media>"
            return f"<e:GetCapabilitiesResponse><e:Capabilities>{media}</e:Capabilities></e:GetCapabilitiesResponse>"
        if "GetProfiles" in text and f'"{_MEDIA[prefix]}"' in text:
            profiles = "".join(self._profile(prefix, name, *stream) for name, stream in self._streams.items())
            return f"<{prefix}:GetProfilesResponse>{profiles}</{prefix}:GetProfilesResponse>"
        if "GetStreamUri" in text and (url := self._streams[_inside("ProfileToken", text)][2]):
            uri = f"<m2:Uri>{url}</m2:Uri>" if prefix == "m2" else f"<m:MediaUri><t:Uri>{url}</t:Uri></m:MediaUri>"
            return f"<{prefix}:GetStreamUriResponse>{uri}</{prefix}:GetStreamUriResponse>"
        return _REFUSAL.replace("Sender not Authorized", "Action not supported")

    def _answer(self, request, _):
        text = request.raw.decode()
        if "digest" in self.quirks and not self._has_digest(request):
            return 401, b"<html>Unauthorized", {"WWW-Authenticate": 'Digest realm="cam", nonce="once"'}
        if "time needs a login" in self.quirks and "GetSystemDateAndTime" in text:
            return 401, b""
        body = self._body(request, text)
        status = 400 if body.startswith("<s:Fault") else 200
        return status, _ENVELOPE.format("", body).encode(), {"Content-Type": "application/soap+xml"}

    def kill(self):
        self._socket.close()
        self._web.kill()
