"""A fleet of one camera whose worker runs in the test's own process, and so starts at once."""

import threading
import time

import numpy as np
import pytest
from stillskip.config import load
from stillskip.coord import Connection
from stillskip.fleet.store import ConfigStore, FileSettings
from stillskip.records.jpegs import Jpeg
from stillskip.runtime import Service
from stillskip.watch.plan import WatchRequest

from rig.basics import until
from rig.product import toml
from rig.watching import QUESTION

EMPTY, THERE = [-1] * 4, [1] * 4
VISIT = [-1, 1, 1, -1]  # which the next clip clears


def scoring(probability, look):
    """A clip for an engine that answers by a picture's first value. Those with another `look` are unlike it."""
    return [(probability, *np.random.default_rng(look).standard_normal(63).tolist())] * 4


class InnerWorker(Service):
    def __init__(self, load_config, request=None):
        from stillskip.worker.process import run_worker

        super().__init__()
        self.shown, self._ready = [], False
        arguments = self, load_config, request or WatchRequest(), self.shown.append, False
        self._thread = threading.Thread(target=run_worker, args=arguments, daemon=True)
        self._thread.start()
        until(lambda: self._ready or self.failure or not self._thread.is_alive())
        assert self._ready, self.failure

    def ready(self, event, **about):
        self._ready = True

    def kill(self):
        self.stopping.set()
        self._thread.join(30)


class Site:
    """Its camera's clips last 2 s, and follow each other from ten minutes ago on. Edits are dated by that clock."""

    def __init__(self, own, folder, writer, model, monkeypatch, **settings):
        self._own, self.writer, self._model, self._path = own, writer, model, folder / "site.toml"
        self.settings = {"fleet": "f", "fleet_key": "k" * 20, "state_dir": folder, "reclaim_after": 1} | settings
        self.start_ns, self._seq, self.worker = (time.time_ns() // 10**9 - 600) * 10**9, 0, None
        self._path.write_text("")
        self.fleet = ConfigStore(self.config(), Connection(settings["redis"]))
        monkeypatch.setattr("stillskip.fleet.store.watch_history.time", self)

    def config(self):
        return load(self._path, self.settings)

    def time_ns(self):
        return self.start_ns + self._seq * 2 * 10**9

    def store(self, *watches):
        """Each asks `QUESTION`, unless it says otherwise."""
        watches = [{"question": QUESTION, "name": "door", "cooldown": 0} | each for each in watches]
        return self.store_camera(watch=watches)

    def store_camera(self, **settings):
        self._path.write_text(toml({"cameras": {"cam": {"source": "whip"} | settings}}))
        if self.settings["fleet"]:
            self.fleet.apply(FileSettings.of(self.config()))
        return self

    def patch(self, watch="door", **values):
        self.fleet.edit("cam", lambda editor: editor.patch_watch(watch, values))

    def start(self, **settings):
        self.settings |= settings
        self.worker = self._own(InnerWorker(self.config))
        return self

    def stop(self):
        self.worker.kill()

    def play(self, *clips, **meta):
        from rig.archiving import drawn
        from rig.engine import scene

        for signs in clips:
            changed = [4 * (sign != earlier) for sign, earlier in zip(signs, [None, *signs], strict=False)]
            record = scene(self._model, self._seq, signs, start_ns=self.start_ns, changed=changed, fps=2, **meta)
            for time_ns, sign in zip(record.time_ns, signs, strict=True):
                self.writer.outbox.picture(Jpeg(time_ns, drawn(np.max(sign) > 0)))
            self.writer.put(record)
            self._seq += 1
        return self

    def watched(self, reader, watch="door"):
        """Each period's kind, its cause, and its ends in seconds from the start, up to the last clip's end."""
        periods = reader.watched("cam", watch, until=self.time_ns())
        return [(p.kind, p.cause, *((at - self.start_ns) / 1e9 for at in (p.since_ns, p.until_ns))) for p in periods]

    def settle(self, reader, watch="door"):
        until(lambda: (periods := self.watched(reader, watch)) and all(p[0] != "pending" for p in periods))
        return self

    def incidents(self):
        from stillskip.incidents import IncidentQuery, IncidentStore

        return IncidentStore(self.fleet.connection, self.config().settings).page(IncidentQuery())[::-1]


@pytest.fixture
def site(own, tmp_path, writer, tiny, redis, engine, monkeypatch):
    settings = {"redis": redis.url, "engine": engine.url, "engine_key": "engine-key"}
    return Site(own, tmp_path, writer, tiny(), monkeypatch, **settings)
