import json
import threading
import time
from datetime import UTC, datetime

import numpy as np
import pytest
from rig.basics import until
from rig.made import Writer, make_record, repaired
from rig.product import cli, lines
from safetensors.torch import load_file, save_file
from stillskip import AsyncReader, Damaged, Hole, Reader, RecordError, RedisUnavailable, Trimmed
from stillskip.records.codec import encode

CLIPS = "stillskip:{cam}:clips"
START = 1_700_000_000 * 10**9


def still(seq, base):
    return make_record(seq, counts=[0] * 4, rows=base.rows[:0], same_hash=base.hash)


@pytest.fixture
def writer(own, redis, tmp_path):
    return own(Writer(redis.url, tmp_path))


def seqs(records):
    return [record.seq for record in records]


def test_a_range_includes_the_clip_that_reaches_into_it(writer, reader, problems):
    writer.put(*map(make_record, range(10)))
    assert seqs(reader.range("cam")) == list(range(10))
    assert seqs(reader.range("cam", START + 5 * 10**9, START + 10 * 10**9)) == [2, 3, 4, 5]
    assert seqs(reader.range("cam", datetime.fromtimestamp(1_700_000_017.7, UTC))) == [9]
    assert (reader.latest("cam").seq, problems) == (9, [])


def test_following_all_takes_in_cameras_that_appear_later(own, writer, reader, redis, tmp_path):
    writer.put(make_record(0))
    records = reader.follow()
    writer.put(make_record(1))
    own(Writer(redis.url, tmp_path, "new")).put(make_record(0, "new"))
    assert [(record.camera, record.seq) for record in (next(records), next(records))] == [("cam", 1), ("new", 0)]


@pytest.mark.parametrize("way", ["range", "follow", "group"])
def test_holes_trimmed_entries_and_damage_are_reported(writer, reader, redis, problems, way):
    writer.put(*map(make_record, [0, 1, 2, 5]))
    ids = [entry.decode() for entry, _ in redis.client.xrange(CLIPS)]
    redis.client.xtrim(CLIPS, 2, approximate=False)
    future = redis.client.xadd(CLIPS, encode(make_record(6)) | {b"v": b"2"}).decode()
    redis.client.xadd(CLIPS, encode(make_record(7)))
    ways = {"range": lambda: reader.range("cam"), "follow": lambda: reader.follow("cam", "0", idle_s=0.1)}
    assert seqs(ways.get(way, lambda: reader.group("g", "cam").records(0.1))()) == [2, 5, 7]
    reason = "its format version is '2', and this reader knows 1"
    assert problems == [Trimmed("cam", ids[1]), Hole("cam", 1, 3, 4), Damaged("cam", future, reason)]


def test_a_group_shares_records_and_reclaims_what_was_not_acknowledged(writer, reader, redis, problems):
    writer.put(*map(make_record, range(3)))
    dead, alive = (reader.group("g", "cam", reclaim_after_s=1) for _ in range(2))
    first, second = dead.read() + dead.read()
    redis.client.xdel(CLIPS, first.id)
    seen = []
    for record in alive.records(idle_s=2):
        seen.append(record.seq)
        alive.ack(record)
    assert sorted(seen) == [second.seq, 2]
    assert problems == [Trimmed("cam", first.id)]
    assert redis.client.xpending(CLIPS, "g")["pending"] == 0


def test_a_group_rides_out_a_restart_that_loses_it(writer, reader, redis):
    records = reader.group("g", "cam", start="$").records(idle_s=30)
    redis.kill()
    threading.Timer(1, redis.start).start()
    writer.put(make_record(0), wait=False)
    assert next(records).seq == 0


def test_a_follow_does_not_end_quietly_while_redis_is_away(reader, redis):
    records = reader.follow("cam", idle_s=0.5)
    redis.kill()
    with pytest.raises(RedisUnavailable, match="cannot reach Redis"):
        list(records)


def test_the_url_cannot_change_reply_shapes(writer, redis):
    writer.put(make_record())
    assert seqs(Reader(f"{redis.url}?protocol=3&decode_responses=True").follow("cam", "0", 0.1)) == [0]


def test_a_still_record_resolves_to_what_it_repeats(writer, reader, redis):
    writer.put(make_record(0), still(1, make_record(0)))
    base, repeat = reader.range("cam")
    assert (repeat.still, repeat.same_as, reader.resolve(repeat).hash) == (True, base.id, base.hash)
    redis.client.xdel(CLIPS, base.id)
    with pytest.raises(RecordError, match="no longer there"):
        reader.resolve(repeat)


async def test_the_asyncio_reader(writer, redis):
    writer.put(*map(make_record, range(3)))
    async with AsyncReader(redis.url) as reader:
        assert await reader.cameras() == ["cam"]
        assert seqs([record async for record in reader.range("cam")]) == [0, 1, 2]
        assert seqs([record async for record in reader.follow(start="0", idle_s=0.1)]) == [0, 1, 2]
        group = await reader.group("g", reclaim_after_s=0.8)
        async for record in group.records(idle_s=0.1):
            if record.seq != 1:
                await group.ack(record)
        time.sleep(0.9)  # noqa: ASYNC251 (nothing else is running)
        assert seqs(await group.reclaim()) == [1]


def test_tail_prints_records(writer, redis):
    writer.put(make_record(0), make_record(1))
    printed = lines(cli("tail", "--from-start", "--count", 2, "--json", env={"STILLSKIP_REDIS": redis.url}))
    assert [(line["seq"], line["tokens"], line["hash"]) for line in printed] == [
        (n, 12, make_record(n).hash) for n in (0, 1)
    ]


def test_an_export_round_trips_with_its_hashes(writer, reader, redis, tmp_path, problems):
    base, folder = make_record(1), tmp_path / "out"
    writer.put(make_record(0), base, still(2, base), make_record(3, rows=np.ones((12, 8), np.float32)))
    until(lambda: reader.latest("cam").seq == 3)
    command = ["export", "cam", folder, "--redis", redis.url, "--since", "2023-11-14T22:13:24Z", "--json"]
    assert lines(cli(*command))[0]["records"] == 3
    stored, export = list(reader.range("cam"))[1:], Reader(folder, problems.append)
    assert [(r.id, r.hash, r.meta) for r in export.follow()] == [(r.id, r.hash, r.meta) for r in stored]
    assert export.resolve(list(export.range("cam"))[1]).hash == base.hash
    assert seqs(export.range("cam", START + 6 * 10**9)) == [3]
    first = json.loads((folder / "index.jsonl").read_text().splitlines()[0])
    tensors = load_file(folder / first["file"])
    assert set(tensors) == {"embeds", "index", "positions", "grid", "counts", "pts", "time_ns"}
    assert tensors["embeds"].equal(base.to_torch())
    assert "not an empty folder" in cli(*command).stderr
    problems.clear()
    (folder / first["file"]).write_bytes(b"cut")
    assert seqs(export.range("cam")) == [2, 3]
    assert Damaged in map(type, problems)


def test_an_export_keeps_repairs_and_misses_them_when_they_are_gone(writer, redis, tmp_path, problems):
    record, folder = repaired(make_record()), tmp_path / "out"
    writer.put(record)
    assert lines(cli("tail", "--from-start", "--count", 1, "--json", "--redis", redis.url))[0]["repairs"] == 12
    assert lines(cli("export", "cam", folder, "--redis", redis.url, "--json"))[0]["records"] == 1
    exported = Reader(folder, problems.append).latest("cam")
    assert ((exported.refill() == record.refill()).all(), "repair_hash" in exported.meta, problems) == (True, False, [])
    (file,) = folder.glob("*.safetensors")
    save_file({name: tensor for name, tensor in load_file(file).items() if "repair" not in name}, file)
    assert Reader(folder, problems.append).latest("cam") is None
    assert "no field repair_index" in str(problems[0])
