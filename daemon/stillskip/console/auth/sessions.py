"""Cookies, and links that sign the owner in. Both are encrypted under the token, so any console takes them."""

import base64
import json
import secrets
import time
from dataclasses import dataclass

from blake3 import blake3
from cryptography.fernet import Fernet, InvalidToken

LINK_S = 3600


@dataclass(frozen=True)
class Session:
    """What a cookie says about who has signed in."""

    id: str
    user: str
    stamp: str  # of the account, when it began
    expires_s: float


def _padded(signed: str) -> str:
    """A ticket has no = at its end, which a cookie would have to quote, and a chat would leave out of a link."""
    return signed + "=" * (-len(signed) % 4)


class Sessions:
    """The issuer and checker of session cookies and sign-in links."""

    def __init__(self, token: str) -> None:
        def key(purpose: str) -> bytes:
            return blake3(token.encode(), derive_key_context=f"stillskip console {purpose} 1").digest()

        self._cookies, self._links = (Fernet(base64.urlsafe_b64encode(key(each))) for each in ("cookies", "links"))
        # A browser keeps cookies by host, whatever the port, and one host may have several consoles.
        self.cookie_name = f"stillskip-{key('cookie name').hex()[:4]}"

    def cookie(self, user: str, stamp: str, age_s: float) -> str:
        session = Session(secrets.token_hex(8), user, stamp, time.time() + age_s)
        return self._cookies.encrypt(json.dumps(vars(session)).encode()).decode().rstrip("=")

    def session(self, cookie: str) -> Session | None:
        try:
            session = Session(**json.loads(self._cookies.decrypt(_padded(cookie))))
        except (InvalidToken, ValueError):
            return None
        return session if time.time() < session.expires_s else None

    def link(self, console_url: str) -> str:
        code = self._links.encrypt(secrets.token_hex(8).encode()).decode().rstrip("=")
        return f"{console_url}/sign-in?code={code}"

    def link_id(self, code: str) -> str | None:
        """None unless it is ours, and fresh."""
        try:
            return self._links.decrypt(_padded(code), ttl=LINK_S).decode()
        except (InvalidToken, ValueError):
            return None
