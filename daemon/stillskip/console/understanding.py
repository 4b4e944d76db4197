"""A watch's question is understood as it is saved, and its plain form is stored with it."""

import asyncio
from typing import Any

from aiohttp import web

from stillskip.config import Table, Watch, validate
from stillskip.console.context import CONTEXT, INTERPRETER
from stillskip.errors import ConfigError, ModelError, QuestionRefused
from stillskip.fleet.store.documents import WATCH
from stillskip.llm.understanding import Interpreter, understood_settings
from stillskip.runtime import log
from stillskip.watch.scores.criteria import criteria_of

_FORM = ("looks_for", "all")


def _asked(watch: Table) -> Any:
    return watch.get("preset") or watch.get("question")


def _without_old_meaning(values: Table, present: Table, is_patch: bool) -> Table:
    """What was understood before does not hold for a new question, unless a patch gives it anew."""
    members = (present if is_patch else values).get("all")
    named = [each for each in members if isinstance(each, str)] if isinstance(members, list) else []
    forgotten = {"looks_for": None, "negate": None, "all": named or None}
    return forgotten | values if is_patch else values | forgotten


def _check_fields(interpreter: Interpreter, values: Table) -> None:
    """Refuses a schema with a field that cannot be judged, as it would such a question."""
    watch = validate(Watch, {key: values[key] for key in ("question", "schema") if values.get(key) is not None})
    if problem := criteria_of(interpreter, watch).problem:
        raise QuestionRefused(problem)


def _with_meaning(interpreter: Interpreter, values: Table, present: Table, is_patch: bool) -> Table:
    """A watch that is sent back as it was read stays as it is, and so does one whose other settings are changed."""
    whole = present | values if is_patch else values
    if values.get("schema") is not None:
        _check_fields(interpreter, whole)
    has_new_form, has_new_members = ((whole.get(key) or None) != (present.get(key) or None) for key in _FORM)
    is_reworded = _asked(values) not in (None, _asked(present))
    if present.get("looks_for"):
        if (whole.get("choices") or whole.get("schema")) and not has_new_form:
            return values | {"looks_for": None}
        if is_patch:
            is_outdated = not values.get("looks_for") and (is_reworded or has_new_form)
        else:  # a whole watch may still hold the form that it was read with
            is_outdated = is_reworded and not has_new_form
        values = _without_old_meaning(values, present, is_patch) if is_outdated else values
    if present and not (is_reworded or has_new_form or has_new_members):
        return values
    replaced = ("question", "preset") if _asked(values) else ()
    kept = {key: each for key, each in present.items() if is_patch and key not in replaced}
    try:
        return values | understood_settings(interpreter, kept | values)
    except QuestionRefused:
        raise
    except ConfigError:  # saving it says so, in full
        return values
    except ModelError as error:  # its worker tries again, and says so if it cannot
        log.warning("a watch is saved without its plain form", error=str(error))
        return values


async def understood(request: web.Request, values: Table, present: Table, is_patch: bool) -> Table:
    """The settings of a watch, as a request gives them, with those that its question implies."""
    return await asyncio.to_thread(_with_meaning, request.app[INTERPRETER], values, present, is_patch)


async def with_meaning(request: web.Request, camera: str, values: Any, identity: Any = None) -> Any:
    """The same, for a camera's watch."""
    if not isinstance(values, dict):
        return values
    present = request.app[CONTEXT].cluster.fleet.layers(camera).watches().get(f"{WATCH}{identity}", {})
    return await understood(request, values, present, request.method == "PATCH" and "watch" in request.match_info)
