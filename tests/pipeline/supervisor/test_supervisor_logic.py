"""The logic under the processes: messages, shared memory, queues, states, isolation and the machine's limits."""

import asyncio
import os
import resource
import select
import socket
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.basics import need
from rig.made import camera
from rig.product import cli
from stillskip.console.serialization import trouble
from stillskip.models import family_named
from stillskip.pipeline.ingest.camera_run import CameraRun
from stillskip.pipeline.ingest.queue import QueuedStep, StepQueue
from stillskip.pipeline.messages import Channel, shared
from stillskip.pipeline.messages.channel import Closed
from stillskip.pipeline.messages.ingest import State
from stillskip.pipeline.messages.steps import Announce, CellChange, Stamp
from stillskip.pipeline.supervisor import ingest_pool, isolation
from stillskip.pipeline.supervisor.camera_health import CameraHealth
from stillskip.pipeline.usage import Usage, UsageLog
from stillskip.records import Jpeg
from stillskip.records.events import Gap, Offline
from stillskip.runtime import machine


@given(st.lists(st.lists(st.sampled_from([0, 1, 8, 70_000, 3_000_000]), max_size=3), max_size=6))
def test_a_channel_delivers_everything_in_order_and_then_says_that_it_is_closed(sends):
    ours, theirs = map(Channel, socket.socketpair())
    sent, received = [[bytes([n]) * size for size in sizes] for n, sizes in enumerate(sends)], []
    for messages in sent:
        ours.send(*messages)
    while len(received) < sum(map(len, sent)):
        assert select.select([theirs], [], [], 10)[0]
        received += theirs.receive()
    ours.close(flush_s=5)
    with pytest.raises(Closed):
        received += theirs.receive()
    theirs.close()
    assert received == [message for messages in sent for message in messages]


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([1, 4096, 5000, 5_000_000])), max_size=20))
def test_shared_blocks_never_overlap_and_idle_pages_go_back(moves):
    descriptor = shared.create("test", 2**30)
    writer, reader, blocks = shared.SharedMemory(os.dup(descriptor)), shared.SharedMemory(os.dup(descriptor)), {}
    with patch.object(shared, "_KEPT_S", 0):
        for n, (frees, size) in enumerate(moves):
            if frees and blocks:
                writer.free(blocks.pop(list(blocks)[size % len(blocks)]))
            else:
                blocks[n + 1] = writer.allocate((size,))
                writer.array(blocks[n + 1])[:] = n + 1
        writer.trim()
        writer.trim()
    assert all((reader.array(block) == value).all() for value, block in blocks.items())
    assert os.fstat(descriptor).st_blocks * 512 == writer.used_bytes == sum(block.size for block in blocks.values())
    os.close(descriptor)


def test_a_hundred_cameras_pictures_keep_their_pages():
    memory = shared.SharedMemory(shared.create("test", 2**30))
    latest = [None] * 100

    def page_faults_in_a_round():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for number, held in enumerate(latest):
            latest[number] = memory.allocate((64, 16, 768))
            memory.array(latest[number])[:] = number
            if held:
                memory.free(held)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    first, _, third = (page_faults_in_a_round() for _ in range(3))
    assert third < first / 50


@given(st.lists(st.one_of(st.just("take"), st.sets(st.integers(0, 5))), max_size=80), st.booleans())
def test_a_live_queue_is_bounded_declares_every_drop_and_forgets_no_cell(moves, late):
    """A picture is stood in for by the step at which each of its cells last changed."""
    queue = StepQueue(0, camera(), family_named("smolvlm"), UsageLog(), lambda queue: None)
    scene, scenes, shown, steps = np.zeros(6, int), [], np.zeros(6, int), []

    def take():
        while (item := queue.take()) and not isinstance(item, QueuedStep):
            if isinstance(item, Announce) and isinstance(gap := item.event, Gap):
                assert gap.frames == gap.until_ns - gap.since_ns + 1
                steps.extend(range(gap.since_ns, gap.until_ns + 1))
        if item:
            if item.change:
                shown[item.change.recompute] = item.pictures[0].scene[item.change.recompute]
            steps.append(item.stamps[0].time_ns)
            assert shown.tolist() == scenes[steps[-1]]
            queue.taken(bool(item.pictures))

    for move in moves:
        if move == "take":
            take()
            continue
        mask = np.isin(np.arange(6), list(move))
        scene = np.where(mask, len(scenes) + 1, scene)
        pictures = (SimpleNamespace(scene=scene, nbytes=2**25),) if move else ()
        queue.put(
            QueuedStep((Stamp(1, 0, len(scenes)),), None, CellChange(mask, mask) if move else None, pictures, ()), late
        )
        scenes.append(scene.tolist())
        assert sum(bool(getattr(item, "pictures", ())) for item in queue._items) <= (8 if late else 4)
    queue.close(Offline(0, "stopped", True))
    while not queue.ended:
        take()
    assert steps == list(range(len(scenes)))


def test_a_camera_that_loses_frames_to_overload_is_in_trouble_until_that_ends(monkeypatch):
    health = CameraHealth()
    assert all(map(health.move, (State.CONNECTING, State.ONLINE)))
    assert trouble(health.report()) is None
    health.add(Usage(drops={"overload": 1}))
    assert "cannot keep up" in trouble(health.report())
    later = time.monotonic() + 31
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert trouble(health.report()) is None


def test_a_failed_camera_stays_failed_until_it_is_started_again():
    health = CameraHealth()
    assert not health.move(State.ONLINE)
    assert all(health.move(state) for state in (State.CONNECTING, State.ONLINE, State.OFFLINE, State.ONLINE))
    assert health.move(State.FAILED, "no memory")
    assert [health.move(state, "late word") for state in (State.ONLINE, State.FINISHED)] == [False, False]
    assert (health.report()["state"], health.error) == ("failed", "no memory")
    assert health.move(State.STARTING)


@given(st.integers(1, 250), st.integers(0, 249))
def test_the_camera_that_crashes_is_found_in_a_few_crashes_and_no_other_is_blamed(count, at):
    names, suspicion = [f"c{n}" for n in range(count)], isolation.Isolation()
    bad, crashes = names[at % count], 0
    while not suspicion.history(bad, 0).isolated:
        group = suspicion.history(bad, 0).group
        suspicion.crashed([name for name in names if suspicion.history(name, 0).group == group], 0)
        crashes += 1
        assert crashes <= 6
    histories = {name: suspicion.history(name, 0) for name in names}
    assert [name for name, each in histories.items() if each.isolated or each.group == histories[bad].group] == [bad]
    assert len({each.group for each in histories.values()}) <= isolation.MAX_GROUPS
    assert suspicion.history(bad, isolation.FORGOTTEN_AFTER_S) == isolation.CrashHistory()


async def test_months_of_crashes_do_not_add_processes_without_bound(monkeypatch):
    class Idle:
        alive, heard, silent_s = True, True, -1e9

        def __init__(self, *arguments):
            self.gone = asyncio.Event().wait

    monkeypatch.setattr(ingest_pool, "Child", Idle)
    control_socket, other_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
    suspicion = isolation.Isolation()
    with control_socket, other_end:
        pool = ingest_pool.IngestPool(control_socket, 2, suspicion, lambda: None)
        for number, name in enumerate(f"c{n}" for n in range(40)):
            for _ in range(2):
                suspicion.crashed([name], time.monotonic())
            pool.place(name).runs[number] = SimpleNamespace(camera=name)
            suspicion.forget(name)
            pool.tick()
    assert [process.group for process in pool.processes.values()] == [isolation.SHARED] * (2 + isolation.MAX_GROUPS)


def fake_process(folder, cgroup, mounts, files):
    (folder / "cgroup").write_text(cgroup)
    lines = [
        f"1 1 0:1 {root} {folder / name} rw shared:1 - {kind} none {options}" for root, name, kind, options in mounts
    ]
    (folder / "mountinfo").write_text("\n".join(["2 1 0:2 / / rw - ext4 /dev/a rw", *lines]))
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")
    return folder


@pytest.mark.parametrize(
    ("cgroup", "mounts", "files", "expected"),
    [
        (
            "0::/",
            [("/", "v2", "cgroup2", "rw")],
            {"v2/cpu.max": "250000 100000", "v2/memory.max": "1000", "v2/memory.current": "700"}
            | {"v2/memory.stat": "anon 500\ninactive_file 150"},
            (3, 450),
        ),
        (
            "0::/system.slice/a.service",
            [("/", "v2", "cgroup2", "rw")],
            {"v2/system.slice/cpu.max": "50000 100000", "v2/system.slice/a.service/cpu.max": "max 100000"}
            | {
                f"v2/system.slice/a.service/memory.{k}": v
                for k, v in (("max", "max"), ("high", "900"), ("current", "1"))
            },
            (1, 899),
        ),
        (
            "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/",
            [("/docker/abc", "cpu", "cgroup", "rw,cpu,cpuacct"), ("/docker/abc", "memory", "cgroup", "rw,memory")],
            {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000", "memory/memory.usage_in_bytes": "9"}
            | {"memory/memory.limit_in_bytes": "5"},
            (4, 0),
        ),
        (
            "4:memory:/\n2:cpu:/",
            [("/", "cpu", "cgroup", "rw,cpu"), ("/", "memory", "cgroup", "rw,memory")],
            {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000", "memory/memory.usage_in_bytes": "9"}
            | {"memory/memory.limit_in_bytes": str(2**63 - 4096)},
            (64, 10**9),
        ),
    ],
    ids=["container", "service", "docker-v1", "unlimited"],
)
def test_cgroup_limits_beat_the_hosts_size(tmp_path, monkeypatch, cgroup, mounts, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**9))
    process = fake_process(tmp_path, cgroup, mounts, files)
    assert (machine.usable_cores(process), machine.available_memory(process)) == expected


SIZES = """
import sys
import time
from stillskip.pipeline.device.process import load_encoder
from stillskip.pipeline.messages.device import Load
from stillskip.pipeline.supervisor.ingest_pool import default_processes
encoder = load_encoder(Load(sys.argv[1], device="cpu"))
print(encoder.describe().threads, default_processes(), encoder.memory.budget_bytes)
"""


def test_inside_a_real_cgroup(small, request):
    need(os.geteuid() == 0, "root, to make a cgroup")
    limits = {"cpu.max": "90000", "cpu.cfs_quota_us": "90000", "memory.max": "2G", "memory.limit_in_bytes": "2G"}
    joins, applied = [], 0
    for controller in ("cpu", "memory"):
        for parent in machine._cgroup_folders(controller, Path("/proc/self")):
            folder = parent / f"stillskip-test-{os.getpid()}"
            if not folder.exists():
                folder.mkdir()
                request.addfinalizer(folder.rmdir)
            if names := [name for name in limits if name.startswith(controller) and (folder / name).exists()]:
                (folder / names[0]).write_text(limits[names[0]])
                joins.append(f"echo $$ >{folder}/cgroup.procs")
                applied += 1
                break
    need(applied == 2, "the cpu and memory controllers")
    result = cli("-c", SIZES, small, command=["sh", "-c", f'{" && ".join(joins)} && exec "$@"', "-", sys.executable])
    threads, processes, budget = map(int, result.stdout.split())
    assert (threads, processes) == (1, 1)
    assert 0.3 * 2**31 < budget < 0.6 * 2**31


def test_pictures_for_a_supervisor_that_has_stopped_reading_are_bounded_and_counted():
    ours, theirs = socket.socketpair()
    run = SimpleNamespace(_supervisor=Channel(ours), _usage=UsageLog(), _number=1)
    for number in range(1000):
        CameraRun._keep_picture(run, Jpeg(number, os.urandom(100_000)))
    assert run._usage.take().counts["pictures_lost"] > 600
    theirs.close()
