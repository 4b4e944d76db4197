"""Cameras and watches as the API shows them, without their secrets."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from pydantic import ConfigDict, SecretStr, create_model

from stillskip.config import Camera, Trait, Watch, settings_with
from stillskip.console.capacity import Fit
from stillskip.errors import NotFound, StillskipError
from stillskip.fleet.placement.cluster_client import ClusterClient, Status, idle_status
from stillskip.fleet.store.editor import API_KEYS
from stillskip.fleet.store.encryption import masked
from stillskip.fleet.store.layers import StoredCamera
from stillskip.notify.troubles import CAUSES, Trouble
from stillskip.redact import MASK

Described = dict[str, Any]

_SHOWN_KEYS = set(API_KEYS) - settings_with(Trait.SECRET, Camera) - {"watch"}
_FIELDS: dict[str, Any] = {
    key: (Camera.model_fields[key].rebuild_annotation() | None, None) for key in ("name", *API_KEYS)
} | {"revision": (int | None, None)}
GIVEN = create_model("CameraSettings", __config__=ConfigDict(extra="forbid"), **_FIELDS)
_SHOWN_FIELDS: dict[str, Any] = _FIELDS | {"source": (str, ...), "status": (dict[str, Any], ...)}
_SHOWN_FIELDS["has_login"] = bool, False
_SHOWN_FIELDS["fit"] = Fit | None, None  # only in the answer to adding it
SHOWN = create_model("Camera", **_SHOWN_FIELDS)
SHOWN_WATCH = create_model("StoredWatch", __base__=Watch, id=(str, ...), trouble=(str | None, None))
_AT_REST = ("paused", "finished", "waiting")
_ON_ITS_WAY = ("starting", "connecting")
_OVERLOADED = "the machine cannot keep up, so frames are lost; lower the frames per second"


def trouble(status: Status) -> str | None:
    """An error that the camera has got over is none."""
    if status["state"] in (*_AT_REST, *_ON_ITS_WAY):
        return None
    if status["publishing"] and not status["isolated"]:
        return _OVERLOADED if status["overloaded"] else CAUSES.get(status.get("blind") or "")
    return str(status["error"] or status["state"])


def _revealed(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_revealed, value))
    if isinstance(value, datetime):
        return value.isoformat()
    return value.get_secret_value() if isinstance(value, SecretStr) else value


def describe_watch(identity: str, watch: Watch) -> Described:
    unused = {name for name in ("choices", "answer_schema") if not getattr(watch, name)}
    values = watch.model_dump(by_alias=True, exclude=unused)
    values["all"] = watch.rules.get("all", [])
    return {"id": identity} | masked({key: _revealed(value) for key, value in values.items()})


def describe_watches(stored: StoredCamera) -> list[Described]:
    paused = {"trouble": "the camera is paused"} if stored.camera.paused else {}
    return [describe_watch(*each) | paused for each in zip(stored.watch_ids, stored.camera.watch, strict=True)]


def with_troubles(watches: Sequence[Described], troubles: Sequence[Trouble]) -> list[Described]:
    """Each with what keeps it from watching, if anything does. `troubles` are their camera's."""

    def trouble_of(watch: Described) -> str | None:
        texts = [each.text for each in troubles if each.concerns([watch["id"]])]
        texts += filter(None, [watch.get("trouble")])
        return "; ".join(dict.fromkeys(texts)) or None

    return [watch | {"trouble": trouble_of(watch)} for watch in watches]


def _describe(camera: Camera, stored: StoredCamera, status: Status) -> Described:
    settings = camera.model_dump(mode="json", include=_SHOWN_KEYS)
    watches = describe_watches(stored) if camera is stored.camera else []
    about = {"name": camera.name, "source": camera.shown_source, "revision": stored.revision}
    has_login = camera.username or f"://{MASK}@" in camera.shown_source
    return about | settings | {"has_login": bool(has_login)} | {"watch": watches, "status": status}


def _describe_all(
    cluster: ClusterClient, names: Sequence[str], statuses: dict[str, Status], zones: bool
) -> list[Described]:
    described = []
    for name in names:
        try:
            stored = cluster.fleet.stored(name)
        except NotFound:  # it has just been removed, or only Redis knows of it
            described += [{"name": name, "source": "", "status": statuses[name]}] if cluster.has(name) else []
            continue
        except StillskipError as error:
            described.append({"name": name, "source": "", "status": idle_status("failed", str(error))})
            continue
        status = statuses[name]
        described.append(_describe(stored.camera, stored, status))
        for zone in stored.camera.zone_cameras().values() if zones else ():
            own = statuses.get(zone.name) or idle_status(status["state"])
            described.append(_describe(zone, stored, own | {"zone_of": name}))
    return described


async def describe(cluster: ClusterClient, names: Sequence[str], zones: bool = False) -> list[Described]:
    described = await asyncio.to_thread(_describe_all, cluster, names, await cluster.statuses(names), zones)
    return [each | {"status": each["status"] | {"trouble": trouble(each["status"])}} for each in described]
