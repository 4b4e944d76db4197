"""Chooses a family by name or from a checkpoint's config."""

from functools import cache

from stillskip.entry_points import FAMILIES
from stillskip.errors import ConfigError
from stillskip.models.checkpoint import Checkpoint
from stillskip.models.family import Family
from stillskip.runtime import log


@cache
def _families() -> dict[str, type[Family]]:
    """Those that name their model types come first. A plug-in that is broken costs only its own models."""
    loaded = {}
    for name in FAMILIES.names:
        try:
            loaded[name] = FAMILIES.load(name)
        except ConfigError as error:
            log.warning(str(error))
    return dict(sorted(loaded.items(), key=lambda item: not item[1].model_types))


def family_named(name: str) -> Family:
    """A family with its usual geometry, for arithmetic that has no checkpoint at hand."""
    named = {each: kind for each, kind in _families().items() if kind.model_types}
    if name not in named:
        raise ConfigError(f"unknown family {name!r}; choose from {', '.join(named)}, or mllama for counts")
    return named[name]()  # type: ignore[call-arg]


def family_of(checkpoint: Checkpoint) -> Family:
    model_type, kinds = checkpoint.config.get("model_type"), _families().values()
    reason = f"its type is {model_type!r}"
    if kind := next((each for each in kinds if model_type in each.model_types or not each.model_types), None):
        try:
            family = kind.load(checkpoint)
            family.tower(checkpoint.config)
            return family
        except KeyError as missing:
            reason = f"its config lacks {missing}"
        except (ValueError, TypeError, AttributeError) as error:
            reason = str(error)
    supported = ", ".join(each.title for each in kinds)
    raise ConfigError(f"unsupported model {checkpoint.name}: {reason}. Supported: {supported}")
