"""Commands that serve the console."""

import os
from typing import Annotated

from stillskip.cli import options
from stillskip.cli.common import configure, report, settings_among
from stillskip.cli.options import text
from stillskip.config import as_variables, name_sources
from stillskip.config.http_access import known_tokens
from stillskip.errors import ConfigError
from stillskip.runtime import Service


def up(
    sources: options.Sources = None,
    http: options.Http = None,
    config: options.ConfigFile = None,
    redis: Annotated[str | None, text("Default: a durable one of its own.", "URL")] = None,
    state_dir: options.StateDir = None,
    archive: options.ArchivePlace = None,
    model: options.Model = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    fps: options.Fps = None,
    engine: options.Engine = None,
    fleet: options.FleetName = None,
    log_level: options.LogLevel = None,
) -> None:
    """Run everything on this machine: Redis, the daemon, a worker, the archiver and the console."""
    flags = settings_among(locals())
    from stillskip.up.launcher import Up

    # As variables they reach the other processes too.
    os.environ.update(as_variables(flags))
    with Service() as service:
        service.run(Up(service, lambda: configure(config, {}), name_sources(sources or ())).run())


def serve(
    http: options.Http = None,
    config: options.ConfigFile = None,
    redis: options.Redis = None,
    fleet: options.FleetName = None,
    archive: options.ArchivePlace = None,
    state_dir: options.StateDir = None,
    log_level: options.LogLevel = None,
) -> None:
    """Serve the console alone, for a whole fleet. It loads no model."""
    flags = settings_among(locals())
    from stillskip.console.standalone import Console

    with Service() as service:
        service.run(Console(configure(config, flags)).serve(service))


def sign_in(
    http: options.Http = None,
    config: options.ConfigFile = None,
    state_dir: options.StateDir = None,
    as_json: options.Json = False,
) -> None:
    """Print a link that signs the owner in to the console. It works once, within an hour."""
    settings = configure(config, {"http": http, "state_dir": state_dir}, quiet=True).settings
    from stillskip.console.auth.sessions import Sessions

    if not (tokens := known_tokens(settings)):
        raise ConfigError(
            f"no token is set, nor can one be read in {settings.state_path}; give --config or --state-dir"
        )
    link = Sessions(tokens[0]).link(settings.console_url)
    report(as_json, {"link": link}, link)
