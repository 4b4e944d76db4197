"""Retries, the service runner, and child processes."""

import asyncio
import logging
import os
import signal
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from stillskip.errors import ConfigError, RedisUnavailable, StillskipError
from stillskip.runtime import Backoff, Retry, Service, SingleFlight
from stillskip.runtime.children import ChildProcess, keep_running


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setattr(threading, "excepthook", threading.excepthook)  # so that it is put back
    return Service()


@given(st.integers(1, 10**6), st.floats(0, 1))
def test_delays_double_up_to_their_limit(failures, jitter):
    backoff = Backoff(0.5, 10)
    assert [backoff.delay_s(count, 0) for count in range(1, 8)] == [0.5, 1, 2, 4, 8, 10, 10]
    assert 0.375 <= backoff.delay_s(failures, jitter) <= backoff.delay_s(failures + 1, jitter) <= 10


def test_a_retry_logs_an_outage_once_and_lets_other_errors_through(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("stillskip"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("stillskip"), "propagate", False)
    retry = Retry(Backoff(0, 0))
    for _ in range(3):
        with retry.attempt():
            raise RedisUnavailable("it is away")
    logged = [record.getMessage() for record in caplog.records if record.thread == threading.get_ident()]
    assert (retry.failures, logged) == (3, ["it is away; trying again"])
    with pytest.raises(ConfigError), retry.attempt(StillskipError, fatal=ConfigError):
        raise ConfigError("wrong")
    with retry.attempt():
        pass
    assert (retry.failures, retry.error) == (0, None)


def test_a_thread_that_dies_ends_the_service_without_quoting_its_error(service):
    with pytest.raises(StillskipError, match=r"^the thread reader failed: ValueError$"), service:
        service.start_thread("reader", int, "a secret")
        service.run(service.stopped())


def test_a_task_that_fails_ends_the_service_after_its_shutdown(service):
    steps = []

    async def failing():
        raise ConfigError("wrong")

    async def main():
        service.start_task(failing())
        await service.stopped()
        steps.append("shut down")

    with pytest.raises(ConfigError), service:
        service.run(main())
    assert steps == ["shut down"]


def test_a_signal_stops_the_service_cleanly(service):
    before = signal.getsignal(signal.SIGTERM)
    with service:
        os.kill(os.getpid(), signal.SIGTERM)
        service.run(service.stopped())
    assert (service.failure, signal.getsignal(signal.SIGTERM)) == (None, before)


async def test_a_child_is_started_again_until_its_owner_gives_up():
    programs, fates = iter(["raise SystemExit(3)", "import os; os.kill(os.getpid(), 9)"]), []

    async def run_once():
        if (program := next(programs, None)) is None:
            raise StillskipError("enough")
        fates.append(await ChildProcess([sys.executable, "-c", program], os.environ).ended())
        return fates[-1]

    with pytest.raises(StillskipError, match="enough"):
        await keep_running("child", run_once)
    assert fates == ["exited with status 3", "crashed (SIGKILL)"]


async def test_a_frozen_fetch_holds_one_thread_and_no_request():
    thawed, fetches = threading.Event(), []
    flight = SingleFlight(lambda: fetches.append(1) or thawed.wait(60), wait_s=0.2)
    assert await asyncio.gather(*(flight.get() for _ in range(20))) == [None] * 20
    assert flight.overdue
    thawed.set()
    while flight.overdue:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    assert fetches == [1]
