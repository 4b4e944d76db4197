"""The title and text of an alert, for a person."""

from datetime import datetime

from stillskip.config import zone_camera
from stillskip.records import AlertEvent
from stillskip.units import NS


def readable_time(time_ns: int) -> str:
    return datetime.fromtimestamp(time_ns / NS).astimezone().strftime("%a %d %b %Y %H:%M:%S %Z")


def title(alert: AlertEvent) -> str:
    camera, watch = zone_camera(alert.get("camera", ""), alert.get("zone")), alert.get("name") or alert.get("question")
    titles = {
        "raised": f"{watch} on {camera}" + " (unconfirmed)" * (alert.get("confirmed") is False),
        "cleared": f"Over: {watch} on {camera}",
        "offline": f"Over: {watch} on {camera}",
        "changed": f"{watch} on {camera}: {alert.get('value')}",
        "camera_offline": f"Camera {camera} is offline",
        "camera_online": f"Camera {camera} is back",
        "engine_down": "The language model is down, so nothing is watched",
        "engine_up": "The language model is back",
        "skipped": f"A worker is too far behind on {camera}, and skips video",
    }
    return " ".join(str(alert.get("title") or titles.get(alert["type"], alert["type"])).split())[:200]


def text(alert: AlertEvent) -> str:
    if "text" in alert:
        return str(alert["text"])
    score = f"Score {alert['score']:.2f}: {alert['question']}" if alert["type"] == "raised" else None
    cause = alert.get("reason") or alert.get("error")
    lines = readable_time(alert["time_ns"]), score, alert.get("sentence"), cause, alert.get("link")
    return "\n".join(filter(None, lines))
