"""How a child of the supervisor begins and ends."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from stillskip.pipeline import messages
from stillskip.pipeline.messages.channel import Channel, Closed
from stillskip.runtime import log, logs
from stillskip.runtime.process import tune_process
from stillskip.runtime.threads import end_on_dead_thread


def arguments(descriptors: list[int]) -> list[str]:
    """For `run_child`. The first descriptor is the channel to the supervisor."""
    log_level = logging.getLevelName(logging.getLogger().level)
    return [str(part) for part in (messages.VERSION, log_level, *descriptors)]


def _fail(failure: BaseException | None) -> NoReturn:
    """Exits, for the supervisor to replace it. That the supervisor has gone is no news."""
    if isinstance(failure, BaseExceptionGroup):  # a task group wraps whatever ends it
        _, failure = failure.split(Closed)
    if failure is not None and not isinstance(failure, Closed):
        log.error("a process failed", exc_info=failure)
    os._exit(1)


def run_child(serve: Callable[[Channel[Any, Any], list[int]], None]) -> NoReturn:
    """`serve` gets the channel to the supervisor, and the other descriptors."""
    # systemd signals every process of a service. The supervisor alone decides the order of stopping.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    version, log_level, *descriptors = sys.argv[1:]
    tune_process()
    logs.configure(log_level)
    if int(version) != messages.VERSION:
        log.error("stillskip was upgraded while it ran; restart the daemon")
        os._exit(1)
    end_on_dead_thread(_fail)
    supervisor: Channel[Any, Any] = Channel(socket.socket(fileno=int(descriptors[0])))
    try:
        serve(supervisor, [int(each) for each in descriptors[1:]])
    except BaseException as failure:
        _fail(failure)
    supervisor.close(flush_s=5)
    os._exit(0)
