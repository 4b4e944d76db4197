"""Schemas: what is refused, and that whatever is taken can be answered."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.schemas import PEOPLE
from stillskip import limits
from stillskip.cli.common import read_schema
from stillskip.config import Watch, validate
from stillskip.config.answer_schema import AnswerSchema
from stillskip.errors import ConfigError
from stillskip.fleet.store.encryption import has_masks, masked
from stillskip.llm.structured import Form


def nested(levels):
    schema = {"type": "boolean"}
    for _ in range(levels - 1):
        schema = {"type": "array", "items": schema}
    return schema


def doubling(times):
    """Small as it is written, and with 2 ** times leaves once its references are followed."""
    definitions = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 8} for n in range(times)}
    return {"$ref": "#/$defs/d0", "$defs": definitions | {f"d{times}": {"type": "null"}}}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (nested(9), "limit of 8 levels"),
        (nested(5000), "limit of 8 levels"),
        ('{"items":' * 20_000 + "{}" + "}" * 20_000, "limit of 8 levels"),
        ({"properties": {"next": {"$ref": "#"}}}, "limit of 8 levels: it refers to itself"),
        (doubling(7), "limit of 16384 bytes, with its references"),
        ({"description": "x" * 20_000}, "limit of 16384 bytes"),
        (" " * 10**7, "limit of 16384 bytes"),
        ({"properties": {f"p{n}": {} for n in range(65)}}, "limit of 64 properties"),
        ({"type": "array", "minItems": 10**9}, "minItems is over the limit of 256"),
        ({"$ref": "http://127.0.0.1:1/schema"}, "nothing is fetched"),
        ({"$ref": "#/$defs/gone"}, "leads nowhere"),
        ({"type": "bool"}, "Invalid type: bool"),
        ({"not": {}}, "not"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "Unsatisfiable"),
        ("{'type': 'boolean'}", "not JSON.*double quotes"),
        ('{"const": NaN}', "not JSON"),
        ([], "must be a JSON object"),
    ],
    ids=range(17),
)
def test_a_schema_is_refused_with_its_cause(given, cause):
    with pytest.raises(ConfigError, match=cause):
        AnswerSchema.of(given)


def test_the_limits_themselves_are_allowed():
    assert AnswerSchema.of(nested(8)).fits([[[[[[[True]]]]]]])
    assert len(Form.of(None, "?", AnswerSchema.of({"properties": {f"p{n}": {} for n in range(64)}})).fields) == 64
    assert [limits.is_nested_too_deep(json.loads("[" * n + "]" * n)) for n in (64, 65)] == [False, True]


KEYS = st.sampled_from(
    [
        "type",
        "properties",
        "items",
        "enum",
        "const",
        "anyOf",
        "required",
        "$ref",
        "$defs",
        "description",
        "a",
        "minItems",
    ]
)
WORDS = st.sampled_from(["object", "array", "boolean", "integer", "string", "null", "a", "#", "#/$defs/a", ""])
ANY_JSON = st.recursive(
    WORDS | st.integers(-1, 3) | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(st.dictionaries(KEYS, ANY_JSON, max_size=4))
def test_any_json_is_refused_or_makes_a_form(given):
    try:
        schema = AnswerSchema.of(given)
    except ConfigError:
        return
    assert validate(Watch, {"schema": given}).scored_as["schema"] == given
    assert all(field.question for field in Form.of(None, "What is there?", schema).fields)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_editors_save_it(tmp_path, encoding):
    schema = PEOPLE | {"description": "Größe"}
    (path := tmp_path / "schema.json").write_text(
        json.dumps(schema, indent=2, ensure_ascii=False), encoding, newline="\r\n"
    )
    assert read_schema(str(path)).as_given == read_schema(json.dumps(schema)).as_given == schema
    with pytest.raises(ConfigError, match=r"cannot read the schema .*gone"):
        read_schema(str(tmp_path / "gone"))


def test_a_watch_with_a_schema():
    watch = validate(Watch, {"schema": json.dumps(PEOPLE)})
    assert (watch.question, watch.rules["schema"]) == ("What does the picture show: people, person?", PEOPLE)
    assert validate(Watch, watch.rules) == watch
    for other in ({"choices": ["a", "b"]}, {"threshold": 0.5}, {"negate": True}):
        with pytest.raises(ConfigError, match="schema"):
            validate(Watch, {"schema": PEOPLE} | other)
    about_keys = {"schema": {"properties": {"password": {"type": "boolean"}, "token": {"const": "***"}}}}
    assert (masked(about_keys), has_masks(about_keys)) == (about_keys, False)
