"""Sizes past which input is refused. docs/configuration.md lists them."""

import re
import unicodedata

from stillskip.errors import ConfigError, SettingError

NAME_LENGTH = 128
CAMERAS = 20_000
CAMERAS_PER_DAEMON = 1024
FRAME_PIXELS = 8192 * 8192
STEPS = 256
REGIONS = 64
ZONES = 16
TAGS, TAG_LENGTH = 32, 64
CHOICES = 32
WATCHES = 128
TAG_WATCHES = 256
CONDITIONS = 8
SINKS = 16
MARKS = 64
CAMERAS_PER_QUESTION = 16
FOUND = 200
CLIP_S = 600
INCIDENT_VIDEO_S, INCIDENT_VIDEO_BYTES = 120, 64 * 10**6
LINKS, LINK_S = 64, 30 * 86400  # to one incident
USERS = 1000
URL_LENGTH = 4096
QUESTION_LENGTH = 4000
NESTING = 64  # of the JSON in a request
SCHEMA_BYTES = 16 * 1024  # also with its references written out
SCHEMA_DEPTH = 8  # of values within values
SCHEMA_FIELDS = 64
SCHEMA_LEAST = 256  # items, properties or characters that it may demand
USUAL_ANSWER_TOKENS, ANSWER_TOKENS = 256, 1024
CONTEXT_LENGTH = 32_000  # characters in a chat before its question
MESSAGES = 256
HEADER_BYTES = 2**16  # of one in a request; the cookies of single sign-on are large
REQUEST_BYTES = 256 * 1024
CONFIG_BYTES = 16 * 1024**2  # of a list of cameras too
PICTURE_BYTES = 64 * 1024**2
SEGMENT_BYTES = 256 * 1024**2
SEGMENTS = 100_000
RECORD_BYTES = 256 * 1024**2
META_BYTES = 8 * 1024**2
CLIP_TOKENS = 1024**2
REFILL_BYTES = 4 * 1024**3

_NAME = re.compile(rf"\w[\w.-]{{0,{NAME_LENGTH - 1}}}")


def marks_as_dashes(name: str) -> str:
    """For matching a name with `\\w`, which leaves out the vowel signs and accents that many scripts add to letters."""
    return name if name.isascii() else "".join("-" if unicodedata.category(each)[0] == "M" else each for each in name)


def is_name(name: str) -> bool:
    # Names become Redis hash tags, URL paths and folder names.
    return len(name) <= NAME_LENGTH and bool(_NAME.fullmatch(marks_as_dashes(name))) and len(name.encode()) <= 200


def check_name(name: str) -> str:
    if not is_name(name):
        problem = f"must be 1 to {NAME_LENGTH} letters, digits, '_', '.' or '-', and not start with '.' or '-'"
        hint = "; a title can have spaces" if " " in name else ""
        raise SettingError("name", problem + hint, f"camera name {name[:40]!r} {problem}{hint}")
    return name


def name_like(text: str) -> str:
    """A name made of any text. It is empty if that has no letter or digit."""
    kept = (each if each.isalnum() or unicodedata.category(each)[0] == "M" else "-" for each in text[:200].lower())
    return re.sub("-+", "-", "".join(kept)).strip("-")[:48].rstrip("-")


def check_question(question: str, called: str = "the question") -> None:
    if not isinstance(question, str) or not question.strip() or len(question) > QUESTION_LENGTH:
        raise ConfigError(f"{called} must be 1 to {QUESTION_LENGTH} characters")


def is_nested_too_deep(value: object) -> bool:
    """Of parsed JSON. It counts level by level, since recursion is what such a value would exhaust."""
    level = [value]
    for _ in range(NESTING):
        containers = {id(each): each for each in level if isinstance(each, dict | list)}.values()
        level = [inner for each in containers for inner in (each.values() if isinstance(each, dict) else each)]
    return any(isinstance(each, dict | list) for each in level)
