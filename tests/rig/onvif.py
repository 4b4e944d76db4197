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
><s:Header>{}</s:Header><s:Body>{}</s:Body></s:Envelope>"""
_REFUSAL = """<s:Fault><s:Code><s:Value>s:Sender</s:Value></s:Code>
<s:Reason><s:Text xml:lang="en">Sender not Authorized</s:Text></s:Reason></s:Fault>"""
_TIME = """<e:GetSystemDateAndTimeResponse><e:SystemDateAndTime><t:DateTimeType>NTP</t:DateTimeType>
<t:DaylightSavings>false</t:DaylightSavings><t:UTCDateTime><t:Time><t:Hour>1</t:Hour><t:Minute>2</t:Minute>
<t:Second>3</t:Second></t:Time><t:Date><t:Year>2020</t:Year><t:Month>1</t:Month><t:Day>1</t:Day></t:Date>
</t:UTCDateTime></e:SystemDateAndTime></e:GetSystemDateAndTimeResponse>"""
_PROFILE = """<m:Profiles token="{0}"><t:Name>{0}</t:Name><t:VideoEncoderConfiguration token="v{0}"><t:Name>v</t:Name>
<t:UseCount>1</t:UseCount><t:Encoding>H264</t:Encoding><t:Resolution><t:Width>{1}</t:Width><t:Height>{2}</t:Height>
</t:Resolution></t:VideoEncoderConfiguration></m:Profiles>"""


def _inside(name, text):
    found = re.search(rf"<(?:[\w-]+:)?{name}\b[^>]*>([^<]*)", text)
    return found[1] if found else ""


class OnvifCamera:
    """Use it only inside a network namespace. `streams` has a width, a height and a URL for each profile's name."""

    def __init__(self, host, password, streams):
        self._password, self._streams = password, streams
        self._web = Web(self._answer, host=host)
        self.address = f"{host}:{self._web.port}"
        self.instance = "1"  # counts its restarts, in its answer to a probe
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind(("", 3702))
        membership = socket.inet_aton(_GROUP) + socket.inet_aton(host)
        self._socket.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
        threading.Thread(target=self._be_found, daemon=True).start()

    def _be_found(self):
        match = f"""<d:ProbeMatches><d:ProbeMatch><a:EndpointReference><a:Address>{uuid.uuid4().urn}</a:Address>
        </a:EndpointReference><d:Types>n:NetworkVideoTransmitter</d:Types>
        <d:Scopes>onvif://www.onvif.org/name/Front%20Gate onvif://www.onvif.org/hardware/Mock-1</d:Scopes>
        <d:XAddrs>{self._web.url}/onvif/device_service</d:XAddrs><d:MetadataVersion>1</d:MetadataVersion>
        </d:ProbeMatch></d:ProbeMatches>"""
        with contextlib.suppress(OSError):
            while True:
                data, sender = self._socket.recvfrom(65536)
                header = f"""<a:MessageID>{uuid.uuid4().urn}</a:MessageID>
                <a:RelatesTo>{_inside("MessageID", data.decode())}</a:RelatesTo>
                <a:To>http://schemas.xmlsoap.org/ws/2004/08/addressing/role/anonymous</a:To>
                <a:Action>http://schemas.xmlsoap.org/ws/2005/04/discovery/ProbeMatches</a:Action>
                <d:AppSequence InstanceId="{self.instance}" MessageNumber="1"/>"""
                self._socket.sendto(_ENVELOPE.format(header, match).encode(), sender)

    def _knows_password(self, text):
        signed = base64.b64decode(_inside("Nonce", text)) + (_inside("Created", text) + self._password).encode()
        return _inside("Password", text) == base64.b64encode(hashlib.sha1(signed).digest()).decode()

    def _body(self, text):
        if "GetSystemDateAndTime" in text:
            return _TIME
        if not self._knows_password(text):
            return _REFUSAL
        if "GetCapabilities" in text:
            media = f"<t:Media><t:XAddr>{self._web.url}/onvif/media</t:XAddr></t:Media>"
            return f"<e:GetCapabilitiesResponse><e:Capabilities>{media}</e:Capabilities></e:GetCapabilitiesResponse>"
        if "GetProfiles" in text:
            profiles = "".join(_PROFILE.format(name, *stream) for name, stream in self._streams.items())
            return f"<m:GetProfilesResponse>{profiles}</m:GetProfilesResponse>"
        if "GetStreamUri" in text:
            uri = f"<t:Uri>{self._streams[_inside('ProfileToken', text)][2]}</t:Uri>"
            return f"<m:GetStreamUriResponse><m:MediaUri>{uri}</m:MediaUri></m:GetStreamUriResponse>"
        return _REFUSAL.replace("Sender not Authorized", "Action not supported")

    def _answer(self, request, _):
        body = self._body(request.raw.decode())
        status = 400 if body.startswith("<s:Fault") else 200
        return status, _ENVELOPE.format("", body).encode(), {"Content-Type": "application/soap+xml"}

    def kill(self):
        self._socket.close()
        self._web.kill()
