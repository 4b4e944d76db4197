"""When the answer of a watch with a schema has changed. Its yes/no fields rise and clear as alerts do. Pure logic."""

import json
from contextlib import suppress
from typing import Any

from stillskip.records.scores import JsonAnswer

Fields = dict[tuple[str, ...], Any]


def _flattened(value: Any, path: tuple[str, ...]) -> Fields:
    if not isinstance(value, dict):
        return {path: value}
    return {at: leaf for name, each in value.items() for at, leaf in _flattened(each, (*path, name)).items()}


def fields_of(answer: str | None) -> Fields:
    """By their paths. What a watch held before it was given a schema may be no JSON."""
    with suppress(ValueError):
        return _flattened(json.loads(answer or ""), ())
    return {}


def _with_true(value: Any, path: tuple[str, ...]) -> Any:
    return value | {path[0]: _with_true(value[path[0]], path[1:])} if path else True


def held(answer: JsonAnswer, present: str | None) -> str:
    """A yes/no field that is true in the present answer stays so while the model is unsure of it."""
    value, before = json.loads(answer), fields_of(present)
    for path in answer.unsure:
        value = _with_true(value, path) if before.get(path) is True else value
    return json.dumps(value, ensure_ascii=False)


def turned_true(before: str | None, after: str) -> bool:
    """One step is enough for that, as it is to raise an alert."""
    earlier = fields_of(before)
    return any(value is True and earlier.get(path) is not True for path, value in fields_of(after).items())


def goes_on(present: str | None, first: str, latest: str) -> bool:
    """Whether a change from the present answer has held from `first` to `latest`.

    It has if any one field's has, so that a field that flickers hides no other.
    """
    before, began, now = map(fields_of, (present, first, latest))
    if turned_true(first, latest):
        return False
    missing = object()
    paths = began.keys() | before.keys()
    return first == latest or any(
        before.get(path, missing) != began.get(path, missing) == now.get(path, missing) for path in paths
    )
