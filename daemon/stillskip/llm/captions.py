"""Episodes, which are periods of activity, and the line of text that describes each."""

import re
import time
from typing import Any

from typing_extensions import TypedDict

from stillskip.fleet.store import Masks
from stillskip.llm import scoring
from stillskip.llm.backends import CUT_SHORT, Backend
from stillskip.llm.facts import NOTHING, facts_about
from stillskip.llm.grounding import grounded, true_frames
from stillskip.records import Reader, Record, activity
from stillskip.records.frames import single_frames
from stillskip.units import NS

STREAM = "captions"
_QUESTION, _TOKENS = "Describe in one sentence what happens.", 48
_FRAME_QUESTION, _FRAME_TOKENS = "Describe this image in one short sentence.", 40
_LONGEST_S = 120  # endless activity still gets a line this often


class Episode(TypedDict, total=False):
    """A period of activity, and its busiest clip. Empty if there is none."""

    since_ns: int
    until_ns: int
    seen_s: float  # when its last record was read
    entry: str  # this and the rest are the busiest clip's
    epoch: int
    geometry: str | None
    score: int
    picture_ns: int  # the archiver adds these three
    model: str
    revision: str


def describe_frame(backend: Backend, frame: Record) -> str:
    """One sentence, or none if nothing is sure."""
    if scoring.is_small(frame):
        return facts_about(backend, [frame])
    text = " ".join("".join(grounded(backend, [frame], _FRAME_QUESTION, _FRAME_TOKENS)).split())
    return re.split(r"(?<=[^.][.!?]) ", text)[0].removesuffix(CUT_SHORT)


def describe(backend: Backend, record: Record) -> str:
    """One line on what happens in a clip."""
    if scoring.is_small(record):
        return facts_about(backend, single_frames([record])) or f"The picture changes. {NOTHING}"
    return " ".join("".join(grounded(backend, true_frames(backend, record), _QUESTION, _TOKENS)).split())


def shown_captions(reader: Reader, masks: Masks, camera: str, since_ns: int | None) -> list[dict[str, Any]]:
    """The stored ones, but for those that may tell what is under a mask."""
    notes = reader.store.notes(camera, STREAM, since_ns)
    return [note for note in notes if not masks.withhold(camera, note.get("time_ns", 0), note.get("geometry"))]


def extended(episode: Episode, record: Record) -> tuple[Episode, Episode]:
    """The episode that the record ends, and the one that is open after it."""
    score, ended = activity(record), Episode()
    # A caption from one side of a new mask or a turn must not stand for the other.
    is_same_view = (record.epoch, record.meta.get("geometry")) == (episode.get("epoch"), episode.get("geometry"))
    if episode and (not score or not is_same_view or record.time_ns[-1] - episode["since_ns"] > _LONGEST_S * NS):
        ended, episode = episode, {}
    if score:
        own = Episode(entry=record.id, epoch=record.epoch, geometry=record.meta.get("geometry"), score=score)
        best = own if score > episode.get("score", 0) else episode
        times = Episode(since_ns=episode.get("since_ns", record.time_ns[0]), until_ns=record.time_ns[-1])
        episode = best | times | {"seen_s": time.time()}
    return ended, episode
