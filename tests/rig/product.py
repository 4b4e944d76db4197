"""stillskip itself, run as users run it."""

import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

from rig.basics import Process, free_port, listening, until

COMMAND = [sys.executable, "-m", "stillskip"]
TOKEN = "test-token-0123456789"


def cli(*arguments, env=None, timeout=400, cwd=None, command=COMMAND):
    environment = os.environ | {key: str(value) for key, value in (env or {}).items()}
    return subprocess.run(
        [*command, *map(str, arguments)], capture_output=True, text=True, env=environment, timeout=timeout, cwd=cwd
    )


def lines(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def toml(table):
    """Enough for flat settings and `cameras`."""

    def value(item):
        if isinstance(item, dict):
            return "{" + ", ".join(f"{key} = {value(each)}" for key, each in item.items()) + "}"
        return f"[{', '.join(map(value, item))}]" if isinstance(item, list) else json.dumps(item, default=str)

    text = "".join(f"{key} = {value(item)}\n" for key, item in table.items() if key != "cameras")
    return text + "".join(f"[cameras.{name}]\n{toml(entry)}" for name, entry in table.get("cameras", {}).items())


class Served(Process):
    """A process with the HTTP API at `url`."""

    def http(self, method, path, body=None, token=TOKEN, **headers):
        """The status, the body (decoded if it is JSON) and the headers."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, headers | ({"Authorization": f"Bearer {token}"} if token else {}), method=method
        )
        try:
            # A first search waits for the archiver to load its model, which it does at a low priority.
            reply = urllib.request.urlopen(request, timeout=180)
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            raw = reply.read()
        is_json = reply.headers.get_content_type() == "application/json"
        return reply.status, json.loads(raw) if is_json else raw, reply.headers

    def get(self, path):
        status, body, _ = self.http("GET", path)
        assert status == 200, body
        return body

    def status(self, camera):
        return self.get(f"/api/cameras/{camera}")["status"]

    def more_clips(self, camera, count=2, timeout=60):
        before = self.status(camera)["clips"]
        until(lambda: self.status(camera)["clips"] >= before + count, timeout, f"clips from {camera}")


class Console(Served):
    """`serve` or `up`, with settings as variables."""

    def __init__(self, folder, *arguments, host="127.0.0.1", command=COMMAND, **settings):
        self.address = host, free_port()
        self.url = "{}://{}:{}".format("https" if "http_cert" in settings else "http", *self.address)
        given = {"http": "{}:{}".format(*self.address), "http_token": TOKEN} | settings
        env = {f"STILLSKIP_{key.upper()}": value for key, value in given.items() if value is not None}
        super().__init__([*command, *arguments], Path(folder, f"console-{self.address[1]}.log"), env)

    def start(self):
        super().start()
        until(lambda: listening(self.address[1], self.address[0]) or self.process.poll() is not None, 120)
        assert self.process.poll() is None, self.text()
        return self


class Daemon(Served):
    def __init__(self, folder, model, redis_url, cameras, env=None, wait=True, command=COMMAND, **settings):
        self.port = free_port()
        self.url, self.config = f"http://127.0.0.1:{self.port}", Path(folder, f"daemon-{self.port}.toml")
        self.settings = {"model": model, "redis": redis_url, "http": f"127.0.0.1:{self.port}", "http_token": TOKEN}
        self.settings |= {
            "state_dir": Path(folder, "state"),
            "threads": 1,
            "fps": 4,
            "steps": 4,
            "ratio": 0.5,
        } | settings
        self.settings = {key: value for key, value in self.settings.items() if value is not None}
        self.write(cameras)
        self._wait = wait
        super().__init__([*command, "run", "--config", self.config], self.config.with_suffix(".log"), env)

    def write(self, cameras):
        tables = {name: entry if isinstance(entry, dict) else {"source": entry} for name, entry in cameras.items()}
        self.config.write_text(toml(self.settings | {"cameras": tables}))

    def _times_ready(self):
        return self.log.read_text().count('"ready"') if self.log.exists() else 0

    def is_ready(self):
        return self.process.poll() is None and self._times_ready() > self._ready_before

    def start(self):
        self._ready_before = self._times_ready()
        super().start()
        if self._wait:
            until(lambda: self.is_ready() or self.process.poll() is not None, 180, "the daemon")
            assert self._times_ready() > self._ready_before, self.text()
        return self
