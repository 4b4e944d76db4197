"""What a camera's source may be if it comes through the API, and what it keeps of the one before. Pure logic."""

import re
from itertools import zip_longest
from typing import Any

from stillskip.config import Camera, validate
from stillskip.errors import SettingError
from stillskip.redact import MASK, Url

_HOST_FIRST = re.compile(r"([^/\s]*@)?([\w-]+(\.[\w-]+)+|localhost|\[[\w:]+\]|[\w-]+(?=:\d))(:\d+)?(/.*)?")


def check_source(name: str, source: Any) -> None:
    camera = validate(Camera, {"name": name, "source": source}, f"cameras.{name}.")
    if not camera.live and (_HOST_FIRST.fullmatch(source) or re.match(r"(?i)(rtsp|rtmp|http)s?\W", source)):
        raise SettingError("source", "must begin with its protocol, as in rtsp://192.0.2.10/stream1")
    if not camera.live or camera.kind == "webcam":
        problem = "must be a network URL, such as rtsp://192.0.2.10/stream1, or whip"
        raise SettingError("source", f"{problem}: the API cannot open files or devices")
    if MASK in source:
        raise SettingError("source", f"holds {MASK}, which stands for a hidden part; give it in full or leave it out")
    if not camera.kind.startswith(("http", "whep")) and re.search(r"[?&](listen|mode=(?!caller))", source):
        raise SettingError("source", "must not listen on a port; only the configuration file can do that")


def without_hidden_login(source: str) -> str:
    return source.replace(f"://{MASK}@", "://", 1)


def with_hidden_parts(source: str, earlier: str, keeps_login: bool) -> str:
    """An edit of what was shown of `earlier`, on the same server, with what was hidden there put back."""
    new, old = Url.parse(without_hidden_login(source)), Url.parse(earlier)
    (path, mark, query), (old_path, _, old_query) = new.rest.partition("?"), old.rest.partition("?")
    pairs = list(zip_longest(path.split("/"), old_path.split("/")))
    parts = [old_part if part == MASK and old_part else part for part, old_part in pairs if part is not None]
    rest = "/".join(parts) + mark + (old_query if query == MASK and old_query else query)
    login = old if keeps_login and not new.user else new
    return source if (login, rest) == (new, new.rest) and MASK not in source else _text(login, rest)


def _text(server: Url, rest: str) -> str:
    return Url(server.scheme, server.user, server.password, server.host, "").reveal() + rest
