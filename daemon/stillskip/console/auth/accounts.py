"""The people who may sign in. They are stored with the fleet, so that every console knows them."""

import re
import time
from dataclasses import dataclass
from functools import cache
from typing import Literal

from argon2 import PasswordHasher
from argon2.exceptions import InvalidHashError, VerificationError
from blake3 import blake3

from stillskip import limits
from stillskip.errors import ConfigError, NameTaken, NotFound, SettingError
from stillskip.fleet.store import ConfigStore, Draft, body_of, starting_with
from stillskip.fleet.store.documents import PEOPLE

Role = Literal["viewer", "admin"]
OWNER = "owner"  # whoever has the token
_USER, _SIGNED_OUT = "user ", "signed out"
_HASHER = PasswordHasher()


@dataclass(frozen=True)
class Account:
    """A user, as stored."""

    name: str
    role: Role
    password_hash: str | None  # None for one who comes only through a proxy
    tags: tuple[str, ...] = ()  # of the cameras that they may see. None means all.

    @property
    def stamp(self) -> str:
        """It changes with the password, which ends the sessions that the old one began."""
        return blake3(str(self.password_hash).encode()).hexdigest(8)


@cache
def _decoy_hash() -> str:
    return _HASHER.hash("")


def is_user_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.@+-]{0,127}", limits.marks_as_dashes(name))) and name.lower() != OWNER


class Accounts:
    """The methods that hash or store take a while, so call those from a thread."""

    def __init__(self, fleet: ConfigStore) -> None:
        self._fleet = fleet

    def get(self, name: str) -> Account | None:
        body = body_of(self._fleet.documents.get(PEOPLE, {}), _USER + name.lower())
        return Account(name.lower(), body["role"], body.get("hash"), tuple(body.get("tags", ()))) if body else None

    def all(self) -> list[Account]:
        parts = sorted(starting_with(self._fleet.documents.get(PEOPLE, {}), _USER))
        return [account for part in parts if (account := self.get(part.removeprefix(_USER)))]

    def verified(self, name: str, password: str) -> Account | None:
        """It takes as long for a name that nobody has."""
        account = self.get(name)
        known_hash = account and account.password_hash
        try:
            _HASHER.verify(known_hash or _decoy_hash(), password.encode(errors="replace"))
        except (VerificationError, InvalidHashError):
            return None
        return account if known_hash else None

    def put(
        self,
        name: str,
        role: Role,
        password: str | None,
        tags: tuple[str, ...] | None,
        by_proxy: bool,
        adds: bool = False,
    ) -> Account:
        """Without a password or tags, it keeps those that it has. `by_proxy` says that people need no password."""
        if not is_user_name(name):
            problem = f"must be 1 to 128 letters, digits or any of _.@+-, and not {OWNER}"
            raise SettingError("name", problem, f"a user's name {problem}")
        name, new_hash = name.lower(), _HASHER.hash(password.encode(errors="replace")) if password else None

        def propose(draft: Draft) -> Account:
            if (earlier := draft.get(PEOPLE, _USER + name)) and adds:
                raise NameTaken(f"there is a user {name} already")
            if not earlier and len(self.all()) >= limits.USERS:
                raise ConfigError(f"a fleet is limited to {limits.USERS} users")
            if not (earlier or new_hash or by_proxy):
                problem = "a new user needs a password, unless a proxy names users with user_header"
                raise SettingError("password", "is needed for a new user", problem)
            own_tags = tuple(earlier.get("tags", ())) if tags is None else tags
            account = Account(name, role, new_hash or earlier.get("hash"), own_tags)
            draft.set(PEOPLE, _USER + name, {"role": role, "hash": account.password_hash, "tags": list(own_tags)})
            return account

        return self._fleet.annotate(propose, waits=False)

    def remove(self, name: str) -> None:
        if (account := self.get(name)) is None:
            raise NotFound(f"there is no user {name[:128]}")
        self._fleet.annotate(lambda draft: draft.set(PEOPLE, _USER + account.name, None), waits=False)

    def is_signed_out(self, session: str) -> bool:
        return session in body_of(self._fleet.documents.get(PEOPLE, {}), _SIGNED_OUT)

    def spend(self, signed: str, expires_s: float) -> bool:
        """A session or a link, by its id. Any copy of it is then worthless. False if it was spent already."""

        def propose(draft: Draft) -> bool:
            unexpired = {each: at_s for each, at_s in draft.get(PEOPLE, _SIGNED_OUT).items() if at_s > time.time()}
            draft.set(PEOPLE, _SIGNED_OUT, {signed: expires_s} | unexpired)
            return signed not in unexpired

        return self._fleet.annotate(propose, waits=False)
