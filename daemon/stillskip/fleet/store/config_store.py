"""A fleet's cameras as one process sees them, and the two ways to change them: a file, and the API."""

import contextlib
import os
import secrets
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from blake3 import blake3

from stillskip import limits
from stillskip.config import Camera, Config, Settings, Table, check_cameras, zone_camera
from stillskip.coord import ALONE, Connection
from stillskip.errors import ConfigError, NotFound, RedisUnavailable, StaleRevision, StillskipError
from stillskip.fleet.store import apply, migration
from stillskip.fleet.store.apply import AppliedChange, FileSettings
from stillskip.fleet.store.disk import DiskDocuments
from stillskip.fleet.store.documents import API, EVERY_CAMERA, FILE, Draft, Parts
from stillskip.fleet.store.editor import Editor
from stillskip.fleet.store.encryption import DocumentCipher, has_masks
from stillskip.fleet.store.items import region_item, region_of, regions_among
from stillskip.fleet.store.labels import Label, Labels
from stillskip.fleet.store.layers import (
    NOTHING_LOCAL,
    Layers,
    LocalSettings,
    StoredCamera,
    exists,
    locked_problem,
    revision_of,
)
from stillskip.fleet.store.redis_store import RedisDocuments
from stillskip.fleet.store.replica import Replica, Scope
from stillskip.fleet.store.rotation import follow_rotation, layers_in
from stillskip.fleet.store.watch_history import note_watch_changes
from stillskip.redact import MASK
from stillskip.runtime import generated_secret, log

Result = TypeVar("Result")
KEY_FILE = "fleet-key"
_NO_PARTS: Parts = {}


def _own_key(settings: Settings, disk: DiskDocuments | None) -> str:
    """A daemon without a fleet needs no `fleet_key` for what never leaves its disk."""
    path = settings.state_path / KEY_FILE
    return (
        generated_secret(path) if disk and (os.path.exists(path) or not disk.read_only) else secrets.token_urlsafe(32)
    )


def check_zone_name(camera: Camera, draft: Draft) -> None:
    """That none of its zones is called like a camera, nor it like another's zone."""
    pairs = [(camera.name, zone) for zone in camera.zones]
    parent, _, zone = camera.name.rpartition(".")
    if exists(parts := draft.parts(parent)) and zone in Layers(parent, parts, {}, NOTHING_LOCAL).settings().get(
        "zones", ()
    ):
        pairs.append((parent, zone))
    for parent, zone in pairs:
        if exists(draft.parts(name := zone_camera(parent, zone))):
            raise ConfigError(f"cameras.{parent}.zones.{zone} would be published as {name}, another camera")


class ConfigStore:
    """The stored settings of a fleet, or of a lone daemon.

    Any thread may use it. The methods that change it wait for Redis or the disk.
    """

    def __init__(self, config: Config, connection: Connection, disk: DiskDocuments | None = None) -> None:
        """Only daemons write to a `disk`."""
        settings = config.settings
        self.name, self.alone = settings.fleet or ALONE, settings.fleet is None
        self.config, self.connection, self.disk = config, connection, disk
        self._cipher, self._local = DocumentCipher(settings.fleet_secret()), LocalSettings.of(config)
        own = (
            Scope(f"daemon {migration.own_name(config)}", DocumentCipher(_own_key(settings, disk)))
            if self.alone
            else None
        )
        self._replica = Replica(RedisDocuments(connection, self.name), disk, Scope(self.name, self._cipher), own)
        self.documents = self._replica.documents
        self.names: frozenset[str] = frozenset()
        self.locked: frozenset[str] = frozenset()  # the cameras, or `EVERY_CAMERA`, whose secrets we cannot read
        self.labels = Labels({})
        self.version = 0  # it grows with every change
        self.active_digest = 0  # the same in every process that knows the same cameras to be unpaused
        self._active: set[str] = set()
        self._resolved: dict[str, tuple[object, StoredCamera | StillskipError]] = {}
        self._unapplied: Config | None = None  # a member's file, until Redis is there to take it
        self._replica.on_change = self._changed
        self._replica.load()

    def _changed(self, cameras: set[str]) -> None:
        present = {name for name in cameras - {EVERY_CAMERA} if limits.is_name(name) and exists(self.documents[name])}
        if present != self.names & cameras:
            self.names = self.names - cameras | present
        locked = {name for name in cameras if any(each.locked for each in self.documents[name].values())}
        self.locked = self.locked - cameras | locked
        settings = {name: self.layers(name).settings() for name in present}
        self._relabel({name: Label.of(settings.get(name, {})) for name in cameras})
        active = {name for name in present if not settings[name].get("paused")}
        for name in active ^ (self._active & cameras):
            self.active_digest ^= int.from_bytes(blake3(name.encode()).digest(16))
            self._active ^= {name}
        self.version += 1

    def _relabel(self, labels: dict[str, Label]) -> None:
        if any(label != self.labels.of(name) for name, label in labels.items()):
            self.labels = Labels({**self.labels.by_camera, **labels})

    @property
    def active(self) -> list[str]:
        """The cameras that should run somewhere."""
        return sorted(self._active)

    def has_had(self, name: str) -> bool:
        """Whether a camera of that name is stored, or once was."""
        return not {FILE, API}.isdisjoint(self.documents.get(name, _NO_PARTS))

    def is_active(self, name: str) -> bool:
        return name in self._active

    @property
    def key_problem(self) -> str | None:
        if self.locked and self.alone:
            return "saved settings cannot be decrypted: fleet_key, or the file fleet-key in state_dir, has changed"
        return locked_problem(self._cipher.has_key) if self.locked else None

    def layers(self, name: str) -> Layers:
        parts, defaults = self.documents.get(name, _NO_PARTS), self.documents.get(EVERY_CAMERA, _NO_PARTS)
        return Layers(name, parts, defaults, self._local)

    def _resolve(self, name: str, unapplied: Config | None) -> StoredCamera | StillskipError:
        layers = self.layers(name)
        if layers.locked:
            return ConfigError(f"camera {name}: {self.key_problem}")
        try:
            stored = layers.stored()
        except ConfigError as error:
            return error
        if unapplied is None:
            return stored
        waiting = map(region_item, unapplied.entries.get(name, {}).get("privacy", ()))
        privacy = tuple(map(region_of, regions_among(dict.fromkeys([*layers.regions(), *waiting]))))
        return replace(stored, camera=stored.camera.model_copy(update={"privacy": privacy}))

    def stored(self, name: str) -> StoredCamera:
        if name not in self.names:
            raise NotFound(f"there is no camera {name[:128]}")
        basis = self.documents[name], self.documents.get(EVERY_CAMERA), self._local, self._unapplied
        if (known := self._resolved.get(name)) is None or known[0] != basis:
            known = self._resolved[name] = basis, self._resolve(name, basis[-1])
        if isinstance(known[1], StillskipError):
            raise known[1].with_traceback(None)
        return known[1]

    def in_shard(self, name: str) -> bool:
        return self.config.owns(name)

    def sync(self) -> None:
        self._replica.sync()
        if unapplied := self._unapplied:
            self.reload(unapplied)

    def _note_watch_changes(self, draft: Draft, names: Iterable[str], local: LocalSettings) -> None:
        for name in names:
            note_watch_changes(draft, self.layers(name), layers_in(draft, name, local))

    def _check(self, draft: Draft, names: Iterable[str], config: Config) -> None:
        """That these cameras can be used as the draft has them. What it changes of their watches is noted in it."""
        local, defaults, cameras = LocalSettings.of(config), draft.parts(EVERY_CAMERA), {}
        touched = set(names) - {EVERY_CAMERA}
        self._note_watch_changes(draft, touched, local)
        for name in (name for name in touched if exists(draft.parts(name))):
            if (layers := Layers(name, draft.parts(name), defaults, local)).locked:
                raise ConfigError(f"camera {name}: {self.key_problem}")
            cameras[name] = layers.stored().camera
            check_zone_name(cameras[name], draft)
        added = cameras.keys() - self.names
        if added and len(self.names) + len(added) - len(self.names & touched - cameras.keys()) > limits.CAMERAS:
            raise ConfigError(f"a fleet is limited to {limits.CAMERAS} cameras")
        if self.alone:
            check_cameras({name: each for name, each in cameras.items() if config.owns(name)}, config.settings)
        if self.alone and (added or config is not self.config):
            count = sum(config.owns(name) for name in self.names - touched | cameras.keys())
            if count > (most := limits.CAMERAS_PER_DAEMON):
                raise ConfigError(f"{count} cameras are over one daemon's limit of {most}; use --shard or --fleet")

    def edit(self, name: str, change: Callable[[Editor], Result], revision: int | None = None) -> Result:
        """With a `revision`, only if the camera still has it."""
        if self.alone and not self.in_shard(name):
            raise ConfigError(f"camera {name} belongs to another shard than {self.config.settings.shard}")

        def propose(draft: Draft) -> Result:
            if revision not in (None, revision_of(draft.parts(name), draft.parts(EVERY_CAMERA))):
                raise StaleRevision(f"somebody else has changed camera {name} meanwhile; look at it again, and retry")
            self._check_key()
            result = change(Editor(draft, name, self._local))
            self._check(draft, [name], self.config)
            return result

        return self._replica.commit(propose)

    def edit_several(self, change: Callable[[Draft], Iterable[str]], dry_run: bool = False) -> None:
        """All of a change to any number of cameras, or none of it. `change` returns those that it bears on."""

        def propose(draft: Draft) -> None:
            self._check_key()
            self._check(draft, change(draft), self.config)

        if dry_run:
            propose(self.scratch())
        else:
            self._replica.commit(propose)

    def scratch(self) -> Draft:
        """Nothing that is changed in it is stored."""
        return Draft(dict(self.documents), time.time_ns() // 1000)

    def editor(self, draft: Draft, name: str) -> Editor:
        return Editor(draft, name, self._local)

    def scratch_editor(self, name: str) -> Editor:
        return self.editor(Draft(self.documents, 1), name)

    def trial(self, name: str, body: Table) -> Camera:
        """The camera as it would be with these settings from the API."""
        editor = self.scratch_editor(name)
        if editor.exists:
            editor.patch(body, knows_state=False)
        else:
            editor.put(body)
        return editor.layers.stored().camera

    def annotate(self, propose: Callable[[Draft], Result], waits: bool = True) -> Result:
        """A change that cannot make a camera unusable, so any process may make it.

        Redis has it when this returns. Without `waits`, a daemon that is in no fleet needs only its disk.
        """
        result = self._replica.commit(propose)
        if waits:
            self._replica.sync()
        return result

    def arm(self, camera: str, watch: str, armed: bool) -> None:
        def propose(draft: Draft) -> None:
            Editor(draft, camera, self._local).patch_watch(watch, {"armed": armed})
            self._note_watch_changes(draft, [camera], self._local)

        self.annotate(propose)

    def _check_key(self) -> None:
        """Under two keys, no member could read everything."""
        if self.locked and not self.alone:
            raise ConfigError(str(self.key_problem))

    def _finish_applying(self, draft: Draft, config: Config) -> None:
        """Regions follow any camera that the file has turned, and every camera must be usable."""
        touched = {key.camera for key in draft.changes}
        if touched:
            self._check_key()
        names = draft.cameras() if EVERY_CAMERA in touched or self.alone else touched - {EVERY_CAMERA}
        local, stored = LocalSettings.of(config), Draft(self.documents, draft.revision)
        for name in (name for name in names if not self.alone or config.owns(name)):
            if follow_rotation(draft, partial(layers_in, stored, name), name, local):
                log.warning("its regions turn with the picture; write their new numbers into the file", camera=name)
        self._check(draft, names, config)

    def apply(self, file: FileSettings, dry_run: bool = False, adds: bool = False) -> list[AppliedChange]:
        """The file replaces the last one of its name. With `adds`, that one's other cameras stay."""
        config = self.config
        config.cameras()
        for name, items in file.cameras.items():
            if has_masks(items):
                raise ConfigError(f"cameras.{name} holds {MASK} in place of a secret; export it with --secrets")

        def propose(draft: Draft) -> list[AppliedChange]:
            trial = Draft(self.documents, draft.revision) if dry_run else draft
            self._check_key()
            before = apply.last_applied(draft, file.origin)
            changes = apply.apply(trial, file, {n: each for n, each in before.items() if n in file.cameras or not adds})
            self._finish_applying(trial, config)
            return changes

        return self._replica.commit(propose)

    def start(self) -> None:
        """A daemon's first `reload`. It need not reach Redis."""
        if self.alone:
            own, every = migration.saved_changes(self.config)
            self.reload(self.config, lambda draft: migration.migrate(draft, self.config, own, every))
            if own and self.disk and not self.disk.read_only and self._replica.saved:
                with contextlib.suppress(OSError):
                    own.path.unlink()  # it holds secrets as plain text
            return
        self.config.cameras()
        self._unapplied = self.config
        try:
            self.sync()
        except RedisUnavailable as error:
            log.warning(f"{error}; starting from the saved state")
        self._check_key()

    @classmethod
    def followed(cls, config: Config, connection: Connection, disk: DiskDocuments | None = None) -> "ConfigStore":
        """For a process that runs no camera. Without a fleet, its own file stands for the stored cameras."""
        fleet = cls(config, connection, disk)
        if fleet.alone:
            config.cameras()
            fleet._replica.commit(lambda draft: apply.apply(draft, FileSettings.of(config), {}))
            with contextlib.suppress(RedisUnavailable):
                fleet.sync()
            return fleet
        fleet.sync()
        if fleet.locked and fleet._cipher.has_key:
            raise ConfigError(str(fleet.key_problem))
        return fleet

    def configure(self, config: Config) -> None:
        """This process's own defaults and flags, once its file has been applied."""
        self.config, self._local, self._unapplied = config, LocalSettings.of(config), None
        self.version += 1

    def reload(self, config: Config, migrate: Callable[[Draft], None] | None = None) -> list[AppliedChange]:
        """Applies what this daemon's own file has changed since it last did."""
        config.cameras()
        file, note = FileSettings.of(config), f"applied {self.name} {config.path and config.path.resolve()}"
        remembered = self.disk.recall(note) if self.disk and not self.alone else None
        earlier = self._before_joining(config) if remembered is None and not self.alone else {}

        def propose(draft: Draft) -> list[AppliedChange]:
            if self.alone:
                before = apply.last_applied(draft, file.origin)
            else:
                before = apply.as_a_newcomer_sees_it(draft, file) if remembered is None else remembered
            changes = apply.apply(draft, file, before)
            migration.adopt(draft, earlier)
            if migrate:
                migrate(draft)
            self._finish_applying(draft, config)
            return changes

        changes = self._replica.commit(propose, must_save=False)
        self.configure(config)
        if self.disk and not self.alone and remembered != (outline := file.outline()):
            try:
                self.disk.remember(note, outline)
            except StillskipError as error:
                log.error(str(error))
        return changes

    def _before_joining(self, config: Config) -> dict[str, Parts]:
        alone = config.without_fleet()
        earlier = ConfigStore(alone, self.connection, DiskDocuments(config.settings.state_path, read_only=True))
        own, every = migration.saved_changes(alone)
        earlier._replica.commit(lambda draft: migration.migrate(draft, alone, own, every))
        return earlier.documents
