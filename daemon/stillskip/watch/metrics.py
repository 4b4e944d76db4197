"""A worker's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)


def _counter(name: str, text: str, *labels: str) -> Counter:
    return Counter(f"stillskip_watch_{name}", text, ["camera", *labels], registry=REGISTRY)


def totals() -> dict[str, float]:
    """Of all cameras."""
    samples = [sample for metric in (STEPS, FRAMES, LAG) for family in metric.collect() for sample in family.samples]

    def of(name: str) -> list[float]:
        return [sample.value for sample in samples if sample.name == f"stillskip_watch_{name}"]

    return {
        "steps": sum(of("steps_total")),
        "frames": sum(of("frames_total")),
        "lag_s": max(of("lag_seconds"), default=0),
    }


STEPS = _counter("steps", "Steps that were watched.")
FRAMES = _counter("frames", "Frames that were put to the LLM.")
NOTES = _counter("notes", "Alerts, captions and notes for the operator.", "type")
DELIVERIES = _counter("deliveries", "Attempts to deliver an alert.", "outcome")
LAG = Gauge("stillskip_watch_lag_seconds", "Video that waits to be watched.", ["camera"], registry=REGISTRY)
WAITING = Gauge("stillskip_watch_waiting_cameras", "Cameras that wait for an engine that is down.", registry=REGISTRY)
