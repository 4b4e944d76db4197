"""Turns a question and its schema into one plain question for each field, which is how a small model is asked."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from stillskip.config.answer_schema import AnswerSchema, Node
from stillskip.config.watch import PRESETS
from stillskip.errors import ModelError, QuestionRefused
from stillskip.llm.choices import any_of
from stillskip.llm.understanding import Interpreter
from stillskip.llm.understanding.phrasebook import PlainForm

Conditions = tuple[PlainForm, ...]
Kind = Literal["yes_no", "checklist", "choice", "count", "text", "other"]

_ANSWERS_THE_QUESTION = {"", "answer", "result", "response", "value", "present", "detected", "visible", "count"}
_FILLER = r"\b(is|are|has|have|any|there|present|visible|detected|seen|in view)\b"
_COUNT = r"\b((the )?(total )?(number|count|num|n) of|number|count|num|total)\b"
# Unlike an age or a confidence, a count says so, or is named in the plural.
_COUNTED = rf"{_COUNT}|^how many|(?:[^s]s|people|children|men)(?: (?:present|visible|detected|in view))?$"
_WHETHER = r"^\s*(true (if|when)|whether( or not)?|if)\s+"
_GENERAL = {"description", "summary", "caption", "scene", "reason", "explanation", "notes", "details", "activity"}
_IS_YES_OR_NO = re.compile(r"\s*(is|are|was|were|has|have|does|do|did|can)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Field:
    """One value of an answer, and how it is asked for."""

    path: tuple[str, ...]
    kind: Kind
    question: str
    schema: AnswerSchema  # of this value alone
    options: tuple[Any, ...] = ()  # of a choice or a checklist; or what stands for yes, and for no
    checks: tuple[Conditions, ...] = ()  # a yes/no's; one for each option of a checklist; for a count, if there are any


class Phrase(NamedTuple):
    """What a field is about."""

    text: str
    source: Literal["name", "description", "question"]


def _words(name: str) -> str:
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower().split())


def _without(pattern: str, text: str) -> str:
    return " ".join(re.sub(pattern, " ", text, flags=re.IGNORECASE).split()).rstrip(".")


def _without_null(node: Any) -> Node:
    if not isinstance(node, dict):
        return {"type": None}
    others = [each for each in node.get("anyOf", ()) if each != {"type": "null"}]
    if len(others) == 1 and isinstance(others[0], dict):
        return _without_null(others[0]) | {key: value for key, value in node.items() if key not in ("anyOf", "type")}
    kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    return node | {"type": next((kind for kind in kinds if kind != "null"), None)}


def _leaves(node: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if properties := _without_null(node).get("properties"):
        for name, each in properties.items():
            yield from _leaves(each, (*path, name)) if each is not False else ()
    elif not path and _without_null(node)["type"] in ("object", None) and node.keys().isdisjoint({"enum", "const"}):
        yield ("answer",), {"type": "string"}  # any JSON will do
    else:
        yield path, node


def _options(node: Any) -> tuple[Any, ...]:
    listed = node.get("enum", ()) if isinstance(node, dict) else ()
    return tuple(each for each in listed if type(each) in (str, int) and str(each).strip())


def _for_yes_and_no(node: Node, asked: str) -> tuple[Any, ...]:
    """Nothing, unless it is a yes/no field in some form."""
    spelt = {str(each).lower(): each for each in _options(node)}
    if {"yes", "no"} <= spelt.keys():
        return spelt["yes"], spelt["no"]
    if "const" in node or "enum" in node:
        return ()
    if node.get("type") == "string" and _IS_YES_OR_NO.match(asked) and " or " not in asked:
        return "Yes", "No"
    return (True, False) if node.get("type") == "boolean" else ()


def _kind(node: Node, asked: str) -> Kind:
    if _for_yes_and_no(node, asked):
        return "yes_no"
    if _options(node):
        return "choice"
    if "const" in node or "enum" in node:
        return "other"
    if node.get("type") == "array" and _options(node.get("items")):
        return "checklist"
    if node.get("type") in ("integer", "number") and re.search(_COUNTED, asked, re.IGNORECASE):
        return "count"
    return "text" if node.get("type") == "string" else "other"


def _name_as_question(name: str) -> str:
    """Of a yes/no field or option, such as `has_person` or `gate_closed`."""
    thing = _without(_FILLER, name) or name
    if preset := PRESETS.get(thing.replace(" ", "_")):
        return preset
    if name.startswith("is ") and name.endswith(thing):
        return f"Is {'the' if ' ' in thing else 'it'} {thing}?"
    if " " in thing and thing == name:  # a statement, which is understood as a watch's would be
        return thing
    if thing.endswith("ing"):
        return f"Is there any {thing}?"
    return f"Are there any {thing}?" if thing.endswith("s") else f"Is there a {thing}?"


def _question(kind: Kind, phrase: Phrase) -> str:
    text = phrase.text
    if kind == "yes_no":
        return _name_as_question(text) if phrase.source == "name" else _without(_WHETHER, text)
    if text.endswith("?") or phrase.source == "question":
        return text
    if kind == "count":
        return f"How many {_without(_FILLER, _without(_COUNT + '|^how many', text))} are there?"
    if kind == "text" and not _GENERAL.isdisjoint(_words(text).split()):
        return "Describe what is happening."
    return f"What is the {_without('^(the|an?) ', text)}?"


def _conditions(interpreter: Interpreter | None, question: str) -> Conditions:
    try:
        return interpreter.meaning(question).conditions if interpreter else (PlainForm(question),)
    except ModelError:  # as for a watch, it is then asked as it is written
        return (PlainForm(question),)


def _refuse_identities(interpreter: Interpreter | None, question: str) -> None:
    """A small model would make a name up."""
    try:
        _conditions(interpreter, question)
    except QuestionRefused as refusal:
        if refusal.kind == "identity":
            raise


def _field(interpreter: Interpreter | None, schema: AnswerSchema, path: tuple[str, ...], phrase: Phrase) -> Field:
    node = _without_null(schema.expanded)
    kind = _kind(node, phrase.text)
    question, options = _question(kind, phrase), _options(node.get("items") if kind == "checklist" else node)
    options = _for_yes_and_no(node, phrase.text) or options
    if kind in ("text", "choice") and phrase.source != "name":
        _refuse_identities(interpreter, question)
    checked = {
        "yes_no": [question],
        "checklist": [_name_as_question(_words(str(each)) or str(each)) for each in options],
        "count": list(filter(None, [any_of(question)])),
    }
    checks = tuple(_conditions(interpreter, each) for each in checked.get(kind, ()))
    return Field(path, kind, question, schema, options, checks)


def _suits(question: str, node: Node) -> bool:
    """Whether such a value could be the answer to it."""
    kind = "boolean" if _IS_YES_OR_NO.match(question) else "integer" if any_of(question) else "string"
    return question.endswith("?") and (node.get("type") == kind or node.get("type") == "string" or bool(_options(node)))


def _phrase(question: str, path: tuple[str, ...], node: Node, is_alone: bool) -> Phrase:
    """Its description, or else the question if it answers that, or else its name."""
    if isinstance(description := node.get("description"), str) and description.strip() and path:
        return Phrase(description.strip(), "description")
    *_, parent, name = ("", "", *map(_words, path))
    if (name in _ANSWERS_THE_QUESTION and not parent) or (is_alone and _suits(question, node)):
        return Phrase(question, "question")
    if name in _ANSWERS_THE_QUESTION - {"count"}:
        return Phrase(parent, "name")
    # The colour within `car` is the car's, but the dog within `animals` is just a dog.
    is_a_heading = (parent.endswith("s") and name != "count") or parent in _GENERAL | _ANSWERS_THE_QUESTION
    belongs = not is_a_heading and name.replace(" ", "_") not in PRESETS
    return Phrase(f"{parent} {name}".strip() if belongs else name, "name")


@dataclass(frozen=True)
class Form:
    """A question with the schema of its answer."""

    question: str
    schema: AnswerSchema
    fields: tuple[Field, ...]

    @classmethod
    def of(cls, interpreter: Interpreter | None, question: str, schema: AnswerSchema) -> Self:
        """Raises `QuestionRefused` for a field that no picture shows. Without an interpreter, none is reworded."""
        leaves, fields = list(_leaves(schema.expanded)), []
        for path, node in leaves:
            phrase = _phrase(question, path, _without_null(node), is_alone=len(leaves) == 1)
            try:
                fields.append(_field(interpreter, schema.part(node), path, phrase))
            except QuestionRefused as error:
                raise QuestionRefused(f"the field {'.'.join(path)[:80]!r}: {error}", error.kind) from None
        return cls(question, schema, tuple(fields))

    @property
    def yes_no_questions(self) -> list[str]:
        return list(dict.fromkeys(each.looks_for for field in self.fields for check in field.checks for each in check))
