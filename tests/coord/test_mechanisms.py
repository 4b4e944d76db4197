"""The lease, the membership, the assignment and the RPC, on a real Redis."""

import gc
import threading
import time
from collections import Counter

import pytest
from rig.basics import until
from stillskip.coord import rpc
from stillskip.coord.assignment import ranked
from stillskip.coord.connection import Connection
from stillskip.coord.lease import Lease, LeaseHeld
from stillskip.coord.membership import Membership, parse_members
from stillskip.coord.request_pool import NobodyListens, RequestPool
from stillskip.errors import NotFound, StillskipError
from stillskip.runtime import Service


@pytest.fixture
def connection(redis):
    yield Connection(redis.url)
    for endpoint in gc.get_objects():  # which would otherwise wait for this Redis as long as the tests run
        if type(endpoint) is rpc.Endpoint:
            endpoint._server = None


@pytest.fixture
def service():
    yield (service := Service())
    service.stopping.set()


def test_a_lease_has_one_holder_and_only_that_one_releases_it(connection):
    first, second = (Lease(connection, "lease", 60) for _ in range(2))
    assert (first.take(), second.take(), first.take()) == (True, False, True)
    second.release()
    assert not second.take()
    first.release()
    assert second.take()


def test_a_holder_whose_lease_ran_out_learns_so_before_it_writes(connection, redis):
    frozen, successor = Lease(connection, "lease", 0.05), Lease(connection, "lease", 60)
    assert frozen.take()
    until(successor.take)
    successor.release()  # the key is free, but the work has been another's in between
    with pytest.raises(LeaseHeld):
        frozen.check()
    assert not redis.client.exists("lease")


def test_a_held_lease_is_renewed_on_a_full_redis_too(connection, redis):
    redis.client.config_set("maxmemory", 1)
    with Lease(connection, "lease", 2).held():
        time.sleep(3)
        with pytest.raises(LeaseHeld), Lease(connection, "lease", 2).held():
            pass
    assert not redis.client.exists("lease")


def test_members_stay_until_they_leave_or_fall_silent(connection, redis):
    group = Membership("entries", "deadlines")

    def members():
        return parse_members(connection.execute(group.members()))[1]

    connection.execute(group.heartbeat("a", {"load": 1}, 60))
    assert parse_members(connection.execute(group.heartbeat("b", {}, 0.2)))[1] == {"a": {"load": 1}, "b": {}}
    until(lambda: members() == {"a": {"load": 1}})
    assert redis.client.pttl("entries") > 10_000  # the short heartbeat has not cut the group's life short
    connection.execute(group.heartbeat("a", None, 60))
    assert (members(), redis.client.keys()) == ({}, [])


def test_cameras_spread_evenly_and_only_a_leavers_share_moves():
    cameras = [f"cam{number}" for number in range(2000)]
    before, after = ({camera: ranked(workers, camera)[0] for camera in cameras} for workers in ("abcd", "dba"))
    assert all(430 < share < 570 for share in Counter(before.values()).values())
    assert {before[camera] for camera in cameras if before[camera] != after[camera]} == {"c"}


async def test_a_call_gives_the_result_or_the_error_and_redis_sees_neither(connection, redis):
    def handle(request):
        if request["camera"] == "bug":
            raise KeyError("a secret")
        if request["camera"] != "gate":
            raise NotFound("no such camera")
        return {"picture": b"private pixels"}

    server, caller = rpc.Endpoint(connection), rpc.Endpoint(connection)
    with pytest.raises(rpc.Unanswered):
        await caller.call(server.public_key, {"camera": "a private name"}, 1)
    (inbox,) = redis.client.keys(f"*{server.public_key}")
    assert b"private" not in redis.client.lindex(inbox, 0)
    server.serve(handle, at_once=1)
    assert await caller.call(server.public_key, {"camera": "gate"}, 30) == {"picture": b"private pixels"}
    with pytest.raises(NotFound, match="no such camera"):
        await caller.call(server.public_key, {"camera": "yard"}, 30)
    with pytest.raises(StillskipError, match=r"^it failed with KeyError; see the log there$"):
        await caller.call(server.public_key, {"camera": "bug"}, 30)


def test_a_stream_is_whole_and_in_order_and_closing_it_stops_the_work(connection):
    stopped = threading.Event()

    def count(request):
        try:
            yield from ({"n": n} for n in range(request["to"]))
        finally:
            stopped.set()

    server, caller = rpc.Endpoint(connection), rpc.Endpoint(connection)
    server.serve(count, at_once=1)
    assert [part["n"] for part in caller.stream(server.public_key, {"to": 1000}) if part] == list(range(1000))
    stopped.clear()
    endless = caller.stream(server.public_key, {"to": 10**12})
    next(filter(None, endless))
    endless.close()
    assert stopped.wait(15)
    until(lambda: server.open_requests == 0)


def test_a_pool_passes_over_a_dead_server_and_one_with_another_archive(connection, service, monkeypatch):
    monkeypatch.setattr(rpc, "_ACCEPT_S", 1.5)
    caller = RequestPool(connection, "worker", "ours")
    RequestPool(connection, "worker", "theirs").serve({"who": lambda: iter([{"is": "theirs"}])}, service)
    until(lambda: parse_members(connection.execute(caller._servers.members()))[1])
    with pytest.raises(NobodyListens, match="no worker is running with this archive"):
        list(caller.request("who"))
    dead = rpc.Endpoint(connection).public_key
    connection.execute(caller._servers.heartbeat(dead, {"archive": "ours", "open": -1}, 60))
    RequestPool(connection, "worker", "ours").serve({"who": lambda: iter([{"is": "ours"}])}, service)
    until(lambda: len(parse_members(connection.execute(caller._servers.members()))[1]) == 3)
    assert list(filter(None, caller.request("who"))) == [{"is": "ours"}]


def test_the_dead_do_not_linger_after_the_clock_has_gone_back(redis):
    connection, group = Connection(redis.url), Membership("entries", "deadlines")
    assert Lease(connection, "lease", 3600).take()  # as it looks to a clock that was an hour ahead
    connection.execute(group.heartbeat("dead", {}, 3600))
    until(Lease(connection, "lease", 0.2).take, 5)
    until(lambda: list(parse_members(connection.execute(group.heartbeat("new", {}, 0.2)))[1]) == ["new"], 5)
