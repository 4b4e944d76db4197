"""Lays out pruned clips in a prompt. It reads a checkpoint's config and tokenizer, and no layer's weights."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stillskip.errors import ConfigError, RecordError
from stillskip.models.checkpoint import Checkpoint
from stillskip.models.family import LearnedRow, Steps
from stillskip.models.registry import family_of
from stillskip.records import Record

_CONTENT = "\x00content\x00"
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja")


@dataclass(frozen=True)
class Run:
    """Consecutive rows of a record, which stand together in the prompt."""

    record: Record
    steps: Steps

    @property
    def span(self) -> slice:
        counts = self.record.counts
        return slice(sum(counts[: self.steps.first]), sum(counts[: self.steps.end]))

    @property
    def rows(self) -> np.ndarray:
        return self.record.rows[self.span]


@dataclass(frozen=True)
class Separator:
    """A `LearnedRow` in a prompt."""

    at: int  # in `input_ids`, which has a placeholder there
    rows: np.ndarray  # [1, width]


@dataclass(frozen=True)
class Prompt:
    """A question with its clips: the token ids, where the rows go, and their positions."""

    records: Sequence[Record]
    question: str  # made plain
    content: list[str | Run | Separator]  # the user's turn, without empty runs
    input_ids: list[int]  # the whole prompt, with one placeholder per retained token
    offsets: list[list[tuple[int, int]]]  # per clip and step: the first placeholder, and how many (maybe 0)
    position_ids: np.ndarray  # [length], or [3, length] with mRoPE
    mrope_delta: int  # the position of a generated token, less its index

    @property
    def placeholders(self) -> np.ndarray:
        """The index in `input_ids` of every row of the records, in order."""
        return np.array([at for clip in self.offsets for first, n in clip for at in range(first, first + n)], np.int64)

    @property
    def separators(self) -> list[Separator]:
        return [part for part in self.content if isinstance(part, Separator)]


class Prompter:
    """The builder of one checkpoint's prompts."""

    def __init__(self, model: Checkpoint | str) -> None:
        from transformers import PreTrainedTokenizerFast

        self.checkpoint = checkpoint = Checkpoint(model) if isinstance(model, str) else model
        self.family = family_of(checkpoint)
        if [checkpoint.file(name) for name in _TOKENIZER_FILES][0] is None:  # noqa: RUF015 (all are fetched)
            raise ConfigError(f"model {checkpoint.name} has no tokenizer.json")
        self.tokenizer: Any = PreTrainedTokenizerFast.from_pretrained(checkpoint.folder)
        added = self.tokenizer.get_added_vocab()
        found = {token: checkpoint.config.get(key) for token, key in self.family.special_tokens.items()}
        found = {token: added.get(token) if number is None else number for token, number in found.items()}
        # A marker that the checkpoint lacks is left out. Without a video placeholder, the image one serves.
        self._markers: dict[str, int | None] = found
        candidates = (
            found[self.family.placeholder],
            checkpoint.config.get("image_token_id"),
            found.get("<|image_pad|>"),
        )
        placeholder = next((number for number in candidates if number is not None), None)
        if placeholder is None:
            raise ConfigError(f"model {checkpoint.name} has no placeholder token such as {self.family.placeholder}")
        self.placeholder_id: int = placeholder
        self._marker_pattern = re.compile(f"({'|'.join(map(re.escape, found))})")
        self._special = re.compile("|".join(re.escape(token) for token in {*added, *found} if len(token.strip()) > 1))
        self.before, _, self.after = self._turn().partition(_CONTENT)
        self._learned_rows: dict[str, np.ndarray] = {}

    def _turn(self) -> str:
        template = self.checkpoint.json("chat_template.json").get("chat_template") or self.tokenizer.chat_template
        if not template:
            return f"User: {_CONTENT}\nAssistant:"
        for content in (_CONTENT, [{"type": "text", "text": _CONTENT}]):
            messages = [{"role": "user", "content": content}]
            options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
            if _CONTENT in (text := self.tokenizer.apply_chat_template(messages, chat_template=template, **options)):
                return text
        raise ConfigError(f"the chat template of {self.checkpoint.name} leaves out the user's text")

    def plain(self, text: str) -> str:
        """Breaks up anything in a user's text that would be read as a special token."""
        return self._special.sub(lambda token: f"{token[0][0]}\u200b{token[0][1:]}", text)

    def encode(self, text: str) -> list[int]:
        ids: list[int] = []
        for piece in self._marker_pattern.split(text):
            if piece not in self._markers:
                ids += self.tokenizer.encode(piece, add_special_tokens=False)
            elif (number := self._markers[piece]) is not None:
                ids.append(number)
        return ids

    def _learned_row(self, name: str) -> np.ndarray:
        if name not in self._learned_rows:
            from stillskip.models.weights import Weights

            self._learned_rows[name] = Weights(self.checkpoint, (name,))[name].numpy().reshape(1, -1)
        return self._learned_rows[name]

    def _check(self, record: Record) -> None:
        if record.still:
            raise RecordError(f"{record.id} is a still record; pass the one that Reader.resolve() gives")
        if record.rows.shape[1] != self.family.width:
            raise RecordError(
                f"{record.id} has rows {record.rows.shape[1]} wide; {self.checkpoint.name} takes {self.family.width}"
            )

    def build(self, records: Record | Sequence[Record], question: str) -> Prompt:
        """The clips, then the question: in that order an engine can share one prefill among questions."""
        records = [records] if isinstance(records, Record) else records
        return self._lay_out(records, question, self.before, self.after)

    def bare_clip(self, record: Record) -> Prompt:
        """With nothing before or after it."""
        return self._lay_out([record], "", "", "")

    def _lay_out(self, records: Sequence[Record], question: str, before: str, after: str) -> Prompt:
        for record in records:
            self._check(record)
        ids: list[int] = []
        positions: list[np.ndarray] = []
        offsets: list[list[tuple[int, int]]] = [[] for _ in records]
        content: list[str | Run | Separator] = []
        text, position = before, 0

        def add_text() -> None:
            nonlocal text, position
            encoded, text = self.encode(text), ""
            ids.extend(encoded)
            positions.append(np.tile(np.arange(len(encoded)) + position, (3, 1)))
            position += len(encoded)

        for clip, record in enumerate(records):
            for part in self.family.layout(record):
                if isinstance(part, str):
                    text += part
                    _append(content, part)
                    continue
                add_text()
                if isinstance(part, LearnedRow):
                    content.append(Separator(len(ids), self._learned_row(part.tensor)))
                    ids.append(self.placeholder_id)
                    positions.append(np.full((3, 1), position))
                    position += 1
                    continue
                run = Run(record, part)
                for count in record.counts[part.first : part.end]:
                    offsets[clip].append((len(ids), count))
                    ids += [self.placeholder_id] * count
                places, extent = self._places(run)
                positions.append(places + position)
                position += extent
                if len(run.rows):
                    content.append(run)
        question = self.plain(question)
        _append(content, question)
        text += question + after
        add_text()
        stacked = np.concatenate(positions, axis=1).astype(np.int64)
        return Prompt(
            records, question, content, ids, offsets, stacked if self.family.mrope else stacked[0], position - len(ids)
        )

    def _places(self, run: Run) -> tuple[np.ndarray, int]:
        """A run's positions from 0, and how many it uses up. With mRoPE, tokens keep their unpruned places."""
        if not self.family.mrope:
            return np.tile(np.arange(len(run.rows)), (3, 1)), len(run.rows)
        # In float32, as transformers has it: the product is truncated, so its rounding shows.
        steps = np.arange(run.steps.end - run.steps.first, dtype=np.float32)
        times = (steps * np.float32(self.family.time_stride(run.record))).astype(np.int64)
        step, row, column = run.record.positions[run.span].T
        return np.stack([times[step - run.steps.first], row, column]), max(int(times[-1]) + 1, *run.record.grid[1:])


def _append(content: list[str | Run | Separator], text: str) -> None:
    if content and isinstance(content[-1], str):
        content[-1] += text
    else:
        content.append(text)
