"""More and more live RTSP cameras into Redis, with SmolVLM2's tower: drops, cores by process, and the card's memory."""

import signal
import sys
import time
from contextlib import ExitStack

from rig.load import measure_load
from rig.product import Daemon
from rig.servers import Camera, MediaMtx, Redis

from gpu_stages import DEVICE, REHEARSAL, emit, footage, model, scratch

COUNTS, SETTLE_S, MEASURE_S = ((1, 2), 3, 5) if REHEARSAL else ((128, 512, 1024), 10, 10)
_SCENES = 1 if REHEARSAL else 8  # publishers that start apart, so that not every camera changes at the same moment
_DEFAULTS = {"threads": None, "fps": 2, "steps": 8, "ratio": 0.75}  # in place of the tests' own


def main(stack: ExitStack) -> None:
    folder, video = scratch(), footage()
    redis, server = Redis(folder), MediaMtx(folder)
    publishers = [Camera(folder, video, server.url(f"scene{number}")) for number in range(_SCENES)]
    settings = _DEFAULTS | {"device": DEVICE, "timeout": 30, "max_bytes": "8MB", "capacity": COUNTS[-1]}
    daemon = Daemon(folder, model("smolvlm"), redis.url, {}, **settings)
    for process in (redis, server, *publishers, daemon):
        stack.callback(process.kill)
    stack.callback(lambda: sys.stderr.write(daemon.text()[-10_000:]))
    for count in COUNTS:
        daemon.write({f"c{number}": server.url(f"scene{number % _SCENES}") for number in range(count)})
        daemon.send(signal.SIGHUP)
        time.sleep(SETTLE_S)
        figures = measure_load(daemon, MEASURE_S, cells_per_step=64)
        (memory,) = [
            line for line in daemon.get("/metrics").splitlines() if line.startswith(b"stillskip_device_memory")
        ]
        emit(cameras=count, video=video.name, **figures, device_gb=round(float(memory.split()[-1]) / 1e9, 1))
        assert figures["steps_per_s"] > 0


if __name__ == "__main__":
    with ExitStack() as running:
        main(running)
