"""A note in words, for a person."""

from datetime import datetime

from stillskip.config.camera import zone_camera
from stillskip.records.notes import AlertEvent
from stillskip.units import NS


def readable_time(time_ns: int) -> str:
    return datetime.fromtimestamp(time_ns / NS).astimezone().strftime("%a %d %b %Y %H:%M:%S %Z")


def title(note: AlertEvent) -> str:
    camera, watch = zone_camera(note.get("camera", ""), note.get("zone")), note.get("name") or note.get("question")
    titles = {
        "raised": f"{watch} on {camera}" + " (unconfirmed)" * (note.get("confirmed") is False),
        "cleared": f"Over: {watch} on {camera}",
        "offline": f"Over: {watch} on {camera}",
        "changed": f"{watch} on {camera}: {note.get('value')}",
        "camera_offline": f"Camera {camera} is offline",
        "camera_online": f"Camera {camera} is back",
        "engine_down": "The language model is down, so nothing is watched",
        "engine_up": "The language model is back",
        "skipped": f"A worker is too far behind on {camera}, and skips video",
    }
    return " ".join(str(note.get("title") or titles.get(note["type"], note["type"])).split())[:200]


def text(note: AlertEvent) -> str:
    if "text" in note:
        return str(note["text"])
    score = f"Score {note['score']:.2f}: {note['question']}" if note["type"] == "raised" else None
    lines = (
        readable_time(note["time_ns"]),
        score,
        note.get("sentence"),
        note.get("reason") or note.get("error"),
        note.get("link"),
    )
    return "\n".join(filter(None, lines))
