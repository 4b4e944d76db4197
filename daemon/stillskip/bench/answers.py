"""What pruning buys the LLM and costs its answers, beside dropping whole frames for the same tokens."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from stillskip_kernels import compute_retention_mask

from stillskip.llm.backends.local import LocalBackend
from stillskip.records import Record
from stillskip.records.frames import whole_steps

RATIOS = (0.0, 0.5, 0.75, 0.9)
_CAPTION = "Describe in one sentence what happens."


def _keeping(record: Record, mask: np.ndarray) -> Record:
    counts = mask.reshape(record.grid[0], -1).sum(1).tolist()
    meta = record.meta | {"index": np.flatnonzero(mask).tolist(), "counts": counts}
    return Record(record.id, record.hash, meta, record.rows[mask])


def pruned(record: Record, ratio: float) -> Record:
    """`record` must be unpruned."""
    return _keeping(record, compute_retention_mask(record.to_torch(), record.grid, 1, ratio).numpy())


def whole_frames(record: Record, tokens: int) -> Record:
    """The middle step of each of as many equal parts as `tokens` pays for."""
    count = max(1, round(tokens / record.counts[0]))
    return whole_steps(record, [int((n + 0.5) * record.grid[0] / count) for n in range(count)])


def answer_figures(backend: LocalBackend, clips: Sequence[tuple[Record, str]]) -> Iterator[dict[str, Any]]:
    """`clips` are unpruned, each with a yes/no question."""
    tokenizer = backend.prompter.tokenizer
    words = [
        [tokenizer.encode(form, add_special_tokens=False)[0] for form in (f" {w}", f" {w.title()}", w, w.title())]
        for w in ("yes", "no")
    ]

    def ask(record: Record, question: str) -> tuple[float, float, torch.Tensor]:
        started = time.perf_counter()
        (answer,) = backend.log_probabilities([record], [question])
        yes, no = (answer[ids].logsumexp(0) for ids in words)
        p_yes, seconds = float(torch.sigmoid(yes - no)), time.perf_counter() - started
        return seconds, p_yes, backend.log_probabilities([record], [_CAPTION])[0]

    for clip in clips[:1]:  # the first call also reads the weights in
        ask(*clip)
    reference = [ask(*clip) for clip in clips]
    for ratio in RATIOS:
        kept = [pruned(record, ratio) for record, _ in clips]
        methods = {"evs": kept}
        if ratio:
            methods["whole frames"] = [
                whole_frames(record, each.tokens) for (record, _), each in zip(clips, kept, strict=True)
            ]
        for method, records in methods.items():
            results = (
                [ask(record, question) for record, (_, question) in zip(records, clips, strict=True)]
                if ratio
                else reference
            )
            pairs = list(zip(results, reference, strict=True))
            yield {
                "ratio": ratio,
                "method": method,
                "clips": len(clips),
                "tokens": round(float(np.mean([record.tokens for record in records]))),
                "first_token_s": round(float(np.median([seconds for seconds, _, _ in results])), 3),
                "same_yes_no": round(float(np.mean([(a[1] > 0.5) == (b[1] > 0.5) for a, b in pairs])), 3),
                "p_yes_error": round(float(np.mean([abs(a[1] - b[1]) for a, b in pairs])), 3),
                "caption_kl": round(float(np.mean([float((b[2].exp() * (b[2] - a[2])).sum()) for a, b in pairs])), 3),
            }
