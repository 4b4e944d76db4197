"""The daemon's Prometheus metrics, read from the cameras' health when somebody asks.

The cameras' series are written directly: the client library takes seconds over those of hundreds of cameras.
A camera's name holds nothing that would need escaping.
"""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, generate_latest

from stillskip.pipeline.messages import State
from stillskip.pipeline.supervisor.camera_health import BUCKETS_S, CameraHealth, Timings
from stillskip.pipeline.supervisor.processes import Pipeline
from stillskip.runtime.children import ChildProcess

DROP_CAUSES: tuple[str, ...] = ("overload", "out_of_memory", "encoder_error", "spool_full", "base_lost", "shutdown")
DROP_CAUSES += ("no_picture", "undecodable", "takeover")
STAGES = ("decode", "detect", "scale", "encode", "prune", "publish", "picture")
_COUNTERS = {
    "frames": "Frames sampled.",
    "frames_undecoded": "Those of them that lazy decoding passed over.",
    "frames_idle": "Those of them in which nothing had changed, so that they were not scaled or uploaded.",
    "frames_thinned": "Those of them that the step before stands in for, because the device was short.",
    "cells": "Cells in the steps that were processed.",
    "cells_recomputed": "Cells' worth of patches that went through the tower.",
    "clips": "Records written to Redis.",
    "tokens_in": "Tokens before pruning, in the records written to Redis.",
    "tokens_out": "Tokens retained in the records written to Redis.",
    "bytes": "Bytes of the records written to Redis.",
    "repair_bytes": "Those of them that are repair rows.",
    "reconnects": "Outages: times the source was lost, or could not be reached at first.",
    "pictures": "JPEGs written to Redis.",
    "pictures_lost": "JPEGs that could not wait for Redis.",
}
_BOUNDS = [*(str(float(bound)) for bound in BUCKETS_S), "+Inf"]
_NO_TIMINGS = Timings()


def _heading(name: str, kind: str, text: str) -> str:
    return f"# HELP stillskip_{name} {text}\n# TYPE stillskip_{name} {kind}\n"


def _histogram(name: str, before: str, after: str, timings: Timings) -> str:
    """`before` and `after` are the labels on either side of `le`."""
    counts = list(accumulate(timings.buckets))
    start = f'stillskip_{name}_bucket{{{before},le="'
    lines = [f'{start}{bound}"{after}}} {count}.0\n' for bound, count in zip(_BOUNDS, counts, strict=True)]
    lines.append(f"stillskip_{name}_count{{{before}{after}}} {counts[-1]}.0\n")
    lines.append(f"stillskip_{name}_sum{{{before}{after}}} {timings.total_s}\n")
    return "".join(lines)


def _camera_lines(cameras: Mapping[str, CameraHealth]) -> Iterator[str]:
    labelled = [(f'camera="{name}"', health) for name, health in cameras.items()]
    for name, text in _COUNTERS.items():
        yield _family(f"{name}_total", "counter", text, {label: health.counts[name] for label, health in labelled})
    yield _heading("dropped_frames_total", "counter", "Sampled frames that never reached Redis.")
    for label, health in labelled:
        for cause in DROP_CAUSES:
            yield f'stillskip_dropped_frames_total{{{label},cause="{cause}"}} {health.drops[cause]}.0\n'
    yield _heading("stage_seconds", "histogram", "Time in each stage.")
    for label, health in labelled:
        for stage in STAGES:
            yield _histogram("stage_seconds", label, f',stage="{stage}"', health.timings.get(stage, _NO_TIMINGS))
    yield _heading("publish_latency_seconds", "histogram", "From a clip's last frame to Redis.")
    for label, health in labelled:
        yield _histogram("publish_latency_seconds", label, "", health.timings.get("latency", _NO_TIMINGS))
    for name, text, read in (
        ("camera_online", "1 while the camera gives pictures.", lambda health: health.state is State.ONLINE),
        ("camera_publishing", "1 while its pictures also reach Redis.", lambda health: health.publishing),
        ("camera_failed", "1 once it is not tried again.", lambda health: health.state is State.FAILED),
        ("camera_isolated", "1 if it keeps crashing its ingest process.", lambda health: health.isolated),
        ("camera_load", "The share of the machine that it needs.", lambda health: health.load.share() or 0),
        ("spool_bytes", "Records and events waiting for Redis.", lambda health: health.spool_bytes),
    ):
        yield _family(name, "gauge", text, {label: read(health) for label, health in labelled})


def _family(name: str, kind: str, text: str, values: Mapping[str, float]) -> str:
    """One metric. `values` are by their labels, as in `role="device"`."""
    samples = (f"stillskip_{name}{labels and f'{{{labels}}}'} {float(value)}\n" for labels, value in values.items())
    return _heading(name, kind, text) + "".join(samples)


def _process_lines(pipeline: Pipeline) -> Iterator[str]:
    restarts = {f'role="{role}"': count for role, count in pipeline.restarts.items()}
    yield _family("process_restarts_total", "counter", "Processes that crashed or hung.", restarts)
    for name, text, read in (
        ("process_cpu_seconds", "CPU time of the running processes.", ChildProcess.cpu_s),
        ("process_memory_bytes", "Their resident memory.", ChildProcess.resident_bytes),
    ):
        yield _family(
            name, "gauge", text, {f'role="{role}"': sum(map(read, own)) for role, own in pipeline.children().items()}
        )
    memory = {f'device="{pipeline.model.device}"': pipeline.report.memory_bytes} if pipeline.model else {}
    yield _family("device_memory_bytes", "gauge", "Memory held on the device.", memory)
    yield _family("cache_bytes", "gauge", "Memory in cameras' key and value caches.", {"": pipeline.report.cache_bytes})


def exposition(
    cameras: Mapping[str, CameraHealth], pipeline: Pipeline, redis_up: bool, lags: Mapping[str, Mapping[str, float]]
) -> bytes:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    Gauge("stillskip_redis_up", "1 while Redis takes writes.", registry=registry).set(redis_up)
    text = "Video time that a consumer group has yet to finish."
    lag = Gauge("stillskip_consumer_lag_seconds", text, ["camera", "group"], registry=registry)  # it escapes the names
    for camera in lags.keys() & cameras.keys():
        for group, seconds in lags[camera].items():
            lag.labels(camera, group).set(seconds)
    return generate_latest(registry) + "".join([*_process_lines(pipeline), *_camera_lines(cameras)]).encode()
