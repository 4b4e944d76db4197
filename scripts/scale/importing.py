"""Times the preview and the import of 10,000 cameras through a console, and the refusal of a list past the limit."""

import json
import tempfile
import time
from pathlib import Path

from rig.product import Console
from rig.servers import Redis
from stillskip import limits


def listed(count):
    rows = (f"c{n},Camera {n},rtsp://10.0.{n // 250}.{n % 250}/1,admin,secret-{n},site-{n % 100}" for n in range(count))
    return "\n".join(["name,title,source,username,password,tags", *rows]).encode()


with tempfile.TemporaryDirectory() as folder:
    redis = Redis(Path(folder))
    console = Console(folder, "serve", redis=redis.url, fleet="f", fleet_key="k" * 20)
    try:
        for step, query, count in (
            ("past the limit", "", limits.CAMERAS + 1),
            ("preview", "?dry_run=true", 10_000),
            ("import", "", 10_000),
            ("again", "", 10_000),
        ):
            body, began_s = listed(count), time.monotonic()
            status, reply, _ = console.http("POST", f"/api/imports{query}", body)
            figures = {"step": step, "status": status, "seconds": round(time.monotonic() - began_s, 2)}
            print(json.dumps(figures | {"outcome": reply.get("counts") or reply["error"]}), flush=True)
        for path in ("/api/overview", "/api/overview?tag=site-7"):
            began_s, matching = time.monotonic(), console.get(path)["matching"]
            print(json.dumps({"step": path, "matching": matching, "seconds": round(time.monotonic() - began_s, 2)}))
    finally:
        console.kill()
        redis.kill()
