"""archiving.py FILE...: the CPU that archiving adds to ingest and a watch, and the bytes of a day like each file."""

import contextlib
import json
import resource
import sys
import tempfile
from pathlib import Path

from rig.product import cli, lines
from rig.servers import Redis
from stillskip import Reader
from stillskip.records.archive.tables import Archive


def cpu_s(*arguments):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = cli(*arguments, env=variables, timeout=3600)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    lines(result)
    return round(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, 1)


for file in map(Path, sys.argv[1:]):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback((redis := Redis(folder)).kill)
        variables = {"STILLSKIP_REDIS": redis.url, "STILLSKIP_STATE_DIR": folder, "STILLSKIP_HTTP": "off"}
        figures = {"file": file.name, "ingest_s": cpu_s("run", f"cam={file}", "--pictures")}
        figures["watch_s"] = cpu_s("watch", "cam", "--preset", "person", "--replay", "--json")
        figures["archive_s"] = cpu_s("archive", "--archive", folder / "a", "--replay", "--no-captions", "--json")
        recorded = Reader(redis.url).coverage("cam")[0]
        days = (recorded.until_ns - recorded.since_ns) / 86400e9
        segments = (archive := Archive(folder / "a")).rows("segments", "true", ["token_bytes", "picture_bytes"])
        for kind in ("token", "picture"):
            figures[f"{kind}_mb_a_day"] = round(sum(row[f"{kind}_bytes"] for row in segments) / days / 1e6)
        print(json.dumps(figures | {"moments_a_day": round(archive.count("moments") / days)}), flush=True)
