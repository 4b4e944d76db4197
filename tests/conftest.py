import ctypes
import functools
import os
import shutil
import subprocess
from collections import Counter

import pytest

# Before torch loads: tests run side by side, and OpenMP's spinning threads would starve each other.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")
for name in [name for name in os.environ if name.startswith("STILLSKIP_")]:
    if name not in ("STILLSKIP_SHARED", "STILLSKIP_REQUIRE_GPU", "STILLSKIP_VLLM"):
        del os.environ[name]

from hypothesis import settings  # noqa: E402
from rig.basics import need  # noqa: E402

pytest_plugins = ["rig.watching", "rig.archiving", "rig.browser", "rig.site"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.register_profile("fuzz", derandomize=False, deadline=None, max_examples=10_000, print_blob=True)
settings.load_profile("seeded")


def pytest_unconfigure(config):
    """Closes the output with one line on what was skipped, and for want of what."""
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    skipped = terminal.stats.get("skipped", []) if terminal else []
    reasons = Counter(
        report.longrepr[2].removeprefix("Skipped: ") for report in skipped if not hasattr(report, "wasxfail")
    )
    if reasons:
        terminal.write_line("Not run: " + "; ".join(f"{reason} ({count})" for reason, count in reasons.most_common()))


@pytest.fixture(autouse=True)
def _private_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg"))


@pytest.fixture
def own():
    """Ends whatever it is given when the test is over."""
    things = []
    yield lambda thing: things.append(thing) or thing
    for thing in reversed(things):
        thing.kill()


@pytest.fixture
def redis(own, tmp_path):
    from rig.servers import Redis

    return own(Redis(tmp_path))


@pytest.fixture
def problems():
    return []


@pytest.fixture
def reader(redis, problems):
    from stillskip import Reader

    with Reader(redis.url, problems.append) as opened:
        yield opened


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny random-weight checkpoint, by model type."""
    from stillskip.bench.random_models import write_random_checkpoint

    @functools.cache
    def make(model_type="smolvlm"):
        return str(write_random_checkpoint(tmp_path_factory.mktemp(model_type), model_type, True, shard_size="150KB"))

    return make


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """A tiny SmolVLM that sees 128 x 128 pixels, as four cells."""
    from stillskip.bench.random_models import write_random_checkpoint

    return str(write_random_checkpoint(tmp_path_factory.mktemp("small"), "smolvlm", True, side=128))


@pytest.fixture(scope="session")
def video(tmp_path_factory):
    """Six seconds of a small drawn scene, with a ball crossing from 1 s to 5 s."""
    from stillskip.bench import scenes

    return scenes.write_video(
        tmp_path_factory.mktemp("video") / "garden.mp4", scenes.garden(6, (320, 180), ball_from_s=1)
    )


@pytest.fixture
def ffmpeg_with_srt():
    """The product receives SRT through the one on PATH. conda-forge's, which the other tests fetch, lacks it."""
    protocols = shutil.which("ffmpeg") and subprocess.check_output(["ffmpeg", "-v", "quiet", "-protocols"], text=True)
    need(protocols and "srt" in protocols.split(), "an ffmpeg with SRT on PATH")


@pytest.fixture
def mediamtx(own, tmp_path):
    from rig.servers import MediaMtx

    return own(MediaMtx(tmp_path))


@pytest.fixture
def live(own, tmp_path, mediamtx, video):
    """A live camera at `mediamtx.url()`."""
    from rig.servers import Camera

    return own(Camera(tmp_path, video, mediamtx.url()))


@pytest.fixture
def start(own, tmp_path, tiny, redis):
    """Starts a daemon with a tiny model."""
    from rig.product import Daemon

    def run(cameras, model=None, url=None, **settings):
        return own(Daemon(tmp_path, model or tiny(), url or redis.url, cameras, **settings))

    return run


@pytest.fixture
def namespace():
    """Moves the test, and all that it starts, into a new network with no way out. Name it before other fixtures."""
    need(os.geteuid() == 0 and shutil.which("ip"), "root and iproute2, for a network namespace")
    from stillskip.runtime.programs import find_program

    for program in ("redis-server", "mediamtx", "ffmpeg"):  # while they can still be fetched
        find_program(program)
    libc, new_network = ctypes.CDLL(None, use_errno=True), 0x40000000
    with open("/proc/thread-self/ns/net") as home:
        need(libc.unshare(new_network) == 0, "the right to make a network namespace")
        try:
            # WebRTC gathers no loopback candidates, so there has to be another interface.
            for command in (
                *("link set lo up", "link add v0 type veth peer name v1", "addr add 10.199.0.1/24 dev v0"),
                *("link set v0 up", "link set v1 up", "route add default dev v0"),
            ):
                subprocess.run(["ip", *command.split()], check=True)
            yield
        finally:
            assert libc.setns(home.fileno(), new_network) == 0
