"""Answers that fit a schema: token by token in this process, or as far as an engine can be relied on."""

import json
import re
import sys
from typing import Any

import numpy as np
import torch
from llguidance import LLMatcher, LLTokenizer

from stillskip.config.answer_schema import AnswerSchema, Node
from stillskip.errors import RequestRefused

WINDING_UP_TOKENS = 4096  # the most that the rest of a schema may take, once an answer has reached its length
_SHORT = {"string": ("maxLength", "minLength", 80), "array": ("maxItems", "minItems", 4)}


def parsed(text: str) -> Any:
    """JSON allows 1e999, which Python would write back as Infinity."""
    largest = sys.float_info.max
    return json.loads(text, parse_float=lambda number: max(-largest, min(largest, float(number))))


def shortened(node: Any) -> Any:
    """The schema with short strings and lists, for a second try at an answer that would not end."""
    if isinstance(node, list):
        return list(map(shortened, node))
    if not isinstance(node, dict):
        return node
    short: Node = {key: value if key in ("enum", "const") else shortened(value) for key, value in node.items()}
    kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    for kind, (most, least, length) in _SHORT.items():
        if kind in kinds and node.keys().isdisjoint({"enum", "const", "pattern", "format", "prefixItems"}):
            short[most] = max(node.get(least, 0), min(node.get(most, length), length))
    return short


class Constraint:
    """The chooser of one answer's tokens: the likeliest that the schema allows.

    After `max_tokens`, strings, numbers and lists end as soon as they may. The model still decides all else.
    """

    def __init__(self, tokenizer: LLTokenizer, schema: AnswerSchema, max_tokens: int) -> None:
        self._tokenizer, self._max_tokens = tokenizer, max_tokens
        self._matcher = LLMatcher(tokenizer, schema.grammar, log_level=0)
        self._tokens: list[int] = []

    @property
    def text(self) -> str:
        return self._tokenizer.decode_str([each for each in self._tokens if each != self._tokenizer.eos_token])

    @property
    def is_done(self) -> bool:
        return self._matcher.is_stopped()

    def _endings(self) -> list[int]:
        is_in_string = re.sub(r"\\.", "", self.text).count('"') % 2 == 1
        signs = [self._tokenizer.greedy_tokenize(sign)[0] for sign in ('"' if is_in_string else "}],")]
        return [self._tokenizer.eos_token, *signs]

    def __call__(self, logits: torch.Tensor) -> int:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        allowed = np.unpackbits(bits, count=len(logits), bitorder="little").astype(bool)
        is_over = len(self._tokens) >= self._max_tokens
        token = next((each for each in self._endings() if allowed[each]), None) if is_over else None
        if token is None:
            token = int(np.where(allowed, logits.cpu().numpy(), -np.inf).argmax())
        if not self._matcher.consume_token(token) or self._matcher.is_error():
            raise RequestRefused(f"the model cannot be held to the schema: {self._matcher.get_error().splitlines()[0]}")
        self._tokens.append(token)
        if len(self._tokens) > self._max_tokens + WINDING_UP_TOKENS:
            raise RequestRefused(f"the answer does not end within {len(self._tokens) - 1} tokens; bound the schema")
        return token
