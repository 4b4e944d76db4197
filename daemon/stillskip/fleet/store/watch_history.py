"""Each change of a watch's rules is noted as it is stored, so that a worker that was away knows what held when."""

import time
from typing import Any

from stillskip import limits
from stillskip.config import Table
from stillskip.config.watch import RULES
from stillskip.errors import ConfigError
from stillskip.fleet.store.documents import EARLIER, WATCH, Draft, Parts, starting_with
from stillskip.fleet.store.items import Items
from stillskip.fleet.store.layers import Layers

_KEPT = 64  # of each watch

EarlierRules = tuple[int, dict[str, Any] | None]
"""When they ended, and what they were. None if the watch was not there."""


def earlier_rules(parts: Parts) -> dict[str, list[EarlierRules]]:
    """By a watch's id, oldest first."""
    return {
        part.removeprefix(EARLIER + WATCH): [(until_ns, rules) for until_ns, rules in body["versions"]]
        for part, body in starting_with(parts, EARLIER).items()
    }


def _rules(watch: Table | None) -> Table | None:
    return None if watch is None else {key: value for key, value in watch.items() if key in RULES}


def _watches(layers: Layers) -> Items:
    return layers.watches() if layers.exists else {}


def note_watch_changes(draft: Draft, before: Layers, after: Layers) -> None:
    """Of one camera. It also refuses watches beyond the limit, though not those that were stored already."""
    old, new = _watches(before), _watches(after)
    if len(new) > max(len(old), limits.WATCHES):
        raise ConfigError(f"camera {after.name} is limited to {limits.WATCHES} watches")
    for item in old.keys() | new.keys():
        if (rules := _rules(old.get(item))) != _rules(new.get(item)):
            versions = [*draft.get(after.name, EARLIER + item).get("versions", ()), [time.time_ns(), rules]]
            draft.set(after.name, EARLIER + item, {"versions": versions[-_KEPT:]})
