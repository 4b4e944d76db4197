"""`stillskip demo`: the real daemon and a private Redis, on one short video."""

import asyncio
import contextlib
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from stillskip.bench import scenes
from stillskip.config import Config
from stillskip.coord.connection import Connection
from stillskip.demo.sheet import draw_sheet
from stillskip.errors import RedisUnavailable, SourceError, StillskipError
from stillskip.llm.backends.routing import Backends
from stillskip.pipeline.messages.ingest import View
from stillskip.pipeline.supervisor.daemon import Daemon
from stillskip.records import Reader
from stillskip.records.frames import activity
from stillskip.records.record import Record
from stillskip.runtime.process import child_environment
from stillskip.runtime.programs import find_program

_LIVE_S = 20.0


@contextlib.contextmanager
def private_redis(folder: Path) -> Iterator[str]:
    """On a socket in `folder`, with no port and nothing saved."""
    socket = folder / "redis.sock"
    command = [
        find_program("redis-server"),
        "--port",
        "0",
        "--unixsocket",
        str(socket),
        "--save",
        "",
        "--dir",
        str(folder),
    ]
    # Its own session, so that Ctrl-C reaches only us, and Redis is still there for the last clip.
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, env=child_environment(), start_new_session=True
    ) as server:
        try:
            for _ in range(100):
                with contextlib.suppress(RedisUnavailable):
                    Connection(f"unix://{socket}").ping()
                    break
                time.sleep(0.05)
            yield f"unix://{socket}"
        finally:
            server.kill()


async def _run(daemon: Daemon, pictures: dict[float, View]) -> None:
    """Keeps the first steps with their pictures, and stops a live camera after a while."""
    daemon.cameras.on_picture = lambda view: pictures.setdefault(view.pts, view)
    running = asyncio.create_task(daemon.run())
    while daemon.unready() and not running.done():
        await asyncio.wait([running], timeout=0.2)
    if daemon.cameras.wanted["demo"].live:
        await asyncio.wait([running], timeout=_LIVE_S)
        daemon.stop()
    await running


def demo(source: str | None, given: Config, picture: Path, describe: bool) -> Iterator[dict[str, Any]]:
    """Yields the figures, and then the description."""
    with tempfile.TemporaryDirectory(prefix="stillskip-") as name, private_redis(Path(name)) as url:
        if source is None:
            source = str(scenes.write_video(Path(name, "garden.mp4"), scenes.garden()))
        private = {"redis": SecretStr(url), "redis_password_file": None, "state_dir": Path(name), "shard": None}
        private["fleet"] = None
        config = Config(given.settings.model_copy(update=private), {"demo": {"source": source}}, given.overrides)
        daemon = Daemon(lambda: config)
        pictures: dict[float, View] = {}
        asyncio.run(_run(daemon, pictures))
        records = list(Reader(url).range("demo"))
    health = daemon.cameras.running["demo"].health if daemon.cameras.running else None
    if health is None or not records:
        raise SourceError(f"no picture came: {health.error if health else 'stopped early'}")
    shown = _busiest([r for r in records if pictures.keys() >= set(r.pts) and not r.still] or records[:1])
    try:
        draw_sheet(shown, pictures).save(picture)
    except (OSError, ValueError) as error:
        raise StillskipError(f"cannot write {picture}: {error}") from None
    report = health.report()
    yield {key: report[key] for key in ("frames", "clips", "tokens_in", "tokens_out", "work_saved")} | {
        "picture": str(picture)
    }
    if describe:
        backend = Backends(config.settings).for_record(shown)
        yield {
            "description": "".join(
                backend.generate([shown], "Describe in one sentence what this video shows.", 60)
            ).strip()
        }


def _busiest(records: list[Record]) -> Record:
    return max(records[1:] or records, key=activity)
