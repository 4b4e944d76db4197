"""A fleet's stored settings, and its daemons, each of which can be cut off from Redis, under the soak's faults."""

import signal
import time

from stillskip.config import load
from stillskip.coord.connection import Connection
from stillskip.errors import StillskipError
from stillskip.fleet.placement.members import Members
from stillskip.fleet.store.config_store import ConfigStore
from stillskip.fleet.store.disk import DiskDocuments

from rig.basics import until
from rig.product import Daemon, cli, lines, toml
from rig.servers import Redis, Relay
from rig.soak import SETTINGS, Soak


def owners(url, fleet="f"):
    """By camera, the member."""
    try:
        return Members(Connection(url), fleet).look().owners
    except StillskipError:
        return {}


def name_of(daemon):
    return daemon.http("GET", "/api/status")[1]["member"]


def store(folder, url, table, fleet="f", env=None):
    (path := folder / "fleet.toml").write_text(toml(table))
    return lines(cli("apply", path, "--fleet", fleet, "--redis", url, "--json", env=env))


class Machine:
    """A daemon's view of the fleet, without the daemon."""

    def __init__(self, folder, url, **flags):
        folder.mkdir(exist_ok=True)
        self.path, self.flags = folder / "c.toml", {"redis": url, "state_dir": folder / "state"} | flags

    def config(self, table=None, sources=()):
        if table is not None:
            self.path.write_text(toml(table))
        return load(self.path if self.path.exists() else None, self.flags, sources)

    def start(self, table=None, sources=()):
        config = self.config(table, sources)
        self.fleet = ConfigStore(config, Connection(self.flags["redis"]), DiskDocuments(self.flags["state_dir"]))
        self.fleet.start()
        return self

    def reload(self, table):
        return self.fleet.reload(self.config(table))

    def patch(self, name, revision=None, **body):
        self.fleet.edit(name, lambda editor: editor.patch(body, revision is not None), revision)

    def camera(self, name="gate"):
        return self.fleet.stored(name).camera

    def regions(self, name="gate"):
        return sorted(map(list, self.camera(name).privacy))


class Line(Relay):
    """A way to Redis that can be cut."""

    def __init__(self, port):
        self.up = True
        super().__init__(port, self._pass, self._pass)
        self.url = f"redis://127.0.0.1:{self.port}"

    def _pass(self, data):
        return data if self.up else None


class FleetSoak(Soak):
    def start(self):
        self.redises = [self.own(Redis(self.folder, "--appendonly", "yes", "--auto-aof-rewrite-percentage", 0))]
        self.url, self.lines = self.redises[0].url, [self.own(Line(self.redises[0].port)) for _ in range(3)]
        self._store()
        self.daemons = [
            self.own(Daemon(self.folder, self.model, line.url, {}, fleet="f", state_dir=self.disk / str(n), **SETTINGS))
            for n, line in enumerate(self.lines)
        ]

    def _store(self):
        store(self.folder, self.url, {"cameras": self.cameras})

    def _reload(self, seconds):
        self.random.choice(list(self.cameras.values()))["steps"] = self.random.choice([3, 4])
        until(self.redises[0]._answers)
        self._store()

    def _cut_off(self, seconds):
        line = self.random.choice(self.lines)
        line.up = False
        time.sleep(seconds)
        line.up = True

    def _lose_machine(self, seconds):
        self._signal(self._family(""), signal.SIGKILL)
        time.sleep(seconds)

    def faults(self):
        """Each of a fleet's own outlasts a lease."""
        return super().faults() | {
            "member cut off": (2, lambda seconds: self._cut_off(10 + 2 * seconds)),
            "member frozen": (2, lambda seconds: self._frozen(self._family(""), 10 + 2 * seconds)),
            "member killed": (1, lambda seconds: self._lose_machine(10 + 2 * seconds)),
        }
