"""Fixtures for workers as processes, on a real Redis, with a stand-in engine whose answers are known."""

import itertools

import pytest

from rig.basics import Process, until

QUESTION = "Is anybody there?"
START = 1_700_000_000 * 10**9
VISITS = [[-1, -1, 1, 1], [1, 1, 1, 1], [1, -1, -1, -1], [-1] * 4, [-1] * 4, [-1] * 4, [-1, 1, 1, 1], [-1] * 4]
ALERTS = [("raised", 1.0), ("cleared", 5.0), ("raised", 12.5), ("cleared", 14.5)]


@pytest.fixture
def engine(own, tiny):
    from rig.engine import StandIn

    return own(StandIn(tiny(), key="engine-key"))


@pytest.fixture
def env(redis, engine):
    return {
        "STILLSKIP_REDIS": redis.url,
        "STILLSKIP_ENGINE": engine.url,
        "STILLSKIP_ENGINE_KEY": "engine-key",
        "STILLSKIP_RECLAIM_AFTER": 2,
    }


@pytest.fixture
def writer(own, redis, tmp_path):
    from rig.made import Writer

    return own(Writer(redis.url, tmp_path))


@pytest.fixture
def visits(tiny):
    from rig.engine import scene

    return [scene(tiny(), seq, signs) for seq, signs in enumerate(VISITS)]


def summary(alerts):
    return [(alert["type"], alert.get("pts")) for alert in alerts]


@pytest.fixture
def worker(own, env, tmp_path):
    from rig.product import COMMAND

    numbers = itertools.count()

    def start(*arguments, **variables):
        process = own(
            Process([*COMMAND, "watch", *arguments, "--json"], tmp_path / f"w{next(numbers)}", env | variables)
        )
        until(lambda: '"watching"' in process.text() or process.process.poll() is not None)
        return process

    return start


@pytest.fixture
def hook(own):
    from rig.servers import Hook

    return own(Hook())
