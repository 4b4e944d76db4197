"""The archive: what it keeps after Redis has lost everything, its bounds, and its faults."""

import bisect
import json
import os
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from rig.archiving import Stage, drawn, shows_visitor
from rig.basics import ROOT, Process, free_port, need, until
from rig.engine import overfull_scene
from rig.made import Writer, no_masks
from rig.product import COMMAND, Console, cli, lines, toml
from rig.watching import ALERTS, QUESTION, VISITS, summary
from stillskip import Reader
from stillskip.archive import search
from stillskip.archive.archiver import Archiver
from stillskip.archive.embedder import Embedder
from stillskip.archive.library import Library
from stillskip.archive.purge import forget
from stillskip.config.load import load
from stillskip.config.schedule import parse_schedule
from stillskip.errors import ArchiveError, ConfigError, NotFound
from stillskip.incidents.incident import Incident
from stillskip.incidents.store import picture_name
from stillskip.llm.backends.routing import Backends
from stillskip.llm.captions import shown_captions
from stillskip.llm.questions import Answerer
from stillskip.notify.digest import compose
from stillskip.records.archive.tables import Archive
from stillskip.records.geometry import Geometry
from stillskip.runtime.programs import find_program
from stillskip.runtime.service import Service

BUSY = [[1, -1, 1, -1]] * 12


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "archive"


@pytest.fixture
def variables(env, folder, tiny_search):
    return env | {"STILLSKIP_ARCHIVE": folder, "STILLSKIP_SEARCH_MODEL": tiny_search}


@pytest.fixture
def archive_now(redis, folder, tiny_search):
    """In this process, which has its libraries loaded. Returns what it wrote."""

    def run(**settings):
        written, given = [], {"redis": redis.url, "archive": str(folder), "search_model": tiny_search}
        config = load(None, given)
        unchecked = config.settings.model_copy(update=settings)  # a test's archive is below the least size
        Archiver(Service(), replace(config, settings=unchecked), written.append, replay=True).replay(captions=False)
        return written

    return run


def kept(reader):
    """All that a consumer can see of the camera."""
    records = [(record.id, record.hash, record.rows.tobytes()) for record in reader.range("cam")]
    times_ns = reader.store.picture_times("cam", 0, 2**62)
    return records, {at: reader.picture("cam", at) for at in times_ns}, reader.coverage("cam")[:1]


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_it_is_read_as_redis_was_after_redis_is_wiped(
    own, tmp_path, stage, variables, redis, reader, folder, worker, engine
):
    stage.play(*VISITS).writer.kill()
    first, _, second, _ = lines(cli("watch", "cam", QUESTION, "--replay", "--json", env=variables))
    before = kept(reader)
    notes = lines(cli("archive", "--replay", "--json", env=variables))
    assert [note["text"] for note in notes if note["type"] == "caption"]
    redis.client.flushall()
    with Reader(redis.url, archive=folder) as archived:
        assert kept(archived) == before
    assert summary(lines(cli("watch", "cam", "Is it a new question?", "--replay", "--json", env=variables))) == ALERTS

    own(Process([*COMMAND, "archive"], tmp_path / "archiver", variables))
    asked = worker("cam", QUESTION, STILLSKIP_ARCHIVE=folder)
    console = own(Console(tmp_path, "serve", redis=redis.url, archive=folder))
    old = [each for each in console.get("/api/incidents") if each["question"] == QUESTION]
    assert [each["id"] for each in old] == [second["incident"], first["incident"]]
    assert shows_visitor(console.get(old[0]["picture"]))
    assert console.get("/api/episodes?camera=cam")[0]["caption"]
    found = until(lambda: (reply := console.http("GET", "/api/search?q=red"))[0] == 200 and reply[1])
    assert [each["time_ns"] for each in lines(cli("find", "red", "--json", env=variables))] == [
        each["time_ns"] for each in found
    ]
    assert console.get(found[0]["picture"]) in before[1].values()

    engine.sees = lambda parts: any(part[0, 0] > 0 for part in parts)
    reply = console.http("POST", "/api/questions", {"question": "Who came?"})[1]
    *pieces, end = map(json.loads, reply.splitlines())
    assert (end, "Somebody" in "".join(piece.get("text", "") for piece in pieces)) == ({"type": "end"}, True), (
        asked.text()
    )
    cited = [moment["time_ns"] for piece in pieces for moment in piece.get("moments", ())]
    assert cited
    assert set(cited) <= before[1].keys()
    no_engine = {key: value for key, value in variables.items() if "ENGINE" not in key}
    answer = cli("-X", "importtime", "-m", "stillskip", "ask", "cam", "Who?", env=no_engine, command=[sys.executable])
    assert ("Somebody" in answer.stdout, " torch\n" in answer.stderr) == (True, False)

    assert console.http("DELETE", "/api/cameras/cam/history")[1] == ["cam"]
    assert (console.get("/api/incidents"), console.get("/api/search?q=red")) == ([], [])
    assert list(folder.rglob("*.jpg")) == []


@pytest.mark.long
def test_killing_it_at_random_points_loses_and_doubles_nothing(stage, variables, redis, reader, folder):
    stage.play(*BUSY)
    before = kept(reader)
    script = ROOT / "tests/rig/dying_archiver.py"
    (kills,) = lines(cli(script, 1, env=variables, command=[sys.executable]))
    assert kills >= 5
    redis.client.flushall()
    with Reader(redis.url, archive=folder) as archived:
        assert kept(archived) == before
    archive = Archive(folder)
    moments = archive.rows("moments", "true", ["file", "time_ns"])
    assert len({row["time_ns"] for row in moments}) == len(moments) > 0
    assert {folder / row["file"] for row in moments} == set(folder.rglob("*.jpg"))
    assert archive.count("episodes") == 1


def test_what_redis_trimmed_first_is_a_gap(own, redis, tmp_path, tiny, archive_now, folder):
    stage = Stage(own(Writer(redis.url, tmp_path, max_bytes=20_000)), tiny()).play(*BUSY[:2])
    archive_now()
    stage.play(*BUSY)
    archive_now()
    redis.client.flushall()
    early, gap, late = Reader(redis.url, archive=folder).coverage("cam")[:3]
    assert (early.kind, gap.kind, gap.cause, late.kind) == ("recorded", "gap", "archive_behind", "recorded")
    assert (gap.since_ns - stage.start_ns) / 1e9 == pytest.approx(3.75, abs=0.3)


def test_tokens_expire_before_pictures_and_bytes_are_bounded(stage, archive_now, redis, folder):
    for _ in range(4):
        stage.play(*BUSY)
        archive_now()
    redis.client.flushall()
    time.sleep(1.1)
    archive_now(archive_token_age=1)
    records, pictures, _ = kept(Reader(redis.url, archive=folder))
    assert (records, len(pictures)) == ([], 4 * 48)
    before = size_of(folder / "cameras")
    archive_now(archive_bytes=(most := size_of(folder) - size_of(folder / "tables") // 2 - before // 2))
    assert size_of(folder) <= most
    time.sleep(1.1)
    archive_now(archive_age=1)
    records, pictures, (period,) = kept(Reader(redis.url, archive=folder))
    assert (pictures, period.kind, size_of(folder / "cameras")) == ({}, "expired", 0)


def test_a_full_disk_is_named_and_loses_nothing(stage, archive_now, redis, reader, folder):
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "full", folder]
    need(os.geteuid() == 0 and subprocess.run(mount).returncode == 0, "the right to mount a tmpfs")
    try:
        stage.play(*BUSY[:2])
        archive_now()
        stage.play(*BUSY)
        before = kept(reader)
        with pytest.raises(OSError, match="No space"):
            (folder / "other").write_bytes(bytes(2**21))
        with pytest.raises(ArchiveError, match="No space left"):
            archive_now()
        (folder / "other").unlink()
        archive_now()
        redis.client.flushall()
        assert kept(Reader(redis.url, archive=folder)) == before
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_search_gives_distinct_moments_and_indexes_only_what_is_new(stage, archive_now, folder, tiny_search):
    stage.play(*[[-1] * 4] * 12, *[[1] * 4] * 12)
    assert [(note["pictures"], note["moments"]) for note in archive_now()] == [(96, 2)]
    (visitor,) = Embedder(tiny_search).of_pictures([drawn(True)])
    best, *others = search.search(Archive(folder), masks := no_masks(), visitor)
    assert (shows_visitor((folder / best.file).read_bytes()), best.score) == (True, pytest.approx(1, abs=0.002))
    assert len(others) <= 1
    assert search.search(Archive(folder), masks, visitor, until_ns=best.time_ns - 1)[0].time_ns == stage.start_ns
    assert search.search(Archive(folder), masks, np.array(visitor), cameras=["o'ther"]) == []


@pytest.mark.long
def test_it_works_on_s3(own, tmp_path, stage, variables, redis, reader):
    port, keys = free_port(), {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": "bucket-secret"}
    (tmp_path / "minio/bucket").mkdir(parents=True)
    serve = [find_program("minio", "minio-server"), "server", tmp_path / "minio", "--address", f"127.0.0.1:{port}"]
    own(
        Process(serve, tmp_path / "minio.log", keys | {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "HOME": tmp_path})
    )
    until(lambda: "API:" in (tmp_path / "minio.log").read_text())
    variables |= {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "bucket-secret", "AWS_REGION": "us-east-1"}
    variables |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "STILLSKIP_ARCHIVE": "s3://bucket/site"}
    stage.play(*VISITS).writer.kill()
    assert lines(cli("archive", "--replay", "--no-captions", "--json", env=variables))[0]["pictures"] == 32
    redis.client.flushall()
    assert summary(lines(cli("watch", "cam", QUESTION, "--replay", "--json", env=variables))) == ALERTS
    refused = cli("find", "red", env=variables | {"AWS_SECRET_ACCESS_KEY": "a-wrong-secret"})
    assert (refused.returncode, refused.stderr.count("\n"), "a-wrong-secret" in refused.stderr) == (1, 1, False)


def test_another_version_or_search_model_is_refused(stage, archive_now, folder):
    archive_now()
    with pytest.raises(ConfigError, match="another model needs a new one"):
        archive_now(search_model="another/model")
    (folder / "archive.json").write_text('{"version": 2, "search_model": "m"}')
    with pytest.raises(ConfigError, match="has version 2"):
        Archive(folder)


def test_the_archive_searchs_check_and_captions_have_the_true_steps(writer, tiny, archive_now, folder, env, engine):
    start_ns = (time.time_ns() // 10**9 - 120) * 10**9
    record = overfull_scene(tiny(), 0, [1, 1, -1, -1], start_ns=start_ns)
    writer.put(record)
    archive_now()
    with Reader(folder) as archived:
        assert (archived.latest("cam").refill() == record.refill()).all()
        settings = load(None, {"engine": engine.url, "engine_key": env["STILLSKIP_ENGINE_KEY"]}).settings
        handlers = Answerer(archived, Backends(settings), None, no_masks).handlers
        scores = [part["score"] for time_ns in record.time_ns for part in handlers["check"]("a man", "cam", time_ns)]
        assert [score > 0.7 for score in scores] == [True, True, False, False]
        engine.requests.clear()
        assert list(handlers["caption"]("cam", archived.latest("cam").id)) == [{"text": "Nobody is there."}]
        assert [part[0, 0].item() for part in engine.requests[0][0]] == pytest.approx([1, -1])


def library_of(redis, folder, table=None):
    (path := folder.with_suffix(".toml")).write_text(toml(table or {}))
    return Library.open(load(path, {"redis": redis.url, "archive": str(folder)}))


def test_a_later_mask_withholds_captions_and_moments_also_in_an_earlier_releases_tables(
    stage, archive_now, redis, folder, tiny_search
):
    corner, (visitor,) = (0, 0, 0.5, 0.5), Embedder(tiny_search).of_pictures([drawn(True)])
    starts_ns = []
    for geometry in (None, Geometry("cam"), Geometry("cam", masks=(corner,)), Geometry("cam", box=(0.5, 0.5, 1, 1))):
        stage.geometry, stage.start_ns = geometry, stage.start_ns + 700 * 10**9
        starts_ns.append(stage.start_ns)
        stage.play([-1, -1, 1, 1], [1] * 4, [-1] * 4, [-1] * 4)
        archive_now()
        for table in ("moments", "episodes") if geometry is None else ():
            Archive(folder).table(table).drop_columns(["geometry"])
            assert search.search(Archive(folder), no_masks(), visitor)
    Archive(folder).update("episodes", "true", {"caption": "A visitor."})

    def told(library):
        """Which of the four times each way tells of."""
        masks = library.incidents.masks()
        ways = (
            [each["since_ns"] for each in library.episodes(None, None, None, 99) if each["caption"] == "A visitor."],
            [each["time_ns"] for each in shown_captions(library.reader, masks, "cam", None)],
            [each.time_ns for each in search.search(library.needed_archive(), masks, visitor, limit=50)],
        )
        return [{bisect.bisect(starts_ns, at) - 1 for at in times_ns} for times_ns in ways]

    assert told(library_of(redis, folder)) == [{0, 1, 2, 3}] * 3
    masked = library_of(redis, folder, {"privacy": [list(corner)]})
    assert told(masked) == [{2, 3}] * 3
    night = parse_schedule("22:00-06:00 UTC"), starts_ns[0], starts_ns[2]
    digests = [compose(each.reader, each.incidents, *night)["text"] for each in (library_of(redis, folder), masked)]
    assert ["A visitor." in text for text in digests] == [True, False]
    handlers, bare = (
        Answerer(masked.reader, None, None, masked.incidents.masks).handlers,
        next(masked.reader.range("cam", starts_ns[1])),
    )
    assert list(handlers["check"]("a visitor", "cam", bare.time_ns[0])) == [{"score": None}]
    with pytest.raises(NotFound, match="mask"):
        next(handlers["caption"]("cam", bare.id))


def test_a_deleted_history_is_in_no_file_with_all_its_zones(own, tmp_path, tiny, archive_now, redis, folder):
    pictures = {}
    for name, whole in (("cam", "cam"), ("cam.old", "cam"), ("cam.2", "cam.2")):  # the last is a camera of its own
        stage = Stage(writer := own(Writer(redis.url, tmp_path / name, name)), tiny(), name, Geometry(whole))
        stage.play([-1, 1, 1, -1], [-1] * 4)
        writer.kill()
        pictures[name] = drawn(True, stage.geometry)
    book = library_of(redis, folder).incidents.store
    incident = Incident("a" * 32, "cam", stage.start_ns, QUESTION, 0.9, zone="old", sentence="planted-sentence")
    book.change(incident.id, lambda _: incident)
    book.keep(picture_name(incident.source, incident.time_ns), pictures["cam.old"])
    archive_now()
    archive = Archive(folder)
    archive.update("episodes", "camera != 'cam.2'", {"caption": "planted-caption"})
    archive.add("episodes", [{"camera": "other", "caption": f"{n}"} for n in range(100)])
    archive.table("episodes").optimize()  # so they are too few of one fragment for Lance to rewrite it by itself

    def held(secret):
        return any(secret in path.read_bytes() for path in folder.rglob("*") if path.is_file())

    planted = b"planted-caption", b"planted-sentence", pictures["cam"]
    assert all(map(held, planted))
    assert forget(library := library_of(redis, folder), "cam") == ["cam", "cam.old"]
    assert (list(filter(held, planted)), held(pictures["cam.2"])) == ([], True)
    assert (library.reader.cameras(), library.reader.picture("cam.old", stage.start_ns)) == (["cam.2"], None)
    assert (book.get(incident.id), archive.count("episodes", "camera = 'other'")) == (None, 100)
