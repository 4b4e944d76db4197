"""Schemas for structured answers."""

from hypothesis import strategies as st

PEOPLE = {
    "type": "object",
    "properties": {"person": {"type": "boolean"}, "people": {"type": "integer", "minimum": 0}},
    "required": ["person", "people"],
}

_LEAVES = st.sampled_from(
    [
        {"type": "boolean"},
        {"type": "integer"},
        {"type": "integer", "minimum": 3, "maximum": 40},
        {"type": "number"},
        {"type": "number", "minimum": 0, "maximum": 1},
        {"type": "string"},
        {"type": "string", "minLength": 5, "maxLength": 9},
        {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"},
        {"type": "string", "format": "date"},
        {"enum": ["red", "dark blue", 'a "b"', 7, None]},
        {"const": {"a": [1]}},
        {"type": ["boolean", "null"]},
        {"type": "array", "items": {"enum": ["person", "dog"]}},
        {},
    ]
)
_NAMES = st.sampled_from(["person", "count", "summary", "a b", 'q"', "gate_open", ""])


def _around(inner):
    tables = st.dictionaries(_NAMES, inner, min_size=1, max_size=3)
    return (
        tables.map(lambda each: {"type": "object", "properties": each, "required": list(each)})
        | tables.map(lambda each: {"type": "object", "properties": each, "required": []})
        | st.tuples(inner, st.integers(0, 2)).map(lambda each: {"type": "array", "items": each[0], "minItems": each[1]})
        | inner.map(lambda each: {"anyOf": [each, {"type": "null"}]})
    )


SCHEMAS = st.recursive(_LEAVES, _around, max_leaves=4)
