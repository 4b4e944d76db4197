"""A daemon, its Redis and numbered cameras under seeded faults."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter

import psutil
from stillskip import Reader
from stillskip.errors import StillskipError

from rig.basics import ROOT, Process, free_port, until
from rig.oracle import Oracle
from rig.product import Daemon
from rig.servers import Redis

FPS = 5
# How far apart sampled frames may be with no gap. MJPEG has no timestamps, so a second's jitter is no hole.
ALLOWED_S = {"tcp": 0.35, "udp": 0.35, "mjpeg": 1.35}
SETTINGS = {"fps": FPS, "steps": 4, "ratio": 0, "background": False, "timeout": 2, "max_age": "1d", "dtype": "float32"}
_LONG_S, _LONG_SHARE = 12, 0.03  # longer than a lease
_BETWEEN_RECOVERIES = 5  # faults; the others strike while the last is still felt


class Soak:
    def __init__(self, folder, model, seed, stack):
        self.folder, self.model, self.random, self._stack = folder, model, random.Random(seed), stack
        self.start_s, self.done = time.time(), Counter()
        rtsp, http = free_port(), free_port()
        command = [sys.executable, "-m", "rig.numbered", self.start_s, rtsp, http]
        self.source = self.own(Process(command, folder / "cameras.log", {"PYTHONPATH": ROOT / "tests"}))
        self.cameras = {way: {"source": f"rtsp://127.0.0.1:{rtsp}/cam", "transport": way} for way in ("tcp", "udp")}
        self.cameras["mjpeg"] = {"source": f"http://127.0.0.1:{http}/"}
        self.disk = folder / "disk"
        self.disk.mkdir()
        if os.geteuid() == 0:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "small", self.disk], check=True)
            stack.callback(subprocess.run, ["umount", "--lazy", self.disk])
        self.start()
        self.reader, self.since_s = Reader(self.url, lambda problem: None), time.time()

    def own(self, thing):
        self._stack.callback(thing.kill)
        return thing

    def start(self):
        self.redises = [self.own(Redis(self.folder, "--appendonly", "yes", "--auto-aof-rewrite-percentage", 0))]
        self.url = self.redises[0].url
        self.daemons = [
            self.own(Daemon(self.folder, self.model, self.url, self.cameras, state_dir=self.disk, **SETTINGS))
        ]

    def _family(self, role):
        """Of one daemon: its own process for "supervisor", all for "", or else its children of that role."""
        daemon = self.random.choice(self.daemons)
        with contextlib.suppress(psutil.Error):
            supervisor = psutil.Process(daemon.process.pid)
            children = [
                child for child in supervisor.children() if f"stillskip.pipeline.{role}" in " ".join(child.cmdline())
            ]
            return [supervisor] * (role in ("", "supervisor")) + children
        return []

    @staticmethod
    def _signal(processes, number):
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)

    def _frozen(self, processes, seconds):
        self._signal(processes, signal.SIGSTOP)
        time.sleep(seconds)
        self._signal(processes, signal.SIGCONT)

    @staticmethod
    def _killed(thing, seconds):
        thing.kill()
        time.sleep(seconds)
        thing.start()

    def _fill_redis(self, seconds):
        client = self.random.choice(self.redises).client
        client.config_set("maxmemory", 1)
        time.sleep(seconds)
        client.config_set("maxmemory", 0)

    def _fill_disk(self, seconds):
        """It is needed only while Redis takes nothing."""
        with contextlib.suppress(OSError):
            (self.disk / "filler").write_bytes(bytes(9 * 2**20))
        self._fill_redis(seconds)
        (self.disk / "filler").unlink()

    def _roll_back(self, seconds):
        redis = self.random.choice(self.redises)
        (journal,) = redis.log.parent.glob("appendonlydir/*.incr.aof")
        size = journal.stat().st_size
        time.sleep(seconds)
        redis.kill()
        os.truncate(journal, size)
        redis.start()

    def _reload(self, seconds):
        """Half of them restart a camera."""
        self.random.choice(list(self.cameras.values()))["steps"] = self.random.choice([3, 4])
        for daemon in self.daemons:
            daemon.write(self.cameras)
            if daemon.is_ready():
                daemon.send(signal.SIGHUP)

    def faults(self):
        """By name: how often, and what it does for so many seconds."""

        def redis():
            return self.random.choice(self.redises)

        faults = {
            "camera killed": (3, lambda seconds: self._killed(self.source, seconds)),
            "camera frozen": (4, lambda seconds: self._frozen([self.source.process], seconds)),
            "redis killed": (4, lambda seconds: self._killed(redis(), seconds)),
            "redis frozen": (4, lambda seconds: self._frozen([redis().process], seconds)),
            "redis full": (3, self._fill_redis),
            "redis rolled back": (4, self._roll_back),
            "reload": (3, self._reload),
            "daemon stopped": (1, lambda seconds: self._signal(self._family("supervisor"), signal.SIGTERM)),
            "daemon frozen": (3, lambda seconds: self._frozen(self._family(""), seconds)),
        }
        for role in ("supervisor", "device", "ingest"):
            faults[f"{role} killed"] = (1, lambda _, role=role: self._signal(self._family(role), signal.SIGKILL))
            faults[f"{role} frozen"] = (3, lambda seconds, role=role: self._frozen(self._family(role), seconds))
        return faults | ({"disk full": (2, self._fill_disk)} if self.disk.is_mount() else {})

    def _publishing(self, since_s):
        for daemon in self.daemons:
            if daemon.process.poll() is not None:  # as its supervisor would
                daemon.start()
        with contextlib.suppress(StillskipError):
            latest = [self.reader.latest(name) for name in self.cameras]
            return all(record and record.time_ns[-1] > since_s * 1e9 for record in latest)

    def recover(self):
        since_s = time.time()
        until(lambda: self._publishing(since_s), 180, "every camera to publish again")

    def strike(self, name):
        seconds = _LONG_S if self.random.random() < _LONG_SHARE else self.random.uniform(0.1, 2.5)
        print(f"{time.time() - self.start_s:.1f} s: {name}, {seconds:.1f} s", flush=True)
        self.faults()[name][1](seconds)
        self.done[name] += 1
        time.sleep(self.random.uniform(0, 0.8))
        if self.done.total() % _BETWEEN_RECOVERIES == 0 or name.endswith(("stopped", "killed")):
            self.recover()

    def run(self, count):
        """Each kind of fault comes once before any comes twice."""
        weights = {name: weight for name, (weight, _) in self.faults().items()}
        names = self.random.sample(list(weights), len(weights))
        self.recover()
        for name in (names + self.random.choices(list(weights), list(weights.values()), k=count))[:count]:
            self.strike(name)
        time.sleep(3)
        self.recover()
        self.until_s = time.time()
        assert [daemon.stop(timeout=20) for daemon in self.daemons] == [0] * len(self.daemons)
        self.oracle = Oracle(self.model, self.start_s)
        return self

    def complaints(self, name, records, periods):
        frames = self.oracle.frames(records)
        return list(self.oracle.complaints(frames, periods, self.since_s, self.until_s, ALLOWED_S[name]))

    def verdict(self):
        complaints, seconds, frames = [], Counter(), 0
        for name in self.cameras:
            records, periods = list(self.reader.range(name)), self.reader.coverage(name)
            complaints += [f"{name}: {text}" for text in self.complaints(name, records, periods)]
            frames += sum(len(record.time_ns) for record in records)
            for period in periods:
                seconds[period.cause or period.kind] += (period.until_ns - period.since_ns) / 1e9
        logs = "".join(daemon.text() for daemon in self.daemons)
        complaints += ["a daemon logged a traceback"] * ("Traceback" in logs)
        shares = {kind: round(each / seconds.total(), 4) for kind, each in seconds.most_common()}
        return {"faults": dict(self.done), "frames": frames, "shares": shares, "complaints": complaints}
