"""Prometheus metrics about a whole fleet."""

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from stillskip.fleet.placement.cluster_client import ClusterClient


async def fleet_metrics(cluster: ClusterClient) -> bytes:
    if cluster.fleet.alone:
        return b""
    layout, cameras, registry = await cluster.layout(), cluster.fleet.active, CollectorRegistry()
    members = Gauge("stillskip_fleet_members", "Processes in the fleet.", ["role"], registry=registry)
    for role in ("daemon", "worker", "archiver"):
        members.labels(role).set(sum(member.role == role for member in layout.members.values()))
    for name, text, value in (
        ("cameras", "Stored cameras that are not paused.", len(cameras)),
        ("unplaced_cameras", "Those that no member runs.", sum(camera not in layout.owners for camera in cameras)),
        ("capacity", "Cameras that the members could run.", sum(each.capacity for each in layout.members.values())),
    ):
        Gauge(f"stillskip_fleet_{name}", text, registry=registry).set(value)
    return generate_latest(registry)
