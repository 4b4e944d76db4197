"""What the in-process back end needs of a language model, and how prompts that begin alike share a pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Protocol

import torch

from stillskip.models.prompt import Prompt

Choose = Callable[[torch.Tensor], int]
"""Picks the next token from its logits or log-probabilities, which may be on the device."""


def likeliest(logits: torch.Tensor) -> int:
    return int(logits.argmax())


class Decoder(Protocol):
    """One thread calls it."""

    precision: str

    def ends(self, groups: Sequence[Sequence[Prompt]]) -> torch.Tensor:
        """The next token's log-probabilities after every prompt, in order. A group's prompts have the same records."""

    def continuation(self, prompt: Prompt, choose: Choose) -> Iterator[int]:
        """Without end."""


def common_length(sequences: Sequence[Sequence[int]]) -> int:
    return sum(1 for _ in takewhile(lambda ids: len(set(ids)) == 1, zip(*sequences, strict=False)))


def trunk_length(prompts: Sequence[Prompt]) -> int:
    """The tokens that they share, short of the last of any."""
    return common_length([prompt.input_ids[:-1] for prompt in prompts])


@dataclass(frozen=True)
class PassLayout:
    """The layout of a trunk and its branches, end to end within one forward pass."""

    rows: slice
    positions: torch.Tensor
    visible: torch.Tensor  # bool [tokens, earlier tokens and tokens]
    ends: torch.Tensor  # the last row of each branch, or of a trunk without any

    @cached_property
    def mask(self) -> torch.Tensor:
        """To be added to attention scores."""
        return self.visible.float().log()


def lay_out(trees: Sequence[tuple[int, Sequence[int]]]) -> list[PassLayout]:
    """Each tree is the number of tokens before it, and the lengths of its trunk and then its branches."""
    layouts: list[PassLayout] = []
    for before, parts in trees:
        first_row, lengths = layouts[-1].rows.stop if layouts else 0, torch.tensor(parts)
        part, order = torch.repeat_interleave(lengths), torch.arange(sum(parts))
        own = (order[:, None] >= order) & ((part == 0) | (part[:, None] == part))
        visible = torch.nn.functional.pad(own, (before, 0), value=True)
        ends = lengths.cumsum(0)[1 if len(parts) > 1 else 0 :] - 1 + first_row
        layouts.append(PassLayout(slice(first_row, first_row + len(order)), visible.sum(1) - 1, visible, ends))
    return layouts
