"""Records, cameras and steps made in the test's own process."""

import threading
import time
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch
from stillskip.bench.player import Player
from stillskip.config import Camera, Settings
from stillskip.coord.connection import Connection
from stillskip.models.cells import write_cells
from stillskip.pipeline.device.encoder import Update
from stillskip.pipeline.ingest import reconnect
from stillskip.pipeline.ingest.feed import Feed
from stillskip.pipeline.ingest.nvdec import Nvdec
from stillskip.pipeline.ingest.picture import Scaler
from stillskip.pipeline.ingest.reconnect import source_for
from stillskip.pipeline.messages.device import Load
from stillskip.pipeline.publish import Publisher
from stillskip.pipeline.supervisor.camera_health import CameraHealth
from stillskip.pipeline.usage import UsageLog
from stillskip.records.hashing import record_hash
from stillskip.records.record import DTYPES, Record, as_tensor
from stillskip.records.repairs import Repairs, block_size, int8_row
from stillskip_kernels.quantise import quantise_rows

from rig.basics import until


def camera(source="whip", name="cam", **settings):
    return Camera(name=name, source=str(source), **settings)


def make_record(seq=0, name="cam", grid=(4, 2, 3), width=8, counts=None, rows=None, epoch=1, start_ns=None, **changes):
    """Clips of two steps a second, one after another."""
    steps, cells = grid[0], grid[1] * grid[2]
    random = np.random.default_rng(seq)
    counts = counts or [cells] + [2] * (steps - 1)
    index = [
        step * cells + cell for step, n in enumerate(counts) for cell in sorted(random.permutation(cells)[:n].tolist())
    ]
    rows = random.standard_normal((len(index), width)).astype(DTYPES["bfloat16"]) if rows is None else rows
    pts = [(seq * steps + step) / 2 for step in range(steps)]
    meta = {"camera": name, "epoch": epoch, "seq": seq, "model": "org/model", "revision": "r1", "preprocess": "none"}
    meta |= {"dtype": rows.dtype.name, "width": rows.shape[1], "grid": list(grid), "index": index, "counts": counts}
    meta |= {
        "total": steps * cells,
        "mode": "ratio",
        "ratio": 0.5,
        "pts": pts,
        "clock": "host",
        "second_per_grid_t": 0.5,
    }
    meta |= {"time_ns": [(start_ns or 1_700_000_000 * 10**9) + int(at * 1e9) for at in pts]}
    meta |= {"frame_times": [[step / 2] for step in range(steps)]} | changes
    return Record("", record_hash(meta, rows), meta, rows)


def in_int8(rows):
    """A tensor's rows, as the device sends them back."""
    packed = torch.empty(len(rows), int8_row(rows.shape[1]).itemsize, dtype=torch.uint8)
    quantise_rows(rows, block_size(rows.shape[1]), out=packed)
    return packed.numpy()


def repaired(record, rows=None):
    """With a repair for each dropped token. `rows` is `[total, width]`, and by default random."""
    shape = record.total, record.rows.shape[1]
    rows = np.random.default_rng(record.seq).standard_normal(shape, np.float32) if rows is None else rows
    dropped = np.setdiff1d(np.arange(record.total), record.index)
    repairs = Repairs(dropped, True, in_int8(as_tensor(rows[dropped])))
    return replace(record, meta=record.meta | {"max_error": 0.15}, repairs=repairs)


class Writer:
    """The real publisher, for one camera."""

    def __init__(self, url, folder, name="cam", spool_bytes=10**9, **settings):
        self.publisher = Publisher(Connection(url), Settings(state_dir=folder, spool_bytes=spool_bytes))
        self.outbox, self._health = self.publisher.open(camera(name=name, **settings)), CameraHealth()

    @property
    def health(self):
        if usage := self.outbox.usage.take():
            self._health.add(usage)
        return self._health

    def put(self, *records, wait=True):
        for record in records:
            self.outbox.publish(record)
        return self.drain() if wait else self

    def drain(self):
        deadline = time.monotonic() + 60
        while len(self.outbox.spool):
            assert time.monotonic() < deadline, self.outbox.problem
            time.sleep(0.005)
        return self

    def kill(self):
        self.publisher.close(1)


def update(encoder, track, frames, cells=None, patches=None):
    cells = cells if patches is None else np.flatnonzero(patches.any(1))
    cells = np.arange(track.grid.cells) if cells is None else np.array(cells)
    return Update(track, write_cells(list(frames), encoder.family), cells, patches)


def rows_of(encoder, track):
    storage = encoder.memory.rows.storage
    return torch.stack([storage.chunks[at // storage.chunk_rows][at % storage.chunk_rows] for at in track.rows.index])


def step(encoder, track, frames, cells=None, patches=None):
    """Encodes one step, whole or only `cells` or `patches`. Returns all the track's rows."""
    encoder.submit([update(encoder, track, frames, cells, patches)]).answers()
    return rows_of(encoder, track)


def player(model, device="cpu", dtype="auto", **options):
    """The daemon's own processes, for files."""
    return Player(Settings(), Load(str(model), device=device, dtype=dtype, **options))


def relative_error(ours, theirs):
    ours, theirs = (torch.as_tensor(each).double().cpu().flatten() for each in (ours, theirs))
    return float((ours - theirs).norm() / theirs.norm())


class Screen:
    """A `Sink` that keeps what it is shown."""

    SIDE = 192
    quiet_s = 0.0
    permit = staticmethod(nullcontext)

    def __init__(self, settings, size=(SIDE, SIDE), resample="lanczos"):
        self.size, self._scaler = size, Scaler(resample)
        self.frames, self.events = [], []
        self.states, self.start_ns, self._thread = [], time.time_ns(), None
        self.feed = Feed(settings, self, UsageLog(), lambda *state: self.states.append(state), self.start_ns)

    def frame_size(self, width, height):
        return self.size

    def wait_for_room(self):
        pass

    def put(self, picture, stamp, late):
        pixels = self._scaler.pixels(picture, ())
        self.frames.append(SimpleNamespace(pixels=pixels, stamp=stamp, source_size=picture.shown_size))

    def announce(self, event):
        self.events.append(event)

    close = announce

    @property
    def gaps(self):
        """Each its cause, and its ends in seconds from the start."""
        gaps = [event for event in self.events if event.type == "gap"]
        return [(g.cause, *(round((at - self.start_ns) / 1e9, 1) for at in (g.since_ns, g.until_ns))) for g in gaps]

    def supervised(self):
        self._thread = threading.Thread(
            target=reconnect.supervise, args=(source_for(self.feed.camera, ()), self.feed), daemon=True
        )
        self._thread.start()
        return self

    def more(self, count=3, timeout=60):
        before = len(self.frames)
        until(lambda: len(self.frames) >= before + count, timeout, lambda: f"pictures: {self.events}")
        return self.frames[-1]

    def kill(self):
        self.feed.stopping.set()
        self._thread.join(30)


def play(settings, gpu=None, **options):
    screen = Screen(settings, **options)
    screen.feed.nvdec = Nvdec(settings, gpu)
    source_for(screen.feed.camera, ())(screen.feed)
    return screen


def no_masks():
    """Of a fleet without cameras. Redis is never asked."""
    from stillskip.config import load
    from stillskip.coord.connection import Connection
    from stillskip.fleet.store.config_store import ConfigStore
    from stillskip.fleet.store.masks import Masks

    return Masks(ConfigStore(config := load(), Connection(config.settings.redis_url())))
