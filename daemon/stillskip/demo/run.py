"""`stillskip demo`: the real daemon and a private Redis, on one short video."""

import asyncio
import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from stillskip.bench import scenes
from stillskip.config import Config
from stillskip.demo.sheet import draw_sheet
from stillskip.errors import SourceError, StillskipError
from stillskip.fleet.placement.provider import FleetProvider
from stillskip.llm.backends import Backends
from stillskip.pipeline.messages import View
from stillskip.pipeline.supervisor.daemon import Daemon
from stillskip.records import Reader, Record, activity
from stillskip.runtime import Service, child_environment, wait_while
from stillskip.runtime.children import ChildProcess
from stillskip.runtime.programs import redis_command

_LIVE_S = 20.0


@contextlib.contextmanager
def private_redis(folder: Path) -> Iterator[str]:
    """Its URL. It listens on a socket in `folder`."""
    server = ChildProcess(redis_command(socket := folder / "redis.sock", folder), child_environment(), quiet=True)
    try:
        wait_while(lambda: not socket.exists(), 5)
        yield f"unix://{socket}"
    finally:
        server.kill()


async def _run(daemon: Daemon[FleetProvider], service: Service) -> None:
    """Stops a live camera after a while."""
    running = asyncio.create_task(daemon.run())
    while daemon.problem and not running.done():
        await asyncio.wait([running], timeout=0.2)
    if daemon.provider.wanted["demo"].live:
        await asyncio.wait([running], timeout=_LIVE_S)
        service.stopping.set()
    await running


def demo(source: str | None, given: Config, picture: Path, describe: bool) -> Iterator[dict[str, Any]]:
    """Yields the figures, and then the description."""
    with tempfile.TemporaryDirectory(prefix="stillskip-") as name, private_redis(Path(name)) as url:
        if source is None:
            source = str(scenes.write_video(Path(name, "garden.mp4"), scenes.garden()))
        private = {"redis": SecretStr(url), "redis_password_file": None, "state_dir": Path(name), "shard": None}
        private["fleet"] = None
        config = Config(given.settings.model_copy(update=private), {"demo": {"source": source}}, given.overrides)
        pictures: dict[float, View] = {}  # of the first steps
        with Service() as service:
            daemon = Daemon(service, lambda: config, FleetProvider)
            daemon.cameras.on_picture = lambda view: pictures.setdefault(view.pts, view)
            service.run(_run(daemon, service))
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
