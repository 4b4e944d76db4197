"""Keeps secrets out of text. Errors are built without them; `scrub` is the net under that."""

import base64
import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

MASK = "***"
_secrets: frozenset[str] = frozenset()
_USERINFO = re.compile(r"(\b[a-z][a-z0-9+]{1,20}://)\S{0,1024}@", re.IGNORECASE)
_REAL_HOST = re.compile(r"(localhost|[\w-]+(\.[\w-]+)+|\[[\da-fA-F:.%\w]+\])(:\d+)?")


def remember(secret: str | None) -> None:
    """From now on `scrub` hides `secret`. Shorter ones than this would only mangle ordinary words."""
    global _secrets
    if secret and len(secret) >= 4:
        _secrets |= {secret, quote(secret, safe="", errors="surrogateescape")}


def scrub(text: str) -> str:
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return _USERINFO.sub(rf"\1{MASK}@", text)


@dataclass(frozen=True, repr=False)
class Url:
    """A URL as people paste it: the password may hold any character, quoted or not."""

    scheme: str
    user: str
    password: str | None
    host: str  # with the port, or several of both
    rest: str  # path and query

    @classmethod
    def parse(cls, text: str) -> "Url":
        scheme, _, tail = text.partition("://")
        authority = re.split("[/?#]", tail, maxsplit=1)[0]
        # An '@' further on ends the password, unless a real host has come by then or no password has begun.
        settled = _REAL_HOST.fullmatch(authority.rpartition("@")[2]) or ":" not in authority
        if "@" not in authority and not authority.startswith("[") and not authority.rpartition(":")[2].isdigit():
            settled = ":" not in authority
        userinfo = (authority if settled else tail).rpartition("@")[0]
        tail = tail[len(userinfo) :].removeprefix("@")
        host = re.split("[/?#]", tail, maxsplit=1)[0]
        user, colon, password = userinfo.partition(":")
        decoded = unquote(password, errors="surrogateescape") if colon else None
        remember(password)
        remember(decoded)
        return cls(scheme.lower(), unquote(user), decoded, host, tail[len(host) :])

    def basic_authorization(self) -> str:
        """The value of an HTTP Authorization header for this URL's user and password."""
        login = f"{self.user}:{self.password or ''}".encode(errors="surrogateescape")
        remember(encoded := base64.b64encode(login).decode())  # a server may quote it in an error
        return f"Basic {encoded}"

    def reveal(self) -> str:
        parts = [self.user] if self.password is None else [self.user, self.password]
        userinfo = ":".join(quote(part, safe="!$&'()*,;=", errors="surrogateescape") for part in parts)
        return f"{self.scheme}://{userinfo}{'@' if userinfo else ''}{self.host}{self.rest}"

    def __repr__(self) -> str:
        """Without the places where cameras put secrets: the query, and path parts that look like keys."""
        path, query, _ = self.rest.partition("?")
        parts = [MASK if re.search(r"[=&]|[A-Za-z\d]{16}", part) else part for part in path.split("/")]
        if self.scheme.startswith("rtmp") and len(parts) > 2:
            parts[-1] = MASK
        login = f"{MASK}@" if self.user or self.password else ""
        host = re.sub(r":(?!\d+(,|$))[^\]]*$", f":{MASK}", self.host)  # a password whose '@' was forgotten
        return f"{self.scheme}://{login}{host}{'/'.join(parts)}{query and '?' + MASK}"
