"""A camera's table, taken apart into *items*: each setting, each privacy region and each watch.

A file changes items, and the API overrides them, one at a time.
"""

import json
from collections.abc import Iterable, Sequence
from datetime import date, time
from itertools import count
from typing import Any

from blake3 import blake3

from stillskip.config import Table
from stillskip.fleet.store.documents import REGION, WATCH
from stillskip.regions import Region

Items = dict[str, Any]


def fingerprint(value: Any) -> str:
    return blake3(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest(16)


def region_item(region: Sequence[float]) -> str:
    return REGION + ",".join(repr(float(edge) + 0.0) for edge in region)


def region_of(item: str) -> Region:
    left, top, right, bottom = map(float, item.split()[1].split(","))
    return left, top, right, bottom


def regions_among(items: Iterable[str]) -> list[str]:
    return [item for item in items if item.startswith(REGION)]


def new_watch_item(watch: Table, taken: Iterable[str]) -> str:
    """A watch is known by its name, or else by what it asks."""
    stem = watch.get("name") or watch.get("preset") or fingerprint([watch.get("question"), watch.get("zone")])[:8]
    candidates = (f"{WATCH}{stem}-{number}" if number > 1 else f"{WATCH}{stem}" for number in count(1))
    return next(item for item in candidates if item not in taken)


def _text(value: object) -> str:
    return value.isoformat() if isinstance(value, date | time) else str(value)


def items_of(table: Table) -> Items:
    """Of a table that has been checked. The item `watch` says that it has a list, which replaces the default one."""
    plain = json.loads(json.dumps(table, default=_text))
    items = {key: value for key, value in plain.items() if key not in ("privacy", "watch")}
    items |= dict.fromkeys(map(region_item, plain.get("privacy", ())), True)
    if "watch" in plain:
        items["watch"] = True
        for watch in plain["watch"]:
            items[new_watch_item(watch, items)] = watch
    return items


def settings_among(items: Items) -> Table:
    return {key: value for key, value in items.items() if key != "watch" and not key.startswith((REGION, WATCH))}


def watches_among(items: Items) -> Items | None:
    """None if they say nothing about watches."""
    return {key: value for key, value in items.items() if key.startswith(WATCH)} if "watch" in items else None
