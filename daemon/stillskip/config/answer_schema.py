"""A JSON Schema for an answer: its limits, and the grammar that holds a model to it."""

import json
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated, Any, Self
from urllib.parse import unquote

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from stillskip import limits
from stillskip.errors import ConfigError

Node = dict[str, Any]
"""A schema, or one within it."""
_DEFINITIONS = ("$defs", "definitions")
_ONE = ("items", "additionalProperties")
_LISTS = ("prefixItems", "anyOf", "oneOf", "allOf")
_MAPS = ("properties", "patternProperties")
_LEASTS = ("minItems", "minLength", "minProperties")
# Spaced as models are used to, and with no choice in it: given one, a small model may write spaces without end.
_LAYOUT = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False, "lenient": False}
_TOO_LARGE = f"the schema is over the limit of {limits.SCHEMA_BYTES} bytes"
_TOO_DEEP = f"the schema is nested deeper than the limit of {limits.SCHEMA_DEPTH} levels"


class _Expansion:
    """One pass over a schema that writes its references out. It stops at the first limit that is passed."""

    def __init__(self, root: Node) -> None:
        self._root, self._fields, self._bytes = root, 0, 0

    def _target(self, reference: Any) -> Any:
        if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
            raise ConfigError("a $ref in the schema must point within it, such as #/$defs/name; nothing is fetched")
        target: Any = self._root
        for name in unquote(reference).split("/")[1:]:
            name = name.replace("~1", "/").replace("~0", "~")
            if not isinstance(target, dict) or name not in target:
                raise ConfigError(f"the schema's $ref {reference[:60]!r} leads nowhere")
            target = target[name]
        return target

    def _count(self, node: Node) -> None:
        properties = node.get("properties")
        self._fields += len(properties) if isinstance(properties, dict) else 0
        if self._fields > limits.SCHEMA_FIELDS:
            raise ConfigError(f"the schema has over the limit of {limits.SCHEMA_FIELDS} properties")
        self._bytes += len(_compact({key: node[key] for key in node.keys() - {*_ONE, *_LISTS, *_MAPS}}))
        if self._bytes > limits.SCHEMA_BYTES:
            raise ConfigError(f"{_TOO_LARGE}, with its references written out")
        for key in _LEASTS:
            if isinstance(least := node.get(key), int | float) and least > limits.SCHEMA_LEAST:
                raise ConfigError(f"the schema's {key} is over the limit of {limits.SCHEMA_LEAST}")

    def of(self, node: Any, depth: int = 1, followed: tuple[str, ...] = ()) -> Any:
        if not isinstance(node, dict):
            return node
        if depth > limits.SCHEMA_DEPTH or len(followed) > 2 * limits.SCHEMA_DEPTH:
            raise ConfigError(_TOO_DEEP)
        node = {key: value for key, value in node.items() if key not in (*_DEFINITIONS, "$id", "x-guidance")}
        if "$ref" in node:
            target = self._target(reference := node.pop("$ref"))
            if reference in followed:
                raise ConfigError(f"{_TOO_DEEP}: it refers to itself")
            if not isinstance(target, dict):
                raise ConfigError(f"the schema's $ref {reference[:60]!r} leads to no schema")
            return self.of(target | node, depth, (*followed, reference))
        self._count(node)
        for key, value in node.items():
            if key in _ONE and isinstance(value, dict):
                node[key] = self.of(value, depth + 1, followed)
            elif key in (*_ONE, *_LISTS) and isinstance(value, list):
                node[key] = [self.of(each, depth + 1, followed) for each in value]
            elif key in _MAPS and isinstance(value, dict):
                node[key] = {name: self.of(each, depth + 1, followed) for name, each in value.items()}
        return _closed(node)


def _closed(node: Node) -> Node:
    """A model adds no property, and answers for all unless `required` is given. What fits this fits the original."""
    properties, required = node.get("properties"), node.get("required", [])
    is_plain = node.keys().isdisjoint({*_LISTS, "patternProperties", "minProperties", "maxProperties"})
    if not (is_plain and properties and isinstance(properties, dict) and isinstance(required, list)):
        return node
    if not all(isinstance(name, str) and name in properties for name in required):
        return node
    answerable = [name for name, each in properties.items() if each is not False]
    return {"type": "object", "required": answerable} | node | {"additionalProperties": False}


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)


@cache
def _bytes_as_tokens() -> Any:
    from llguidance import LLTokenizer

    return LLTokenizer("byte")


@dataclass(frozen=True)
class AnswerSchema:
    """A JSON Schema. `of` makes one that is within the limits, and that a model can be held to."""

    text: str

    @classmethod
    def of(cls, given: Any) -> Self:
        """From a table, or from its JSON."""
        if isinstance(given, cls):
            return given
        if isinstance(given, str | bytes) and len(given) > limits.REQUEST_BYTES:  # with room for indentation
            raise ConfigError(_TOO_LARGE)
        try:
            root = json.loads(given) if isinstance(given, str | bytes) else given
        except RecursionError:
            raise ConfigError(_TOO_DEEP) from None
        except ValueError as error:
            raise ConfigError(f"the schema is not JSON: {error}") from None
        if not isinstance(root, dict):
            raise ConfigError('the schema must be a JSON object, such as {"type": "object", "properties": ...}')
        if limits.is_nested_too_deep(root):
            raise ConfigError(_TOO_DEEP)
        try:
            schema = cls(_compact(root))
            size = len(schema.text.encode())
        except (TypeError, ValueError) as error:
            raise ConfigError(f"the schema is not JSON: {error}") from None
        if size > limits.SCHEMA_BYTES:
            raise ConfigError(_TOO_LARGE)
        if problem := schema._matcher().get_error():
            raise ConfigError(f"a model cannot be held to the schema: {problem.splitlines()[0][:200]}")
        return schema

    @property
    def as_given(self) -> Node:
        return json.loads(self.text)

    @cached_property
    def expanded(self) -> Node:
        """Without references, and as the model is held to it."""
        return _Expansion(self.as_given).of(self.as_given)

    def part(self, node: Any) -> "AnswerSchema":
        """One that lies within `expanded`."""
        return AnswerSchema(_compact(node if isinstance(node, dict) else {}))

    @cached_property
    def grammar(self) -> str:
        from llguidance import LLMatcher

        return LLMatcher.grammar_from_json_schema(self.expanded, overrides=_LAYOUT)  # type: ignore[arg-type]

    def _matcher(self) -> Any:
        from llguidance import LLMatcher

        return LLMatcher(_bytes_as_tokens(), self.grammar, log_level=0)

    def fits(self, answer: Any) -> bool:
        """Its properties must be in the schema's order. Unlike `re`, this takes linear time for any `pattern`."""
        matcher, text = self._matcher(), json.dumps(answer, ensure_ascii=False)
        return matcher.consume_tokens(list(text.encode(errors="replace"))) and matcher.is_accepting()


SchemaSetting = Annotated[
    AnswerSchema,
    PlainValidator(AnswerSchema.of),
    PlainSerializer(lambda schema: schema.as_given),
    WithJsonSchema({"type": "object"}),
]
