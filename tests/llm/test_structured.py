"""Answers that fit a schema, from models that would write anything, and the public API that gives them."""

import json
from unittest.mock import patch

import jsonschema
import pytest
import stillskip.llm
from hypothesis import HealthCheck, assume, given, settings
from rig.engine import scene
from rig.made import make_record
from rig.product import cli, lines
from rig.schemas import PEOPLE, SCHEMAS
from rig.watching import QUESTION
from stillskip import RecordError
from stillskip.config.answer_schema import AnswerSchema
from stillskip.errors import ConfigError, RequestRefused
from stillskip.llm import scoring
from stillskip.llm.structured import Form
from stillskip.models import Checkpoint

SAID = {"type": "object", "properties": {"said": {"type": "string"}}, "required": ["said"]}


@pytest.fixture(scope="module")
def local(tiny):
    checkpoint = Checkpoint(tiny())
    record = make_record(grid=(2, 2, 2), width=64, model=checkpoint.name, revision=checkpoint.revision)
    return stillskip.llm.connect(device="cpu", dtype="float32"), record


@pytest.mark.parametrize("is_small", [False, True])
@given(schema=SCHEMAS)
@settings(max_examples=40, suppress_health_check=[HealthCheck.too_slow])
def test_whatever_a_model_would_write_the_answer_fits(local, is_small, schema):
    llm, record = local
    assume(json.dumps(schema).count("{") < 12)
    with (
        patch.object(scoring, "is_small", lambda record: is_small),
        patch.object(scoring, "scores", lambda backend, frame, questions: [0.9] * len(questions)),
        patch.object(llm, "_interpreter", None),
    ):
        answer = llm.answer(record, "What is there?", schema, max_tokens=6)
    jsonschema.validate(json.loads(json.dumps(answer, allow_nan=False)), schema)


@pytest.mark.parametrize("model_type", ["qwen3_vl", "gemma3"])
def test_other_decoders_are_held_to_it_too(tiny, model_type):
    checkpoint, width = Checkpoint(tiny(model_type)), 192 if model_type == "qwen3_vl" else 64
    record = make_record(grid=(2, 4, 4), width=width, model=checkpoint.name, revision=checkpoint.revision)
    jsonschema.validate(stillskip.llm.connect(tiny(model_type)).answer([record], "What?", PEOPLE, 8), PEOPLE)


@pytest.mark.parametrize(
    ("question", "properties", "asked"),
    [
        ("What?", {"has_person": {"type": "boolean"}}, ["Is there a person in this image?"]),
        (
            "What?",
            {"hasRedCar": {"type": "boolean"}, "is_night": {"type": "boolean"}},
            ["Is there a red car?", "Is it night?"],
        ),
        ("Is the tap on?", {"on": {"type": "boolean"}}, ["Is the tap on?"]),
        (
            "Is the tap on?",
            {"answer": {"type": "boolean"}, "reason": {"type": "string"}},
            ["Is the tap on?", "Describe what is happening."],
        ),
        ("What?", {"a": {"type": "boolean", "description": "True if the gate is open."}}, ["the gate is open"]),
        ("What?", {"num_cars": {"type": ["integer", "null"]}}, ["How many cars are there?"]),
        (
            "What?",
            {"cars": {"properties": {"count": {"type": "integer"}}}, "age": {"type": "integer"}},
            ["How many cars are there?", "What is the age?"],
        ),
        (
            "What?",
            {"scene": {"properties": {"dog": {"type": "boolean"}, "people": {"type": "number"}}}},
            ["Is there a dog?", "How many people are there?"],
        ),
        (
            "What?",
            {"van": {"properties": {"present": {"type": "boolean"}, "colour": {"enum": ["red"]}}}},
            ["Is there a van?", "What is the van colour?"],
        ),
    ],
)
def test_each_field_gets_a_question(question, properties, asked):
    form = Form.of(None, question, AnswerSchema.of({"type": "object", "properties": properties}))
    assert [field.question for field in form.fields] == asked


def test_yes_and_no_as_text_are_scored_too(local):
    llm, record = local
    properties = {"dog": {"enum": ["No", "Yes", "Unknown"]}, "answer": {"type": "string"}, "cat": {"type": "boolean"}}
    with (
        patch.object(scoring, "is_small", lambda record: True),
        patch.object(scoring, "scores", lambda backend, frame, asked: [0.9 * ("cat" not in each) for each in asked]),
        patch.object(llm, "_interpreter", None),
    ):
        answer = llm.answer(record, "Is it raining?", {"properties": properties})
    assert answer == {"dog": "Yes", "answer": "Yes", "cat": False}


def test_an_engine_is_given_the_schema_and_its_answer_is_checked(engine, visits):
    llm = stillskip.llm.connect(engine=engine.url, engine_key=engine.key)
    engine.words = lambda parts: ['{"person": ', 'true, "people": 2}']
    assert llm.answer(visits[:2], QUESTION, PEOPLE) == {"person": True, "people": 2}
    assert engine.schemas == [PEOPLE | {"additionalProperties": False}]
    engine.words = lambda parts: ['{"person": true, "people": -1}']
    with pytest.raises(RequestRefused, match="does not fit the schema"):
        llm.answer(visits[0], QUESTION, PEOPLE)
    engine.words = lambda parts: ['{"said": "', "a", "b", '"}']
    assert llm.answer(visits[0], QUESTION, SAID, max_tokens=2) == {"said": "ab"}
    assert engine.schemas[-1]["properties"]["said"] == {"type": "string", "maxLength": 80}


@pytest.mark.parametrize("question", [QUESTION, "Is nobody there?", "The door is open and nobody is there"])
def test_scores_are_a_watchs(writer, visits, env, engine, reader, question):
    writer.put(*visits[:3])
    lines(cli("watch", "cam", question, "--replay", "--json", env=env))
    stored = [span.reading for span in reader.scores("cam", question) for _ in range(span.steps)]
    llm = stillskip.llm.connect(engine=engine.url, engine_key=engine.key)
    assert [llm.score(record, question, step) for record in reader.range("cam") for step in range(4)] == stored
    assert (len(set(stored)), llm.score(visits[2], question)) == (2, stored[-1])


def test_what_cannot_be_answered_says_why(engine, visits, tiny):
    llm = stillskip.llm.connect(engine=engine.url, engine_key=engine.key)
    still = make_record(1, "cam", (4, 2, 2), width=64, counts=[0] * 4, same_as=visits[0].id)
    assert llm.answer([visits[0], still], QUESTION) == llm.answer(visits[0], QUESTION) == "Somebody is there."
    for call, kind, cause in [
        (lambda: llm.score(still, QUESTION), RecordError, r"reader\.resolve"),
        (lambda: llm.answer([still], QUESTION), RecordError, r"reader\.resolve"),
        (lambda: llm.answer([], QUESTION), RecordError, "no records"),
        (lambda: llm.score(visits[0], QUESTION, 4), RecordError, "has 4 steps"),
        (lambda: llm.score(visits[0], " "), ConfigError, "1 to 4000 characters"),
        (lambda: llm.answer([visits[0], scene(tiny("qwen3_vl"), 1, [1])], QUESTION), RecordError, "several models"),
        (
            lambda: stillskip.llm.connect(tiny("qwen3_vl")).score(visits[0], QUESTION),
            ConfigError,
            "one checkpoint only",
        ),
        (lambda: stillskip.llm.connect(engine="localhost"), ConfigError, "engine: must be an http"),
    ]:
        with pytest.raises(kind, match=cause):
            call()


def test_ask_prints_the_json_alone(writer, visits, env, engine, tmp_path):
    writer.put(*visits)
    engine.words = lambda parts: [json.dumps({"person": True, "people": len(parts)})]
    (path := tmp_path / "schema.json").write_text(json.dumps(PEOPLE))
    result = cli("ask", "cam", QUESTION, "--schema", path, "--budget", 16, env=env)
    assert (json.loads(result.stdout), "Looking at 2 of 3" in result.stderr) == ({"person": True, "people": 4}, True)
    answer = lines(cli("ask", "cam", QUESTION, "--schema", json.dumps(PEOPLE), "--json", env=env))[-1]
    assert (answer["type"], answer["answer"], len(answer["moments"])) == ("answer", json.loads(answer["text"]), 3)
    result = cli("ask", "cam", QUESTION, "--schema", path, "--until", "2023-11-14T22:00Z", env=env)
    assert (result.returncode, result.stdout, "so there is no answer" in result.stderr) == (1, "", True)
