"""The publisher against a real Redis that dies, freezes, fills up and loses replies."""

import itertools
import os
import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.account import assert_accounted
from rig.basics import need, until
from rig.made import Writer, camera, make_record, repaired
from rig.servers import Redis, Relay
from stillskip import Reader
from stillskip.errors import CameraTaken
from stillskip.pipeline.publish.cursor import Cursor
from stillskip.pipeline.publish.message import SpoolMessage
from stillskip.pipeline.publish.sequencer import Sequencer
from stillskip.runtime.clock import uptime_s

CLIPS = "stillskip:{cam}:clips"


def big(seq):
    return make_record(seq, width=4096)  # about 100 kB


def spooled(folder):
    return sorted(folder.glob("spool/*/cam/*.msg"))


def outcome(reader):
    records, gaps = assert_accounted(reader, "cam")
    return [record.seq for record in records], [gap["cause"] for gap in gaps]


def test_records_are_laid_out_as_the_contract_says(own, redis, tmp_path):
    own(Writer(redis.url, tmp_path)).put(make_record(3))
    ((entry, fields),) = redis.client.xrange(CLIPS)
    assert entry == b"1700000006000-0"
    assert list(fields) == [b"v", b"hash", b"tokens", b"embeds", b"meta"]
    assert (fields[b"v"], fields[b"tokens"], fields[b"embeds"]) == (b"1", b"12", make_record(3).rows.tobytes())
    assert redis.client.smembers("stillskip:cameras") == {b"cam"}
    assert spooled(tmp_path) == []


def test_a_lost_reply_makes_no_duplicate(own, redis, reader, tmp_path):
    lost = []

    def lose_once(data):
        if not lost and redis.client.xlen(CLIPS) == 2:
            lost.append(data)
            return None
        return data

    writer = own(Writer(f"redis://127.0.0.1:{own(Relay(redis.port, from_server=lose_once)).port}", tmp_path))
    writer.put(*map(make_record, range(4)))
    assert lost == [b":1\r\n"]
    assert outcome(reader) == ([0, 1, 2, 3], [])
    assert writer.health.counts["tokens_out"] == 48


@pytest.mark.parametrize("fault", ["frozen", "restarted", "full"])
def test_records_wait_on_disk_and_then_go_out_in_order(own, tmp_path, fault):
    redis = own(Redis(tmp_path, "--appendonly", "yes", "--appendfsync", "always"))
    writer = own(Writer(redis.url, tmp_path)).put(big(0))
    begin, end = {
        "frozen": (redis.freeze, redis.thaw),
        "restarted": (redis.kill, redis.start),
        "full": (lambda: redis.client.config_set("maxmemory", 1), lambda: redis.client.config_set("maxmemory", 0)),
    }[fault]
    begin()
    writer.put(*map(big, range(1, 6)), wait=False)
    until(lambda: len(spooled(tmp_path)) == 5 and writer.publisher.problem)
    end()
    writer.drain()
    assert outcome(Reader(redis.url)) == (list(range(6)), [])
    until(lambda: not spooled(tmp_path))


@pytest.mark.parametrize("fault", ["restart", "eviction"])
def test_what_redis_itself_loses_shows_as_a_gap(own, redis, reader, tmp_path, fault):
    writer = own(Writer(redis.url, tmp_path)).put(make_record(0), make_record(1))
    if fault == "restart":
        redis.kill()
        redis.start()
    else:
        redis.client.delete(CLIPS)
    writer.put(make_record(2))
    assert outcome(reader) == ([2], ["redis_lost"])
    assert reader.cameras() == ["cam"]


@pytest.mark.parametrize("limit", ["spool", "disk"])
def test_a_full_spool_or_disk_drops_the_oldest_and_publishes_the_gap(own, redis, reader, tmp_path, request, limit):
    folder = tmp_path / "state"
    folder.mkdir()
    if limit == "disk":
        need(os.geteuid() == 0, "root, to mount a small disk")
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=350k", "small", folder], check=True)
        request.addfinalizer(lambda: subprocess.run(["umount", "--lazy", folder], check=True))
    writer = own(Writer(redis.url, folder, spool_bytes=350_000 if limit == "spool" else 10**9)).put(big(0))
    redis.client.config_set("maxmemory", 1)
    writer.put(*map(big, range(1, 11)), wait=False)
    until(lambda: len(writer.outbox.spool) == len(spooled(folder)) == 3)
    redis.client.config_set("maxmemory", 0)
    writer.drain()
    assert outcome(reader) == ([0, 8, 9, 10], ["spool_full"])
    assert [(gap["first_seq"], gap["last_seq"]) for gap in reader.events("cam")] == [(1, 7)]
    assert writer.health.drops["spool_full"] == 7 * 4


def test_a_damaged_spool_file_shows_as_a_gap_and_no_still_record_refers_to_it(own, redis, reader, tmp_path):
    writer = own(Writer(redis.url, tmp_path)).put(make_record(0))
    redis.client.config_set("maxmemory", 1)
    repeat = make_record(2, counts=[0] * 4, rows=make_record(1).rows[:0], same_hash=make_record(1).hash)
    writer.put(make_record(1), repeat, make_record(3), wait=False)
    until(lambda: len(spooled(tmp_path)) == 3)
    spooled(tmp_path)[0].write_bytes(b"torn")
    until(lambda: len(writer.outbox.spool) == 2)
    redis.client.config_set("maxmemory", 0)
    writer.drain()
    assert outcome(reader)[0] == [0, 3]
    assert writer.outbox.lost_records()


def test_streams_are_bounded_in_bytes_and_in_age(own, redis, tmp_path):
    own(Writer(redis.url, tmp_path, max_bytes=350_000, max_age=2)).put(*map(big, range(8)))
    assert [record.seq for record in Reader(redis.url).range("cam")] == [5, 6, 7]
    until(lambda: redis.client.xlen(CLIPS) == 0, 15, "an idle stream to expire")


def test_the_stream_of_a_camera_that_is_gone_expires_too(own, redis, tmp_path):
    Writer(redis.url, tmp_path, max_age=1).put(make_record()).kill()
    time.sleep(2.1)
    assert redis.client.xlen(CLIPS) == 1
    own(Writer(redis.url, tmp_path, "other")).publisher.trim_idle_streams()
    assert redis.client.xlen(CLIPS) == 0


def test_a_clock_stepped_back_loses_nothing(own, redis, reader, tmp_path):
    earlier = make_record(0, epoch=2, start_ns=1_600_000_000 * 10**9)
    own(Writer(redis.url, tmp_path)).put(make_record(0), earlier)
    assert [(r.id, r.time_ns[0]) for r in reader.range("cam")][1] == ("1700000000000-1", earlier.time_ns[0])


def test_hundreds_of_cameras_share_one_connection(own, redis, reader, tmp_path):
    before = redis.client.info()["total_connections_received"]
    publisher = own(Writer(redis.url, tmp_path)).publisher
    outboxes = [publisher.open(camera(name=f"c{n}")) for n in range(300)]
    for seq, outbox in itertools.product(range(3), outboxes):
        outbox.publish(make_record(seq, outbox.name))
    until(lambda: not any(outbox.waiting for outbox in outboxes))
    assert redis.client.info()["total_connections_received"] == before + 1
    assert all([record.seq for record in reader.range(outbox.name)] == [0, 1, 2] for outbox in outboxes)
    assert len(reader.cameras()) == 301


def test_a_second_writer_is_refused_and_writes_nothing(own, redis, reader, tmp_path):
    own(Writer(redis.url, tmp_path / "one")).put(make_record(0))
    with pytest.raises(CameraTaken, match="on this machine"):
        Writer(redis.url, tmp_path / "one")
    second = own(Writer(redis.url, tmp_path / "two")).put(make_record(5), wait=False)
    assert isinstance(until(lambda: second.outbox.problem), CameraTaken)
    assert outcome(reader) == ([0], [])


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=5), min_size=1, max_size=3), st.booleans())
def test_the_cursor_takes_each_message_once_and_names_exactly_what_never_came(runs, ended_in_order):
    """Each run is a daemon's life, and each of its messages arrives (twice) or is lost."""
    cursor, missing = Cursor(), []
    for number, fates in enumerate(runs):
        for serial, arrives in enumerate(fates):
            last = serial == len(fates) - 1
            message = SpoolMessage(f"run{number}", serial, serial, number, serial, {}, final=last and ended_in_order)
            assert SpoolMessage.parse(message.dump()) == message
            if arrives:
                assert not cursor.covers(message)
                gap = cursor.gap_before(message)
                named = list(range(gap.first_seq, gap.last_seq + 1)) if gap and gap.first_seq is not None else []
                assert named == [seq for run, seq in missing if run == number]
                # A whole run that never reached Redis leaves no trace, unless the one before it was cut off.
                traceable = [run for run, _ in missing if run in (number, cursor.epoch)]
                assert bool(gap) == bool(traceable or (not ended_in_order and cursor.epoch not in (None, number)))
                cursor, missing = Cursor(message.run, serial, message.final, number, serial), []
                assert cursor.covers(message)
            else:
                missing.append((number, serial))


def test_what_another_daemon_covered_reaches_past_its_last_frame():
    """It may have dated that frame a little earlier than this one does."""
    sequencer, rival = Sequencer("cam", "this", Cursor()), Cursor(owner="other", until_ns=10**18)
    with pytest.raises(CameraTaken):
        sequencer.claimed([b"other", rival.dump()], has_video=True)
    assert sequencer.streams.covered_until_ns - rival.until_ns == 250 * 10**6


def test_repairs_count_in_the_spool_the_streams_bound_and_the_metrics(own, redis, reader, tmp_path):
    records = [repaired(make_record(seq, width=640)) for seq in range(4)]
    redis.client.config_set("maxmemory", 1)
    writer = own(Writer(redis.url, tmp_path, max_bytes=3 * records[0].nbytes)).put(*records, wait=False)
    until(lambda: len(spooled(tmp_path)) == 4)
    assert writer.outbox.waiting_bytes > 4 * records[0].nbytes
    redis.client.config_set("maxmemory", 0)
    counts = writer.drain().health.counts
    assert counts["repair_bytes"] == 4 * 12 * 680 < counts["bytes"] - 4 * records[0].rows.nbytes
    kept = list(reader.range("cam"))
    assert [record.refill().tobytes() for record in kept] == [record.refill().tobytes() for record in records[2:]]


@pytest.mark.parametrize(("step_s", "kept"), [(86400, 3), (-86400, 3), (0, 1)])
def test_a_step_of_the_clock_expires_nothing_and_the_passing_of_time_does(
    own, redis, tmp_path, monkeypatch, step_s, kept
):
    writer = own(Writer(redis.url, tmp_path, max_age=600)).put(make_record(0), make_record(1))
    passed_s = 0 if step_s else 700
    moved = """
    redis.call('HINCRBY', KEYS[1], 'claimed_s', -ARGV[1])
    for n, line in ipairs(redis.call('LRANGE', KEYS[2], 0, -1)) do
      local rest, written = string.match(line, '(.*) (%d+)')
      redis.call('LSET', KEYS[2], n - 1, rest .. ' ' .. (written - ARGV[1]))
    end"""  # which is to Redis as if its clock had moved
    monkeypatch.setattr("stillskip.pipeline.publish.sequencer.uptime_s", lambda: uptime_s() + passed_s)
    redis.client.eval(moved, 2, "stillskip:{cam}:state", "stillskip:{cam}:sizes", step_s + passed_s)
    until(lambda: abs(int(redis.client.hget("stillskip:{cam}:state", "claimed_s")) - time.time()) < 10)
    writer.put(make_record(2))
    assert (
        redis.client.xlen("stillskip:{cam}:clips"),
        round(int(redis.client.hget("stillskip:{cam}:state", "skew_s")), -2),
    ) == (kept, step_s)
