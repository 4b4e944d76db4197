"""Dataclasses that are stored as JSON."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any, Self


def _new_adapter(kind: type) -> Any:
    from pydantic import TypeAdapter  # not for a program that only reads records

    return TypeAdapter(kind)


_adapter: Callable[[type], Any] = cache(_new_adapter)


class StoredJson:
    """A base for such a dataclass. Reading checks the types, and passes over keys that a later version has added."""

    def dump(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def of(cls, values: Any) -> Self:
        return _adapter(cls).validate_python(values)

    @classmethod
    def parse(cls, text: str | bytes) -> Self:
        return cls.of(json.loads(text))
