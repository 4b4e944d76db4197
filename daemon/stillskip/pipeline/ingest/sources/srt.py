"""The source for SRT. PyAV's wheels lack it, so the system's ffmpeg receives, and passes the packets on."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from stillskip.errors import SourceError
from stillskip.pipeline.ingest.feed import Feed
from stillskip.pipeline.ingest.sources.demux import read_container
from stillskip.pipeline.ingest.sources.ffmpeg import network_options, open_target
from stillskip.runtime import child_environment
from stillskip.runtime.process import bound

# The URL comes in a list on stdin, since a command line would show its passphrase to every user.
_ARGUMENTS = (
    "-v quiet -nostdin -f concat -safe 0 -protocol_whitelist pipe,fd,srt -i pipe:0 -map 0:v:0 -c copy -f mpegts pipe:1"
)


@contextmanager
def _relayed(url: str, timeout_s: float) -> Iterator[str]:
    """A target for `av.open` that carries the stream at `url`."""
    if (program := shutil.which("ffmpeg")) is None:
        raise SourceError("SRT needs an ffmpeg that has it; install one, and put it on PATH")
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


def read_srt(feed: Feed) -> None:
    camera = feed.camera
    with _relayed(camera.url().reveal(), 3 * camera.timeout) as pipe:
        read_container(feed, lambda gpu: open_target(camera, pipe, gpu, network_options(camera, "pipe")))
