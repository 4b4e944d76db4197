"""Times each view in Chromium, with 1,000 cameras and 100,000 incidents, and what an open page costs the servers.

24 of the cameras are live, and the others wait for WHIP. The model is tiny. It is done as the owner, and as users whose
tags give them 10 and 500 of the cameras.
"""

import contextlib
import json
import shutil
import tempfile
import time
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright
from rig.archiving import drawn
from rig.basics import until
from rig.fleet import store
from rig.product import TOKEN, Console, Daemon
from rig.servers import Camera, MediaMtx, Redis
from stillskip.bench import scenes
from stillskip.bench.random_models import write_random_checkpoint
from stillskip.config import Settings
from stillskip.coord.connection import Connection
from stillskip.incidents.incident import Incident
from stillskip.incidents.store import IncidentStore, picture_name

VIEWS = ["cameras", "cameras/cam000", "watches", "watches/cam000/person", "incidents", "incidents?camera=cam100"]
VIEWS += [
    "incidents?name=rare",
    "incidents?state=wrong",
    "incidents?name=person&state=new",
    "timeline",
    "search",
    "system",
]
USERS = {"owner": None, "site": ["site-0"], "half": ["half-0"]}
LOADED = "() => document.querySelector('h1') && !document.querySelector('[data-load]:not([data-load=fresh])')"
LOADED += " && performance.now()"
LEAVE = "hash => { document.querySelector('h1').remove(); location.hash = hash; return performance.now(); }"
OPEN_S = 20
BROWSER_START_S = 5  # its new processes would still be taking the cores from the servers


def store_incidents(url):
    book, now_ns = IncidentStore(Connection(url), Settings()), time.time_ns()
    for n in range(100_000):
        name, ended_ns = "rare" if n % 20_000 == 1 else "person", now_ns if n % 5000 else None
        about = {"name": name, "ended_ns": ended_ns, "has_picture": n < 100}
        incident = Incident(f"{n:032x}", f"cam{n % 1000:03}", now_ns - n * 10**10, "Anybody?", 0.9, **about)
        book.change(incident.id, lambda _, incident=incident: incident)
        if incident.has_picture:
            book.keep(picture_name(incident.camera, incident.time_ns), drawn(True))


def shares_of_a_core(processes):
    for process in processes.values():
        process.cpu_percent()
    time.sleep(OPEN_S)
    return {name: process.cpu_percent() for name, process in processes.items()}


with contextlib.ExitStack() as stack:

    def own(process):
        stack.callback(process.kill)
        return process

    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    redis, server = own(Redis(folder)), own(MediaMtx(folder))
    store_incidents(redis.url)
    own(Camera(folder, scenes.write_video(folder / "garden.mp4", scenes.garden(6, (320, 180))), server.url()))
    sources = [server.url()] * 24 + ["whip"] * 976
    cameras = {
        f"cam{n:03}": {"source": source, "title": f"Camera {n}", "tags": [f"site-{n % 100}", f"half-{n % 2}"]}
        | {"watch": [{"preset": "person"}]}
        for n, source in enumerate(sources)
    }
    store(folder, redis.url, {"cameras": cameras})
    model = write_random_checkpoint(folder / "model", "smolvlm", True, side=128)
    daemon = own(Daemon(folder, model, redis.url, {}, fleet="f", fps=2, steps=8, pictures=True))
    console = own(Console(folder, "serve", redis=redis.url, fleet="f"))
    until(lambda: console.get("/api/overview")["states"] == {"online": 24, "waiting": 976}, 300)
    servers = {"console": console, "supervisor": daemon, "redis": redis}
    processes = {name: psutil.Process(each.process.pid) for name, each in servers.items()}
    print(json.dumps({"view": None, "cpu_percent": shares_of_a_core(processes)}), flush=True)
    browser = stack.enter_context(sync_playwright()).chromium.launch(executable_path=shutil.which("chromium"))
    for user, tags in USERS.items():
        if tags:
            console.http("PUT", f"/api/users/{user}", {"password": TOKEN, "tags": tags})
        page = browser.new_page()
        page.request.post(f"{console.url}/api/session", data={"name": user, "password": TOKEN})
        time.sleep(BROWSER_START_S)
        page.goto(f"{console.url}/#/none", wait_until="commit")
        print(json.dumps({"user": user, "page_ms": round(page.wait_for_function(LOADED).json_value())}), flush=True)
        for view in VIEWS:
            began_ms = page.evaluate(LEAVE, f"#/{view}")
            loaded_ms = round(page.wait_for_function(LOADED).json_value() - began_ms)
            figures = {"user": user, "view": view, "loaded_ms": loaded_ms}
            if not tags and view in ("cameras", "incidents", "incidents?name=rare", "watches", "system"):
                figures["cpu_percent"] = shares_of_a_core(processes)
            print(json.dumps(figures), flush=True)
        page.close()
