"""A question's answer as a chat completion needs it: text alone, within its length, and then what it took."""

from collections.abc import Iterator, Sequence

from stillskip.coord.rpc import Payload
from stillskip.errors import NotFound
from stillskip.llm.ask import Piece, RangeQuestion, View
from stillskip.llm.backends import CUT_SHORT


def completion(
    inquiry: RangeQuestion, views: Sequence[View], budget: int, prompt: str, max_tokens: int | None
) -> Iterator[Payload]:
    """Parts with `text`, and a last one without. With `max_tokens` of None, as for JSON, nothing is cut."""
    notices: list[Piece] = []
    said, tokens, is_cut, moments = "", 0, False, None
    for piece in inquiry.answer(views, budget):
        if piece.kind == "notice":
            notices.append(piece)
        if piece.kind != "answer" or inquiry.backend is None:
            continue
        tokenizer, moments = inquiry.backend.prompter.tokenizer, piece.moments
        is_cut = max_tokens is not None and piece.text.endswith(CUT_SHORT)
        whole = (said + (piece.text.removesuffix(CUT_SHORT) if is_cut else piece.text)).lstrip()
        ids = tokenizer.encode(whole, add_special_tokens=False)
        if max_tokens is not None and len(ids) > max_tokens:  # sentences that were built, and not written
            ids, is_cut = ids[:max_tokens], True
            whole = whole[: max(len(said), len(tokenizer.decode(ids)))]
        if whole != said:
            yield {"text": whole[len(said) :], "model": inquiry.backend.prompter.checkpoint.name}
        said, tokens = whole, len(ids)
        if is_cut:
            break
    if inquiry.backend is None or (moments is None and not inquiry.video_tokens):
        raise NotFound(" ".join(["There is no video to answer from.", *dict.fromkeys(each.text for each in notices)]))
    prompter = inquiry.backend.prompter
    yield {
        "model": prompter.checkpoint.name,
        "is_cut": is_cut,
        "prompt_tokens": inquiry.video_tokens + len(prompter.build([], prompt).input_ids),
        "completion_tokens": tokens,
        "moments": moments or (),
        "notices": [
            {"camera": each.camera, "since_ns": each.since_ns, "until_ns": each.until_ns, "text": each.text}
            for each in notices
        ],
    }
