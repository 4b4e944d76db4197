"""Language models. `connect` is the public way to ask one about records."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stillskip.llm.client import Llm

__all__ = ["connect"]


def connect(model: str | None = None, engine: str | None = None, **settings: Any) -> "Llm":
    """A language model in this process, or at the URL of a vLLM server. It is loaded for the first record.

    Without `model`, each record goes to the one that it names. `settings` are a worker's, such as `engine_key`.
    """
    from stillskip.config import Settings, validate
    from stillskip.llm.client import Llm

    given = {"model": model, "engine": engine} | settings
    return Llm(validate(Settings, {key: value for key, value in given.items() if value is not None}))
