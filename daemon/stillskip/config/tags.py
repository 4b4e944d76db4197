"""Tags: the labels by which cameras are grouped, such as a site. Their case does not matter."""

import unicodedata
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from stillskip import limits


def tag_key(tag: str) -> str:
    """The same for all spellings of one tag."""
    return unicodedata.normalize("NFKC", " ".join(tag.split())).casefold()


def tag_list(given: Any) -> Any:
    """A text is split at its commas."""
    return [tag for tag in given.split(",") if tag.strip()] if isinstance(given, str) else given


def tag_keys(given: Iterable[str] | str | None) -> frozenset[str]:
    """Of a list, or of a text with commas."""
    return frozenset(map(tag_key, tag_list(given or ())))


def _checked(given: tuple[str, ...]) -> tuple[str, ...]:
    tags = {tag_key(tag): " ".join(tag.split()) for tag in given}
    if len(tags) > limits.TAGS:
        raise ValueError(f"are limited to {limits.TAGS}")
    for tag in tags.values():
        if not 0 < len(tag) <= limits.TAG_LENGTH or "," in tag or not is_one_line(tag):
            raise ValueError(f"must each be 1 to {limits.TAG_LENGTH} characters, with no comma or control character")
    return tuple(tags.values())


def is_one_line(text: str) -> bool:
    return not any(unicodedata.category(each) in ("Cc", "Cs", "Zl", "Zp") for each in text)


Tags = Annotated[tuple[str, ...], BeforeValidator(tag_list), AfterValidator(_checked)]
