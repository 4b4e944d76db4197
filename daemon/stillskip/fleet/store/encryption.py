"""A document's stored form. One with a secret is encrypted whole, so that its password cannot be sent elsewhere."""

import base64
import json
import re
from typing import Any

from blake3 import blake3
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from stillskip.config import Camera, Trait, Watch, settings_with
from stillskip.coord.rpc import decrypt, encrypt
from stillskip.errors import ConfigError
from stillskip.fleet.store.documents import Body, Document, Key
from stillskip.redact import MASK, Url

_VERSION = 1
ADDRESS_KEYS = settings_with(Trait.ADDRESS, Camera, Watch)
SECRET_KEYS = settings_with(Trait.SECRET, Camera, Watch) - ADDRESS_KEYS - {"source"}  # which `Url` masks
_OWN_NAMES = ("zones", "schema")  # tables whose keys are the user's, and so name no secret
# The host of these services is a server's, and no key. A sub-domain may still be one.
_ON_A_SERVER = ("http", "ntfy", "gotify", "mailto", "matrix", "json", "form", "xml", "hassio", "apprise", "mmost")
_SERVER = re.compile(r"(\d+(?:\.\d+){3}(?::\d+)?)|(?:[\w-]+\.)*([\w-]+\.[a-zA-Z]{2,12}(?::\d+)?)")
# Any other address may be a key in itself, as a chat service's webhook is.
_PLAIN_ADDRESS = re.compile(r"mqtt|https?://[\w.:\[\]-]+(/[a-z]{0,10}|/v\d)?/?")


def _masked_address(address: str) -> str:
    """Enough to tell it from others: its service, its server's address or domain, and a few digits of its digest."""
    scheme, _, tail = address.partition("://")
    server = _SERVER.fullmatch(re.split("[/?#]", tail)[0].rpartition("@")[2])
    is_shown = server and scheme.lower().startswith(_ON_A_SERVER) and "@" not in tail.partition("/")[2]
    place = f"{server[1] or server[2]}/" if server and is_shown else ""
    return f"{scheme[:20]}://{place}{MASK}{blake3(address.encode()).hexdigest(2)}"


def masked(value: Any, key: str = "") -> Any:
    """Without secrets, at any depth."""
    if key in SECRET_KEYS and value:
        return MASK
    if key in ADDRESS_KEYS and isinstance(value, str) and not _PLAIN_ADDRESS.fullmatch(value):
        return _masked_address(value)
    if isinstance(value, dict) and key not in _OWN_NAMES:
        return {name: masked(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [masked(item, key) for item in value]
    if key == "source" and isinstance(value, str) and "://" in value:
        shown = repr(Url.parse(value))
        return shown if MASK in shown else value
    return value


def has_masks(value: Any, key: str = "") -> bool:
    """Whether it has come out of `masked`, and lost a secret there."""
    if isinstance(value, dict) and key not in _OWN_NAMES:
        return any(has_masks(item, name) for name, item in value.items())
    if isinstance(value, list):
        return any(has_masks(item, key) for item in value)
    return value == MASK if key in SECRET_KEYS else key in (*ADDRESS_KEYS, "source") and MASK in str(value)


def revision_of(text: str) -> int:
    """0 if it is no document."""
    number = text.partition(" ")[0]
    return int(number) if number.isascii() and number.isdigit() and len(number) <= 16 else 0


class DocumentCipher:
    """The codec between a document and its stored text, which encrypts one that has a secret."""

    def __init__(self, secret: str | None) -> None:
        self._cipher = None
        if secret is not None:
            self._cipher = AESGCM(blake3(secret.encode(), derive_key_context="stillskip fleet documents 1").digest())

    @property
    def has_key(self) -> bool:
        return self._cipher is not None

    def encode(self, key: Key, revision: int, body: Body | None) -> Document:
        stored: dict[str, Any] = {"v": _VERSION, "body": masked(body)}
        if stored["body"] != body:
            if self._cipher is None:
                whose = "the defaults hold" if key.camera == "*" else f"camera {key.camera} holds"
                raise ConfigError(f"{whose} a secret, which is stored only encrypted: set fleet_key or fleet_key_file")
            sealed = encrypt(self._cipher, json.dumps(body).encode(), str(key).encode())
            stored["sealed"] = base64.b64encode(sealed).decode()
        return Document(revision, body, f"{revision} {json.dumps(stored)}")

    def open(self, key: Key, text: str) -> Document:
        """Raises `ValueError` if it is no document of ours."""
        revision, stored = revision_of(text), json.loads(text.partition(" ")[2])
        if (
            not isinstance(stored, dict)
            or stored.get("v") != _VERSION
            or not isinstance(stored.get("body") or {}, dict)
        ):
            raise ValueError("it is damaged, or of a later version")
        if "sealed" not in stored:
            return Document(revision, stored.get("body"), text)
        try:
            if self._cipher is not None:
                data = decrypt(self._cipher, base64.b64decode(str(stored["sealed"])), str(key).encode())
                return Document(revision, json.loads(data), text)
        except InvalidTag:
            pass
        return Document(revision, stored.get("body"), text, locked=True)
