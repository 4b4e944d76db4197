"""One process's copy of the documents, kept in step with Redis and with its disk."""

import random
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from stillskip.errors import StillskipError
from stillskip.fleet.store.disk import DiskDocuments
from stillskip.fleet.store.documents import ALWAYS_IN_REDIS, Document, Draft, Key, Parts
from stillskip.fleet.store.encryption import DocumentCipher, revision_of
from stillskip.fleet.store.redis_store import UNKNOWN, RedisDocuments
from stillskip.runtime import log

Result = TypeVar("Result")
_CONTENDED_S = 10.0


@dataclass(frozen=True)
class Scope:
    """Where on disk some documents are kept, and what seals them."""

    name: str
    cipher: DocumentCipher


class Replica:
    """One process's copy of the documents. Any thread may read `documents`."""

    def __init__(
        self, redis: RedisDocuments, disk: DiskDocuments | None, shared: Scope, own: Scope | None = None
    ) -> None:
        """With `own`, it is a fleet of one: only regions and what workers need go to Redis, and nothing waits."""
        self._redis, self._disk, self._shared, self._own = redis, disk, shared, own
        self.documents: dict[str, Parts] = {}
        self.on_change: Callable[[set[str]], None] = lambda cameras: None
        self._position, self._latest = UNKNOWN, 0
        self._unsent: set[Key] = set()  # until Redis is seen to have them
        self._unsaved: set[Key] = set()
        self._talking, self._changing = threading.Lock(), threading.RLock()

    def load(self) -> None:
        for scope in filter(None, (self._shared, self._own)):
            if self._disk:
                self._take(self._opened(self._disk.documents(scope.name)))

    def _scope(self, key: Key) -> Scope:
        return self._own if self._own and not key.part.startswith(ALWAYS_IN_REDIS) else self._shared

    def _revision(self, key: Key) -> int:
        document = self.documents.get(key.camera, {}).get(key.part)
        return document.revision if document else 0

    def _opened(self, texts: Mapping[str, str]) -> dict[Key, Document]:
        """Those that are later than ours."""
        documents = {}
        for name, text in texts.items():
            if revision_of(text) > self._revision(key := Key.parse(name)):
                try:
                    documents[key] = self._scope(key).cipher.open(key, text)
                except (ValueError, RecursionError):
                    log.error("a stored setting is damaged or of a later version, and is passed over", key=name[:200])
        return documents

    def _take(self, documents: Mapping[Key, Document]) -> None:
        with self._changing:
            later = {key: each for key, each in documents.items() if each.revision > self._revision(key)}
            for key, document in later.items():
                self.documents[key.camera] = {**self.documents.get(key.camera, {}), key.part: document}
                self._latest = max(self._latest, document.revision)
            if later:
                self.on_change({key.camera for key in later})

    def _held(self, keys: Iterable[Key]) -> dict[Key, Document]:
        return {key: self.documents[key.camera][key.part] for key in keys}

    def _save(self, documents: Mapping[Key, Document]) -> None:
        if self._disk:
            self._disk.write([(self._scope(key).name, str(key), d.revision, d.text) for key, d in documents.items()])

    def _keep(self, documents: Mapping[Key, Document]) -> None:
        """A full disk does not keep a change from taking effect."""
        with self._changing:
            self._take(documents)
            failed_before = bool(self._unsaved)
            self._unsaved |= documents.keys()
            try:
                self._save(self._held(self._unsaved))
                self._unsaved.clear()
            except StillskipError as error:
                if not failed_before:
                    log.error(f"{error}; trying again")

    def _catch_up(self) -> None:
        updates = self._redis.updates(self._position)
        with self._changing:
            shared = {
                name: text for name, text in updates.texts.items() if self._scope(Key.parse(name)) is self._shared
            }
            self._keep(self._opened(shared))
            if updates.whole:
                everything = (Key(camera, part) for camera, parts in self.documents.items() for part in parts)
                self._unsent = {key for key in everything if self._scope(key) is self._shared}
            self._unsent = {key for key in self._unsent if revision_of(shared.get(str(key), "")) < self._revision(key)}
            missing = {str(key): document.text for key, document in self._held(self._unsent).items()}
        self._position = updates.position
        if missing:
            self._redis.write(missing)
            if updates.whole and self._own is None:
                log.warning("Redis had lost some of the fleet's settings; they are restored", documents=len(missing))

    def sync(self) -> None:
        """Learns what is new, and gives Redis back what it lacks."""
        with self._talking:
            self._catch_up()

    def _proposed(self, propose: Callable[[Draft], Result]) -> tuple[Result, dict[Key, Document]]:
        draft = Draft(self.documents, max(time.time_ns() // 1000, self._latest + 1))
        result = propose(draft)
        return result, {
            key: self._scope(key).cipher.encode(key, d.revision, d.body) for key, d in draft.changes.items()
        }

    def _commit_alone(self, propose: Callable[[Draft], Result], must_save: bool) -> Result:
        with self._changing:
            result, documents = self._proposed(propose)
            if must_save:
                self._save(documents)
                self._take(documents)
            else:
                self._keep(documents)
            self._unsent |= {key for key in documents if self._scope(key) is self._shared}
            return result

    def commit(self, propose: Callable[[Draft], Result], must_save: bool = True) -> Result:
        """All of what `propose` does to the draft, or none of it. It is called anew if another writer was first."""
        if self._own:
            return self._commit_alone(propose, must_save)
        deadline = time.monotonic() + _CONTENDED_S
        with self._talking:
            while time.monotonic() < deadline:
                self._catch_up()
                result, documents = self._proposed(propose)
                if not documents:
                    return result
                texts = {str(key): document.text for key, document in documents.items()}
                if (position := self._redis.write(texts, self._position)) is not None:
                    self._position = position
                    self._keep(documents)
                    return result
                time.sleep(random.uniform(0, 0.02))
        raise StillskipError("too many changes are being made at once; try again")

    @property
    def saved(self) -> bool:
        return not self._unsaved
