"""SRT for builds of PyAV that lack it, as its wheels do: the system's ffmpeg receives, and passes the packets on."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import av

from stillskip.errors import SourceError
from stillskip.runtime.process import bound, child_environment

# The URL comes in a list on stdin, since a command line would show its passphrase to every user.
_ARGUMENTS = (
    "-v quiet -nostdin -f concat -safe 0 -protocol_whitelist pipe,fd,srt -i pipe:0 -map 0:v:0 -c copy -f mpegts pipe:1"
)


@cache
def built_in() -> bool:
    return any("--enable-libsrt" in str(about) for about in av._core.library_meta.values())


@contextmanager
def relayed(url: str, timeout_s: float) -> Iterator[str]:
    """A target for `av.open` that carries the stream at `url`."""
    if (program := shutil.which("ffmpeg")) is None:
        raise SourceError("this PyAV has no SRT; install an ffmpeg that has, and put it on PATH")
    if "timeout=" not in url:
        url += f"{'&' if '?' in url else '?'}timeout={int(timeout_s * 1e6)}"
    quoted = url.replace("'", r"'\''")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    command = bound([program, *_ARGUMENTS.split()])
    with subprocess.Popen(command, env=child_environment(), **pipes) as relay:  # type: ignore[call-overload]
        try:
            relay.stdin.write(f"file '{quoted}'\n".encode())
            relay.stdin.close()
            yield f"pipe:{relay.stdout.fileno()}"
        finally:
            relay.kill()
