"""Prints what programs may be written against in the stillskip that it imports: names, arguments, flags, settings."""

import contextlib
import dataclasses
import importlib
import importlib.util
import inspect
import json

import typer.main
from stillskip.cli import app
from stillskip.config import Camera, Settings, Watch

MODULES = [
    "stillskip",
    "stillskip.models.prompt",
    "stillskip.models.budget",
    "stillskip.llm.adapters",
    "stillskip_kernels",
]


def arguments(function):
    found = []
    for parameter in inspect.signature(function).parameters.values():
        default = getattr(parameter.default, "__name__", repr(parameter.default))
        found.append([parameter.name, parameter.kind.name, None if parameter.default is parameter.empty else default])
    return found


def members(path, thing):
    if inspect.isfunction(thing):
        yield path, arguments(thing)
        return
    yield path, []
    if not inspect.isclass(thing):
        return
    for base in thing.__mro__[1:]:
        yield f"{path}({base.__name__})", []
    for field in dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ():
        yield f"{path}.{field.name}", []
    for name, member in inspect.getmembers(thing):
        if not name.startswith("_") or name in ("__init__", "__iter__", "__aiter__", "__enter__", "__aenter__"):
            yield f"{path}.{name}", arguments(member) if inspect.isfunction(member) else []


def is_there(name):
    """The first release has its adapters elsewhere."""
    with contextlib.suppress(ModuleNotFoundError):
        return importlib.util.find_spec(name)


def names():
    found = {}
    for module in map(importlib.import_module, filter(is_there, MODULES)):
        own = [name for name, thing in vars(module).items() if getattr(thing, "__module__", "") == module.__name__]
        for name in getattr(module, "__all__", own):
            if not name.startswith("_"):
                found |= members(f"{module.__name__}.{name}", getattr(module, name))
    # Programs get these from a reader, and never make one.
    reader = importlib.import_module("stillskip").AsyncReader.group.__globals__
    for name in ("Group", "AsyncGroup"):
        found |= {path: value for path, value in members(name, reader[name]) if "__init__" not in path}
    return found


def flags():
    return {
        f"{name} {spelling}": [parameter.required, repr(parameter.default)]
        for name, command in typer.main.get_command(app).commands.items()
        for parameter in command.params
        for spelling in (*parameter.opts, *parameter.secondary_opts)
    }


def settings():
    return {
        f"{model.__name__}.{key}": repr(field.default)
        for model in (Settings, Camera, Watch)
        for key, field in model.model_fields.items()
    }


print(json.dumps({"names": names(), "flags": flags(), "settings": settings()}))
