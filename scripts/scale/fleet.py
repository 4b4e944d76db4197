"""What a large fleet costs: simulated members, with the daemon's own code for all but video, on a real Redis."""

import contextlib
import json
import statistics
import tempfile
import time

from rig.servers import Redis
from stillskip.config.load import load
from stillskip.coord.connection import Connection
from stillskip.fleet.placement.members import Member
from stillskip.fleet.placement.share import Placement
from stillskip.fleet.store.apply import FileSettings
from stillskip.fleet.store.config_store import ConfigStore

MEMBER = Member("daemon", "host", capacity=256)
BEATS = 20


def cpu_ms(work, *arguments):
    started = time.process_time()
    work(*arguments)
    return round((time.process_time() - started) * 1000, 2)


def measure(redis, cameras, members):
    config = load(None, {"redis": redis.url, "fleet": f"f{cameras}", "fleet_key": "k" * 32})
    fleets = [ConfigStore(config, Connection(redis.url)) for _ in range(members)]
    editor, seats = fleets[0], [Placement(fleet, f"member-{n}") for n, fleet in enumerate(fleets)]
    tables = {f"cam{n}": {"source": f"rtsp://user:secret@192.0.2.1/{n}"} for n in range(cameras)}
    figures = {
        "cameras": cameras,
        "members": members,
        "apply_ms": cpu_ms(editor.apply, FileSettings("all", {"*": {}} | tables)),
    }
    figures["join_ms"] = statistics.median(cpu_ms(fleet.sync) for fleet in fleets[1:])

    def heartbeat():
        for fleet, placement in zip(fleets, seats, strict=False):
            fleet.sync()
            placement.heartbeat(MEMBER)

    def settle():
        while sum(len(placement.share) for placement in seats) != cameras or not all(
            placement.settled for placement in seats
        ):
            heartbeat()
        heartbeat()
        return {camera: placement for placement in seats for camera in placement.share}

    before = settle()
    redis.client.config_resetstat()
    for _ in range(BEATS):
        heartbeat()
    scripts, totals = redis.client.info("commandstats")["cmdstat_eval"], redis.client.info("stats")
    traffic = totals["total_net_input_bytes"] + totals["total_net_output_bytes"]
    per_beat = {"calls": scripts["calls"], "redis_us": scripts["usec"], "bytes": traffic}
    figures["idle_beat"] = {name: round(value / BEATS / members, 1) for name, value in per_beat.items()}
    edits = [cpu_ms(editor.edit, f"cam{n}", lambda each: each.patch({"fps": 1}, False)) for n in range(20)]
    figures |= {"edit_ms": statistics.median(edits), "follow_20_edits_ms": cpu_ms(fleets[1].sync)}
    leaver = seats.pop()
    leaver.members.leave(leaver.name)
    figures["plan_ms"] = cpu_ms(seats[0].heartbeat, MEMBER)
    figures["moved"] = sum(placement is not before[camera] for camera, placement in settle().items())
    return figures | {"of_the_leaver": len(leaver.share), "redis_bytes": redis.client.info("memory")["used_memory"]}


with contextlib.ExitStack() as stack:
    server = Redis(stack.enter_context(tempfile.TemporaryDirectory()))
    stack.callback(server.kill)
    for size in ((100, 3), (10_000, 50)):
        print(json.dumps(measure(server, *size)), flush=True)
