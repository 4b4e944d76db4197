"""Fills in what a watch's own words leave to be understood: `looks_for`, `negate`, `all` and `for`."""

from typing import Any

from stillskip.config import Condition, Table, Watch, validate
from stillskip.errors import QuestionRefused
from stillskip.llm.understanding.interpreter import Interpreter, Meaning
from stillskip.llm.understanding.phrasebook import PlainForm

UNDERSTOOD = ("looks_for", "negate", "all", "for")


def _meaning(interpreter: Interpreter, condition: Condition) -> Meaning:
    if condition.looks_for or condition.preset:
        return Meaning((PlainForm(condition.plain_question, condition.negate),))
    meaning = interpreter.meaning(condition.question)
    if not condition.negate:
        return meaning
    if len(meaning.conditions) > 1:
        raise QuestionRefused("negate goes with one condition, and that question has several")
    ((looks_for, negate),) = meaning.conditions
    return Meaning((PlainForm(looks_for, not negate),), meaning.least_s)


def _spelt_out(interpreter: Interpreter, condition: Condition) -> tuple[list[Condition], float | None]:
    """Itself with its plain form, and then any further conditions that its question holds."""
    meaning = _meaning(interpreter, condition)
    (looks_for, negate), *others = meaning.conditions
    own = condition if condition.preset else condition.model_copy(update={"looks_for": looks_for, "negate": negate})
    more = [
        validate(Condition, {"question": each.looks_for, "zone": condition.zone} | each._asdict()) for each in others
    ]
    return [own, *more], meaning.least_s


def understood(interpreter: Interpreter, watch: Watch) -> Watch:
    """One that is understood already comes back as it is. Raises what `Interpreter.meaning` does."""
    if watch.reports_values:
        return watch
    (own, *members), least_s = _spelt_out(interpreter, watch) if watch.has_own_question else ([watch], None)
    also: list[str | Condition] = list(members)
    for member in watch.also:
        also += [member] if isinstance(member, str) else _spelt_out(interpreter, member)[0]
    update: dict[str, Any] = {"looks_for": own.looks_for, "negate": own.negate, "also": tuple(also)}
    return watch.model_copy(update=update | {"least_s": watch.least_s or least_s or 0})


def understood_settings(interpreter: Interpreter, values: Table) -> Table:
    """The settings that understanding changes, of a watch that has these."""
    asking = ("question", "preset", "zone", "choices", "schema", *UNDERSTOOD)
    given = validate(Watch, {key: values[key] for key in asking if values.get(key) is not None})
    before, after = given.rules, understood(interpreter, given).rules
    return {key: after.get(key) for key in UNDERSTOOD if after.get(key) != before.get(key)}
