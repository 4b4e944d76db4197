"""Commands that serve the console."""

import asyncio
import os
from typing import Annotated

from stillskip.cli.answers import Engine
from stillskip.cli.common import (
    ArchivePlace,
    ConfigFile,
    Device,
    Dtype,
    Fps,
    Json,
    LogLevel,
    Model,
    Redis,
    configure,
    report,
    text,
)
from stillskip.cli.daemon import Sources, StateDir
from stillskip.cli.fleet import FleetName
from stillskip.errors import ConfigError

Http = Annotated[str | None, text("HOST:PORT. Default: 127.0.0.1:8787.", "ADDRESS")]


def up(
    sources: Sources = None,
    http: Http = None,
    config: ConfigFile = None,
    redis: Annotated[str | None, text("Default: a durable one of its own.", "URL")] = None,
    state_dir: StateDir = None,
    archive: ArchivePlace = None,
    model: Model = None,
    device: Device = None,
    dtype: Dtype = None,
    fps: Fps = None,
    engine: Engine = None,
    fleet: FleetName = None,
    log_level: LogLevel = None,
) -> None:
    """Run everything on this machine: Redis, the daemon, a worker, the archiver and the console."""
    flags = {key: value for key, value in locals().items() if key not in ("sources", "config") and value is not None}
    from stillskip.config.load import name_sources
    from stillskip.up.launcher import Up

    # As variables they reach the other processes too.
    os.environ.update({f"STILLSKIP_{key.upper()}": value for key, value in flags.items()})
    everything = Up(lambda: configure(config, {}), name_sources(sources or ()))
    asyncio.new_event_loop().run_until_complete(everything.run())


def serve(
    http: Http = None,
    config: ConfigFile = None,
    redis: Redis = None,
    fleet: FleetName = None,
    archive: ArchivePlace = None,
    state_dir: StateDir = None,
    log_level: LogLevel = None,
) -> None:
    """Serve the console alone, for a whole fleet. It loads no model."""
    flags = {key: value for key, value in locals().items() if key != "config"}
    from stillskip.console.standalone import run_console

    asyncio.new_event_loop().run_until_complete(run_console(configure(config, flags)))


def sign_in(http: Http = None, config: ConfigFile = None, state_dir: StateDir = None, as_json: Json = False) -> None:
    """Print a link that signs the owner in to the console. It works once, within an hour."""
    settings = configure(config, {"http": http, "state_dir": state_dir}, quiet=True).settings
    from stillskip.console.auth.access import known_tokens
    from stillskip.console.auth.sessions import Tickets

    if not (tokens := known_tokens(settings)):
        raise ConfigError(
            f"no token is set, nor can one be read in {settings.state_path}; give --config or --state-dir"
        )
    link = Tickets(tokens[0]).link(settings.console_url)
    report(as_json, {"link": link}, link)
