"""The title and text of an alert, for a person."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from stillskip.config import zone_camera
from stillskip.notify.troubles import CAUSES
from stillskip.records import AlertEvent
from stillskip.units import NS

_NAMED, _LISTED = 3, 12  # cameras, in a title and in a text


def readable_time(time_ns: int) -> str:
    return datetime.fromtimestamp(time_ns / NS).astimezone().strftime("%a %d %b %Y %H:%M:%S %Z")


def _where(alert: AlertEvent) -> str:
    cameras = alert.get("cameras", ())
    return f"{len(cameras)} cameras" if len(cameras) > _NAMED else ", ".join(cameras) or "stillskip"


def title(alert: AlertEvent) -> str:
    camera = zone_camera(alert.get("camera_title") or alert.get("camera", ""), alert.get("zone"))
    watch = alert.get("name") or alert.get("question")
    marks = " (late)" * alert.get("late", False) + " (unconfirmed)" * (alert.get("confirmed") is False)
    trouble = f"{_where(alert)}: {CAUSES.get(alert.get('cause', ''))}"
    titles = {
        "raised": f"{watch} on {camera}{marks}",
        "changed": f"{watch} on {camera}: {alert.get('value')}{marks}",
        "skipped": f"{_where(alert)}: some time was not watched",
    }
    titles |= dict.fromkeys(("cleared", "offline"), f"Over: {watch} on {camera}")
    titles |= dict.fromkeys(("trouble", "camera_offline", "engine_down"), trouble)
    titles |= dict.fromkeys(("trouble_over", "camera_online", "engine_up"), f"Over: {trouble}")
    return " ".join(str(alert.get("title") or titles.get(alert["type"], alert["type"])).split())[:200]


def _period_lines(alert: AlertEvent) -> Iterator[str]:
    periods = alert["periods"]
    for period in periods[:_LISTED]:
        since, until_ns = readable_time(period["since_ns"]), period["until_ns"]
        when = (
            f"{since}, for {timedelta(seconds=max(1, round((until_ns - period['since_ns']) / NS)))}"
            if until_ns
            else f"since {since}"
        )
        cause = f" ({period['cause'].replace('_', ' ')})" if alert["type"] == "skipped" else ""
        yield f"{period['camera']}: {when}{cause}".removeprefix(": ")
    if len(periods) > _LISTED:
        yield f"and {len(periods) - _LISTED} more"
    if alert["type"] != "skipped" and "reason" in alert:
        yield alert["reason"]


def text(alert: AlertEvent) -> str:
    if "text" in alert:
        return str(alert["text"])
    if "periods" in alert:
        return "\n".join(_period_lines(alert))
    score = f"Score {alert['score']:.2f}: {alert['question']}" if alert["type"] == "raised" else None
    cause = alert.get("reason") or alert.get("error")
    answer = alert["value"] if "answer" in alert else None  # a title may have room for only part of it
    lines = readable_time(alert["time_ns"]), score or answer, alert.get("sentence"), cause, alert.get("link")
    return "\n".join(filter(None, lines))
