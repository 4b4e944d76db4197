"""What incident video costs a 1080p camera at 25 frames a second: its buffer, and making a video.

python scripts/incident_video.py FILE. The file is encoded as cameras do, at 4 and 8 Mbit/s with a keyframe every 2 s.
The buffer is measured in a live daemon's ingest process, against the same camera with `incident_video = false`.
"""

import contextlib
import json
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import av
import psutil
from rig.basics import ffmpeg, until
from rig.product import Daemon
from rig.servers import Camera, MediaMtx, Redis
from stillskip.bench.random_models import write_random_checkpoint
from stillskip.pipeline.ingest.picture import Orientation
from stillskip.pipeline.ingest.timing.drift import Arrival
from stillskip.pipeline.ingest.video.buffer import PacketBuffer, Shape, Track
from stillskip.pipeline.ingest.video.mp4 import Copier, Transcoder

SECONDS, SETTLE_S, MEASURE_S = 20, 25, 30
SHAPE = Shape((1920, 1080), "yuv420p", None, Orientation())


def as_a_camera(folder, codec, megabits):
    rate = ["-b:v", f"{megabits}M", "-minrate", f"{megabits}M", "-maxrate", f"{megabits}M", "-bufsize", f"{megabits}M"]
    coding = ["-c:v", codec, "-preset", "ultrafast", "-g", 50, "-bf", 0, "-x265-params", "log-level=0:open-gop=0"]
    shaping = ["-t", SECONDS, "-an", "-vf", "fps=25,scale=1920:1080,noise=alls=6:allf=t"]
    ffmpeg("-i", sys.argv[1], *shaping, *coding, *rate, path := folder / f"{codec}-{megabits}.mp4")
    return path


def buffered(path, laps):
    """The buffer after so many laps of the file, and the CPU seconds that it took."""
    with av.open(path) as container:
        stream, buffer = container.streams.video[0], PacketBuffer(wanted=True)
        packets = [packet for packet in container.demux() if packet.size]
        buffer.begin(Track(stream.codec_context.name, stream.codec_context.extradata, SHAPE))
        began_s = time.thread_time()
        for number, packet in enumerate(packets * laps):
            buffer.add(
                bytes(packet), number / 25, number / 25, packet.is_keyframe, Arrival(number / 25, number * 4 * 10**7)
            )
        return buffer, time.thread_time() - began_s


def alone(path):
    buffer, cpu_s = buffered(path, 10)
    tracemalloc.start()
    held_bytes = (buffered(path, 10), tracemalloc.get_traced_memory()[1])[1]
    tracemalloc.stop()
    frames = list(buffer.tap(0, 10 * SECONDS * 10**9).frames)
    figures = {"peak_mb": held_bytes / 1e6, "reach_s": frames[-1].pts_s - frames[0].pts_s}
    figures["buffer_percent"] = 100 * cpu_s / (10 * SECONDS)
    track, last = buffer.track, frames[-150:]
    writers = {"encoded_percent": Transcoder(track, SHAPE, 0, ((0.5, 0.5, 0.9, 0.9),))}
    for name, writer in (writers | ({"copied_percent": Copier(track, SHAPE)} if track.codec == "h264" else {})).items():
        began_s = time.thread_time()
        for frame in last:
            writer.add(frame)
        writer.close()
        figures[name] = 100 * (time.thread_time() - began_s) / (len(last) / 25)
    return {name: round(value, 2) for name, value in figures.items()}


def live(folder, path):
    """Both daemons run at once."""
    with contextlib.ExitStack() as stack:

        def own(process):
            stack.callback(process.kill)
            return process

        redis, server = own(Redis(folder)), own(MediaMtx(folder))
        own(Camera(folder, path, server.url()))
        model, ingest = write_random_checkpoint(folder / "model", "smolvlm", True, side=128), {}
        for name, keeps in (("with", True), ("without", False)):
            camera = {"source": server.url(), "incident_video": keeps, "watch": [{"preset": "person"}]}
            daemon = own(Daemon(folder, model, redis.url, {name: camera}, state_dir=folder / name, fps=2))
            until(lambda daemon=daemon, name=name: daemon.status(name)["clips"])
            children = psutil.Process(daemon.process.pid).children()
            (ingest[name],) = [each for each in children if "stillskip.pipeline.ingest" in each.cmdline()]
        time.sleep(SETTLE_S)
        for process in ingest.values():
            process.cpu_percent()
        samples = []
        for _ in range(MEASURE_S):
            samples.append(ingest["with"].memory_full_info().uss - ingest["without"].memory_full_info().uss)
            time.sleep(1)
        added_mb = round(sorted(samples)[len(samples) // 2] / 1e6, 1)
        return {"added_mb": added_mb} | {f"cpu_percent_{name}": each.cpu_percent() for name, each in ingest.items()}


with tempfile.TemporaryDirectory() as name:
    for codec, megabits in (("libx264", 4), ("libx264", 8), ("libx265", 4)):
        (folder := Path(name, f"{codec}{megabits}")).mkdir()
        path = as_a_camera(folder, codec, megabits)
        figures = alone(path) | (live(folder, path) if codec == "libx264" else {})
        print(json.dumps({"codec": codec, "megabits": megabits} | figures), flush=True)
