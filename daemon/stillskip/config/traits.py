"""A setting's traits. Each is declared on the setting's own field, as in `Annotated[Number, Trait.LIVE]`."""

from enum import Enum, auto
from typing import Any, get_args

from pydantic import BaseModel, SecretStr
from pydantic.fields import FieldInfo


class Trait(Enum):
    """How the rest of stillskip treats a setting."""

    LIVE = auto()
    """A change takes effect at the next step. Any other restarts the camera, and starts a new epoch."""
    RESETS_DETECTOR = auto()
    """After a change, earlier pictures are no basis for comparison."""
    FILE_ONLY = auto()
    """The API refuses it, as it names a file or a variable."""
    CREDENTIAL = auto()
    """It belongs to the camera's source, and is never sent to another."""
    SECRET = auto()
    """It is stored only encrypted, shown only masked, and never quoted. A type with `SecretStr` in it implies this."""
    ADDRESS = auto()
    """A secret URL, of which enough is shown to tell it from others."""


def _holds_secret(annotation: Any) -> bool:
    return annotation is SecretStr or any(map(_holds_secret, get_args(annotation)))


def has_trait(field: FieldInfo, trait: Trait) -> bool:
    return trait in field.metadata or (trait is Trait.SECRET and _holds_secret(field.annotation))


def settings_with(trait: Trait, *models: type[BaseModel]) -> frozenset[str]:
    """Their names, as users write them."""
    fields = (item for model in models for item in model.model_fields.items())
    return frozenset(field.alias or name for name, field in fields if has_trait(field, trait))
