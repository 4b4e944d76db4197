"""The archive and its disk: room for others, power cuts, a disk that is gone, and how much compacting writes."""

import errno
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from rig.basics import small_disk, until
from rig.servers import Redis
from stillskip import Reader
from stillskip.archive.archiver import Archiver
from stillskip.archive.incident_copier import IncidentCopier
from stillskip.archive.retention import Retention
from stillskip.archive.room import Room, redis_headroom
from stillskip.config import Settings, load
from stillskip.coord import Connection
from stillskip.errors import ArchiveError
from stillskip.incidents import Incident, IncidentStore
from stillskip.records import Jpeg
from stillskip.records.archive.files import Files
from stillskip.records.archive.tables import Archive
from stillskip.records.preview import encode
from stillskip.records.videos import Video
from stillskip.runtime import Service, clock

BUSY = [[1, -1, 1, -1]] * 3


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "disk/archive"


@pytest.fixture
def archiver(redis, folder, tiny_search):
    def start(anew=False, **settings):
        config = load(None, {"redis": redis.url, "archive": str(folder), "search_model": tiny_search} | settings)
        return Archiver(Service(), config, lambda note: None, replay=True, anew=anew)

    return start


def entries(reader):
    return [record.id for record in reader.range("cam")]


def test_it_leaves_room_on_a_disk_that_is_smaller_than_its_limit(stage, archiver, folder):
    with small_disk(folder.parent, "4m"):
        running, noise = archiver(), np.random.default_rng(0)
        for _ in range(24):
            stage.play(BUSY[0])
            last_ns = stage.start_ns + stage.seq * 2 * 10**9 - 10**8
            stage.writer.outbox.picture(Jpeg(last_ns, encode(noise.integers(0, 255, (480, 480, 3), np.uint8))))
            stage.play(BUSY[0])
            running.replay(captions=False)
            assert shutil.disk_usage(folder).free > 2**20 * 0.8
        with Reader(folder) as archived:
            assert [period.kind for period in archived.coverage("cam")][:2] == ["expired", "recorded"]


def test_it_leaves_a_redis_on_its_disk_room_to_rewrite_its_journal(own, tmp_path):
    with small_disk(tmp_path / "disk", "64m") as disk:
        redis = own(Redis(tmp_path, "--dir", disk, "--appendonly", "yes", "--auto-aof-rewrite-percentage", 0))
        files, noise = Files(str(disk)), np.random.default_rng(0).bytes(10**6)

        def write_data():
            for number in range(12):
                redis.client.set(number, noise)

        write_data()
        room = Room.of(files, redis_headroom(Connection(redis.url)))
        (disk / "archive").write_bytes(bytes(room.most_bytes(0)))
        write_data()  # the journal is now twice the data, as when Redis rewrites it by itself
        redis.client.bgrewriteaof()
        until(lambda: not redis.client.info()["aof_rewrite_in_progress"])
        assert redis.client.info()["aof_last_bgrewrite_status"] == "ok"
        assert shutil.disk_usage(disk).free > room.reserve_bytes


def test_all_that_it_has_written_is_synced(stage, archiver, folder, monkeypatch):
    synced, fsync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino) or fsync(descriptor))
    running = archiver()
    for _ in range(2):
        stage.play(*BUSY)
        running.replay(captions=False)
    assert [
        path for path in (folder, *folder.rglob("*")) if path.stat().st_ino not in synced and "hint" not in path.name
    ] == []


@pytest.mark.parametrize("torn", ["_versions/*.manifest", "data/*"])
@pytest.mark.parametrize("table", ["segments", "moments"])
def test_after_a_power_cut_it_goes_on_from_the_last_whole_version(stage, archiver, folder, reader, torn, table):
    for clips in ([[-1] * 4], BUSY):
        stage.play(*clips)
        archiver().replay(captions=False)
    max((folder / f"tables/{table}.lance").glob(torn), key=lambda path: path.stat().st_mtime_ns).write_bytes(b"")
    archiver().replay(captions=False)
    assert (entries(Reader(folder)), Archive(folder).rows("moments", "true", ["camera"]) != []) == (
        entries(reader),
        True,
    )


def test_one_that_has_vanished_is_begun_again_only_on_request(stage, archiver, folder):
    running = archiver()
    stage.play(*BUSY)
    folder.rename(folder.with_name("unmounted"))
    for attempt in (archiver, lambda: running.replay(captions=False)):
        with pytest.raises(ArchiveError, match="has vanished"):
            attempt()
    assert not folder.exists()
    archiver(anew=True).replay(captions=False)
    assert len(entries(Reader(folder))) == 3


def test_compacting_writes_in_proportion_to_what_was_added(folder):
    archive, vector = Archive(folder, "any"), np.random.default_rng(0).standard_normal((3000, 768)).astype(np.float16)
    retention, seen, written, added = Retention(archive, Settings()), set(), 0, 0

    def add(vectors):
        archive.add(
            "moments", [{"camera": "cam", "segment": 1, "time_ns": 1, "file": "", "vector": v} for v in vectors]
        )

    def new_bytes():
        new = set((folder / "tables/moments.lance/data").iterdir()) - seen
        seen.update(new)
        return sum(path.stat().st_size for path in new)

    add(vector)
    new_bytes()
    for _ in range(3):
        for number in range(50):
            add(vector[2 * number : 2 * number + 2])
        added += new_bytes()
        retention.compact()
        written += new_bytes()
    assert 0 < written < 3 * added
    assert archive.table("moments").stats()["fragment_stats"]["num_fragments"] <= 3


def test_a_clock_that_steps_forward_expires_nothing_early_even_after_a_restart(stage, archiver, folder, monkeypatch):
    stage.play(*BUSY)
    time_ns, uptime_s = time.time_ns, clock.uptime_s
    monkeypatch.setattr("stillskip.archive.retention.WALL_CLOCK", clock.WallClock())
    (running := archiver(archive_age="1h")).replay(captions=False)
    monkeypatch.setattr(time, "time_ns", lambda: time_ns() + 86400 * 10**9)
    running.replay(captions=False)
    monkeypatch.setattr("stillskip.archive.retention.WALL_CLOCK", clock.WallClock())
    (running := archiver(archive_age="1h")).replay(captions=False)
    assert len(entries(Reader(folder))) == 3
    monkeypatch.setattr(time, "time_ns", lambda: time_ns() + (86400 + 3700) * 10**9)
    monkeypatch.setattr(clock, "uptime_s", lambda: uptime_s() + 3700)
    running.replay(captions=False)
    assert entries(Reader(folder)) == []


def test_every_raise_is_a_moment_even_if_it_looks_like_the_last(site, archiver, folder, reader):
    site.store({}).start().play(*[[-1, 1, -1, -1]] * 5).settle(reader)
    archiver().replay(captions=False)
    raises = {alert["time_ns"] for alert in reader.alerts("cam") if alert["type"] == "raised"}
    assert len(raises & {row["time_ns"] for row in Archive(folder).rows("moments", "true", ["time_ns"])}) == 5


def test_an_odd_reply_of_the_engine_only_puts_captions_off(stage, archiver, folder, engine):
    stage.play(*BUSY)
    engine.words = lambda parts: [[{"type": "text", "text": "Grey."}]]
    running = archiver(engine=engine.url, engine_key="engine-key")
    running.replay(captions=True)
    engine.words = None
    running.replay(captions=True)
    assert [row["caption"] for row in Archive(folder).rows("episodes", "true", ["caption"])] == ["Nobody is there."]


def test_a_file_system_without_hard_links_is_refused_at_the_start(stage, archiver, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(ArchiveError, match="needs a file system with hard links"):
        archiver()


def test_a_full_archive_gives_up_videos_before_their_incidents(redis, folder):
    incidents, archive = IncidentStore(Connection(redis.url), Settings()), Archive(folder, "a model")
    identities, copier = [f"{number:032x}" for number in range(6)], IncidentCopier(archive, incidents)
    for identity in identities:
        incidents.change(identity, lambda _, identity=identity: Incident(identity, "cam", time.time_ns(), "?", 1))
        video = Video(identity, "cam", "m", "{}", 0, 0, (500_000,), complete=identity != identities[-1])
        assert incidents.videos.append(video, bytes(500_000), 10**9) is None
    while copier.behind():
        copier.copy()
    assert sorted(path.stem for path in folder.glob("**/*.mp4")) == identities[:5]  # the last is still growing
    usage = Retention(archive, Settings(archive_bytes=1_300_000)).enforce_limits()
    assert sorted(path.stem for path in folder.glob("**/*.mp4")) == identities[3:5]
    assert (usage.video_bytes, archive.count("videos"), archive.count("incidents")) == (10**6, 2, 6)


def test_a_compaction_outlasts_an_archiver_that_changes_its_rows(tmp_path):
    purging, archiving = Archive(tmp_path, "model"), Archive(tmp_path)
    for segment in range(4):
        archiving.add("episodes", [{"camera": "yard", "segment": segment}])

    def write_captions():
        for number in range(18):
            archiving.update("episodes", "segment = 0", {"caption": str(number)})

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write_captions)
        while not writing.done():
            purging.add("episodes", [{"camera": "gate", "segment": 9}])
            Retention(purging, Settings()).compact(thoroughly=True)
    writing.result()
    assert [row["caption"] for row in purging.rows("episodes", "segment = 0", ["caption"])] == ["17"]
