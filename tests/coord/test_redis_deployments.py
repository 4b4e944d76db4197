"""Cluster, Sentinel, other servers, TLS and the documented ACL rules."""

import re
import time

import pytest
from redis.crc import key_slot
from rig.account import assert_accounted
from rig.basics import ROOT, Process, free_port, until
from rig.engine import StandIn, scene
from rig.made import Writer, camera, make_record
from rig.product import COMMAND, Console, cli, lines
from rig.servers import Redis, Web, certificate, cluster
from stillskip import Reader, RedisUnavailable
from stillskip.config import Settings
from stillskip.config.load import shard_of
from stillskip.coord import Connection
from stillskip.incidents import Incident, IncidentStore
from stillskip.records import Geometry
from stillskip.records.stores.redis import RedisStore
from stillskip.records.videos import Video
from stillskip.runtime.programs import find_program


def eventually(call):
    try:
        return call()
    except RedisUnavailable:
        return None


def replicated(primary):
    replicas = [value for key, value in primary.client.info("replication").items() if re.fullmatch(r"slave\d", key)]
    return any(replica["state"] == "online" for replica in replicas)


@pytest.mark.long
def test_two_daemons_and_two_workers_outlive_a_cluster_primary(own, start, live, mediamtx, tiny, tmp_path):
    nodes = cluster(own, tmp_path, replicas=1)
    addresses = [f"127.0.0.1:{node.port}" for node in nodes]
    until(lambda: all(map(replicated, nodes[:3])))
    url, cameras = f"redis+cluster://{','.join(addresses[:3])}", dict.fromkeys("abcd", mediamtx.url())
    engine, reader = own(StandIn(tiny())), Reader(url)
    daemons = [
        start(
            cameras, url=url, shard=f"{n}/2", state_dir=tmp_path / f"state{n}", fps=2, watch=[{"question": "Anybody?"}]
        )
        for n in range(2)
    ]
    assert [[c["name"] for c in daemon.http("GET", "/api/cameras")[1]] for daemon in daemons] == [
        [c for c in cameras if shard_of(c, 2) == n] for n in range(2)
    ]
    workers = [
        own(Process([*COMMAND, "watch", "--config", daemons[0].config, "--engine", engine.url], tmp_path / f"w{n}"))
        for n in range(2)
    ]
    until(lambda: all("watching" in worker.text() for worker in workers) and engine.requests, 120)
    nodes[key_slot(b"a") * 3 // 16384].kill()
    killed_ms = time.time() * 1000

    def worked_since(name):
        return bool(reader.scores(name, "Anybody?", since=int(killed_ms + 6000) * 10**6))

    for name in cameras:
        until(lambda name=name: eventually(lambda: worked_since(name)), 120, f"workers on camera {name}")
    assert [process.stop() for process in (*workers, *daemons)] == [0] * 4
    for name in cameras:
        assert len({record.epoch for record in assert_accounted(reader, name)[0]}) == 1


@pytest.mark.parametrize("fault", ["freeze", "kill"])
def test_a_dead_cluster_node_holds_up_no_other_and_slots_may_move(own, tmp_path, fault):
    nodes = cluster(own, tmp_path, 0, "--cluster-require-full-coverage", "no")
    url = "redis+cluster://" + ",".join(f"127.0.0.1:{node.port}" for node in nodes)
    publisher = own(Writer(url, tmp_path)).publisher
    outboxes = {name: publisher.open(camera(name=name)) for name in "abcdefgh"}

    def home(key):
        return nodes[key_slot(key.encode()) * 3 // 16384]

    def publish(seq, names):
        for name in names:
            outboxes[name].publish(make_record(seq, name))

    publish(0, outboxes)
    until(lambda: not any(outbox.waiting for outbox in outboxes.values()))
    dead = home("stillskip:cameras")  # every camera has to do with that one
    living = [name for name in outboxes if home(name) is not dead]
    moved, slot = living[0], key_slot(living[0].encode())
    (target,) = [node for node in nodes if node not in (dead, home(moved))]
    source_id, target_id = (node.client.execute_command("CLUSTER", "MYID") for node in (home(moved), target))
    target.client.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
    home(moved).client.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
    keys = home(moved).client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 99)
    home(moved).client.migrate("127.0.0.1", target.port, keys, 0, 5000)
    for node in (target, home(moved), dead):
        node.client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target_id)
    publish(1, outboxes)
    until(lambda: not any(outbox.waiting for outbox in outboxes.values()))
    assert target.client.xlen(f"stillskip:{{{moved}}}:clips") == 2

    getattr(dead, fault)()
    publish(2, outboxes)
    stuck = [outbox for name, outbox in outboxes.items() if name not in living]
    until(lambda: not any(outboxes[name].waiting for name in living))
    # A frozen node takes a timeout to be noticed, and the others were done before that.
    assert fault == "kill" or not any(outbox.problem for outbox in stuck)
    until(lambda: all(outbox.problem for outbox in stuck))
    publish(3, living)
    until(lambda: not any(outboxes[name].waiting or outboxes[name].problem for name in living))
    assert [outbox.waiting for outbox in stuck] == [1] * len(stuck) != []


def test_a_console_sums_a_clusters_memory_and_serves_its_video_and_links(own, tmp_path):
    nodes = cluster(own, tmp_path, 0, "--maxmemory", "100mb")
    url, identity = f"redis+cluster://127.0.0.1:{nodes[0].port}", "a" * 32
    incidents, console = IncidentStore(Connection(url), Settings()), own(Console(tmp_path, "serve", redis=url))
    assert console.get("/api/system")["redis"]["most_bytes"] == 300 * 2**20
    incidents.change(identity, lambda _: Incident(identity, "cam", time.time_ns(), "?", 1, has_picture=True))
    assert (
        incidents.videos.append(Video(identity, "cam", "m", Geometry("cam").text, 0, 0, (3,), True), b"mp4", 10) is None
    )
    link = console.http("POST", f"/api/incidents/{identity}/links")[1]["url"].partition("#")[2]
    assert console.http("GET", f"/api{link}/clip.mp4", token=None)[:2] == (200, b"mp4")
    assert (len(console.get("/api/incidents?camera=cam")), incidents.open_by_camera()) == (1, {"cam": 1})


def test_sentinel_fails_over_and_what_the_replica_missed_is_a_gap(own, tmp_path):
    primary = own(Redis(tmp_path, "--repl-diskless-sync-delay", "0"))
    replica = own(Redis(tmp_path, "--replicaof", "127.0.0.1", primary.port))
    until(lambda: replicated(primary))
    (config := tmp_path / "sentinel.conf").write_text(
        f"sentinel monitor main 127.0.0.1 {primary.port} 1\nsentinel down-after-milliseconds main 3000\n"
    )
    sentinel = own(Redis(tmp_path, config, "--sentinel"))
    until(lambda: sentinel.client.execute_command("SENTINEL", "REPLICAS", "main"))
    url = f"redis+sentinel://127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}/main"
    writer = own(Writer(url, tmp_path)).put(make_record(0))
    until(lambda: replica.client.xlen("stillskip:{cam}:clips") == 1)
    replica.freeze()
    primary.client.execute_command("CLIENT", "KILL", "TYPE", "replica")
    writer.put(make_record(1))
    primary.kill()
    replica.thaw()
    writer.put(make_record(2))
    records, gaps = assert_accounted(Reader(url), "cam")
    assert [record.seq for record in records] == [0, 2]
    assert [(gap["cause"], gap["first_seq"], gap["last_seq"]) for gap in gaps] == [("redis_lost", 1, 1)]


@pytest.mark.parametrize(
    ("name", "package"),
    [
        ("redis-server", None),
        pytest.param("redis-server", "redis-server>=8", marks=pytest.mark.long),
        pytest.param("valkey-server", "valkey-server", marks=pytest.mark.long),
    ],
)
def test_the_documented_rights_suffice_over_tls(own, tmp_path, tiny, video, name, package):
    cert, key = certificate(tmp_path)
    port = free_port()
    tls = ["--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-auth-clients", "no"]
    server = own(Redis(tmp_path, *tls, program=find_program(name, package)))
    rules = re.findall(r"^ACL SETUSER .*", (ROOT / "docs/operations.md").read_text().replace("\\\n", ""), re.MULTILINE)
    for rule in rules:
        server.client.execute_command(*rule.replace("PASSWORD", "pa/ss").split())
    url, consumer = (
        f"rediss://{user}:pa%2Fss@127.0.0.1:{port}/2?ssl_ca_certs={cert}" for user in ("stillskip", "consumer")
    )
    assert lines(cli("run", f"file={video}", "--model", tiny(), "--redis", url, "--http", "off")) == []
    own(Writer(url, tmp_path, max_bytes=8000)).put(*(scene(tiny(), seq, [-1, 1]) for seq in range(4)))
    alerts = lines(
        cli(
            "watch",
            "cam",
            "Anybody?",
            "--replay",
            "--captions",
            "--json",
            "--redis",
            url,
            "--engine",
            own(StandIn(tiny())).url,
        )
    )
    assert {alert["type"] for alert in alerts} == {"raised", "caption"}
    engine, hook = own(StandIn(tiny())), own(Web(lambda *_: (200, b"")))
    options = ["--captions", "--redis", url, "--engine", engine.url, "--webhook", hook.url]
    watching = own(Process([*COMMAND, "watch", "live", "Anybody?", *options], tmp_path / "worker"))
    until(lambda: "watching" in watching.text())
    own(Writer(url, tmp_path, "live")).put(scene(tiny(), 0, [-1, 1], "live"))
    until(lambda: Reader(url).alerts("live") and RedisStore(url).group_lags(["live"])["live"])
    assert watching.stop() == 0
    assert len(list(Reader(consumer).follow("file", "0", 0.1))) == 2
    assert Reader(consumer).coverage("file")[0].kind == "recorded"
    group = Reader(consumer).group("mine", ["file"])
    assert len([group.ack(record) for record in group.records(0.1)]) == 2
    assert {entry["object"] for entry in server.client.acl_log()} <= {"client|setinfo"}
    with pytest.raises(RedisUnavailable, match="certificate"):
        Reader(url.partition("?")[0]).cameras()


def test_the_documented_rule_has_every_command_in_the_source(redis):
    source = "".join(path.read_text() for path in (ROOT / "daemon").rglob("*.py"))
    called = re.findall(r"""\bclient\.([a-z]+)[(_]|redis\.p?call\('([A-Z]+)'|[(\[]"([A-Z]+)",""", source)
    known = {name.decode() for name in redis.client.execute_command("COMMAND LIST")} - {
        "publish",
        "subscribe",
    }  # MQTT's
    rule = (ROOT / "docs/operations.md").read_text().partition("ACL SETUSER consumer")[0]
    used = {"".join(groups).lower() for groups in called} & known
    assert len(used) > 40
    assert used - set(re.findall(r"\+([a-z]+)", rule)) == set()
