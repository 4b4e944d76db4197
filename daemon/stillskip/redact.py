"""Keeps secrets out of text. Errors are built without them; `scrub` is the net under that."""

import base64
import json
import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

MASK = "***"
_secrets: frozenset[str] = frozenset()
_USERINFO = re.compile(r"(\b[a-z][a-z0-9+]{1,20}://)\S{0,1024}@", re.IGNORECASE)
_REAL_HOST = re.compile(r"(localhost|[\w-]+(\.[\w-]+)+|\[[\da-fA-F:.%\w]+\])(:\d+)?")
# Masking one of these wherever it occurs would mangle messages, and the holes would spell it out.
_ORDINARY = re.compile(r"[A-Z]?[a-z]{1,15}|[A-Z]{1,16}|[\d.]{1,9}|.{1,5}", re.DOTALL)
_KEY = r"(?:pass(?:word|wd|phrase|code)?|pwd|psw|pw|loginpas|token|key|secret|auth|sign(?:ature)?)="
_SECRET_IN_PATH = re.compile(rf"(?i){_KEY}([^&]*)")
_AFTER_A_LOGIN = re.compile(r"(?i)\b(basic|bearer|digest) +[^\s\"']+")


def remember(secret: str | None) -> None:
    """From now on `scrub` hides `secret`, also as a URL or JSON would write it."""
    global _secrets
    if secret and secret not in _secrets:
        _secrets |= {secret, quote(secret, safe="", errors="surrogateescape"), json.dumps(secret)[1:-1]}


def scrub(text: str) -> str:
    """A secret that could be an ordinary word or number is hidden only where a secret would stand."""
    for secret in sorted((secret for secret in _secrets if secret in text), key=len, reverse=True):
        if _ORDINARY.fullmatch(secret):
            text = re.sub(rf"((?i:{_KEY}|\bbearer )){re.escape(secret)}(?!\w)", rf"\1{MASK}", text)
        else:
            text = text.replace(secret, MASK)
    return _USERINFO.sub(rf"\1{MASK}@", text)


def _hide_words_of(url: "Url", text: str) -> str:
    """Any word of its login, path or query may be a key. Words outlast every way of quoting what lies between them."""
    whole = f"{url.user} {url.password or ''} {url.rest}"
    spellings = whole, unquote(whole), json.dumps(unquote(whole))
    words = {word for each in spellings for word in re.findall(r"[^\W_]+", each)} - {"v1"}
    patterns = (word if len(word) >= 4 else rf"(?<![^\W_]){word}(?![^\W_])" for word in sorted(words, key=len)[::-1])
    return re.sub("|".join(patterns), MASK, text, flags=re.IGNORECASE) if words else text


def scrub_reply(text: str, asked: "Url | None" = None) -> str:
    """One short line of what another server said, which may quote our request in any way."""
    text = _AFTER_A_LOGIN.sub(rf"\1 {MASK}", scrub(text))
    for secret in sorted((secret for secret in _secrets if len(secret) >= 4), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return " ".join((_hide_words_of(asked, text) if asked else text).split())[:300]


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
        place = authority.rpartition("@")[2]
        settled = _REAL_HOST.fullmatch(place) or ":" not in authority
        is_host = ":" not in place or place.rpartition(":")[2].isdigit()
        if "@" not in authority and not authority.startswith("[") and not is_host:
            settled = False
        # Nor is it one that comes after `password=`, in a path or query.
        key = _SECRET_IN_PATH.search(tail, len(authority))
        before_key = tail[: key.start()] if key and (is_host or "@" in tail[: key.start()]) else tail
        userinfo = (authority if settled else before_key).rpartition("@")[0]
        tail = tail[len(userinfo) :].removeprefix("@")
        host = re.split("[/?#]", tail, maxsplit=1)[0]
        user, colon, password = userinfo.partition(":")
        decoded = unquote(password, errors="surrogateescape") if colon else None
        remember(password)
        remember(decoded)
        for value in _SECRET_IN_PATH.findall(tail[len(host) :]):
            remember(value)
            remember(unquote(value, errors="surrogateescape"))
        return cls(scheme.lower(), unquote(user), decoded, host, tail[len(host) :])

    @property
    def has_secret_in_path(self) -> bool:
        """Or in its query."""
        return _SECRET_IN_PATH.search(self.rest) is not None

    @property
    def doubt(self) -> str | None:
        """How to write a password in the path or query that a camera may misread."""
        advice = "a password in the URL's path or query seems to hold {0}; if so, write that as {1}"
        for match in _SECRET_IN_PATH.finditer(self.rest):
            if re.match(r"&[^&=]*(&|$)|&[^&=]*[^\w.&=-]", self.rest[match.end() :]):
                return advice.format("'&'", "%26")
            for sign, written in {"+": "%2B", "%": "%25", ";": "%3B"}.items():
                if sign in re.sub(
                    r"%(2[0-9A-Fa-f]|3[A-Fa-f]|40|[57][B-Fb-f]|60|[C-F][0-9A-F]|[89AB][0-9A-F])", "", match[1]
                ):
                    return advice.format(repr(sign), written)
        return None

    def basic_authorization(self) -> str:
        """The value of an HTTP Authorization header for this URL's user and password."""
        login = f"{self.user}:{self.password or ''}".encode(errors="surrogateescape")
        remember(encoded := base64.b64encode(login).decode())  # a server may quote it in an error
        return f"Basic {encoded}"

    def reveal(self) -> str:
        parts = [self.user] if self.password is None else [self.user, self.password]
        userinfo = ":".join(quote(part, safe="!$&'()*,;=", errors="surrogateescape") for part in parts)
        # In a password, '#' is no fragment. A space would end the request's line.
        rest = self.rest
        if self.scheme.startswith(("http", "whep")):
            rest = _SECRET_IN_PATH.sub(lambda match: match[0].replace("#", "%23"), rest)
        if self.scheme.startswith(("http", "whep", "rtsp")):
            rest = rest.replace(" ", "%20")
        return f"{self.scheme}://{userinfo}{'@' if userinfo else ''}{self.host}{rest}"

    def __repr__(self) -> str:
        """Without the places where cameras put secrets: the query, and path parts that look like keys."""
        path, query, _ = self.rest.partition("?")
        parts = [MASK if re.search(r"[=&]|[A-Za-z\d]{16}", part) else part for part in path.split("/")]
        if secret := _SECRET_IN_PATH.search(path):  # it may hold slashes
            parts = parts[: path.count("/", 0, secret.start()) + 1]
        if self.scheme.startswith("rtmp") and len(parts) > 2:
            parts[-1] = MASK
        login = f"{MASK}@" if self.user or self.password else ""
        host = re.sub(r":(?!\d+(,|$))[^\]]*$", f":{MASK}", self.host)  # a password whose '@' was forgotten
        return f"{self.scheme}://{login}{host}{'/'.join(parts)}{query and '?' + MASK}"
