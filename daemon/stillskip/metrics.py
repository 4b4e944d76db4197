"""The daemon's Prometheus metrics. All per-camera series go when their camera does."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.metrics import MetricWrapperBase

DROP_CAUSES = ("overload", "out_of_memory", "encoder_error", "spool_full", "base_lost", "shutdown")
STAGES = ("decode", "detect", "encode", "prune", "publish")
COUNTERS = {
    "frames": "Frames sampled.",
    "cells": "Cells in the steps that were processed.",
    "cells_recomputed": "Cells that went through the tower.",
    "clips": "Records written to Redis.",
    "tokens_in": "Tokens before pruning, in the records written to Redis.",
    "tokens_out": "Tokens retained in the records written to Redis.",
    "bytes": "Bytes of the records written to Redis.",
    "reconnects": "Times the source was lost, or could not be reached.",
}
_SECONDS = (0.001, 0.005, 0.02, 0.1, 0.25, 0.5, 1, 2, 5, 15, 60, 600)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def options(*labels: str) -> dict:
            return {"labelnames": labels, "namespace": "stillskip", "registry": registry}

        self.counters = {name: Counter(name, text, **options("camera")) for name, text in COUNTERS.items()}
        self.drops = Counter("dropped_frames", "Sampled frames that never reached Redis.", **options("camera", "cause"))
        self.stages = Histogram("stage_seconds", "Time in each stage.", buckets=_SECONDS, **options("camera", "stage"))
        self.latency = Histogram(
            "publish_latency_seconds", "From a clip's last frame to Redis.", buckets=_SECONDS, **options("camera")
        )
        self.online = Gauge("camera_online", "1 while the camera gives pictures.", **options("camera"))
        self.spool = Gauge("spool_bytes", "Records and events waiting for Redis.", **options("camera"))
        self.consumer_lag = Gauge(
            "consumer_lag_seconds", "Video time that a consumer group has yet to finish.", **options("camera", "group")
        )
        self.redis_up = Gauge("redis_up", "1 while Redis takes writes.", **options())
        self.memory = Gauge("device_memory_bytes", "Memory held on the device.", **options("device"))
        self.cache = Gauge("cache_bytes", "Memory in per-camera key and value caches.", **options())

    def forget(self, camera: str) -> None:
        series: list[MetricWrapperBase] = [*self.counters.values(), self.drops, self.stages, self.latency]
        for metric in [*series, self.online, self.spool, self.consumer_lag]:
            metric.remove_by_labels({"camera": camera})
