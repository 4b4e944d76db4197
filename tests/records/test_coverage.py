"""The coverage, as `Reader.coverage` gives it."""

import time
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.basics import until
from rig.made import Writer, make_record
from stillskip import AsyncReader, Reader
from stillskip.records.coverage.camera import coverage
from stillskip.records.coverage.outline import Extent, Outline
from stillskip.records.events import Gap, Offline, Online
from stillskip.records.stores.export import write_export

START, TICK = 1_700_000_000 * 10**9, 5 * 10**8
CLIPS = "stillskip:{cam}:clips"


def at(seconds):
    return START + round(seconds * 1e9)


def told(periods):
    """Each its cause or kind, and its start in seconds."""
    assert all(one.until_ns == other.since_ns for one, other in pairwise(periods))
    return [(period.cause or period.kind, round((period.since_ns - START) / 1e9, 1)) for period in periods]


def online(seconds, epoch=1):
    return Online(at(seconds), epoch, "h264", 64, 64)


@pytest.fixture
def writer(own, redis, tmp_path):
    """Of clips that last two seconds."""
    return own(Writer(redis.url, tmp_path))


def say(writer, *events):
    for event in events:
        writer.outbox.announce(event)
    return writer


def test_records_gaps_and_offline_periods_in_order(writer, reader):
    say(writer, online(0)).put(make_record(0), make_record(1))
    say(writer, Offline(at(3.5), "unplugged"), online(10, 2)).put(make_record(0, epoch=2, start_ns=at(10)))
    say(writer, Gap("overload", at(12), at(14.5))).put(make_record(1, epoch=2, start_ns=at(13), resumed=[0]))
    periods = reader.coverage("cam", until=at(17))
    assert told(periods) == [("recorded", 0), ("offline", 4), ("recorded", 10), ("overload", 12), ("recorded", 15)]
    assert (periods[1].reason, periods[3].kind) == ("unplugged", "gap")
    assert told(reader.coverage("cam", at(5), at(11))) == [("offline", 5), ("recorded", 10)]
    assert reader.coverage("nobody") == []


@pytest.mark.parametrize("cause", ["undecodable", "unknown"])
def test_a_single_lost_frame_is_a_gap_even_if_its_event_is_lost(writer, reader, cause):
    if cause != "unknown":
        say(writer, Gap(cause, at(1), at(1)))
    times = {"time_ns": [at(0), at(0.5), at(1.5), at(2)], "resumed": [2]}
    writer.put(make_record(0, **times))
    assert told(reader.coverage("cam", until=at(2.5))) == [("recorded", 0), (cause, 1), ("recorded", 1.5)]


def test_a_lost_online_event_does_not_make_recorded_time_offline(writer, reader):
    say(writer, Offline(at(-5), "away")).put(make_record(0), make_record(1))
    assert told(reader.coverage("cam", until=at(4))) == [("offline", -5), ("recorded", 0)]


def test_what_retention_took_has_expired(own, redis, reader, tmp_path):
    own(Writer(redis.url, tmp_path, max_bytes=250_000)).put(*(make_record(seq, width=4096) for seq in range(5)))
    assert told(reader.coverage("cam", until=at(10))) == [("expired", 0), ("recorded", 6)]


def test_a_stream_deleted_under_a_worker_is_a_gap(writer, reader, redis):
    group = reader.group("workers", "cam")
    writer.put(make_record(0), make_record(1))
    redis.client.delete(CLIPS)
    assert told(reader.coverage("cam", until=at(3))) == [("redis_lost", 0)]
    assert list(group.records(idle_s=1.5)) == []
    assert redis.client.exists(CLIPS)
    writer.put(make_record(2))
    assert told(reader.coverage("cam", until=at(6))) == [("redis_lost", 0), ("recorded", 4)]


@pytest.mark.parametrize("restarted", [False, True])
def test_an_older_snapshot_is_a_gap(own, redis, reader, tmp_path, restarted):
    writer = say(own(Writer(redis.url, tmp_path)), online(0)).put(make_record(0))
    if restarted:  # the snapshot shows a run that ended in order
        say(writer, Offline(at(1.5), "stopped", True)).drain().kill()
        writer = own(Writer(redis.url, tmp_path))
    redis.client.save()
    say(writer, online(4, 2)).put(make_record(2, epoch=2))
    say(writer, Offline(at(5.5), "stopped", True)).drain()
    if restarted:
        writer.kill()
    redis.kill()
    redis.start()
    writer = own(Writer(redis.url, tmp_path)) if restarted else writer
    say(writer, online(20, 3)).put(make_record(0, epoch=3, start_ns=at(20)))
    assert told(reader.coverage("cam", until=at(22))) == [("recorded", 0), ("redis_lost", 2), ("recorded", 20)]


async def test_a_daemon_that_dies_for_good_leaves_a_gap_that_grows(own, redis, reader, tmp_path):
    now_ns = time.time_ns()
    writer = own(Writer(redis.url, tmp_path)).put(make_record(0, start_ns=now_ns - 3 * 10**9))
    assert [period.kind for period in reader.coverage("cam")] == ["recorded"]  # the rest is the open clip
    writer.publisher._writers.stop()
    until(lambda: reader.coverage("cam")[-1].cause == "no_daemon", 12)
    async with AsyncReader(redis.url) as other:
        recorded, gap = await other.coverage("cam")
    assert gap.since_ns == recorded.until_ns == now_ns - 10**9
    assert gap.until_ns == pytest.approx(time.time_ns(), abs=1e9)


def test_a_clip_cannot_stay_open_for_ever(writer, reader):
    writer.put(make_record(0))
    assert told(reader.coverage("cam")) == [("recorded", 0), ("overdue", 2)]


def test_an_export_has_the_same_account(writer, reader, tmp_path):
    say(writer, online(0)).put(make_record(0), make_record(2))
    write_export(reader.range("cam"), tmp_path / "out", reader.events("cam"))
    assert Reader(tmp_path / "out").coverage("cam") == reader.coverage("cam", until=at(6))


@given(st.lists(st.tuples(st.sampled_from("fffffgo"), st.booleans(), st.booleans()), max_size=40))
def test_whatever_events_and_records_are_lost_exactly_the_stored_frames_are_recorded(ticks):
    """A tick has a frame, a gap or an outage. Its event or its one-frame record may then be lost."""
    outlines, events, stored, seq, epoch, broken = [], [], set(), 0, 1, False
    for tick, (what, event_kept, record_kept) in enumerate([("f", True, True), *ticks]):
        time_ns = START + tick * TICK
        if what == "f":
            if record_kept:
                outlines.append(Outline("", "0-0", epoch, seq, [time_ns], frozenset([0] * broken), TICK))
                stored.add(tick)
            seq, broken = seq + 1, False
        elif what == "g":
            broken = True
            events += [{"type": "gap", "cause": "overload", "time_ns": time_ns, "since_ns": time_ns}] * event_kept
        else:
            epoch, seq = epoch + 1, 0
            events += [{"type": "offline", "reason": "away", "time_ns": time_ns}] * event_kept
    end_ns = START + (len(ticks) + 1) * TICK
    periods = coverage(outlines, events, Extent(end_ns), until_ns=end_ns)
    assert told(periods)[0] == ("recorded", 0) and periods[-1].until_ns == end_ns
    for tick in range(len(ticks) + 1):
        (period,) = [each for each in periods if each.since_ns <= START + tick * TICK + TICK // 2 < each.until_ns]
        assert (period.kind == "recorded") == (tick in stored)
