"""A watch's question is understood as it is saved, and its plain form is stored with it."""

import asyncio
from typing import Any

from aiohttp import web

from stillskip.config import Table
from stillskip.console.context import CONTEXT, INTERPRETER
from stillskip.errors import ConfigError, ModelError, QuestionRefused
from stillskip.fleet.store.documents import WATCH
from stillskip.llm.understanding import Interpreter, understood_settings
from stillskip.runtime import log


def _asked(watch: Table) -> Any:
    return watch.get("preset") or watch.get("question")


def _without_old_meaning(patch: Table, present: Table) -> Table:
    """What was understood before does not hold for a new question, unless the patch gives it anew."""
    named = [each for each in present.get("all") or () if isinstance(each, str)]
    return {"looks_for": None, "negate": None, "all": named or None} | patch


def _with_meaning(interpreter: Interpreter, values: Table, present: Table, is_patch: bool) -> Table:
    """A watch that is sent back as it was read stays as it is, and so does one whose other settings are changed."""
    whole = present | values if is_patch else values
    changed = {key for key in ("looks_for", "all") if (whole.get(key) or None) != (present.get(key) or None)}
    is_reworded, has_old_form = _asked(values) not in (None, _asked(present)), bool(present.get("looks_for"))
    if whole.get("choices") and has_old_form and "looks_for" not in changed:
        return values | {"looks_for": None}
    if present and not (is_reworded or changed):
        return values
    if has_old_form and is_patch and not values.get("looks_for") and (is_reworded or "looks_for" in changed):
        values = _without_old_meaning(values, present)
    elif has_old_form and not is_patch and is_reworded and "looks_for" not in changed:
        values = values | _without_old_meaning({}, values)
    kept = {key: each for key, each in present.items() if is_patch}
    kept |= {"question": None, "preset": None} if _asked(values) else {}
    try:
        return values | understood_settings(interpreter, kept | values)
    except QuestionRefused:
        raise
    except ConfigError:  # saving it says so, in full
        return values
    except ModelError as error:  # its worker tries again, and says so if it cannot
        log.warning("a watch is saved without its plain form", error=str(error))
        return values


async def with_meaning(request: web.Request, camera: str, values: Any, identity: Any = None) -> Any:
    """The settings of a watch, as a request gives them, with those that its question implies."""
    if not isinstance(values, dict):
        return values
    present = request.app[CONTEXT].cluster.fleet.layers(camera).watches().get(f"{WATCH}{identity}", {})
    is_patch = request.method == "PATCH" and "watch" in request.match_info
    return await asyncio.to_thread(_with_meaning, request.app[INTERPRETER], values, present, is_patch)
